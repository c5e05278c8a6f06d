//! From what the plug-in says to what the master is asked for.

use allot_config::{Masters, Role, Settings, Sources, SparkSettings};
use allot_core::Amount;
use allot_proto::v1;

use super::messages::{Hello, PROTOCOL, Profile};
use crate::cluster_driver::fitting;
use crate::installation::{is_supported, python_dir, variable};
use crate::launch::GPU_VARIABLES;
use crate::{SparkError, properties};

const EXECUTOR_CLASS: &str = "org.apache.spark.executor.CoarseGrainedExecutorBackend";

pub(super) struct Application {
    pub(super) masters: Masters,
    pub(super) submission: v1::SubmitRequest,
    pub(super) first_target: v1::ExecutorTarget,
    pub(super) warnings: Vec<String>,
    settings: SparkSettings,
}

fn check(hello: &Hello) -> Result<(), SparkError> {
    Err(SparkError::Usage(if hello.protocol != PROTOCOL {
        "the plug-in is from a later Allot than this `allot`; run `allot spark install` again".into()
    } else if !is_supported(&hello.version) {
        format!("this is Spark {}, and Allot supports 3.5 and 4.x; use one of those", hello.version)
    } else {
        return Ok(());
    }))
}

fn warnings(hello: &Hello, settings: &SparkSettings) -> Vec<String> {
    let granted = variable("ALLOT_RESOURCES").and_then(|it| serde_json::from_slice(it.as_encoded_bytes()).ok());
    let granted: serde_json::Value = granted.unwrap_or_default();
    let outside = hello.driver_resources.iter().filter(|name| granted.get(name).is_none()).map(|name| {
        format!(
            "this driver has found its own {name} addresses, which are outside Allot's ledger, so other work may be \
             given the same devices; submit it with `allot spark-submit --deploy-mode cluster`"
        )
    });
    let overruled = GPU_VARIABLES.iter().filter(|name| hello.env.contains_key(**name)).map(|name| {
        format!("spark.executorEnv.{name} is replaced by the GPUs that each executor is given, numbered from 0")
    });
    let has_secret = hello.env.contains_key("_SPARK_AUTH_SECRET");
    let unguarded = (settings.executors.service_memory.is_some() && !has_secret).then(|| {
        "whoever can reach this application's shuffle services can read its shuffle files; set spark.authenticate=true \
         and spark.authenticate.secret"
            .into()
    });
    outside.chain(overruled).chain(unguarded).collect()
}

impl Application {
    pub(super) fn read(hello: Hello) -> Result<Self, SparkError> {
        check(&hello)?;
        let (all, settings) = properties::read_application(&hello.conf)?;
        let is_secret = all.secret_detector();
        let client = Sources::new(&[Role::Client]).environment(None).inherited("Spark's settings", hello.conf.clone());
        let masters = Settings::load(&client.flag(Role::Client, "--master", Some(&hello.master)))?.masters()?;
        let warnings = all.warnings().iter().cloned().chain(warnings(&hello, &settings)).collect();

        let (secret_java_options, java_options) = hello.java_options.into_iter().partition(|option| is_secret(option));
        let Hello { driver_url, class_path, library_path, home, version, scala_version, java_home, .. } = hello;
        let executor = v1::SparkExecutor {
            driver_url,
            java_options,
            secret_java_options,
            class_path,
            library_path,
            shuffle_service: None,
        };
        let spark = v1::SparkLaunch {
            home,
            version,
            scala_version,
            java_home,
            python_dir: python_dir(),
            narrow_gpus: settings.narrow_gpus,
            role: Some(v1::spark_launch::Role::Executor(executor)),
        };
        let mut first_target = v1::ExecutorTarget::new(0, &settings.executors);
        if hello.is_dynamic {
            first_target.count = Some(0);
        }
        let driven = v1::Driven {
            count: first_target.count,
            ui_url: hello.ui_url,
            driver_app_id: fitting(&variable("ALLOT_APP_ID").unwrap_or_default().to_string_lossy()),
            ..(&settings.executors).into()
        };
        let command =
            v1::Command { argv: vec![EXECUTOR_CLASS.into()], env: hello.env, spark: Some(spark), ..Default::default() };
        let submission = v1::SubmitRequest {
            name: fitting(&hello.name),
            command: Some(command),
            driven: Some(driven),
            wait_for_workers: settings.wait_for_workers,
            priority: all.priority()?,
            preemptible: all.preemptible()?,
            ..Default::default()
        };
        Ok(Self { masters, submission, first_target, warnings, settings })
    }

    /// Fails with why the profile cannot be asked for.
    pub(super) fn target(&self, profile: &Profile) -> Result<v1::ExecutorTarget, String> {
        let mut demand = self.settings.executors.clone();
        demand.max_executors = Some(profile.count);
        if profile.id > 0 {
            let size = |what, number: i64| {
                let fits = u32::try_from(number).ok().filter(|number| *number > 0);
                fits.ok_or_else(|| format!("the profile's {what} is {number}; give its executors a size that exists"))
            };
            demand.executor_cores =
                profile.cores.map(|it| size("number of cores", it)).transpose()?.or(demand.executor_cores);
            demand.executor_memory.0 =
                profile.memory_mib.map_or(Ok(demand.executor_memory.0), |it| size("memory in MiB", it))?;
            demand.executor_resources.clear();
            for (name, count) in profile.resources.iter().filter(|(_, count)| **count > 0) {
                let name = name.parse().map_err(|error: allot_core::NameError| error.to_string())?;
                let share = self.settings.shares.get(&name).filter(|_| *count == 1).copied();
                demand.executor_resources.insert(name, share.unwrap_or(Amount::Whole(count.unsigned_abs())));
            }
        }
        Ok(v1::ExecutorTarget::new(profile.id, &demand))
    }
}
