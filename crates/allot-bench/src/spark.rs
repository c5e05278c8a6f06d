//! Spark's standalone daemons, and a real driver on them or on Allot.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Context;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::Options;
use crate::process::{self, Daemon};
use crate::report;
use crate::site::{self, Site};

const DRIVER: &str = include_str!("../../../tests/spark/bench.py");
/// Takes the place of an executor's `java`.
const STAND_IN: &str = "#!/bin/bash\necho $EPOCHREALTIME >\"$STAMP\"\nexec sleep 60\n";
/// Lines begin with the time in milliseconds.
const LOGGING: &str = "rootLogger.level=warn\nrootLogger.appenderRef.it.ref=it\nappender.it.type=Console\n\
                       appender.it.name=it\nappender.it.layout.type=PatternLayout\n\
                       appender.it.layout.pattern=%d{UNIX_MILLIS} %m%n\n\
                       logger.it.name=org.apache.spark.deploy\nlogger.it.level=info\n";

#[derive(Clone)]
struct Installation {
    python: PathBuf,
    home: PathBuf,
}

impl Installation {
    fn find(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(python) = options.spark_python.clone().filter(|_| process::is_installed("java")) else {
            report::left_out("Spark", "it needs java on the PATH, and --spark-python");
            return Ok(None);
        };
        let home = process::output(Command::new(&python).args(["-c", "import pyspark; print(pyspark.__path__[0])"]))?;
        Ok(Some(Self { python, home: home.trim().into() }))
    }

    fn equip(&self, command: &mut Command, folder: &Path) -> anyhow::Result<()> {
        std::fs::write(folder.join("log4j2.properties"), LOGGING)?;
        command.env("SPARK_HOME", &self.home).env("PYSPARK_PYTHON", &self.python).env("SPARK_CONF_DIR", folder);
        command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_DIRS", folder);
        Ok(())
    }

    fn command(&self, program: &str, folder: &Path, line: &str) -> anyhow::Result<Command> {
        let mut command = process::command(self.home.join("bin").join(program), folder);
        self.equip(command.args(line.split(' ')), folder)?;
        Ok(command)
    }
}

/// It runs one round for each line that it is sent.
pub(crate) struct Driver {
    daemon: Daemon,
    /// A named pipe, since `spark-submit` does not pass its input on to Python.
    lines: Option<File>,
    rounds: usize,
}

impl Driver {
    /// `submit` is some `spark-submit`.
    fn start(mut submit: Command, folder: &Path, settings: &str, mode: &str) -> anyhow::Result<Self> {
        std::fs::write(folder.join("bench.py"), DRIVER)?;
        std::fs::create_dir_all(folder.join("stand-in/bin"))?;
        std::fs::write(folder.join("stand-in/bin/java"), STAND_IN)?;
        std::fs::set_permissions(folder.join("stand-in/bin/java"), PermissionsExt::from_mode(0o755))?;
        let settings = settings.split(' ').chain(["spark.ui.enabled=false", "spark.ui.showConsoleProgress=false"]);
        submit.args(settings.flat_map(|it| ["--conf", it])).args(["bench.py", mode, "lines"]);
        mkfifoat(CWD, folder.join("lines"), Mode::RUSR | Mode::WUSR)?;
        // Opened for reading too, it does not wait for the driver.
        let lines = Some(File::options().read(true).write(true).open(folder.join("lines"))?);
        Ok(Self { daemon: Daemon::start(&mut submit, "driver")?, lines, rounds: 0 })
    }

    pub(crate) fn round(&mut self, line: &str) -> anyhow::Result<f64> {
        writeln!(self.lines.as_ref().context("the driver has no input")?, "{line}")?;
        self.rounds += 1;
        Ok(self.daemon.word_after(&format!("bench: round {} ", self.rounds - 1))?.parse()?)
    }
}

/// A driver in another process group than ours is told to end by the end of its input.
impl Drop for Driver {
    fn drop(&mut self) {
        self.lines = None;
        let _ = process::wait_for("the driver's end", || Ok(self.daemon.child.try_wait()?));
    }
}

pub(crate) struct Standalone {
    driver: Option<Driver>,
    pub(crate) worker: Daemon,
    pub(crate) master: Daemon,
    /// From the start of both until the worker had registered.
    pub(crate) start_up_seconds: f64,
    url: String,
    spark: Installation,
    folder: TempDir,
}

impl Standalone {
    pub(crate) fn start(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(spark) = Installation::find(options)? else { return Ok(None) };
        let (folder, port) = (tempfile::tempdir()?, site::free_port()?);
        let (home, url) = (folder.path(), format!("spark://127.0.0.1:{port}"));
        std::fs::write(home.join("gpus.json"), site::GPUS)?;
        let settings = "spark.master.rest.enabled false\nspark.worker.resourcesFile gpus.json\n\
                        spark.worker.resource.gpu.amount 8\n";
        std::fs::write(home.join("daemons.conf"), settings)?;
        let daemon = |name: &str, line: String| {
            let common = "--host 127.0.0.1 --webui-port 0 --properties-file daemons.conf";
            let (class, rest) = line.split_once(' ').unwrap_or_default();
            let line = format!("org.apache.spark.deploy.{class} {common} {rest}");
            Daemon::start(&mut spark.command("spark-class", home, &line)?, name)
        };
        let start = Instant::now();
        let mut master = daemon("master", format!("master.Master --port {port}"))?;
        master.word_after("Starting Spark master")?;
        let mut worker = daemon("worker", format!("worker.Worker --cores 32 --memory 64g --work-dir work {url}"))?;
        worker.word_after("Successfully registered with master")?;
        let start_up_seconds = start.elapsed().as_secs_f64();
        Ok(Some(Self { driver: None, worker, master, start_up_seconds, url, spark, folder }))
    }

    pub(crate) fn driver(&self, settings: &str, mode: &str) -> anyhow::Result<Driver> {
        let submit = self.spark.command("spark-submit", self.folder.path(), &format!("--master {}", self.url))?;
        Driver::start(submit, self.folder.path(), settings, mode)
    }

    /// A driver of the same Spark on Allot's daemons.
    pub(crate) fn driver_on(&self, site: &Site, allot: &Path, settings: &str, mode: &str) -> anyhow::Result<Driver> {
        let mut submit = process::command(allot, site.home());
        self.spark.equip(submit.args(["spark-submit", "--master", &site.address]), site.home())?;
        Driver::start(submit, site.home(), settings, mode)
    }

    pub(crate) fn with_warm_executor(mut self) -> anyhow::Result<Self> {
        let settings = "spark.executor.resource.gpu.amount=8 spark.task.resource.gpu.amount=0.25";
        self.driver.insert(self.driver(settings, "pipe")?).daemon.word_after("bench: warm")?;
        Ok(self)
    }

    /// The seconds that so many tasks take which each start the program.
    pub(crate) fn pipe(&mut self, count: usize, program: &str) -> anyhow::Result<f64> {
        self.driver.as_mut().context("there is no driver")?.round(&format!("{count} {program}"))
    }

    /// When the latest application came, by the master's log.
    pub(crate) fn registered_at_ms(&self) -> anyhow::Result<f64> {
        let log = self.master.log()?;
        let line = log.lines().rev().find_map(|line| line.split_once(" Registering app "));
        Ok(line.context("Spark's master has logged no application")?.0.parse()?)
    }
}
