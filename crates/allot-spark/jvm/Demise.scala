package org.apache.spark.scheduler.cluster.allot

import java.io.FileInputStream
import java.nio.file.{Files, Paths}
import java.util.concurrent.atomic.AtomicReference

import scala.collection.JavaConverters._
import scala.io.Source
import scala.util.Try

import org.apache.spark.SparkContext
import org.apache.spark.util.ShutdownHookManager

/** How a driver's program has ended. `remark` says why it counts as killed, or why its status is only a guess. */
private[allot] case class Verdict(
    status: Int = 0, failure: Option[String] = None, isKilled: Boolean = false, remark: Option[String] = None)

/**
 * Finds out how the driver's program ends, which may be well after it has stopped its context. A JVM cannot ask what
 * status it is exiting with, so this goes by what set the shutdown off.
 */
private[allot] class Demise(sc: SparkContext) {
  private var found: Option[Verdict] = None
  private var listener: Option[Verdict => Unit] = None
  @volatile private var thrown: Option[Throwable] = None

  // This also has the object open Python's report.
  Demise.latest.getAndSet(Some(this)).foreach(_.conclude(Verdict()))

  // Before the context's own hook, while its jobs are still known.
  private val hook = ShutdownHookManager.addShutdownHook(ShutdownHookManager.SPARK_CONTEXT_SHUTDOWN_PRIORITY + 1) {
    () => conclude(investigate())
  }
  private val main = Some(Thread.currentThread)
    .filter(thread => thread.getName == "main" && (thread.getUncaughtExceptionHandler eq thread.getThreadGroup))
  main.foreach(_.setUncaughtExceptionHandler { (thread: Thread, error: Throwable) =>
    thrown = Some(error)
    thread.getThreadGroup.uncaughtException(thread, error)
  })

  /** To be called on the thread that stops the context. Returns whether `report` has had its one call already. */
  def await(status: Int)(report: Verdict => Unit): Boolean = synchronized {
    val isStarting = Thread.currentThread.getStackTrace.exists { frame =>
      frame.getClassName == classOf[SparkContext].getName && frame.getMethodName == "<init>"
    }
    if (isStarting) conclude(failed("its Spark context failed to start; see the driver's log"))
    if (status != 0) conclude(Verdict(status))
    if (found.isEmpty) listener = Some(report) else found.foreach(report)
    found.nonEmpty
  }

  private def conclude(verdict: Verdict): Unit = synchronized {
    if (found.isEmpty) {
      found = Some(verdict)
      ShutdownHookManager.removeShutdownHook(hook)
      main.foreach(_.setUncaughtExceptionHandler(null))
      listener.foreach(_(verdict))
    }
  }

  private def failed(why: String) = Verdict(failure = Some(why))

  private def unknown(why: String): Verdict =
    if (hasJobs) failed("its driver exited in the middle of a job")
    else Verdict(remark = Some(s"its driver has ended, and Allot cannot know with what status: $why"))

  private def hasJobs: Boolean =
    !sc.isStopped && sc.statusTracker.getActiveJobIds().nonEmpty && sc.dagScheduler.activeJobs.nonEmpty

  private def investigate(): Verdict = {
    val exiting = Thread.getAllStackTraces.asScala.filter { case (_, frames) =>
      frames.exists(frame => frame.getClassName == "java.lang.Shutdown" && frame.getMethodName == "exit")
    }
    val signals = exiting.keys.map(_.getName).filter(_.matches("SIG[A-Z]+ handler")).map(_.stripSuffix(" handler"))
    val frames = exiting.values.flatten
    // spark-submit itself exits only to pass on a failure, unless it was told always to.
    val passesOnFailure = frames.exists(_.getMethodName.contains("exitFn")) &&
      !sc.conf.getBoolean("spark.submit.callSystemExitOnMainExit", false)
    if (signals.exists(_ == "SIGTERM")) Verdict(isKilled = true, remark = Some("its driver was stopped by SIGTERM"))
    else if (signals.nonEmpty) failed(s"its driver was ended by ${signals.head}")
    else if (thrown.nonEmpty) failed(s"its driver threw ${thrown.get.getClass.getName}")
    else if (passesOnFailure) failed("its driver's program failed or was killed")
    else if (frames.exists(_.getClassName.contains("PythonGatewayServer"))) askPython()
    else if (exiting.nonEmpty) unknown("it called System.exit")
    else Verdict()
  }

  /** For a JVM that Python has started, and that exits because its pipe from Python is closed. */
  private def askPython(): Verdict = Demise.python.map(_.said()) match {
    case None => unknown("its Python does not report that; `allot spark install` sets it up")
    case Some(status) if status.matches("[0-9]+") => Verdict(status.toInt)
    case Some("unknown") => unknown("its Python program raised SystemExit in a way that hides it")
    case Some("") if Demise.python.exists(_.isAlive) => unknown("its Python program went on without the JVM")
    case Some("") if hasJobs => failed("its Python program was killed in the middle of a job")
    case Some("") => Verdict(isKilled = true, remark = Some("its Python program was ended by a signal or by os._exit"))
    case Some(exception) => failed(s"its Python program raised $exception")
  }
}

private object Demise {
  /** A program that makes another context has done with the last. */
  private val latest = new AtomicReference[Option[Demise]](None)

  /** The file in which Python says how it ends. It is opened while Python lives, since it has no name but in /proc. */
  private class PythonReport(path: String) {
    private val file = new FileInputStream(path)
    private val parent = parentId

    private def parentId: String =
      new String(Files.readAllBytes(Paths.get("/proc/self/stat")), "ISO-8859-1").split("\\) ").last.split(' ')(1)

    def said(): String = Source.fromInputStream(file, "UTF-8").mkString.trim.take(200)

    def isAlive: Boolean = parentId == parent
  }

  private val python = sys.props.get("allot.python.report").flatMap(path => Try(new PythonReport(path)).toOption)
}
