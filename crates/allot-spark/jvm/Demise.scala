package org.apache.spark.scheduler.cluster.allot

import scala.collection.JavaConverters._

import org.apache.spark.SparkContext
import org.apache.spark.util.ShutdownHookManager

/**
 * Tells a driver that is dying from one that is done. Spark stops its context in the same way for both, and a JVM
 * cannot ask what status it is exiting with, so this goes by what set the shutdown off. In doubt, it is done.
 */
private[allot] class Demise(sc: SparkContext) {
  @volatile private var cause: Option[String] = None

  // Before the context's own hook, while its jobs are still known.
  private val hook = ShutdownHookManager.addShutdownHook(ShutdownHookManager.SPARK_CONTEXT_SHUTDOWN_PRIORITY + 1) {
    () => cause = cause.orElse(investigate())
  }
  private val main = Some(Thread.currentThread)
    .filter(thread => thread.getName == "main" && (thread.getUncaughtExceptionHandler eq thread.getThreadGroup))
  main.foreach(_.setUncaughtExceptionHandler { (thread: Thread, error: Throwable) =>
    cause = Some(s"its driver threw ${error.getClass.getName}")
    thread.getThreadGroup.uncaughtException(thread, error)
  })

  /** Why the driver has failed, if it has. To be asked on the thread that stops the context. */
  def verdict: Option[String] = {
    val isStarting = Thread.currentThread.getStackTrace.exists { frame =>
      frame.getClassName == classOf[SparkContext].getName && frame.getMethodName == "<init>"
    }
    if (isStarting) Some("its Spark context failed to start; see the driver's log") else cause
  }

  def close(): Unit = {
    ShutdownHookManager.removeShutdownHook(hook)
    main.foreach(_.setUncaughtExceptionHandler(null))
  }

  private def investigate(): Option[String] = {
    val exiting = Thread.getAllStackTraces.asScala.filter { case (_, frames) =>
      frames.exists(frame => frame.getClassName == "java.lang.Shutdown" && frame.getMethodName == "exit")
    }
    val signal = exiting.keys.map(_.getName).find(_.matches("SIG[A-Z]+ handler"))
    // spark-submit itself exits only to pass on a failure, unless it was told always to.
    val passesOnFailure = exiting.values.flatten.exists(_.getMethodName.contains("exitFn")) &&
      !sc.conf.getBoolean("spark.submit.callSystemExitOnMainExit", false)
    if (signal.nonEmpty) signal.map(name => s"its driver was ended by ${name.stripSuffix(" handler")}")
    else if (passesOnFailure) Some("its driver's program failed or was killed")
    else if (sc.statusTracker.getActiveJobIds().nonEmpty && sc.dagScheduler.activeJobs.nonEmpty) {
      Some("its driver exited in the middle of a job")
    } else None
  }
}
