//! A cluster with an installation of Spark, and drivers that do as they are told.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::cluster::{Cluster, Worker};
use crate::sandbox::{ALLOT, Ended, Process, have, repository, wait_for};

/// Many short-lived JVMs share few cores.
const THRIFTY: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions \
                       -XX:-BytecodeVerificationRemote -XX:MetaspaceSize=256m -XX:+UseTransparentHugePages";

pub(super) fn script(name: &str) -> String {
    repository().join("tests/spark").join(name).to_str().unwrap().into()
}

/// A virtual environment with pyspark in it.
pub(super) struct Spark {
    pub(super) bin: PathBuf,
    pub(super) home: PathBuf,
    /// From `scripts/archive-spark-classes`. A JVM can use it only if Spark's jars are first on its class path.
    class_archive: Option<PathBuf>,
}

impl Spark {
    pub(super) fn installed(line: &str) -> Option<Self> {
        let root = repository().join(format!("target/tools/spark-{line}"));
        let python = root.join("bin/python3");
        if !have(&["java", "-version"]) || !have(&[python.to_str().unwrap(), "-c", "import pyspark"]) {
            return None;
        }
        let lib = std::fs::read_dir(root.join("lib")).unwrap().next().unwrap().unwrap().path();
        let class_archive = Some(root.join("classes.jsa")).filter(|file| file.exists());
        Some(Self { bin: root.join("bin"), home: lib.join("site-packages/pyspark"), class_archive })
    }

    /// Its JVMs start more slowly, and have only the class path that Allot gives them.
    pub(super) fn without_class_archive(self) -> Self {
        Self { class_archive: None, ..self }
    }
}

pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) spark: Spark,
}

impl Site {
    pub(super) fn new(spark: Spark, master_properties: &str) -> Self {
        let cluster = Cluster::new(master_properties);
        // The plug-in is built once for all tests.
        let cache = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("cache");
        std::fs::create_dir_all(&cache).unwrap();
        symlink(cache, cluster.sandbox.path(".cache")).unwrap();
        std::fs::create_dir(cluster.sandbox.path("conf")).unwrap();
        let mut java = format!("{THRIFTY} -Djava.io.tmpdir={}", cluster.sandbox.path("tmp"));
        let mut class_paths = String::new();
        if let Some(archive) = &spark.class_archive {
            java += &format!(" -XX:SharedArchiveFile={}", archive.display());
            let jars = spark.home.join("jars/*");
            class_paths =
                format!("spark.driver.extraClassPath {0}\nspark.executor.extraClassPath {0}\n", jars.display());
        }
        let defaults = format!(
            "spark.ui.enabled false\nspark.ui.showConsoleProgress false\nspark.executor.cores 1\n\
             spark.executor.instances 1\nspark.executor.memory 512m\nspark.driver.memory 512m\n\
             spark.sql.shuffle.partitions 2\nspark.sql.catalogImplementation in-memory\n\
             spark.driver.extraJavaOptions {java}\nspark.executor.defaultJavaOptions {java}\n{class_paths}"
        );
        cluster.sandbox.write("conf/spark-defaults.conf", defaults);
        let logging = "rootLogger.level=warn\nrootLogger.appenderRef.it.ref=it\nappender.it.type=Console\n\
                       appender.it.name=it\nappender.it.target=SYSTEM_ERR\n\
                       logger.rest.name=org.apache.spark.deploy.rest\nlogger.rest.level=info\n";
        cluster.sandbox.write("conf/log4j2.properties", logging);
        Self { cluster, spark }
    }

    /// Its executors listen on loopback.
    pub(super) fn worker(&self, name: &str, gpus: u32, properties: &str) -> Worker {
        self.cluster.worker(name, gpus, &format!("spark.allot.worker.host=127.0.0.1\n{properties}"))
    }

    /// Gives a command the surroundings of a user who has activated the virtual environment.
    pub(super) fn as_user<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let path = format!("{}:{}", self.spark.bin.display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("SPARK_CONF_DIR", self.cluster.sandbox.path("conf"));
        command
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_LAUNCHER_OPTS", THRIFTY)
            .env("PYTHONDONTWRITEBYTECODE", "1")
    }

