package org.apache.spark.scheduler.cluster.allot

import java.io.{BufferedReader, File, IOException, InputStreamReader}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.concurrent.TimeUnit

import scala.io.Source

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import com.fasterxml.jackson.module.scala.DefaultScalaModule

import org.apache.spark.SparkException

/** A child process that does all the talking to the master. Each line on its pipes is one JSON message. */
private[allot] class Bridge {
  private val process = Bridge.start("bridge")
  private val lines = new BufferedReader(new InputStreamReader(process.getInputStream, UTF_8))

  /** If the process has gone, the reader finds out. */
  def send(kind: String, fields: (String, Any)*): Unit = synchronized {
    try {
      process.getOutputStream.write(Bridge.json.writeValueAsBytes(fields.toMap + ("type" -> kind)))
      process.getOutputStream.write('\n')
      process.getOutputStream.flush()
    } catch { case _: IOException => }
  }

  /** The next message, or none when the process has gone. A line that is no message comes as a warning. */
  def receive(): Option[JsonNode] = {
    val line = try lines.readLine() catch { case _: IOException => null }
    Option(line).map { text =>
      if (text.startsWith("{") && text.endsWith("}")) Bridge.json.readTree(text)
      else Bridge.json.createObjectNode().put("type", "warning").put("text", text)
    }
  }

  def close(patienceSeconds: Int): Unit = {
    try synchronized(process.getOutputStream.close()) catch { case _: IOException => }
    try process.waitFor(patienceSeconds.toLong, TimeUnit.SECONDS) catch {
      case _: InterruptedException => Thread.currentThread.interrupt()
    }
  }
}

private[allot] object Bridge {
  private val json = new ObjectMapper().registerModule(DefaultScalaModule)

  /** A fact that was put into the jar when it was built or installed. */
  def resource(name: String): Option[String] =
    Option(getClass.getResourceAsStream(s"/allot/$name")).map { stream =>
      try Source.fromInputStream(stream, "UTF-8").mkString finally stream.close()
    }

  /** The spark+allot:// form of a spark:// master, unless that is one of Spark's own. */
  def probe(url: String): Option[String] = {
    val process = start("probe", url)
    val said = Source.fromInputStream(process.getInputStream, "UTF-8").getLines().map { line =>
      if (line.startsWith("allot: warning")) System.err.println(line)
      line
    }.toList
    if (process.waitFor() != 0) throw new SparkException(said.lastOption.getOrElse("`allot spark probe` has failed"))
    said.find(_.startsWith("spark+allot://"))
  }

  private def start(words: String*): Process =
    try {
      // With a pipe of ours for its stderr too, it never holds up whoever reads the driver's output.
      new ProcessBuilder(program +: "spark" +: words: _*).redirectErrorStream(true).start()
    } catch {
      case error: IOException =>
        throw new SparkException(
          s"Allot: ${error.getMessage}; put `allot` on the PATH, or run `allot spark install` again")
    }

  private def program: String =
    (sys.env.get("ALLOT_PROGRAM") ++ resource("program")).find(new File(_).canExecute).getOrElse("allot")
}
