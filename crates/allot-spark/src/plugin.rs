//! Builds the driver's plug-in with the Scala compiler that comes with Spark, keeps it, and installs it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::installation::variable;
use crate::{Spark, SparkError};

/// What goes into `spark.plugins.defaultList`.
pub const PLUGIN_CLASS: &str = "org.apache.spark.scheduler.cluster.allot.AllotPlugin";
const SOURCES: [(&str, &str); 10] = [
    ("AllotBackend.scala", include_str!("../jvm/AllotBackend.scala")),
    ("AllotClusterManager.scala", include_str!("../jvm/AllotClusterManager.scala")),
    ("AllotPlugin.scala", include_str!("../jvm/AllotPlugin.scala")),
    ("Barriers.scala", include_str!("../jvm/Barriers.scala")),
    ("Bridge.scala", include_str!("../jvm/Bridge.scala")),
    ("Demise.scala", include_str!("../jvm/Demise.scala")),
    ("Hello.scala", include_str!("../jvm/Hello.scala")),
    ("Holdings.scala", include_str!("../jvm/Holdings.scala")),
    ("IdleExecutors.scala", include_str!("../jvm/IdleExecutors.scala")),
    ("ShuffleServices.scala", include_str!("../jvm/ShuffleServices.scala")),
];
const SERVICE: (&str, &str) = (
    "META-INF/services/org.apache.spark.scheduler.ExternalClusterManager",
    "org.apache.spark.scheduler.cluster.allot.AllotClusterManager\n",
);
const INSTALLED: &str = "jars/allot-spark.jar";
const BUILT_AS: &str = "allot/built-as";
const COMPLAINTS_SHOWN: usize = 12;

fn cache_dir() -> PathBuf {
    let xdg = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    xdg.or_else(home).unwrap_or_else(|| "/var/cache".into()).join("allot/spark")
}

/// Puts a copy of the jar with more entries in its place in one step, so that no JVM ever sees half of it.
fn extend(jar: &Path, entries: &[(&str, &[u8])], to: &Path) -> io::Result<()> {
    let mut copy = tempfile::Builder::new().prefix(".allot-").tempfile_in(to.parent().unwrap_or(Path::new(".")))?;
    io::copy(&mut File::open(jar)?, &mut copy)?;
    let mut zip = ZipWriter::new_append(copy.as_file())?;
    for (name, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
        zip.write_all(content)?;
    }
    let file = zip.finish()?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.sync_all()?;
    copy.persist(to).map(drop).map_err(|error| error.error)
}

fn compile(spark: &Spark, folder: &Path) -> Result<PathBuf, SparkError> {
    let (version, launcher) = (&spark.version, spark.home.join("bin/spark-class"));
    // spark-class finds Java, and the rest of the class path of a Spark that is built without Hadoop.
    let output = (Command::new("bash").arg(&launcher))
        .args(["scala.tools.nsc.Main", "-usejavacp", "-nowarn", "-encoding", "UTF-8", "-d"])
        .arg(folder.join("classes.jar"))
        .args(SOURCES.map(|(name, _)| folder.join(name)))
        .env("SPARK_HOME", &spark.home)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| SparkError::Failed(format!("cannot run {}: {error}; Spark needs bash", launcher.display())))?;
    if output.status.success() {
        return Ok(folder.join("classes.jar"));
    }
    let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    let way_out = match () {
        () if said.contains(".scala:") => "this Spark differs from those that Allot knows; use a newer Allot",
        () if said.contains("scala.tools.nsc.Main") => "it has no Scala compiler; put scala-compiler back in its jars",
        () => "check that Java is installed, and is one that this Spark runs on (17 suits all)",
    };
    let said: Vec<_> = said.lines().take(COMPLAINTS_SHOWN).collect();
    Err(SparkError::Failed(format!("cannot build the plug-in for Spark {version}: {way_out}\n  {}", said.join("\n  "))))
}

/// It differs whenever the plug-in would.
fn jar_name(spark: &Spark) -> String {
    let source = SOURCES.map(|(_, text)| text).concat();
    let digest = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, source.as_bytes()).simple().to_string();
    format!("allot-spark_{}-{}-{digest:.12}.jar", spark.scala_version, spark.version)
}

/// The plug-in among this Spark's jars, if it is the one that would be built now.
pub fn installed_plugin(spark: &Spark) -> Option<PathBuf> {
    let path = spark.home.join(INSTALLED);
    let mut jar = ZipArchive::new(File::open(&path).ok()?).ok()?;
    (io::read_to_string(jar.by_name(BUILT_AS).ok()?).ok()? == jar_name(spark)).then_some(path)
}

/// The plug-in's jar for this Spark. It is built the first time, after a word to `notice`.
pub fn build_plugin(spark: &Spark, notice: impl FnOnce(&str)) -> Result<PathBuf, SparkError> {
    let cache = cache_dir();
    let jar = cache.join(jar_name(spark));
    if jar.is_file() {
        return Ok(jar);
    }
    let unwritable = |error: io::Error| {
        let cache = cache.display();
        SparkError::Failed(format!("cannot keep the plug-in in {cache}: {error}; set XDG_CACHE_HOME to another folder"))
    };
    fs::create_dir_all(&cache).map_err(unwritable)?;
    // It only saves work, so a file system without locks will do.
    let lock = File::create(jar.with_extension("lock")).map_err(unwritable)?;
    if lock.lock().is_ok() && jar.is_file() {
        return Ok(jar);
    }
    notice(&format!("building the plug-in for Spark {}; this is done once", spark.version));
    let folder = tempfile::Builder::new().prefix(".build-").tempdir_in(&cache).map_err(unwritable)?;
    SOURCES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text)).map_err(unwritable)?;
    let entries = [(SERVICE.0, SERVICE.1.as_bytes()), ("allot/spark-version", spark.version.as_bytes())];
    extend(&compile(spark, folder.path())?, &entries, &jar).map_err(unwritable)?;
    Ok(jar)
}

/// Puts the plug-in among Spark's jars, or else at `to`, and returns its path. It will start `program` as its bridge.
pub fn install_plugin(spark: &Spark, jar: &Path, program: &Path, to: Option<&Path>) -> Result<PathBuf, SparkError> {
    let path =
        to.map_or_else(|| spark.home.join(INSTALLED), |to| std::path::absolute(to).unwrap_or_else(|_| to.into()));
    if path.extension().is_none_or(|it| it != "jar") {
        return Err(SparkError::Usage(format!("{} does not end in .jar; name the file to write", path.display())));
    }
    let name = jar_name(spark);
    extend(jar, &[("allot/program", program.as_os_str().as_bytes()), (BUILT_AS, name.as_bytes())], &path).map_err(
        |error| {
            let way_out = match to {
                Some(_) => "name a file in a folder that you can write",
                None => "run this as Spark's owner, or add --jar FILE and put that in spark.driver.extraClassPath",
            };
            // The error itself names a temporary file.
            let cause = if error.kind() == io::ErrorKind::NotFound {
                "no such folder".into()
            } else {
                error.kind().to_string()
            };
            SparkError::Failed(format!("cannot write {}: {cause}; {way_out}", path.display()))
        },
    )?;
    Ok(path)
}

/// Takes the plug-in from among Spark's jars. Returns its path if it was there.
pub fn uninstall_plugin(spark: &Spark) -> Result<Option<PathBuf>, SparkError> {
    let path = spark.home.join(INSTALLED);
    match fs::remove_file(&path) {
        Ok(()) => Ok(Some(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => {
            Err(SparkError::Failed(format!("cannot remove {}: {error}; run this as Spark's owner", path.display())))
        }
    }
}
