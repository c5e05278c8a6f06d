import org.apache.spark.SparkContext

/** Runs a job, says what it was given, and stays until it is killed. */
object Waiter {
  def main(args: Array[String]): Unit = {
    val sc = new SparkContext()
    val gpus = sc.resources("gpu").addresses.mkString(",")
    println(s"result: ${sc.parallelize(1 to 100, 2).map(_ * 2).reduce(_ + _)} on gpu $gpus with ${args.mkString("|")}")
    Thread.sleep(Long.MaxValue)
  }
}
