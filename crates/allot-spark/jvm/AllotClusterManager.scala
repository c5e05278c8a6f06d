package org.apache.spark.scheduler.cluster.allot

import org.apache.spark.{SparkContext, SparkException}
import org.apache.spark.internal.{Logging, config}
import org.apache.spark.resource.{ResourceProfile, ResourceProfileManager}
import org.apache.spark.scheduler.{ExternalClusterManager, SchedulerBackend, TaskScheduler, TaskSchedulerImpl}

/** Where Spark comes in for a spark+allot:// master. */
private[spark] class AllotClusterManager extends ExternalClusterManager with Logging {
  override def canCreate(url: String): Boolean = url.startsWith("spark+allot://")

  override def createTaskScheduler(sc: SparkContext, url: String): TaskScheduler = {
    // An installed jar stays behind when Spark is replaced around it.
    val builtFor = Bridge.resource("spark-version").getOrElse("")
    def release(version: String) = version.split('.').take(2).toList
    if (release(builtFor) != release(sc.version)) {
      throw new SparkException(
        s"Allot: this plug-in was built for Spark $builtFor, and this is Spark ${sc.version}; " +
          "run `allot spark install` again")
    }
    // Libraries such as XGBoost choose how to schedule by this setting.
    sc.conf.set("spark.master", url.replace("+allot", ""))
    AllotPlugin.addTo(sc.conf)
    // Spark would look for those blocks at one port on every host, and each application's service has its own.
    if (sc.conf.get(config.SHUFFLE_SERVICE_FETCH_RDD_ENABLED)) {
      logWarning(s"Allot: ${config.SHUFFLE_SERVICE_FETCH_RDD_ENABLED.key} has no effect; cached data keeps its executor")
      sc.conf.set(config.SHUFFLE_SERVICE_FETCH_RDD_ENABLED, false)
    }
    admitProfiles(sc)
    new TaskSchedulerImpl(sc)
  }

  override def createSchedulerBackend(sc: SparkContext, url: String, scheduler: TaskScheduler): SchedulerBackend =
    new AllotBackend(scheduler.asInstanceOf[TaskSchedulerImpl], sc, url)

  override def initialize(scheduler: TaskScheduler, backend: SchedulerBackend): Unit =
    scheduler.asInstanceOf[TaskSchedulerImpl].initialize(backend)

  /**
   * Spark allows stage-level scheduling only for the masters that it knows, and has decided that before it loads any
   * plug-in. So its manager of profiles is replaced, now that the master looks like standalone's.
   */
  private def admitProfiles(sc: SparkContext): Unit = {
    ResourceProfile.clearDefaultProfile()
    val field = classOf[SparkContext].getDeclaredField("_resourceProfileManager")
    field.setAccessible(true)
    field.set(sc, new ResourceProfileManager(sc.conf, sc.listenerBus))
  }
}
