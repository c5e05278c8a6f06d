package org.apache.spark.scheduler.cluster.allot

import java.util.concurrent.{ConcurrentHashMap, TimeUnit}
import java.util.concurrent.atomic.AtomicBoolean

import scala.collection.JavaConverters._
import scala.concurrent.Future
import scala.concurrent.duration.{Deadline, DurationInt}
import scala.util.Try
import scala.util.control.NonFatal

import com.fasterxml.jackson.databind.JsonNode

import org.apache.spark.{SparkConf, SparkContext, SparkException}
import org.apache.spark.launcher.{LauncherBackend, SparkAppHandle}
import org.apache.spark.resource.ResourceProfile
import org.apache.spark.rpc.{RpcAddress, RpcCallContext}
import org.apache.spark.scheduler._
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.{LaunchedExecutor, RegisterExecutor, SparkAppConfig}
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend
import org.apache.spark.util.{ThreadUtils, Utils}

/** Passes Spark's wishes to the bridge, and does what the bridge says has become of the executors. */
private[allot] class AllotBackend(tasks: TaskSchedulerImpl, sc: SparkContext, url: String)
    extends CoarseGrainedSchedulerBackend(tasks, sc.env.rpcEnv) {

  @volatile private var bridge: Bridge = _
  @volatile private var appId: String = _
  @volatile private var targets: Seq[Map[String, Any]] = Nil
  @volatile private var demise: Option[Demise] = None
  /** Held while sending, so that a new bridge gets its greeting first. No lock of Spark's is taken under it. */
  private val speaking = new Object
  private val isStopping = new AtomicBoolean
  private val fixedCount = conf.getOption("spark.executor.instances")
    .filter(_ => !Utils.isDynamicAllocationEnabled(conf)).flatMap(text => Try(text.trim.toInt).toOption)
  /** Executors that are drained or preempted, with how long the present step of leaving may take. */
  private val leaving = new ConcurrentHashMap[String, Deadline]
  /** Executors that have come all the way up, which is a moment after they register. */
  private val launched = ConcurrentHashMap.newKeySet[String]()
  /** Executors that the master has placed and that are meant to stay, whether or not they have come up. */
  private val placed = ConcurrentHashMap.newKeySet[String]()
  private val holdings = new Holdings(sc)
  private val services = new ShuffleServices(holdings)
  private val idleExecutors = new IdleExecutors(conf, holdings)
  private val barriers = new Barriers(sc)
  /** The last message of each kind that says how things stand. */
  private val standing = new ConcurrentHashMap[String, (String, Any)]
  private val timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("allot-timer")
  private val launcher = new LauncherBackend {
    override protected def conf: SparkConf = sc.conf
    override protected def onStopRequest(): Unit = {
      setState(SparkAppHandle.State.KILLED)
      sc.stopInNewThread()
    }
  }

  private def send(kind: String, fields: (String, Any)*): Unit = speaking.synchronized {
    if (bridge != null) bridge.send(kind, fields: _*)
  }

  private def sendIfNew(kind: String, field: (String, Any)): Unit = speaking.synchronized {
    if (standing.put(kind, field) != field) send(kind, field)
  }

  private def every(milliseconds: Long)(work: => Unit): Unit =
    timer.scheduleWithFixedDelay(() => Utils.tryLogNonFatalError(work), 0, milliseconds, TimeUnit.MILLISECONDS)

  override def start(): Unit = {
    super.start()
    launcher.connect()
    speaking.synchronized {
      bridge = new Bridge
      send("hello", Hello.fields(sc, url): _*)
    }
    while (appId == null) {
      val message = bridge.receive().getOrElse {
        throw new SparkException("Allot: `allot spark bridge` ended at once; check that `allot --version` runs")
      }
      message.path("type").asText match {
        case "started" => appId = message.path("app_id").asText
        case "ended" => throw new SparkException(s"Allot: ${message.path("text").asText}")
        case _ => obey(message)
      }
    }
    logInfo(s"Allot: this application is $appId")
    demise = Some(new Demise(sc))
    launcher.setAppId(appId)
    launcher.setState(SparkAppHandle.State.RUNNING)
    // Spark lowers its own total when it kills an executor, and would otherwise start from none.
    fixedCount.foreach { count =>
      requestTotalExecutors(Map(ResourceProfile.DEFAULT_RESOURCE_PROFILE_ID -> count), Map.empty, Map.empty)
    }
    sc.listenerBus.addToManagementQueue(barriers)
    every(200)(seeOff())
    if (conf.get("spark.allot.preemptible", "").trim.equalsIgnoreCase("true")) every(500) {
      sendIfNew("idle", "executors" -> launched.asScala.toList.filterNot(tasks.isExecutorBusy).sorted)
    }
    every(1000) {
      awaitBarriers()
      services.takeUnneeded(id => placed.contains(id) || leaving.containsKey(id) || launched.contains(id)).foreach(letGo)
      val needed = barriers.executorsNeeded
      val remark = if (placed.size < needed) s"a barrier stage needs $needed executors at once"
        else idleExecutors.describe(launched.asScala.toSet, tasks.isExecutorBusy)
      sendIfNew("remark", "text" -> remark)
    }
    val reader = new Thread(() => listen(), "allot-bridge")
    reader.setDaemon(true)
    reader.start()
  }

  private def listen(): Unit = {
    var restarts = 0
    while (!isStopping.get) {
      bridge.receive() match {
        case Some(message) =>
          if (message.path("type").asText == "started") restarts = 0
          if (!isStopping.get) Utils.tryLogNonFatalError(obey(message))
        case None if isStopping.get =>
        case None if restarts == 5 => return giveUp("`allot spark bridge` keeps ending")
        case None =>
          restarts += 1
          logWarning("Allot: the bridge to the master has ended; starting another")
          Thread.sleep(200L * restarts)
          try resume() catch { case NonFatal(error) => logWarning(error.getMessage) }
      }
    }
  }

  private def resume(): Unit = {
    speaking.synchronized {
      bridge = new Bridge
      send("hello", Hello.fields(sc, url) :+ ("app_id" -> appId): _*)
      send("targets", "profiles" -> targets)
      standing.clear()
    }
    // Whatever happens after this look goes to the new bridge by itself.
    val again = synchronized(Seq(
      "ready" -> launched.asScala.toList,
      "stop" -> executorsPendingToRemove.keys.toList,
      "gone" -> executorsPendingLossReason.toList))
    for ((kind, ids) <- again; id <- ids) send(kind, "executor" -> id)
  }

  private def obey(message: JsonNode): Unit = {
    val (id, text) = (message.path("executor").asText, "Allot: " + message.path("text").asText)
    message.path("type").asText match {
      case "note" => logInfo(text)
      case "warning" => logWarning(text)
      case "placed" => placed.synchronized {
        for (executor <- message.path("executors").asScala) {
          val id = executor.path("executor").asText
          placed.add(id)
          if (executor.hasNonNull("service")) services.add(id, executor.path("service").asText)
        }
      }
      case "service_leave" => services.askToLeave(id)
      case "service_lost" => services.remove(id).foreach { host =>
        logWarning(text)
        removeWorker(id, host, text)
      }
      case "leave" =>
        logWarning(text)
        placed.remove(id)
        leaving.putIfAbsent(id, 1.minute.fromNow)
      case "lost" =>
        val counts = message.path("counts").asBoolean
        leaving.remove(id)
        launched.remove(id)
        placed.remove(id)
        removeExecutor(id, if (message.hasNonNull("status")) ExecutorExited(message.path("status").asInt, counts, text)
          else ExecutorProcessLost(text, None, counts))
      case "hopeless" if message.path("together").asInt > 1 => barriers.refuse(message.path("together").asInt, text)
      case "hopeless" => tasks.synchronized {
        val profile = message.path("profile").asInt
        tasks.rootPool.getSortedTaskSetQueue
          .filter(stage => stage.taskSet.resourceProfileId == profile && !stage.isZombie).foreach(_.abort(text))
      }
      case "ended" => giveUp(message.path("text").asText)
      case _ =>
    }
  }

  private def giveUp(reason: String): Unit = if (!isStopping.get) {
    logError(s"Allot: $reason")
    launcher.setState(SparkAppHandle.State.KILLED)
    // It throws when no job is running.
    Try(tasks.error(s"Allot: $reason"))
    sc.stopInNewThread()
  }

  /**
   * An executor that is being decommissioned gets no more tasks. It exits by itself only with
   * spark.decommission.enabled, so otherwise it is stopped when it is idle.
   */
  private def seeOff(): Unit = if (!leaving.isEmpty) {
    val known = getExecutorIds().toSet
    val exitsByItself = conf.getBoolean("spark.decommission.enabled", false)
    // Spark drops an executor's blocks if there is no other to take them at that very moment.
    val needsHeir = exitsByItself && conf.getBoolean("spark.storage.decommission.enabled", false) &&
      known.forall(id => leaving.containsKey(id) || !launched.contains(id))
    leaving.asScala.toList.foreach { case (id, patience) =>
      if (!launched.contains(id)) {
        letGo(id)
      } else if (isExecutorActive(id)) {
        if (!needsHeir || patience.isOverdue()) {
          decommissionExecutor(id, ExecutorDecommissionInfo("Allot has asked it to leave", None), false, false)
          leaving.replace(id, 10.seconds.fromNow)
        }
      } else if (exitsByItself && known(id)) {
        // It says goodbye before it exits, and is given this long from then.
        leaving.replace(id, 10.seconds.fromNow)
      } else if (if (exitsByItself) patience.isOverdue() else !tasks.isExecutorBusy(id)) {
        letGo(id)
      }
    }
  }

  private def letGo(id: String): Unit = {
    leaving.remove(id)
    send("stop", "executor" -> id)
  }

  /** Asks for the executors of barrier stages all at once, and meanwhile gives back those that would only wait. */
  private def awaitBarriers(): Unit = {
    fixedCount.foreach(count => barriers.refuse(count + 1, s"Allot: spark.executor.instances is $count; raise it"))
    val needed = barriers.executorsNeeded
    sendIfNew("together", "executors" -> needed)
    val present = placed.synchronized(placed.asScala.toSet)
    if (present.nonEmpty && present.size < needed && barriers.areAllThereIs) {
      val spare = (present -- holdings.withShuffleFiles -- holdings.withCachedData).filterNot(tasks.isExecutorBusy)
      val (registered, starting) = spare.partition(isExecutorActive)
      starting.foreach(letGo)
      if (registered.nonEmpty) killExecutors(registered.toList, false, false, false)
    }
  }

  override def maxNumConcurrentTasks(profile: ResourceProfile): Int =
    if (barriers.letsIn(profile)) Int.MaxValue else super.maxNumConcurrentTasks(profile)

  // Before the first task of a job is offered anything, so that it leaves no files on an executor that is to go.
  override def reviveOffers(): Unit = {
    if (barriers.survey()) Utils.tryLogNonFatalError(awaitBarriers())
    super.reviveOffers()
  }

  override def getDriverLogUrls: Option[Map[String, String]] = {
    val urls = Seq("stdout", "stderr").flatMap(it => sys.env.get(s"SPARK_DRIVER_LOG_URL_${it.toUpperCase}").map(it -> _))
    Some(urls.toMap).filter(_.nonEmpty)
  }

  override def createDriverEndpoint(): DriverEndpoint = new DriverEndpoint {
    override def receive: PartialFunction[Any, Unit] = {
      val usual = super.receive
      val noting: PartialFunction[Any, Unit] = { case message @ LaunchedExecutor(id) =>
        launched.add(id)
        send("ready", "executor" -> id)
        usual(message)
      }
      noting.orElse(usual)
    }

    override def receiveAndReply(caller: RpcCallContext): PartialFunction[Any, Unit] =
      answering(new RpcCallContext {
        override def senderAddress: RpcAddress = caller.senderAddress
        override def sendFailure(error: Throwable): Unit = caller.sendFailure(error)
        // A worker's Spark need not have the plug-in.
        override def reply(response: Any): Unit = caller.reply(response match {
          case settings: SparkAppConfig => settings.copy(sparkProperties = AllotPlugin.without(settings.sparkProperties))
          case other => other
        })
      })

    private def answering(caller: RpcCallContext): PartialFunction[Any, Unit] = {
      val usual = super.receiveAndReply(caller)
      val noting: PartialFunction[Any, Unit] = { case message: RegisterExecutor =>
        services.locate(message.executorId, message.hostname)
        usual(message)
      }
      noting.orElse(usual)
    }

    // The socket closes before anyone knows why, and Spark would hold that against the tasks.
    override def onDisconnected(address: RpcAddress): Unit =
      addressToExecutorId.get(address).filter(_ => !isStopping.get).foreach { id =>
        disableExecutor(id)
        send("gone", "executor" -> id)
      }
  }

  override def applicationId(): String = Option(appId).getOrElse(super.applicationId())

  override def sufficientResourcesRegistered(): Boolean = {
    val hasExecutors = fixedCount.map(totalRegisteredExecutors.get >= _ * minRegisteredRatio)
    val hasCores = conf.getOption("spark.cores.max").map(totalCoreCount.get >= _.trim.toInt * minRegisteredRatio)
    (hasExecutors ++ hasCores).reduceOption(_ || _).getOrElse(true)
  }

  override def doRequestTotalExecutors(totals: Map[ResourceProfile, Int]): Future[Boolean] = speaking.synchronized {
    targets = totals.toList.map { case (profile, count) => Hello.target(profile, count) }
    send("targets", "profiles" -> targets)
    Future.successful(true)
  }

  override def doKillExecutors(ids: Seq[String]): Future[Boolean] = {
    ids.foreach(id => send("stop", "executor" -> id))
    Future.successful(true)
  }

  override def stop(): Unit = stop(0)

  override def stop(status: Int): Unit = if (isStopping.compareAndSet(false, true)) {
    timer.shutdownNow()
    // First, so that the executors which now leave are not replaced.
    send("closing")
    try super.stop() finally {
      var isDone = status == 0
      def report(verdict: Verdict): Unit = {
        val Verdict(status, failure, isKilled, remark) = verdict
        send("end", "status" -> status, "failure" -> failure, "is_killed" -> isKilled, "remark" -> remark)
        Option(bridge).foreach(_.close(5))
        isDone = status == 0 && failure.isEmpty && !isKilled
      }
      demise match {
        case Some(it) => if (!it.await(status)(report)) send("stopped")
        case None => report(Verdict(failure = Some("its Spark context failed to start; see the driver's log")))
      }
      launcher.setState(if (isDone) SparkAppHandle.State.FINISHED else SparkAppHandle.State.FAILED)
      launcher.close()
    }
  }
}
