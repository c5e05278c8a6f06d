//! `allot spark-submit`: works out what `spark-submit` would, and then runs it here or sends the driver to a worker.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use allot_config::{MasterAddress, Role, Settings, Sources};
use allot_proto::v1;

use crate::installation::{python_dir, variable};
use crate::properties::{self, Properties};
use crate::{Arguments, ClusterDriver, Spark, SparkError};

/// Loads the site's variables first, since those of a Spark without Hadoop replace the whole class path.
const WITH_PLUGIN: &str = r#"jar=$1; shift; . "$SPARK_HOME/bin/load-spark-env.sh"
export SPARK_DIST_CLASSPATH=$jar${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}
exec bash "$SPARK_HOME/bin/spark-submit" "$@""#;
const FILE_OPTIONS: [&str; 3] = ["--properties-file", "--extra-properties-file", "--load-spark-defaults"];
const FILE_LISTS: [&str; 5] =
    ["spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles", "spark.kerberos.keytab"];

/// The masters as Spark's plug-in wants them.
pub fn master_url(masters: &[MasterAddress]) -> String {
    format!("spark+allot://{}", masters.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

/// A path as a driver that starts elsewhere needs it. A URI stays as it is.
fn absolute(path: &str) -> String {
    let has_scheme = path.split_once(':').is_some_and(|(scheme, _)| !scheme.contains('/'));
    let whole = std::path::absolute(path).ok().filter(|_| !has_scheme);
    whole.and_then(|whole| whole.into_os_string().into_string().ok()).unwrap_or_else(|| path.into())
}

/// One call of `allot spark-submit`.
pub struct Submit {
    arguments: Arguments,
    /// Cluster mode needs none here.
    spark: Option<Spark>,
    from_files: Properties,
    /// Those, under what the command line says.
    properties: Properties,
    settings: Settings,
}

impl Submit {
    /// Finds Spark, and reads the files that `spark-submit` would.
    pub fn read(arguments: Arguments) -> Result<Self, SparkError> {
        let spark = Spark::look()?;
        let conf_dir = variable("SPARK_CONF_DIR");
        let conf_dir = spark.as_ref().map(|it| it.conf_dir(conf_dir.clone())).or(conf_dir.map(PathBuf::from));
        let given = arguments.value("--properties-file").map(PathBuf::from);
        let defaults = conf_dir.map(|dir| dir.join("spark-defaults.conf")).filter(|file| file.is_file());
        let defaults = defaults.filter(|_| given.is_none() || arguments.has("--load-spark-defaults"));
        let files =
            defaults.into_iter().chain(given).chain(arguments.values("--extra-properties-file").map(Into::into));
        let from_files = Settings::load(&files.fold(Sources::new(&[]), |all, file| all.file(&file)))?.unredacted();
        let mut properties = from_files.clone();
        properties.extend(arguments.properties());
        let settings = properties::read(&properties, &[Role::Driver])?;
        Ok(Self { arguments, spark, from_files, properties, settings })
    }

    /// The command line.
    pub fn arguments(&self) -> &Arguments {
        &self.arguments
    }

    /// The masters that the command line names, or else those that `allot` would use with Spark's files on top.
    pub fn masters(&self, usual: Sources) -> Result<Vec<MasterAddress>, SparkError> {
        let typed = self.arguments.properties().remove("spark.master");
        let sources = usual.inherited("Spark's settings", self.from_files.clone());
        Ok(Settings::load(&sources.flag(Role::Client, "--master", typed.as_deref()))?.masters()?)
    }

    /// Whether the driver is to run on a worker.
    pub fn is_cluster_mode(&self) -> Result<bool, SparkError> {
        Ok(self.settings.is_cluster_mode()?)
    }

    /// The Spark that a driver here would run on.
    pub fn spark(&self) -> Result<&Spark, SparkError> {
        self.spark.as_ref().ok_or_else(Spark::not_found)
    }

    /// The submission of a driver in cluster mode, and whether to stay until it has ended.
    pub fn for_cluster(&self) -> Result<(v1::SubmitRequest, bool), SparkError> {
        let mut driver = ClusterDriver::from_arguments(&self.arguments, self.properties.clone())?;
        driver.resource = absolute(&driver.resource);
        for (_, list) in driver.properties.iter_mut().filter(|(key, _)| FILE_LISTS.contains(&key.as_str())) {
            *list =
                list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(absolute).collect::<Vec<_>>().join(",");
        }
        let variables =
            std::env::vars_os().filter_map(|(name, it)| Some((name.into_string().ok()?, it.into_string().ok()?)));
        driver.env = variables.filter(|(name, _)| name.starts_with("SPARK_") || name.starts_with("PYSPARK_")).collect();
        let text = |path: &Path| path.to_str().unwrap_or_default().to_owned();
        let mut launch = v1::SparkLaunch {
            java_home: variable("JAVA_HOME").map(|home| text(home.as_ref())).unwrap_or_default(),
            python_dir: python_dir(),
            ..Default::default()
        };
        if let Some(Spark { home, version, scala_version }) = self.spark.clone() {
            (launch.home, launch.version, launch.scala_version) = (text(&home), version, scala_version);
        }
        Ok((driver.submission(launch)?, self.settings.driver()?.wait_for_end))
    }

    /// The words for `spark-submit`. Secrets that were typed go into a file with no name, which is returned too.
    fn client_words(&self, masters: &[MasterAddress]) -> Result<(Vec<OsString>, Option<File>), SparkError> {
        let is_secret = self.settings.secret_detector()?;
        let (secrets, mut options): (Vec<_>, Vec<_>) = (self.arguments.options.iter())
            .filter(|(name, _)| !["--master", "--num-executors"].contains(name))
            .cloned()
            .partition(|(name, value)| *name == "--conf" && value.as_deref().is_some_and(&is_secret));
        let mut file = None;
        if !secrets.is_empty() {
            let mut hidden = self.from_files.clone();
            let keys = Arguments { options: secrets, rest: Vec::new() }.properties().into_keys();
            hidden.extend(keys.map(|key| (key.clone(), self.properties[&key].clone())));
            let write = || {
                let mut file = File::from(rustix::fs::memfd_create("spark-settings", rustix::fs::MemfdFlags::empty())?);
                file.write_all(properties::to_file(&hidden).as_bytes()).map(|()| file)
            };
            let failed = |error: io::Error| SparkError::Failed(format!("cannot hide the secrets: {error}; use a file"));
            let path = format!("/proc/self/fd/{}", file.insert(write().map_err(failed)?).as_raw_fd());
            // An earlier --conf for one of those keys would now win.
            let is_replaced = |pair: &str| {
                pair.split_once('=').is_some_and(|(key, value)| self.properties.get(key).is_some_and(|it| it != value))
            };
            options.retain(|(name, value)| {
                !(FILE_OPTIONS.contains(name) || (*name == "--conf" && value.as_deref().is_some_and(is_replaced)))
            });
            options.push(("--properties-file", Some(path)));
        }
        let mut added = properties::amounts_for_counts(&self.properties);
        // spark-submit drops this option for any master but YARN and Kubernetes.
        added.extend(self.arguments.value("--num-executors").map(|it| ("spark.executor.instances".into(), it.into())));
        options.extend(added.iter().map(|(key, value)| ("--conf", Some(format!("{key}={value}")))));
        options.push(("--master", Some(master_url(masters))));
        let words = options.into_iter().flat_map(|(name, value)| [name.to_owned()].into_iter().chain(value));
        Ok((words.map(OsString::from).chain(self.arguments.rest.iter().cloned()).collect(), file))
    }

    /// Becomes `spark-submit`, with the plug-in on its class path and `program` as its bridge. Returns only to fail.
    pub fn exec(&self, masters: &[MasterAddress], plugin: &Path, program: &Path) -> SparkError {
        let run = || {
            let (words, _secrets) = self.client_words(masters)?;
            let error = (Command::new("bash").args(["-c", WITH_PLUGIN, "spark-submit"]).arg(plugin).args(words))
                .env("SPARK_HOME", &self.spark()?.home)
                .env("ALLOT_PROGRAM", program)
                .exec();
            Ok(SparkError::Failed(format!("cannot run bash: {error}; Spark's scripts need it")))
        };
        run().unwrap_or_else(|error| error)
    }

    /// Becomes `spark-submit` with this one option, such as `--help`. Returns only to fail.
    pub fn exec_for(&self, option: &str) -> SparkError {
        let run = |spark: &Spark| {
            let script = spark.home.join("bin/spark-submit");
            let error = Command::new("bash").arg(script).arg(option).env("SPARK_HOME", &spark.home).exec();
            SparkError::Failed(format!("cannot run bash: {error}; Spark's scripts need it"))
        };
        self.spark().map_or_else(|error| error, run)
    }
}
