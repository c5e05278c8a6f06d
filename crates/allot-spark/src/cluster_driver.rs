//! A driver in cluster deploy mode is a single command: `spark-submit` in client mode, on a worker.

use std::collections::BTreeMap;
use std::ffi::OsString;

use allot_config::Role;
use allot_proto::v1;

use crate::properties::{self, Properties};
use crate::{Arguments, SparkError};

/// As many as a single command may have.
const SUPERVISED_RETRIES: u32 = 1000;
const MAX_NAME_BYTES: usize = 200;
/// They describe the submitter's machine.
const LOCAL_PROPERTIES: [&str; 6] = [
    "spark.allot.token.file",
    "spark.allot.tls.caFile",
    "spark.master",
    "spark.driver.host",
    "spark.driver.bindAddress",
    "spark.driver.resourcesFile",
];
const LOCAL_VARIABLES: [&str; 8] = [
    "SPARK_HOME",
    "SPARK_CONF_DIR",
    "SPARK_ENV_LOADED",
    "SPARK_SCALA_VERSION",
    "SPARK_DIST_CLASSPATH",
    "SPARK_LOCAL_IP",
    "SPARK_LOCAL_HOSTNAME",
    "SPARK_LOCAL_DIRS",
];

/// The longest start of a name that the master takes.
pub(crate) fn fitting(name: &str) -> String {
    name[..(0..=name.len().min(MAX_NAME_BYTES)).rfind(|end| name.is_char_boundary(*end)).unwrap_or(0)].into()
}

/// Such as `{{AWS_REGION}}`.
fn is_placeholder(value: &str) -> bool {
    let name = value.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or_default();
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether a worker's `spark-defaults.conf` may give a driver this setting. What it reserves has been decided by then.
pub(crate) fn may_be_default(key: &str) -> bool {
    let is_reserved =
        ["spark.driver.cores", "spark.driver.memory"].contains(&key) || key.starts_with("spark.driver.resource.");
    !is_reserved && key != "spark.master"
}

/// An application to be run with its driver on a worker.
#[derive(Clone, Default)]
pub struct ClusterDriver {
    /// Its jar or Python file, as the workers find it.
    pub resource: String,
    /// If absent, the jar's manifest names it.
    pub main_class: Option<String>,
    /// For its main class or program.
    pub arguments: Vec<String>,
    /// All its settings.
    pub properties: BTreeMap<String, String>,
    /// Added to the worker's environment.
    pub env: BTreeMap<String, String>,
    /// Whether the worker's `spark-defaults.conf` goes under its settings.
    pub reads_defaults: bool,
}

impl ClusterDriver {
    pub(crate) fn from_arguments(arguments: &Arguments, properties: Properties) -> Result<Self, SparkError> {
        if let Some(option) = ["--proxy-user", "--remote"].iter().find(|option| arguments.has(option)) {
            return Err(SparkError::Usage(format!("{option} does not work in cluster mode; use client mode")));
        }
        let words = arguments.rest.iter().map(|word| word.to_str().map(String::from)).collect::<Option<Vec<_>>>();
        let problem = "an argument is not UTF-8, which Spark cannot read; rename what it names";
        let mut words = words.ok_or_else(|| SparkError::Usage(problem.into()))?.into_iter();
        Ok(Self {
            resource: words.next().unwrap_or_default(),
            main_class: arguments.value("--class").map(String::from),
            arguments: words.collect(),
            properties,
            ..Self::default()
        })
    }

    /// The submission for a request in Spark's REST protocol from a client of this version.
    pub fn rest_submission(mut self, client_version: &str) -> Result<v1::SubmitRequest, SparkError> {
        // That is how the protocol is made to run Python.
        if self.main_class.as_deref() == Some("org.apache.spark.deploy.SparkSubmit") {
            let arguments = Arguments::parse(self.arguments.iter().map(OsString::from))?;
            self.properties.extend(arguments.properties());
            self = Self { env: self.env, ..Self::from_arguments(&arguments, self.properties)? };
        }
        // Spark's client has added it, and spark-submit on the worker will again.
        if let Some(jars) = self.properties.get_mut("spark.jars") {
            *jars = jars.split(',').filter(|jar| *jar != self.resource).collect::<Vec<_>>().join(",");
        }
        let mut values = self.properties.values().chain(self.env.values()).chain(&self.arguments);
        if let Some(placeholder) = values.find(|value| is_placeholder(value)) {
            return Err(SparkError::Usage(format!(
                "{} would be filled in from the master's environment, which users may not read; send the value, or set \
                 the variable in the workers' spark-env.sh",
                allot_core::quoted(placeholder)
            )));
        }
        let home = self.properties.remove("spark.home").or_else(|| self.env.remove("SPARK_HOME")).unwrap_or_default();
        self.reads_defaults = true;
        self.submission(v1::SparkLaunch { home, version: client_version.into(), ..Default::default() })
    }

    pub(crate) fn submission(mut self, launch: v1::SparkLaunch) -> Result<v1::SubmitRequest, SparkError> {
        let usage = |problem: &str| Err(SparkError::Usage(problem.into()));
        if self.resource.is_empty() || self.resource.starts_with('-') {
            return usage("no application was named; give the path of its jar or Python file");
        } else if self.resource.ends_with("-shell") {
            return usage("a shell cannot run in cluster mode; use client mode");
        }
        self.properties.retain(|key, _| key.starts_with("spark.") && !LOCAL_PROPERTIES.contains(&key.as_str()));
        self.properties.extend(properties::amounts_for_counts(&self.properties));
        self.env.retain(|name, _| !LOCAL_VARIABLES.contains(&name.as_str()));
        let all = properties::read(&self.properties, &[Role::Driver])?;
        let settings = all.driver()?;
        // What the driver would refuse is better refused now. Spark reads the size itself, and takes more forms.
        let mut of_executors = self.properties.clone();
        of_executors.retain(|key, value| key != "spark.executor.memory" || value.trim().parse::<u64>().is_err());
        properties::read_application(&of_executors)?;
        let file_name = self.resource.rsplit('/').next();
        let name = self.properties.get("spark.app.name").or(self.main_class.as_ref()).map(String::as_str).or(file_name);
        let name = fitting(&format!("driver of {}", name.unwrap_or_default()));
        let class = self.main_class.into_iter().flat_map(|class| ["--class".into(), class]);
        let argv = ["spark-submit".into()].into_iter().chain(class).chain([self.resource]).chain(self.arguments);
        let Self { properties, reads_defaults, .. } = self;
        let role = v1::spark_launch::Role::Driver(v1::SparkDriver { properties, reads_defaults, ..Default::default() });
        let spark = v1::SparkLaunch { narrow_gpus: settings.narrow_gpus, role: Some(role), ..launch };
        // For a supervised driver, the site decides whether a lost worker is waited for.
        let on_worker_lost = if settings.supervise { v1::OnWorkerLost::Unspecified } else { v1::OnWorkerLost::Fail };
        Ok(v1::SubmitRequest {
            name,
            command: Some(v1::Command {
                argv: argv.collect(),
                env: self.env,
                spark: Some(spark),
                ..Default::default()
            }),
            request: Some((&settings.request).into()),
            on_worker_lost: on_worker_lost.into(),
            retries: if settings.supervise { SUPERVISED_RETRIES } else { 0 },
            wait_for_workers: settings.wait_for_workers,
            priority: all.priority()?,
            ..Default::default()
        })
    }
}
