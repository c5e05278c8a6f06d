package org.apache.spark.scheduler.cluster.allot

import java.util.concurrent.ConcurrentHashMap

import scala.collection.JavaConverters._

import org.apache.spark.SparkContext
import org.apache.spark.resource.ResourceProfile
import org.apache.spark.scheduler.{ShuffleMapStage, SparkListener, SparkListenerJobEnd, Stage}

/**
 * How many executors the barrier stages of the running jobs need at once. Spark would refuse such a job until it has the
 * slots, without telling anyone how many those are, so it is let in and then looked at.
 */
private[allot] class Barriers(sc: SparkContext) extends SparkListener {
  /** By job. */
  private val needs = new ConcurrentHashMap[Int, Int]
  @volatile private var hasLetIn = false
  @volatile private var hasOtherJobs = false

  /** None if that depends on the cores that an executor happens to get. */
  private def slotsOfAnExecutor(profile: ResourceProfile): Option[Int] = {
    val slots = profile.maxTasksPerExecutor(sc.conf)
    val isOneTaskToADevice = slots == 1 && profile.limitingResource(sc.conf).nonEmpty &&
      ResourceProfile.getTaskCpusOrDefaultForProfile(profile, sc.conf).toString.toDouble <= 1
    Some(slots).filter(_ => profile.isCoresLimitKnown || isOneTaskToADevice)
  }

  /** Whether Spark asks for the number of slots only to admit a barrier stage, which can then wait here instead. */
  def letsIn(profile: ResourceProfile): Boolean = {
    val isAdmitting = Thread.currentThread.getStackTrace.exists(_.getMethodName == "checkBarrierStageWithNumSlots")
    val canWait = isAdmitting && slotsOfAnExecutor(profile).nonEmpty
    hasLetIn ||= canWait
    canWait
  }

  private def need(stage: Stage): Option[Int] = stage match {
    case _ if !stage.rdd.isBarrier() => None
    case map: ShuffleMapStage if map.isAvailable => None
    case _ =>
      val slots = slotsOfAnExecutor(sc.resourceProfileManager.resourceProfileFromId(stage.resourceProfileId))
      slots.map(each => (stage.rdd.getNumPartitions + each - 1) / each)
  }

  /** Looks at the jobs, if this is the one thread that may. Returns whether it has found a new need. */
  def survey(): Boolean = hasLetIn && Thread.currentThread.getName == "dag-scheduler-event-loop" && {
    val ofStages = for {
      stage <- sc.dagScheduler.stageIdToStage.values.toList
      executors <- need(stage).toList
      job <- stage.jobIds
    } yield job -> executors
    val found = ofStages.groupBy(_._1).map { case (job, all) => job -> all.map(_._2).max }
    val isNew = found.keys.exists(!needs.containsKey(_))
    hasOtherJobs = sc.dagScheduler.activeJobs.size > found.size
    needs.putAll(found.asJava)
    needs.keySet.retainAll(found.keySet.asJava)
    isNew
  }

  override def onJobEnd(end: SparkListenerJobEnd): Unit = needs.remove(end.jobId)

  /** 0 if no job has a barrier stage to run. */
  def executorsNeeded: Int = (needs.values.asScala ++ Seq(0)).max

  /** Whether every job has one, so that too few executors are of no use. */
  def areAllThereIs: Boolean = !hasOtherJobs

  /** Fails the jobs that need at least so many executors. */
  def refuse(executors: Int, reason: String): Unit =
    for ((job, needed) <- needs.asScala.toList if needed >= executors && needs.remove(job, needed)) {
      sc.cancelJob(job, s"because its barrier stage needs $needed executors at once. $reason")
    }
}
