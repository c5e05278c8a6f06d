package org.apache.spark.scheduler.cluster.allot

import java.util.Collections

import org.apache.spark.{SparkConf, SparkContext}
import org.apache.spark.api.plugin.{DriverPlugin, ExecutorPlugin, PluginContext, SparkPlugin}

/**
 * Sends a spark:// master that is Allot's to the cluster manager. Spark keeps that scheme to itself, but it starts
 * plug-ins just before it looks at the master.
 */
class AllotPlugin extends SparkPlugin {
  override def executorPlugin(): ExecutorPlugin = null

  override def driverPlugin(): DriverPlugin = new DriverPlugin {
    override def init(sc: SparkContext, context: PluginContext): java.util.Map[String, String] = {
      // Executors on other machines need not have this class.
      if (!sc.isLocal) sc.conf.setAll(AllotPlugin.without(sc.conf.getAll).filter(it => AllotPlugin.Lists(it._1)))
      if (sc.master.startsWith("spark://")) {
        // `allot spark-submit` has named it, and it may be away just now.
        val known = sys.env.get("ALLOT_SPARK_MASTER").filter(_ == sc.master).map(_.replaceFirst("spark", "spark+allot"))
        known.orElse(Bridge.probe(sc.master)).foreach(sc.conf.set("spark.master", _))
      }
      Collections.emptyMap()
    }
  }
}

private[allot] object AllotPlugin {
  private val Name = classOf[AllotPlugin].getName
  private val DefaultList = "spark.plugins.defaultList"
  private val Lists = Set(DefaultList, "spark.plugins")

  private def others(list: String): Seq[String] = list.split(',').map(_.trim).filter(it => it.nonEmpty && it != Name)

  def without(settings: Seq[(String, String)]): Seq[(String, String)] =
    settings.map { case (key, value) => key -> (if (Lists(key)) others(value).mkString(",") else value) }

  /** So that a later context can be made from these settings. */
  def addTo(conf: SparkConf): Unit = conf.set(DefaultList, (others(conf.get(DefaultList, "")) :+ Name).mkString(","))
}
