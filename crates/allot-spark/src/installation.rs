//! Finding an installation of Spark, and telling its version.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::SparkError;

const WHERE_IS_PYSPARK: &str =
    "import importlib.util as u; print(u.find_spec('pyspark').submodule_search_locations[0])";

/// An installation of a supported version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spark {
    /// The folder with `bin` and `jars` in it.
    pub home: PathBuf,
    /// Such as `3.5.1`.
    pub version: String,
    /// Such as `2.12`.
    pub scala_version: String,
}

/// The first two numbers of a version, within which drivers and executors understand each other.
pub(crate) fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

pub(crate) fn is_supported(version: &str) -> bool {
    matches!(release(version), Some((3, 5) | (4, _)))
}

pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn find_on(path: &OsStr, program: &str) -> Option<PathBuf> {
    let is_runnable = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
    std::env::split_paths(path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(program)).find(is_runnable)
}

/// Where this process would find Python, unless that is the system's own.
pub(crate) fn python_dir() -> String {
    let python = find_on(&variable("PATH").unwrap_or_default(), "python3");
    let dir = python.as_deref().and_then(Path::parent).and_then(Path::to_str);
    dir.filter(|dir| !["/usr/bin", "/bin"].contains(dir)).unwrap_or_default().into()
}

fn printed_folder(command: &mut Command) -> Option<PathBuf> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok().filter(|it| it.status.success())?;
    Some(PathBuf::from(OsStr::from_bytes(output.stdout.trim_ascii_end()))).filter(|home| home.join("jars").is_dir())
}

impl Spark {
    /// The installation in this folder.
    pub fn at(home: &Path) -> Result<Self, SparkError> {
        let home = std::path::absolute(home).unwrap_or_else(|_| home.into());
        let problem = |text: String| SparkError::Usage(format!("{} {text}", home.display()));
        let jars = std::fs::read_dir(home.join("jars")).map_err(|error| match home.exists() {
            true => problem(format!("is not Spark: its jars folder cannot be read ({error})")),
            false => problem("does not exist".into()),
        })?;
        let versions = |name: OsString| {
            let (scala, spark) = name.to_str()?.strip_prefix("spark-core_")?.strip_suffix(".jar")?.split_once('-')?;
            (!spark.ends_with("-tests") && !spark.ends_with("-sources")).then(|| (spark.to_owned(), scala.to_owned()))
        };
        let mut found: Vec<_> = jars.flatten().filter_map(|jar| versions(jar.file_name())).collect();
        match (found.pop(), found.pop()) {
            (None, _) => Err(problem("is not Spark: it has no jars/spark-core_*.jar".into())),
            (Some((one, _)), Some((other, _))) => Err(problem(format!("has the jars of both Spark {one} and {other}"))),
            (Some((version, _)), None) if !is_supported(&version) => {
                Err(problem(format!("is Spark {version}, and Allot supports 3.5 and 4.x")))
            }
            (Some((version, scala_version)), None) => Ok(Self { home, version, scala_version }),
        }
    }

    /// The installation that `SPARK_HOME` names, or else the one behind `spark-submit` or Python on the `PATH`.
    pub(crate) fn look() -> Result<Option<Self>, SparkError> {
        let advise = |error| SparkError::Usage(format!("{error}; point SPARK_HOME at Spark 3.5 or 4.x"));
        if let Some(home) = variable("SPARK_HOME") {
            return Self::at(home.as_ref())
                .map(Some)
                .map_err(|error| advise(format!("SPARK_HOME is set, but {error}")));
        }
        let path = variable("PATH").unwrap_or_default();
        let behind_script = ["spark-submit", "pyspark"].iter().find_map(|name| {
            let bin = find_on(&path, name)?.canonicalize().ok()?.parent()?.to_owned();
            let unpacked = bin.parent().map(PathBuf::from).filter(|home| home.join("jars").is_dir());
            // pip puts this script beside them, with the right Python on its first line.
            unpacked.or_else(|| printed_folder(&mut Command::new(bin.join("find_spark_home.py"))))
        });
        let python = variable("PYSPARK_PYTHON").unwrap_or("python3".into());
        let home = behind_script.or_else(|| printed_folder(Command::new(python).args(["-c", WHERE_IS_PYSPARK])));
        home.map(|home| Self::at(&home).map_err(|error| advise(error.to_string()))).transpose()
    }

    /// The installation that the user means.
    pub fn find() -> Result<Self, SparkError> {
        Self::look()?.ok_or_else(Self::not_found)
    }

    pub(crate) fn not_found() -> SparkError {
        SparkError::Usage(
            "Spark was not found; set SPARK_HOME, or put pyspark on the PATH (pip install pyspark)".into(),
        )
    }

    /// Where its settings are, unless `SPARK_CONF_DIR` says otherwise.
    pub(crate) fn conf_dir(&self, set: Option<OsString>) -> PathBuf {
        set.filter(|dir| !dir.is_empty()).map_or_else(|| self.home.join("conf"), PathBuf::from)
    }
}
