//! Becoming Spark's own `spark-submit`, for a driver on this machine.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use allot_config::MasterAddress;

use super::Submit;
use crate::hooks::HOOKED;
use crate::plugin::PLUGIN_CLASS;
use crate::properties::{self, Properties, is_true};
use crate::{Arguments, SparkError};

/// Loads the site's variables first, since those of a Spark without Hadoop replace the whole class path.
const WITH_PLUGIN: &str = r#"jar=$1; shift; . "$SPARK_HOME/bin/load-spark-env.sh"
export SPARK_DIST_CLASSPATH=$jar${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}
exec bash "$SPARK_HOME/bin/spark-submit" "$@""#;
const FILE_OPTIONS: [&str; 3] = ["--properties-file", "--extra-properties-file", "--load-spark-defaults"];
const PLUGINS: &str = "spark.plugins.defaultList";

fn exec_bash(script: &str, words: impl IntoIterator<Item = OsString>, variables: &[(&str, &OsStr)]) -> SparkError {
    let mut bash = Command::new("bash");
    // Under sshd, bash would otherwise read ~/.bashrc.
    bash.args(["--norc", "-c", script, "spark-submit"]).args(words).envs(variables.iter().copied());
    let error = bash.env(HOOKED, std::process::id().to_string()).exec();
    SparkError::Failed(format!("cannot run bash: {error}; Spark's scripts need it"))
}

/// Goes on with the `spark-class` that the hook has interrupted. Returns only to fail.
pub fn resume_spark_class(words: impl IntoIterator<Item = OsString>) -> SparkError {
    exec_bash(r#"exec bash "$SPARK_HOME/bin/spark-class" "$@""#, words, &[])
}

impl Submit {
    /// The command line with these settings in a file that has no name, so that the list of processes lacks them.
    fn hiding(&self, secrets: Properties) -> Result<Arguments, SparkError> {
        let mut arguments = self.arguments.clone();
        arguments.options.retain(|(name, value)| match (*name, value) {
            ("--conf", Some(pair)) => !secrets.contains_key(pair.split('=').next().unwrap_or_default()),
            (name, _) => !FILE_OPTIONS.contains(&name),
        });
        let write = || {
            let mut file = File::from(rustix::fs::memfd_create("spark-settings", rustix::fs::MemfdFlags::empty())?);
            file.write_all(
                properties::to_file(&self.from_files.clone().into_iter().chain(secrets).collect()).as_bytes(),
            )?;
            // It stays open for the program that this one becomes.
            Ok(file.into_raw_fd())
        };
        let descriptor = write().map_err(|error: io::Error| {
            SparkError::Failed(format!("cannot keep the secrets off the command line: {error}; put them in a file"))
        })?;
        arguments.options.push(("--properties-file", Some(format!("/proc/self/fd/{descriptor}"))));
        Ok(arguments)
    }

    /// If secrets were typed, becomes `program` again without those on its command line. Otherwise it does nothing.
    pub fn hide_secrets(&self, masters: &[MasterAddress], program: &Path) -> Result<(), SparkError> {
        let is_secret = self.settings.secret_detector();
        let pairs = self.arguments.values("--conf").filter(|pair| is_secret(pair));
        let keys: BTreeSet<_> = pairs.filter_map(|pair| pair.split('=').next()).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let mut arguments =
            self.hiding(keys.iter().map(|key| ((*key).into(), self.properties[*key].clone())).collect())?;
        arguments.set_master(crate::master_url(masters));
        let error = Command::new(program).arg("spark-submit").args(arguments.words()).exec();
        Err(SparkError::Failed(format!("cannot run {}: {error}; install Allot again", program.display())))
    }

    /// Whether its command line depends on whose master it has.
    pub fn depends_on_master(&self) -> bool {
        self.needs_secret() || self.arguments.has("--num-executors")
    }

    /// Without one, anyone who can reach a shuffle service can read its files.
    fn needs_secret(&self) -> bool {
        is_true(&self.properties, "spark.shuffle.service.enabled")
            && !self.properties.contains_key("spark.authenticate")
    }

    /// The command line for Spark, with the plug-in turned on. `is_allots` is None if the master is not known yet.
    fn arguments_for_spark(&self, is_allots: Option<bool>) -> Result<Arguments, SparkError> {
        let mut arguments = self.arguments.clone();
        if is_allots == Some(true) && self.needs_secret() {
            let secret = ("spark.authenticate.secret".into(), uuid::Uuid::new_v4().simple().to_string());
            arguments = self.hiding([("spark.authenticate".into(), "true".into()), secret].into())?;
        }
        let plugins = self.properties.get(PLUGINS).map(String::as_str).into_iter().chain([PLUGIN_CLASS]);
        let mut added = Properties::from([(PLUGINS.into(), plugins.collect::<Vec<_>>().join(","))]);
        if is_allots != Some(false) {
            added.extend(properties::amounts_for_counts(&self.properties));
            // spark-submit drops this option for any master but YARN and Kubernetes.
            let count = self.arguments.value("--num-executors");
            added.extend(count.map(|count| ("spark.executor.instances".into(), count.into())));
        }
        arguments.add_settings(added);
        Ok(arguments)
    }

    /// What is to follow the class on the command line of `spark-class`.
    pub fn words_for_hook(&self, is_allots: Option<bool>) -> Result<Vec<OsString>, SparkError> {
        Ok(self.arguments_for_spark(is_allots)?.words().collect())
    }

    /// Becomes `spark-submit`, with the plug-in on its class path and `program` as its bridge. Returns only to fail.
    pub fn exec(&self, masters: &[MasterAddress], plugin: &Path, program: &Path) -> SparkError {
        let exec = || {
            let mut arguments = self.arguments_for_spark(Some(true))?;
            // Python reads its master before the plug-in can change how that looks.
            let url = crate::master_url(masters).replace("+allot", "");
            arguments.set_master(url.clone());
            let (home, url) = (self.spark()?.home.as_os_str(), OsStr::new(&url));
            let variables = [("ALLOT_PROGRAM", program.as_os_str()), ("SPARK_HOME", home), ("ALLOT_SPARK_MASTER", url)];
            Ok(exec_bash(WITH_PLUGIN, [plugin.into()].into_iter().chain(arguments.words()), &variables))
        };
        exec().unwrap_or_else(|error| error)
    }

    /// Becomes `spark-submit` with this one option, such as `--help`. Returns only to fail.
    pub fn exec_for(&self, option: &str) -> SparkError {
        let script = r#"exec bash "$SPARK_HOME/bin/spark-submit" "$@""#;
        self.spark().map_or_else(
            |error| error,
            |spark| exec_bash(script, [option.into()], &[("SPARK_HOME", spark.home.as_os_str())]),
        )
    }
}
