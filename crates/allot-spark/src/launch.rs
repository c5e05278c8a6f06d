//! On a worker: turns a Spark command into the command that is run, and writes the files that it reads.
//!
//! It works in the executor's folder, which is the current directory. The process will start in a folder inside that.

mod site;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_core::{Grant, Holding, Inventory};
use allot_proto::executor::v1::SparkSite;
use allot_proto::v1::spark_launch::Role;
use allot_proto::{Invocation, v1};
use serde_json::json;

use self::site::Site;
use crate::properties;

const RESOURCES: &str = "spark-resources.json";
const OPTIONS: &str = "spark-options";
const PROPERTIES: &str = "spark-properties";
const SCRATCH: &str = "spark-scratch";
/// A link under this name makes any of our programs act as the client.
const CLIENT: &str = "allot";
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(16);

/// The files in an executor's folder that may hold secrets.
pub const SECRET_FILES: [&str; 2] = [OPTIONS, PROPERTIES];

/// Where a Spark process is to run.
pub struct Place<'a> {
    /// The worker's settings.
    pub site: &'a SparkSite,
    /// The executor.
    pub name: &'a v1::ExecutorName,
    /// A file name that no other executor has.
    pub key: &'a str,
    /// What it holds.
    pub grant: &'a Grant,
}

/// A Spark command, ready to start.
pub struct Prepared {
    /// It no longer has `spark`.
    pub command: v1::Command,
    /// Whether it has GPUs and goes by their real numbers, so that none may be hidden from it.
    pub sees_all_gpus: bool,
}

fn write_private(name: &str, content: &str) -> io::Result<PathBuf> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(name)?.write_all(content.as_bytes())?;
    std::path::absolute(name)
}

fn write_resources(component: &str, grant: &Grant, narrow_gpus: bool) -> io::Result<PathBuf> {
    let numbered = |count: u64| (0..count).map(|number| number.to_string()).collect::<Vec<_>>();
    let entry = |(name, holding): (&allot_core::ResourceName, &Holding)| {
        let addresses = match holding {
            Holding::Devices(shares) if narrow_gpus && name.as_str() == "gpu" => numbered(shares.len() as u64),
            Holding::Devices(shares) => shares.keys().map(ToString::to_string).collect(),
            // To Spark every resource has addresses.
            Holding::Quantity(count) if *count <= Inventory::MAX_ADDRESSES as u64 => numbered(*count),
            Holding::Quantity(count) => {
                return Err(io::Error::other(format!(
                    "Spark would need {count} addresses for {name}; use larger units"
                )));
            }
        };
        Ok(json!({"id": {"componentName": component, "resourceName": name.as_str()}, "addresses": addresses}))
    };
    write_private(RESOURCES, &grant.resources.iter().map(entry).collect::<io::Result<serde_json::Value>>()?.to_string())
}

/// Makes a folder for shuffle files under each root that can have one, and notes it in `made`.
fn make_scratch(roots: &[PathBuf], key: &str, made: &mut Vec<PathBuf>) -> io::Result<OsString> {
    if roots.is_empty() {
        fs::create_dir_all(SCRATCH)?;
        return Ok(format!("../{SCRATCH}").into());
    }
    let mut failure = None;
    for folder in roots.iter().map(|root| root.join(format!("allot-{key}"))) {
        let make = fs::create_dir_all(folder.parent().unwrap_or(&folder));
        match make.and_then(|()| DirBuilder::new().mode(0o700).create(&folder)) {
            Ok(()) => made.push(folder),
            Err(error) => failure = Some(io::Error::other(format!("{} (spark.local.dir): {error}", folder.display()))),
        }
    }
    failure.filter(|_| made.is_empty()).map_or_else(|| std::env::join_paths(&*made).map_err(io::Error::other), Err)
}

