//! A worker's own Spark: which installation, which Java, and the environment that its processes get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use allot_config::{Settings, Sources, read_text};
use allot_proto::v1::SparkLaunch;
use allot_proto::v1::spark_launch::Role;

use super::Place;
use crate::Spark;
use crate::installation::{find_on, release};
use crate::properties::Properties;

type Variables = BTreeMap<OsString, OsString>;

const SPARK_ENV_TIMEOUT: Duration = Duration::from_secs(60);
/// Variables that begin so describe the login from which the worker was started, and are of no use to another account.
const OF_A_LOGIN: [&str; 5] = ["SSH_", "SUDO_", "XDG_", "MAIL", "DBUS_"];
const COMPLAINTS_SHOWN: usize = 20;

pub(super) struct Site {
    spark: Spark,
    pub(super) java: PathBuf,
    pub(super) env: Variables,
    pub(super) local_dirs: Vec<PathBuf>,
    /// What `spark-env.sh` has written to stderr.
    pub(super) complaints: Vec<String>,
    /// `LD_LIBRARY_PATH` before the application replaced it.
    own_library_path: Option<OsString>,
}

/// The worker's own come first, and of those one of the very same version.
fn choose(launch: &SparkLaunch, homes: &[String]) -> Result<Spark, String> {
    let suits = |spark: &Spark| {
        release(&launch.version).is_none_or(|wanted| release(&spark.version) == Some(wanted))
            && (launch.scala_version.is_empty() || launch.scala_version == spark.scala_version)
    };
    let read = |home: &String| Spark::at(home.as_ref()).map_err(|error| error.to_string());
    let mut found: Vec<_> = homes.iter().map(read).collect();
    found.sort_by_key(|it| !it.as_ref().is_ok_and(|spark| spark.version == launch.version));
    found.extend(Some(&launch.home).filter(|home| !home.is_empty() && !homes.contains(home)).map(read));
    // A REST client's version says little about what its application needs.
    let is_easy = matches!(launch.role, Some(Role::Driver(_))) && launch.scala_version.is_empty();
    let usable = || found.iter().flatten();
    if let Some(spark) = usable().find(|spark| suits(spark)).or_else(|| usable().next().filter(|_| is_easy)) {
        return Ok(spark.clone());
    }
    let describe = |it: Result<Spark, String>| {
        it.map_or_else(
            |error| error,
            |it| format!("{} is Spark {} for Scala {}", it.home.display(), it.version, it.scala_version),
        )
    };
    let tried: String = found.into_iter().map(|it| format!("{}; ", describe(it))).collect();
    let version = release(&launch.version).filter(|_| !is_easy).map(|(major, minor)| format!(" {major}.{minor}"));
    Err(format!(
        "no Spark{} was found: {tried}install it there, and name its folder in that worker's \
         spark.allot.worker.sparkHome",
        version.unwrap_or_default()
    ))
}

fn nameless_file() -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("spark-env", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

fn content(mut file: std::fs::File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// The environment as `spark-env.sh` leaves it, and what that has written to stderr.
async fn source(script: &Path, env: &Variables) -> Result<(Variables, Vec<String>), String> {
    let problem = |what: String| format!("{} {what}; try it by hand on that worker", script.display());
    // A file and not a pipe, which whatever the script leaves running would hold open.
    let run = async {
        let (listing, stderr) = (nameless_file()?, nameless_file()?);
        let status = (tokio::process::Command::new("bash").args([
            "--norc",
            "-c",
            r#"set -a; . "$0" >/dev/null; exec /usr/bin/env -0"#,
        ]))
        .arg(script)
        .env_clear()
        .envs(env)
        .stdin(Stdio::null())
        .stdout(listing.try_clone()?)
        .stderr(stderr.try_clone()?)
        .kill_on_drop(true)
        .status()
        .await?;
        Ok((status, content(listing)?, content(stderr)?))
    };
    let (status, bytes, stderr) = (tokio::time::timeout(SPARK_ENV_TIMEOUT, run).await)
        .map_err(|_| problem(format!("did not end within {SPARK_ENV_TIMEOUT:?}")))?
        .map_err(|error: io::Error| problem(format!("cannot be run: {error}")))?;
    let stderr = String::from_utf8_lossy(&stderr);
    if bytes.is_empty() {
        let last_words = stderr.lines().last().map(|line| format!(" after {}", allot_core::quoted(line)));
        return Err(problem(format!("ended its shell ({status}){}", last_words.unwrap_or_default())));
    }
    let pairs = bytes.split(|byte| *byte == 0).filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    });
    let complaints = stderr.lines().take(COMPLAINTS_SHOWN).map(|line| format!("spark-env.sh says: {line}"));
    Ok((pairs.collect(), complaints.collect()))
}

