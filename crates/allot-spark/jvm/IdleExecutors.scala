package org.apache.spark.scheduler.cluster.allot

import scala.concurrent.duration.{Deadline, DurationInt}

import org.apache.spark.SparkConf
import org.apache.spark.internal.config
import org.apache.spark.util.Utils

/** Says why idle executors are kept, for `allot why`. */
private[allot] class IdleExecutors(conf: SparkConf, holdings: Holdings) {
  /** When each executor without tasks will have been so for long enough to mention. */
  private var mentionAt = Map.empty[String, Deadline]

  /** To be called every second or so. It is empty if there is nothing to say. */
  def describe(all: Set[String], isBusy: String => Boolean): String = {
    mentionAt = all.filterNot(isBusy).map(id => id -> mentionAt.getOrElse(id, 3.seconds.fromNow)).toMap
    val idle = mentionAt.filter(_._2.isOverdue()).keys
    lazy val cached = holdings.withCachedData
    lazy val shuffling = holdings.withShuffleFiles
    def reason(id: String): String =
      if (!Utils.isDynamicAllocationEnabled(conf)) {
        "dynamic allocation is off; set spark.dynamicAllocation.enabled=true"
      } else if (cached(id)) {
        "of cached data; unpersist it, or set spark.dynamicAllocation.cachedExecutorIdleTimeout"
      } else if (shuffling(id)) {
        "of shuffle files; set spark.shuffle.service.enabled=true"
      } else if (all.size <= conf.get(config.DYN_ALLOCATION_MIN_EXECUTORS)) {
        "of spark.dynamicAllocation.minExecutors"
      } else {
        "spark.dynamicAllocation.executorIdleTimeout has not passed"
      }
    val lines = idle.groupBy(reason).map { case (why, ids) =>
      s"${if (ids.size == 1) "1 executor is" else s"${ids.size} executors are"} idle, and kept because $why"
    }
    lines.toList.sorted.mkString("\n")
  }
}