/// One option in a file that Java reads options from.
fn quote_for_java(option: &str) -> String {
    format!("\"{}\"\n", option.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r"))
}

fn executor_words(
    (site, place): (&mut Site, &Place<'_>),
    (executor, narrow_gpus): (&v1::SparkExecutor, bool),
    main: Vec<OsString>,
) -> io::Result<Vec<OsString>> {
    let (app_id, index) = (&place.name.app_id, place.name.index.to_string());
    let filled = |option: &String| option.replace("{{APP_ID}}", app_id).replace("{{EXECUTOR_ID}}", &index);
    site.put_first("LD_LIBRARY_PATH", &executor.library_path);
    let mut words = vec![site.java.clone().into(), "-cp".into(), site.class_path(&executor.class_path)];
    words.extend((place.grant.memory.0 > 0).then(|| format!("-Xmx{}M", place.grant.memory.0).into()));
    words.extend(executor.java_options.iter().map(|option| filled(option).into()));
    if !executor.secret_java_options.is_empty() {
        write_private(
            OPTIONS,
            &executor.secret_java_options.iter().map(|it| quote_for_java(&filled(it))).collect::<String>(),
        )?;
        words.push(format!("@../{OPTIONS}").into());
    }
    words.extend(main);
    let profile = site.get("ALLOT_PROFILE_ID").unwrap_or("0".into());
    let host = Some(&place.site.host).filter(|host| !host.is_empty()).map(|host| ("--hostname", host.into()));
    let arguments = [
        ("--driver-url", executor.driver_url.clone().into()),
        ("--executor-id", index.clone().into()),
        ("--cores", place.grant.cores.to_string().into()),
        ("--app-id", app_id.into()),
        ("--resourceProfileId", profile),
        ("--resourcesFile", write_resources("spark.executor", place.grant, narrow_gpus)?.into()),
    ];
    words.extend(arguments.into_iter().chain(host).flat_map(|(name, value)| [name.into(), value]));
    Ok(words)
}

fn driver_words(
    (site, place): (&mut Site, &Place<'_>),
    (driver, narrow_gpus): (&v1::SparkDriver, bool),
    submit: Vec<OsString>,
) -> io::Result<Vec<OsString>> {
    let mut settings = driver.properties.clone();
    let resources = write_resources("spark.driver", place.grant, narrow_gpus)?;
    settings.insert("spark.driver.resourcesFile".into(), resources.to_string_lossy().into());
    settings.insert("spark.submit.deployMode".into(), "client".into());
    // This process outlasts the driver, and its program stays within reach even if the file is replaced.
    std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), CLIENT)?;
    let client = std::path::absolute(CLIENT)?;
    site.env.insert("ALLOT_PROGRAM".into(), client.clone().into());
    site.env.extend((!place.site.host.is_empty()).then(|| ("SPARK_LOCAL_HOSTNAME".into(), (&place.site.host).into())));
    let file = write_private(PROPERTIES, &properties::to_file(&settings))?;
    let ours = ["spark-submit", "--master", &place.site.master_url, "--properties-file"].map(OsString::from);
    Ok([client.into()].into_iter().chain(ours).chain([file.into()]).chain(submit.into_iter().skip(1)).collect())
}

/// Fails with the cause and the way out. It may be dropped half-way. Whatever happens, `scratch` lists the folders
/// that are to be given to [`clean_up`].
pub async fn prepare(command: &v1::Command, place: &Place<'_>, scratch: &mut Vec<PathBuf>) -> Result<Prepared, String> {
    let Invocation { argv, env, directory } = Invocation::try_from(command).map_err(|error| error.to_string())?;
    let launch = command.spark.clone().unwrap_or_default();
    if let (Some(Role::Driver(_)), Some(restarts)) = (&launch.role, place.name.index.checked_sub(1)) {
        tokio::time::sleep(Duration::from_secs(1 << restarts.min(16)).min(LONGEST_RESTART_PAUSE)).await;
    }
    let mut site = Site::load(&launch, place.site, env).await?;
    let mut write = || {
        let folders = make_scratch(&site.local_dirs, place.key, scratch)?;
        site.env.insert("SPARK_EXECUTOR_DIRS".into(), folders);
        match &launch.role {
            Some(Role::Executor(it)) => executor_words((&mut site, place), (it, launch.narrow_gpus), argv.clone()),
            Some(Role::Driver(it)) => driver_words((&mut site, place), (it, launch.narrow_gpus), argv.clone()),
            None => Err(io::Error::other("this worker is too old for that kind of process")),
        }
    };
    let argv = write().map_err(|error| format!("cannot write Spark's files: {error}"))?;
    let plain = v1::Command::from(Invocation { argv, env: site.env, directory });
    let v1::Command { umask, time_limit_ms, output, .. } = command.clone();
    Ok(Prepared {
        command: v1::Command { umask, time_limit_ms, output, ..plain },
        sees_all_gpus: !launch.narrow_gpus && place.grant.devices().any(|(name, ..)| name.as_str() == "gpu"),
    })
}

/// Removes the secrets and the shuffle files, once no process is left.
pub fn clean_up(scratch: &[PathBuf]) {
    SECRET_FILES.iter().chain([&CLIENT]).for_each(|name| drop(fs::remove_file(name)));
    scratch.iter().map(PathBuf::as_path).chain([Path::new(SCRATCH)]).for_each(|it| drop(fs::remove_dir_all(it)));
}
