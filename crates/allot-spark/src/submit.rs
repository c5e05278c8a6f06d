//! `allot spark-submit`: works out what `spark-submit` would, and then runs it here or sends the driver to a worker.

mod exec;

use std::path::{Path, PathBuf};

use allot_config::{MasterAddress, Role, Settings, Sources};
use allot_core::quoted;
use allot_proto::v1;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::exec::resume_spark_class;
use crate::installation::{python_dir, variable};
use crate::properties::{self, Properties};
use crate::{Arguments, ClusterDriver, Spark, SparkError};

/// What `spark-submit` falls back on.
const VARIABLES: [(&str, &str); 3] = [
    ("MASTER", "spark.master"),
    ("DEPLOY_MODE", "spark.submit.deployMode"),
    ("SPARK_DRIVER_MEMORY", "spark.driver.memory"),
];
const FILE_LISTS: [&str; 5] =
    ["spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles", "spark.kerberos.keytab"];

/// The masters as Spark's plug-in wants them.
pub fn master_url(masters: &[MasterAddress]) -> String {
    format!("spark+allot://{}", masters.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

fn has_scheme(path: &str) -> bool {
    path.split_once(':').is_some_and(|(scheme, _)| !scheme.contains('/'))
}

/// A path as a driver that starts elsewhere needs it. A URI stays as it is.
fn absolute(path: &str) -> String {
    let whole = std::path::absolute(path).ok().filter(|_| !has_scheme(path));
    whole.and_then(|whole| whole.into_os_string().into_string().ok()).unwrap_or_else(|| path.into())
}

/// The same for an item of a list, which may end in `#NAME`. Spark sees that only in a well-formed URI.
fn listed(item: &str) -> String {
    let (path, name) = item.split_at(item.find('#').unwrap_or(item.len()));
    match absolute(path) {
        _ if has_scheme(item) => item.into(),
        whole if name.is_empty() && !whole.contains([',', '#']) => whole,
        whole => uri(&whole, name),
    }
}

/// `name` is empty, or begins with `#`.
pub(crate) fn uri(path: &str, name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'*');
    format!("file://{}{name}", utf8_percent_encode(path, ESCAPED))
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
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
        let mut from_files: Properties = VARIABLES
            .iter()
            .filter_map(|(name, key)| Some(((*key).into(), variable(name)?.into_string().ok()?)))
            .collect();
        // Other programs use that name too.
        from_files.retain(|key, value| key != "spark.master" || value.starts_with("spark"));
        from_files.extend(Settings::load(&files.fold(Sources::new(&[]), |all, file| all.file(&file)))?.unredacted());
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
    pub fn masters(&self, usual: Sources) -> Result<allot_config::Masters, SparkError> {
        let mut given = self.arguments.properties();
        let typed = given.remove("spark.master");
        let sources = usual.inherited("Spark's settings", self.from_files.clone().into_iter().chain(given));
        Ok(Settings::load(&sources.flag(Role::Client, "--master", typed.as_deref()))?.masters()?)
    }

    /// The master as `spark-submit` would find it.
    pub fn master_setting(&self) -> Option<&str> {
        self.properties.get("spark.master").map(String::as_str)
    }

    /// Whether the driver is to run on a worker.
    pub fn is_cluster_mode(&self) -> Result<bool, SparkError> {
        Ok(self.settings.is_cluster_mode()?)
    }

    /// What may not turn out as the user expects.
    pub fn warnings(&self, masters: &[MasterAddress]) -> Vec<String> {
        let is_foreign = |url: &&String| {
            ["local", "yarn", "k8s:", "mesos:"].iter().any(|it| url.starts_with(it)) && !url.starts_with("localhost")
        };
        let passed_over = self.properties.get("spark.master").filter(is_foreign);
        let mut warnings = Vec::from_iter(passed_over.map(|url| {
            format!(
                "spark.master is {}, which is passed over for {}; use spark-submit itself for that",
                quoted(url),
                master_url(masters)
            )
        }));
        if self.is_cluster_mode().is_ok_and(|it| it) {
            let lists = FILE_LISTS.iter().filter_map(|key| self.properties.get(*key)).flat_map(|list| items(list));
            let files = lists
                .filter_map(|item| item.split('#').next())
                .chain(self.arguments.rest.first().and_then(|it| it.to_str()));
            let absent = files.filter(|file| !has_scheme(file) && !file.contains('*') && !Path::new(file).exists());
            warnings.extend(
                absent.map(|file| format!("{} does not exist here; it must on the workers", quoted(&absolute(file)))),
            );
        }
        warnings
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
            *list = items(list).map(listed).collect::<Vec<_>>().join(",");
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
}

#[cfg(test)]
mod tests {
    use super::listed;

    #[test]
    fn an_item_keeps_its_name_and_stays_one_item() {
        assert_eq!(listed("/my proj/env.zip#env"), "file:///my%20proj/env.zip#env");
        assert_eq!(listed("/a,b/*.jar"), "file:///a%2Cb/*.jar");
        for same in ["/my proj/a.jar", "s3a://bucket/env.zip#env"] {
            assert_eq!(listed(same), same);
        }
    }
}
