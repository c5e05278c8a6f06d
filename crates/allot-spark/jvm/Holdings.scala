package org.apache.spark.scheduler.cluster.allot

import org.apache.spark.{MapOutputTrackerMaster, SparkContext}
import org.apache.spark.internal.config

/** Which executors have data that Spark may still need. Each answer costs a look at all of it. */
private[allot] class Holdings(sc: SparkContext) {
  val hasShuffleService: Boolean = sc.conf.get(config.SHUFFLE_SERVICE_ENABLED)

  /** Those that wrote shuffle files which are still registered, whether or not they live. */
  def shuffleWriters: Set[String] = {
    val shuffles = sc.env.mapOutputTracker.asInstanceOf[MapOutputTrackerMaster].shuffleStatuses.values
    shuffles.flatMap(_.withMapStatuses(_.iterator.filter(_ != null).map(_.location.executorId).toSet)).toSet
  }

  /** Those whose shuffle files would go with them. */
  def withShuffleFiles: Set[String] = if (hasShuffleService) Set.empty else shuffleWriters

  def withCachedData: Set[String] =
    if (sc.getPersistentRDDs.isEmpty) Set.empty
    else sc.env.blockManager.master.getStorageStatus.filter(_.rddBlocks.nonEmpty).map(_.blockManagerId.executorId).toSet
}