    /// Runs `allot spark install` on a copy of Spark that is made of links, and returns its folder.
    pub(super) fn install(&self) -> PathBuf {
        let home = self.installed_home();
        let folders = ["", "bin", "jars", "__pycache__"];
        for folder in folders {
            std::fs::create_dir_all(home.join(folder)).unwrap();
            let names = std::fs::read_dir(self.spark.home.join(folder)).unwrap().map(|it| it.unwrap().file_name());
            for name in names.filter(|name| !folders.iter().any(|folder| name == folder)) {
                symlink(self.spark.home.join(folder).join(&name), home.join(folder).join(&name)).unwrap();
            }
        }
        self.run_installed(ALLOT, "spark install").ok();
        home
    }

    fn installed_home(&self) -> PathBuf {
        self.cluster.sandbox.root.join("packages/pyspark")
    }

    /// A program of a user who has that copy, and knows nothing of Allot but a token.
    pub(super) fn installed_command(&self, program: &str, options: &str) -> Command {
        let mut command = self.cluster.sandbox.command(program, &Self::words(options));
        let home = self.installed_home();
        self.as_user(&mut command).env("PYTHONPATH", home.parent().unwrap()).env("SPARK_HOME", home);
        command
    }

    pub(super) fn run_installed(&self, program: &str, options: &str) -> Ended {
        self.cluster.sandbox.spawn(&mut self.installed_command(program, options)).finish()
    }

    pub(super) fn url(&self) -> String {
        format!("spark://{}", self.cluster.address)
    }

    pub(super) fn add_defaults(&self, lines: &str) {
        let defaults = std::fs::read_to_string(self.cluster.sandbox.path("conf/spark-defaults.conf")).unwrap();
        self.cluster.sandbox.write("conf/spark-defaults.conf", format!("{defaults}{lines}\n"));
    }

    /// In `options`, a word that begins with `spark.` is a `--conf`.
    pub(super) fn words(options: &str) -> Vec<String> {
        let words = shlex::split(options).unwrap().into_iter();
        words.flat_map(|word| word.starts_with("spark.").then(|| "--conf".into()).into_iter().chain([word])).collect()
    }

    pub(super) fn submit_command(&self, options: &str) -> Command {
        let mut command = self.cluster.client(&[vec!["spark-submit".into()], Self::words(options)].concat());
        self.as_user(&mut command);
        command
    }

    pub(super) fn submit(&self, options: &str) -> Ended {
        self.cluster.sandbox.spawn(&mut self.submit_command(options)).finish()
    }

    pub(super) fn driver(&self, options: &str) -> Driver {
        let calls = tempfile::tempdir_in(&self.cluster.sandbox.root).unwrap().keep();
        let mut command = self.submit_command(&format!("{options} {} {}", script("remote.py"), calls.display()));
        let mut driver =
            Driver { process: self.cluster.sandbox.spawn(&mut command), calls, answers: 0, id: String::new() };
        driver.id = driver.ask(serde_json::json!(["app_id"])).as_str().unwrap().into();
        driver
    }

    #[track_caller]
    pub(super) fn wait_for_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("{id} to be {state}"), || {
            Some(self.cluster.json(&["show", id])).filter(|it| it["state"] == state)
        })
    }

    /// The living processes with this among the words of their command line.
    pub(super) fn processes_with(&self, words: &str) -> Vec<i32> {
        let has = |pid: &i32| {
            let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&line).replace('\0', " ").contains(words)
        };
        self.cluster.sandbox.processes().into_iter().filter(has).collect()
    }
}

/// `remote.py`, running.
pub(super) struct Driver {
    pub(super) process: Process,
    pub(super) id: String,
    calls: PathBuf,
    answers: usize,
}

impl Driver {
    pub(super) fn tell(&mut self, call: Value) {
        std::fs::write(self.calls.join("draft"), call.to_string()).unwrap();
        std::fs::rename(self.calls.join("draft"), self.calls.join((self.answers + 1).to_string())).unwrap();
    }

    #[track_caller]
    pub(super) fn answer(&mut self) -> Value {
        self.answers += 1;
        wait_for("the driver's answer", || {
            let (has_ended, output) =
                (self.process.child.try_wait().unwrap().is_some(), self.process.wait_for_stdout(""));
            let answer = output.split("\nanswer ").nth(self.answers).and_then(|rest| rest.split_once('\n'));
            assert!(answer.is_some() || !has_ended, "the driver has ended:\n{output}");
            answer.map(|(line, _)| serde_json::from_str(line).unwrap())
        })
    }

    #[track_caller]
    pub(super) fn ask(&mut self, call: Value) -> Value {
        self.tell(call);
        self.answer()
    }

    /// Lets it stop its context and exit.
    #[track_caller]
    pub(super) fn finish(mut self) -> Ended {
        self.tell(serde_json::json!(["finish"]));
        self.process.finish()
    }
}
