package org.apache.spark.scheduler.cluster.allot

import scala.util.Try

import org.apache.spark.{SparkConf, SparkContext}
import org.apache.spark.internal.config
import org.apache.spark.resource.ResourceProfile
import org.apache.spark.rpc.RpcEndpointAddress
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend
import org.apache.spark.util.Utils

/** What only the JVM can say about the application and its executors. */
private[allot] object Hello {
  def fields(sc: SparkContext, url: String): Seq[(String, Any)] = {
    val conf = sc.conf
    val driver = RpcEndpointAddress(
      conf.get(config.DRIVER_HOST_ADDRESS), conf.get(config.DRIVER_PORT), CoarseGrainedSchedulerBackend.ENDPOINT_NAME)
    // The driver has put the module options of its own version into the extra ones.
    // An executor gets its other settings from the driver. A shuffle service has only these.
    val hasService = conf.get(config.SHUFFLE_SERVICE_ENABLED)
    def isNeeded(key: String) = SparkConf.isExecutorStartupConf(key) || hasService && key.startsWith("spark.shuffle.")
    val options = Utils.sparkJavaOpts(conf, isNeeded) ++
      conf.get(config.EXECUTOR_JAVA_OPTIONS).toList.flatMap(Utils.splitCommandString)
    Seq(
      "protocol" -> 1,
      "master" -> url,
      "name" -> sc.appName,
      "conf" -> (conf.getAll.toMap + ("spark.executor.memory" -> s"${sc.executorMemory}m")),
      "is_dynamic" -> Utils.isDynamicAllocationEnabled(conf),
      "home" -> sc.getSparkHome().getOrElse(""),
      "version" -> sc.version,
      "scala_version" -> scala.util.Properties.versionNumberString.split('.').take(2).mkString("."),
      "java_home" -> sys.props("java.home"),
      "driver_url" -> driver.toString,
      "java_options" -> options,
      "class_path" -> conf.get(config.EXECUTOR_CLASS_PATH).getOrElse(""),
      "library_path" -> conf.get(config.EXECUTOR_LIBRARY_PATH).getOrElse(""),
      "env" -> (sc.executorEnvs.toMap ++ credentials(sc)),
      "ui_url" -> sc.uiWebUrl.getOrElse(""),
      "driver_resources" -> sc.resources.keys.toList)
  }

  private def credentials(sc: SparkContext): Map[String, String] = {
    val security = sc.env.securityManager
    val secret = if (security.isAuthenticationEnabled()) Map("_SPARK_AUTH_SECRET" -> security.getSecretKey()) else Nil
    // Spark 3.5 has no TLS for its RPC, and so no such method.
    val passwords = Try(security.getClass.getMethod("getEnvironmentForSslRpcPasswords").invoke(security))
    passwords.getOrElse(Map.empty).asInstanceOf[Map[String, String]] ++ secret
  }

  def target(profile: ResourceProfile, count: Int): Map[String, Any] = Map(
    "id" -> profile.id,
    "count" -> math.max(count, 0),
    "cores" -> profile.getExecutorCores,
    "memory_mib" -> profile.getExecutorMemory,
    "resources" -> profile.executorResources.collect {
      case (name, request) if !ResourceProfile.allSupportedExecutorResources.contains(name) => name -> request.amount
    })
}
