package org.apache.spark.scheduler.cluster.allot

import scala.collection.mutable

/** The application's shuffle service on each worker, and the executors that have used it. */
private[allot] class ShuffleServices(holdings: Holdings) {
  private class Service {
    val executors = mutable.Set.empty[String]
    /** The name under which Spark knows its machine. */
    var host: Option[String] = None
    var isLeaving = false
  }

  private val services = mutable.Map.empty[String, Service]
  private val serviceOf = mutable.Map.empty[String, Service]

  def add(executor: String, service: String): Unit = synchronized {
    serviceOf(executor) = services.getOrElseUpdate(service, new Service)
    serviceOf(executor).executors += executor
  }

  def locate(executor: String, host: String): Unit = synchronized(serviceOf.get(executor).foreach(_.host = Some(host)))

  def askToLeave(service: String): Unit = synchronized(services.get(service).foreach(_.isLeaving = true))

  /** Those that were asked to leave, and have neither a live executor nor a file that is needed. Each is given once. */
  def takeUnneeded(isLive: String => Boolean): Seq[String] = synchronized {
    lazy val writers = holdings.shuffleWriters
    val unneeded = services.filter { case (_, it) =>
      it.isLeaving && !it.executors.exists(isLive) && !it.executors.exists(writers)
    }
    unneeded.values.foreach(_.isLeaving = false)
    unneeded.keys.toList
  }

  /** Returns the service's host, if needed files have gone with it. */
  def remove(service: String): Option[String] = synchronized {
    val gone = services.remove(service)
    gone.foreach(serviceOf --= _.executors)
    gone.filter(_.executors.exists(holdings.shuffleWriters)).flatMap(_.host)
  }
}
