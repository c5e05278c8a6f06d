//! On a worker: turns a Spark command into the command that is run, and writes the files that it reads.
//!
//! It works in the folder that it is given. The process will start in a folder inside that.

mod files;
mod python_gpus;
mod shuffle_service;
mod site;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_core::{Grant, Holding, Inventory, Mib};
use allot_proto::executor::v1::SparkSite;
use allot_proto::v1::spark_launch::Role;
use allot_proto::{Invocation, v1};
use rustix::fs::{Access, access};
use serde_json::json;

use self::files::{CLIENT, OPTIONS, PROPERTIES, TOKEN, make_scratch, write_private};
pub use self::files::{clean_up, has_leftovers};
pub(crate) use self::python_gpus::GPU_VARIABLES;
use self::site::Site;
use crate::cluster_driver::may_be_default;
use crate::properties;

const RESOURCES: &str = "spark-resources.json";
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(16);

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
    /// Where its files go; an absolute path.
    pub folder: &'a Path,
    /// Its copy of the files that were uploaded with it.
    pub copy: Option<&'a Path>,
    /// The folder of the shuffle service that it uses.
    pub service_folder: Option<PathBuf>,
    /// `HOME` and its kin, if it runs under another account than the worker.
    pub account_variables: &'a [(&'static str, PathBuf)],
    /// The variables that show a runtime only its GPUs.
    pub gpu_variables: Vec<(&'static str, String)>,
}

/// A Spark command, ready to start.
pub struct Prepared {
    /// It no longer has `spark`.
    pub command: v1::Command,
    /// Whether it has GPUs and goes by their real numbers, so that none may be hidden from it.
    pub sees_all_gpus: bool,
    /// For its log: what `spark-env.sh` has written to stderr.
    pub warnings: Vec<String>,
}

fn write_resources(component: &str, Place { grant, folder, .. }: &Place<'_>, narrow_gpus: bool) -> io::Result<PathBuf> {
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
    write_private(
        folder.join(RESOURCES),
        &grant.resources.iter().map(entry).collect::<io::Result<serde_json::Value>>()?.to_string(),
    )
}

