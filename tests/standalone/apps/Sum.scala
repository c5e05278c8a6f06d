import org.apache.spark.SparkContext

/** Fails unless a job's result is its argument. */
object Sum {
  def main(args: Array[String]): Unit = {
    val sc = new SparkContext()
    try require(sc.parallelize(1 to 100, 2).reduce(_ + _) == args(0).toInt) finally sc.stop()
  }
}