impl Site {
    /// As on Spark's own workers: the worker's variables, then `spark-env.sh`, then the application's.
    pub(super) async fn load(launch: &SparkLaunch, place: &Place<'_>, theirs: Variables) -> Result<Self, String> {
        let settings = place.site;
        let spark = choose(launch, &settings.homes)?;
        let mut site = Self {
            java: PathBuf::new(),
            env: std::env::vars_os().collect(),
            local_dirs: Vec::new(),
            complaints: Vec::new(),
            own_library_path: None,
            spark,
        };
        if !place.account_variables.is_empty() {
            site.env.retain(|name, _| !OF_A_LOGIN.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())));
            site.env.extend(place.account_variables.iter().map(|(name, value)| (name.into(), value.into())));
        }
        let home = (OsString::from("SPARK_HOME"), OsString::from(&site.spark.home));
        let (script, inherited_dirs) = (site.conf_dir().join("spark-env.sh"), site.get("SPARK_LOCAL_DIRS"));
        site.env.extend([home.clone(), ("SPARK_CONF_DIR".into(), site.conf_dir().into())]);
        if !launch.python_dir.is_empty() && Path::new(&launch.python_dir).join("python3").is_file() {
            site.put_first("PATH", &launch.python_dir);
        }
        if script.is_file() {
            (site.env, site.complaints) = source(&script, &site.env).await?;
        }
        // The worker's settings have taken its own variable into account already.
        let listed =
            site.get("SPARK_LOCAL_DIRS").filter(|dirs| Some(dirs) != inherited_dirs.as_ref()).unwrap_or_default();
        let listed = listed.to_string_lossy();
        site.local_dirs = listed.split(',').map(str::trim).map(PathBuf::from).filter(|dir| dir.is_absolute()).collect();
        if site.local_dirs.is_empty() {
            site.local_dirs = settings.local_dirs.iter().map(PathBuf::from).collect();
        }
        site.own_library_path =
            site.get("LD_LIBRARY_PATH").filter(|_| theirs.contains_key(OsStr::new("LD_LIBRARY_PATH")));
        site.env.extend(theirs.into_iter().chain([home, ("SPARK_ENV_LOADED".into(), "1".into())]));
        site.env.remove(OsStr::new("PWD"));
        site.java = site.find_java(&launch.java_home)?;
        Ok(site)
    }

    fn find_java(&mut self, submitters: &str) -> Result<PathBuf, String> {
        if self.get("JAVA_HOME").is_none() && !submitters.is_empty() && Path::new(submitters).join("bin/java").is_file()
        {
            self.env.insert("JAVA_HOME".into(), submitters.into());
        }
        match self.get("JAVA_HOME").map(|home| Path::new(&home).join("bin/java")) {
            Some(java) if java.is_file() => Ok(java),
            Some(java) => Err(format!("JAVA_HOME is set, but {} does not exist; correct it", java.display())),
            None => find_on(&self.get("PATH").unwrap_or_default(), "java")
                .ok_or_else(|| "no Java was found; install one, or set JAVA_HOME for that worker".into()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<OsString> {
        self.env.get(OsStr::new(name)).filter(|value| !value.is_empty()).cloned()
    }

    fn conf_dir(&self) -> PathBuf {
        self.spark.conf_dir(self.get("SPARK_CONF_DIR"))
    }

    /// Puts folders at the start of a search path.
    pub(super) fn put_first(&mut self, name: &str, folders: &str) {
        if !folders.is_empty() {
            let parts: Vec<_> = [folders.into()].into_iter().chain(self.get(name)).collect();
            self.env.insert(name.into(), parts.join(OsStr::new(":")));
        }
    }

    /// As on Spark's own workers, the worker's folders follow the application's if that names any here.
    pub(super) fn add_library_path(&mut self, folders: &str) {
        if !folders.is_empty() {
            let parts =
                [folders.into()].into_iter().chain(self.get("LD_LIBRARY_PATH")).chain(self.own_library_path.take());
            self.env.insert("LD_LIBRARY_PATH".into(), parts.collect::<Vec<OsString>>().join(OsStr::new(":")));
        }
    }

    /// Those in `conf/java-opts`.
    pub(super) fn java_options(&self) -> io::Result<Vec<String>> {
        let path = self.conf_dir().join("java-opts");
        if !path.is_file() {
            return Ok(Vec::new());
        }
        let text = read_text(&path).map_err(io::Error::other)?;
        let words = text.lines().map(shlex::split).collect::<Option<Vec<_>>>();
        Ok(words.ok_or_else(|| io::Error::other(format!("{} has an open quote; close it", path.display())))?.concat())
    }

    /// The settings in `spark-defaults.conf`.
    pub(super) fn defaults(&self) -> io::Result<Properties> {
        let path = self.conf_dir().join("spark-defaults.conf");
        if !path.is_file() {
            return Ok(Properties::new());
        }
        Ok(Settings::load(&Sources::new(&[]).file(&path)).map_err(io::Error::other)?.unredacted())
    }

    /// In the order that Spark's own launcher uses. Other jars have copies of SLF4J's classes, so it goes before them.
    pub(super) fn class_path(&self, first: &str) -> OsString {
        let jars = self.spark.home.join("jars");
        let logging = std::fs::read_dir(&jars).into_iter().flatten().flatten();
        let logging = logging.filter(|jar| jar.file_name().as_bytes().starts_with(b"slf4j-api-"));
        let mut parts = vec![first.into(), self.conf_dir().join("").into_os_string()];
        parts.extend(logging.map(|jar| jar.path().into()).chain([jars.join("*").into()]));
        parts.extend(["HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH"].iter().filter_map(|it| self.get(it)));
        parts.retain(|part| !part.is_empty());
        parts.join(OsStr::new(":"))
    }
}