/// One option in a file that Java reads options from.
fn quote_for_java(option: &str) -> String {
    format!("\"{}\"\n", option.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r"))
}

/// The command line of a JVM, up to its main class.
fn java_words(site: &Site, place: &Place<'_>, executor: &v1::SparkExecutor, heap: Mib) -> io::Result<Vec<OsString>> {
    let index = place.name.index.to_string();
    let filled = |option: &String| option.replace("{{APP_ID}}", &place.name.app_id).replace("{{EXECUTOR_ID}}", &index);
    let mut words = vec![site.java.clone().into()];
    words.extend(site.java_options()?.into_iter().map(OsString::from));
    words.extend(["-cp".into(), site.class_path(&executor.class_path)]);
    words.extend((heap.0 > 0).then(|| format!("-Xmx{}M", heap.0).into()));
    words.extend(executor.java_options.iter().map(|option| filled(option).into()));
    if !executor.secret_java_options.is_empty() {
        write_private(
            place.folder.join(OPTIONS),
            &executor.secret_java_options.iter().map(|it| quote_for_java(&filled(it))).collect::<String>(),
        )?;
        words.push(format!("@../{OPTIONS}").into());
    }
    Ok(words)
}

/// `main` is the main class, with any further options before it.
fn executor_words(
    (site, place): (&mut Site, &Place<'_>),
    (executor, narrow_gpus): (&v1::SparkExecutor, bool),
    main: Vec<OsString>,
) -> io::Result<Vec<OsString>> {
    let (app_id, index) = (&place.name.app_id, place.name.index.to_string());
    site.add_library_path(&executor.library_path);
    let mut words = java_words(site, place, executor, place.grant.memory)?;
    words.extend(main);
    let profile = site.get("ALLOT_PROFILE_ID").unwrap_or("0".into());
    let host = Some(&place.site.host).filter(|host| !host.is_empty()).map(|host| ("--hostname", host.into()));
    let arguments = [
        ("--driver-url", executor.driver_url.clone().into()),
        ("--executor-id", index.into()),
        ("--cores", place.grant.cores.to_string().into()),
        ("--app-id", app_id.into()),
        ("--resourceProfileId", profile),
        ("--resourcesFile", write_resources("spark.executor", place, narrow_gpus)?.into()),
    ];
    words.extend(arguments.into_iter().chain(host).flat_map(|(name, value)| [name.into(), value]));
    Ok(words)
}

fn driver_words(
    (site, place): (&mut Site, &Place<'_>),
    (driver, narrow_gpus): (&v1::SparkDriver, bool),
    submit: Vec<OsString>,
) -> io::Result<Vec<OsString>> {
    let mut settings = if driver.reads_defaults { site.defaults()? } else { Default::default() };
    settings.retain(|key, _| may_be_default(key));
    settings.extend(driver.properties.clone());
    let resources = write_resources("spark.driver", place, narrow_gpus)?;
    settings.insert("spark.driver.resourcesFile".into(), resources.to_string_lossy().into());
    settings.insert("spark.submit.deployMode".into(), "client".into());
    settings.insert("spark.allot.auth".into(), if driver.token.is_empty() { "off" } else { "token" }.into());
    let token = write_private(place.folder.join(TOKEN), &driver.token)?;
    settings.insert("spark.allot.token.file".into(), token.to_string_lossy().into());
    // This process outlasts the driver, and its program stays within reach even if the file is replaced. But that way
    // is closed to a driver under another account.
    let own = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    let is_ours = own.symlink_metadata()?.uid() == rustix::process::geteuid().as_raw();
    let installed = || std::env::current_exe().map(|it| it.to_string_lossy().trim_end_matches(" (deleted)").into());
    let client = place.folder.join(CLIENT);
    std::os::unix::fs::symlink(if is_ours { own } else { installed()? }, &client)?;
    site.env.insert("ALLOT_PROGRAM".into(), client.clone().into());

    // The plug-in is built into the account's cache, which an account such as `nobody` does not have.
    let cache = site.get("XDG_CACHE_HOME").or(site.get("HOME")).map(PathBuf::from).unwrap_or_default();
    if cache.ancestors().find(|it| it.exists()).is_none_or(|it| access(it, Access::WRITE_OK).is_err()) {
        site.env.insert("XDG_CACHE_HOME".into(), place.folder.join("cache").into());
    }
    let file = write_private(place.folder.join(PROPERTIES), &properties::to_file(&settings))?;
    let ours = ["spark-submit", "--master", &place.site.master_url, "--properties-file"].map(OsString::from);
    Ok([client.into()].into_iter().chain(ours).chain([file.into()]).chain(submit.into_iter().skip(1)).collect())
}

/// Fails with the cause and the way out. It may be dropped half-way. Whatever happens, [`clean_up`] must follow.
pub async fn prepare(command: &v1::Command, place: &Place<'_>) -> Result<Prepared, String> {
    let mut command = command.clone();
    if let Some(copy) = place.copy {
        crate::uploads::use_copy(&mut command, copy);
    }
    let Invocation { argv, env, directory } = Invocation::try_from(&command).map_err(|error| error.to_string())?;
    let mut launch = command.spark.clone().unwrap_or_default();
    // An application that names GPUs expects to see no others.
    let names_gpus = GPU_VARIABLES.iter().any(|name| env.contains_key(OsStr::new(name)));
    launch.narrow_gpus |= names_gpus;
    if let (Some(Role::Driver(_)), Some(restarts)) = (&launch.role, place.name.index.checked_sub(1)) {
        tokio::time::sleep(Duration::from_secs(1 << restarts.min(16)).min(LONGEST_RESTART_PAUSE)).await;
    }
    let mut site = Site::load(&launch, place, env).await?;
    site.env.extend((!place.site.host.is_empty()).then(|| ("SPARK_LOCAL_HOSTNAME".into(), (&place.site.host).into())));
    let is_service = place.service_folder.as_deref() == Some(place.folder);
    let service = match place.service_folder.as_deref().filter(|_| !is_service) {
        Some(folder) => Some(shuffle_service::wait_for(folder).await?),
        None => None,
    };
    let mut write = || {
        let folders = make_scratch(place.folder, if service.is_some() { &[] } else { &site.local_dirs }, place.key)?;
        site.env.insert("SPARK_EXECUTOR_DIRS".into(), folders);
        match &launch.role {
            Some(Role::Executor(it)) if is_service => shuffle_service::words(&mut site, place, it),
            Some(Role::Executor(it)) => {
                let mut main = service.as_ref().map_or(Ok(Vec::new()), |service| service.join(&mut site, place, it))?;
                main.extend(argv.clone());
                if names_gpus {
                    python_gpus::protect(&mut site, place)?;
                }
                executor_words((&mut site, place), (it, launch.narrow_gpus), main)
            }
            Some(Role::Driver(it)) => driver_words((&mut site, place), (it, launch.narrow_gpus), argv.clone()),
            None => Err(io::Error::other("this worker is too old for that kind of process")),
        }
    };
    let argv = write().map_err(|error| format!("cannot write Spark's files: {error}"))?;
    let mut gpus = place.grant.devices().filter(|(name, ..)| name.as_str() == "gpu").peekable();
    // An address such as a MIG instance's is of use only in the variable.
    let are_numbers = gpus.peek().is_some() && gpus.all(|(_, address, _)| address.as_str().parse::<u32>().is_ok());
    let plain = v1::Command::from(Invocation { argv, env: site.env, directory });
    let v1::Command { umask, soft_limits, time_limit_ms, output, gpu_uuids, ports, .. } = command;
    Ok(Prepared {
        command: v1::Command { umask, soft_limits, time_limit_ms, output, gpu_uuids, ports, ..plain },
        sees_all_gpus: are_numbers && !launch.narrow_gpus,
        warnings: site.complaints,
    })
}
