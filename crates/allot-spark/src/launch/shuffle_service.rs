//! Spark's own external shuffle service, as one application has it on one worker, and its executors' use of it.
//!
//! The service owns the scratch folders, so shuffle files last as long as it does. It leaves its port and those folders
//! in a file, which the executors of its application read, since they run under the same account.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::IntoRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_core::Mib;
use allot_proto::v1::SparkExecutor;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::files::{borrow_scratch, lend_scratch, write_private};
use super::site::Site;
use super::{Place, java_words};

const MAIN_CLASS: &str = "org.apache.spark.deploy.ExternalShuffleService";
const RECORD: &str = "spark-shuffle-service.json";
const PORT: &str = "spark.shuffle.service.port";
const USUAL_PORT: u16 = 7337;
const PORTS_TRIED: u16 = 1000;
/// Longer than the service's `spark-env.sh` may take.
const PATIENCE: Duration = Duration::from_secs(90);
const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// Of an executor's options, those that the service needs too. Agents, heap sizes and collectors are not among them.
const SHARED_OPTIONS: [&str; 7] =
    ["-Dspark.", "-Djava.", "-Djdk.", "-Dio.netty.", "--add-", "--enable-", "-XX:+IgnoreUnrecognizedVMOptions"];

#[derive(Serialize, Deserialize)]
pub(super) struct Service {
    port: u16,
    folders: Vec<PathBuf>,
}

fn setting<'a>(executor: &'a SparkExecutor, key: &str) -> Option<&'a str> {
    let value = |option: &'a String| option.strip_prefix("-D")?.strip_prefix(key)?.strip_prefix('=');
    executor.java_options.iter().rev().find_map(value).map(str::trim)
}

fn shared_options(options: &[String]) -> Vec<String> {
    let (mut words, mut shared) = (options.iter().cloned(), Vec::new());
    while let Some(word) = words.next() {
        // As in `--add-opens java.base/java.nio=ALL-UNNAMED`.
        let is_half = (word.starts_with("--add-") || word == "--enable-native-access") && !word.contains('=');
        if SHARED_OPTIONS.iter().any(|start| word.starts_with(start)) {
            shared.push(word);
            shared.extend(words.by_ref().take(is_half.into()));
        }
    }
    shared
}

/// The first port from `first` on that is free, and that no service which is still starting has chosen.
fn claim_port(first: u16) -> io::Result<u16> {
    let claim = |port| {
        let port = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?.local_addr()?.port();
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("allot-shuffle-port-{port}"))?)?;
        // It lasts as long as this process, which outlives the service.
        let _ = claim.into_raw_fd();
        io::Result::Ok(port)
    };
    let last = first.saturating_add(PORTS_TRIED);
    (first..=last).find_map(|port| claim(port).ok()).ok_or_else(|| {
        io::Error::other(format!("no port from {first} to {last} is free for the shuffle service; change {PORT}"))
    })
}

/// The service's command line. Its scratch folders are those that an executor would have had.
pub(super) fn words(site: &mut Site, place: &Place<'_>, executor: &SparkExecutor) -> io::Result<Vec<OsString>> {
    let listed = site.get("SPARK_EXECUTOR_DIRS").unwrap_or_default();
    let folders = std::env::split_paths(&listed).map(|it| place.folder.join(it.strip_prefix("..").unwrap_or(&it)));
    let port = claim_port(setting(executor, PORT).and_then(|port| port.parse().ok()).unwrap_or(USUAL_PORT))?;
    let service = Service { port, folders: folders.collect() };
    lend_scratch(&service.folders)?;
    let draft = write_private(place.folder.join(RECORD).with_extension("new"), &serde_json::to_string(&service)?)?;
    fs::rename(draft, place.folder.join(RECORD))?;

    // The service also reads the worker's spark-defaults.conf, which must not overrule the application.
    let mut options = vec!["-Dspark.authenticate=false".to_owned()];
    options.extend(shared_options(&executor.java_options));
    options.extend([format!("-D{PORT}={port}"), "-Dspark.shuffle.service.db.enabled=false".into()]);
    let secret_java_options = executor.secret_java_options.iter().filter(|it| it.starts_with("-D")).cloned().collect();
    let own = SparkExecutor { java_options: options, secret_java_options, ..executor.clone() };
    let mut words = java_words(site, place, &own, Mib(place.grant.memory.0.div_ceil(2)))?;
    words.push(MAIN_CLASS.into());
    Ok(words)
}

/// Waits only until the service in this folder has its port. An executor takes longer to start than it does.
pub(super) async fn wait_for(folder: &Path) -> Result<Service, String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match fs::read(folder.join(RECORD)).and_then(|text| Ok(serde_json::from_slice(&text)?)) {
            Ok(service) => return Ok(service),
            Err(_) if Instant::now() < deadline => sleep(LOOK_AGAIN).await,
            Err(error) => return Err(format!("its shuffle service has not started ({error}); see that one's log")),
        }
    }
}

impl Service {
    /// Gives an executor its scratch folders within the service's. Returns the options with which it finds the service.
    pub(super) fn join(
        &self,
        site: &mut Site,
        place: &Place<'_>,
        executor: &SparkExecutor,
    ) -> io::Result<Vec<OsString>> {
        let own = |folder: &PathBuf| folder.join(&place.name.app_id).join(place.name.index.to_string());
        let folders: Vec<_> = self.folders.iter().map(own).collect();
        borrow_scratch(place.folder, &folders)?;
        site.env.insert("SPARK_EXECUTOR_DIRS".into(), std::env::join_paths(folders).map_err(io::Error::other)?);
        let mut options = vec![format!("-D{PORT}={}", self.port).into()];
        if executor.shuffle_service.as_ref().is_some_and(|it| it.shares_host) {
            // It would ask its own service where the executors of another have their files.
            options.push("-Dspark.shuffle.readHostLocalDisk=false".into());
        }
        Ok(options)
    }
}
