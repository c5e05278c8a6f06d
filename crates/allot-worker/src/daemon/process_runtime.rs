//! The executor runtime of a real machine: an executor is a process with a folder, and a supervisor follows it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{Address, Device, Grant, Inventory, Resource, ResourceName, TaskReport, Used, WorkerId, attribute};
use allot_proto::executor::v1::{Accounts, ContainerSite, SparkSite, Spec, StopKind, call};
use allot_proto::v1::{self, Command, ExecutorName};
use tokio::process::Child;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::cleanup::{self, Cleaner};
use super::executor_table::{ExecutorRuntime, Work};
use super::metering::Metering;
use super::output_upload::UnsentOutputs;
use super::spare::Spares;
use super::supervisor::{News, Supervisor};
use crate::devices::discovery::Offer;
use crate::disk::executor_dir::{self, ExecutorDir, RESULTS};
use crate::disk::journal::ExecutorEnd;
use crate::disk::records;
use crate::disk::results;
use crate::disk::space::Space;
use crate::enforcement::Enforcement;

/// Supervisors wait while this is full, and their executors go on.
const NEWS: usize = 64;
/// Far more orders than a master sends ahead. An executor that is this far behind is stopped, since it cannot skip one.
const CALLS: usize = 65_536;
const PROBE_BYTES: usize = 1 << 20;

/// What every executor of this worker has in common.
pub(crate) struct LaunchSettings {
    pub(crate) worker: WorkerId,
    pub(crate) work_dir: PathBuf,
    pub(crate) offer: Offer,
    pub(crate) enforcement: Enforcement,
    pub(crate) gpu_uuids: bool,
    pub(crate) kill_grace: Duration,
    pub(crate) max_grace: Duration,
    pub(crate) stop_with_worker: bool,
    pub(crate) open_files_limit: Option<u64>,
    pub(crate) spark: SparkSite,
    pub(crate) containers: ContainerSite,
    /// For a root worker.
    pub(crate) accounts: Option<Accounts>,
    pub(crate) lock_dir: PathBuf,
    pub(crate) machine_memory_mib: u64,
    pub(crate) max_log_bytes: u64,
    pub(crate) cleaner: Option<Cleaner>,
}

/// What an executor runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Command,
    CommandWithInput,
    Tasks,
}

impl Kind {
    pub(crate) fn of(command: Option<&Command>) -> Self {
        command.map_or(Self::Tasks, |command| if command.open_stdin { Self::CommandWithInput } else { Self::Command })
    }
}

/// The devices that an executor was started with, as they were described then.
#[derive(Debug, Default)]
pub(crate) struct HeldDevices(Inventory);

impl HeldDevices {
    pub(crate) fn of(spec: &Spec) -> Option<Self> {
        let known = spec.devices.clone().unwrap_or_default().try_into().ok()?;
        Some(Self(granted(&known, &[spec.grant.clone()?.try_into().ok()?])))
    }

    pub(crate) fn device(&self, name: &ResourceName, address: &Address) -> Option<&Device> {
        self.0.device(name, address)
    }

    /// Whether this device is one of them, under whatever address.
    pub(crate) fn has(&self, name: &ResourceName, device: &Device) -> bool {
        self.0.devices_of(name).iter().any(|held| held.identity() == device.identity())
    }

    /// Whether what it tells its tasks about this address would now lead them to another device.
    pub(crate) fn mistakes(&self, name: &ResourceName, now: &Device) -> bool {
        self.device(name, &now.address).is_some_and(|then| {
            then.current_address() != now.current_address()
                || then.text(attribute::RUNTIME_NAME) != now.text(attribute::RUNTIME_NAME)
        })
    }
}

/// The worker's end of one supervisor.
pub(crate) struct Supervised {
    pub(crate) kind: Kind,
    pub(crate) held_devices: HeldDevices,
    /// Whether it has been told to start no more tasks.
    pub(crate) is_retired: bool,
    stop: watch::Sender<Option<StopKind>>,
    pub(crate) output: watch::Receiver<()>,
    /// As it was set when the executor started.
    pub(crate) kill_grace: Duration,
    /// Whether the executor process has been sent TERM, and so is ending its work.
    pub(crate) got_term: watch::Receiver<bool>,
    calls: mpsc::Sender<call::Kind>,
}

impl Supervised {
    /// Returns whether that is news. TERM is final.
    pub(crate) fn stop(&self, kind: StopKind) -> bool {
        self.stop.send_if_modified(|stop| *stop != Some(StopKind::Term) && stop.replace(kind) != Some(kind))
    }
}

pub(crate) struct ProcessRuntime {
    pub(crate) launch_settings: LaunchSettings,
    pub(crate) spares: Spares,
    pub(crate) metering: Metering,
    pub(crate) unsent_outputs: UnsentOutputs,
    pub(crate) running: BTreeMap<String, Supervised>,
    pub(crate) supervisors: JoinSet<(String, ExecutorEnd)>,
    /// Set when the machine shuts down, which makes each supervisor end its executor.
    pub(crate) is_shutting_down: watch::Sender<bool>,
    pub(crate) news: (mpsc::Sender<News>, mpsc::Receiver<News>),
}

/// The devices of the grants, as the inventory describes them.
fn granted(inventory: &Inventory, grants: &[Grant]) -> Inventory {
    let all: BTreeSet<_> = grants.iter().flat_map(Grant::devices).map(|(name, address, _)| (name, address)).collect();
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for (name, address) in all {
        devices.entry(name.clone()).or_default().extend(inventory.device(name, address).cloned());
    }
    let resources = devices.into_iter().map(|(name, devices)| (name, Resource::Devices(devices))).collect();
    Inventory { resources, ..Inventory::default() }
}

impl ProcessRuntime {
    pub(crate) fn new(launch_settings: LaunchSettings) -> Self {
        let spares = Spares::new(
            &launch_settings.work_dir,
            launch_settings.enforcement.parent.clone(),
            !launch_settings.stop_with_worker,
        );
        Self {
            metering: Metering::new(),
            unsent_outputs: UnsentOutputs::find(&launch_settings.work_dir),
            launch_settings,
            spares,
            running: BTreeMap::new(),
            supervisors: JoinSet::new(),
            is_shutting_down: watch::Sender::new(false),
            news: mpsc::channel(NEWS),
        }
    }

    pub(crate) fn folder(&self, key: &str) -> ExecutorDir {
        ExecutorDir::new(&self.launch_settings.work_dir, key.into())
    }

    /// Whether a file can be written where executors' folders go, and the account may have one more task.
    pub(crate) fn probe(&self) -> io::Result<()> {
        Space::check(&self.launch_settings.work_dir)?;
        let path = self.folder("probe").live;
        let written = std::fs::write(&path, vec![0; PROBE_BYTES]);
        written.and(std::fs::remove_file(path)).and_then(|()| std::thread::Builder::new().spawn(|| {}).map(drop))
    }

    /// Adds what only the worker knows to an executor's end, and has its output sent.
    pub(crate) fn conclude(&mut self, name: &ExecutorName, end: ExecutorEnd) -> ExecutorEnd {
        let folder = self.folder(&executor_dir::key(name));
        let sampled = self.metering.end(&folder.key).or_else(|| folder.read_used());
        let has_no_output = folder.has_no_output();
        if folder.has_anything_to_keep() {
            self.unsent_outputs.add(name);
        }
        ExecutorEnd { used: end.used.into_iter().chain(sampled).reduce(Used::max), has_no_output, ..end }
    }

    pub(crate) fn follow(
        &mut self,
        key: String,
        kind: Kind,
        held_devices: HeldDevices,
        kill_grace: Duration,
        child: Option<Child>,
    ) {
        let ((stop, stop_seen), (output_sent, output)) = (watch::channel(None), watch::channel(()));
        let (got_term_sent, got_term) = watch::channel(false);
        let earlier = child.is_none().then(|| self.folder(&key).read_used()).flatten();
        self.metering.begin(&key, earlier.unwrap_or_default());
        let supervisor = Supervisor {
            folder: self.folder(&key),
            child,
            grace: self.launch_settings.kill_grace,
            stop: stop_seen,
            is_shutting_down: self.is_shutting_down.subscribe(),
            got_term: got_term_sent,
            output: output_sent,
            news: self.news.0.clone(),
            runs_tasks: kind == Kind::Tasks,
        };
        let (calls, calls_seen) = mpsc::channel(CALLS);
        self.running.insert(
            key.clone(),
            Supervised { kind, held_devices, is_retired: false, stop, output, kill_grace, got_term, calls },
        );
        self.supervisors.spawn(async move { (key, supervisor.run(calls_seen).await) });
    }
}

impl ExecutorRuntime for ProcessRuntime {
    fn prepare(&mut self, key: &str, runs_tasks: bool) -> io::Result<()> {
        self.folder(key).create(runs_tasks)
    }

    fn launch(&mut self, name: &ExecutorName, grant: &Grant, work: Work) -> io::Result<()> {
        Space::check(&self.launch_settings.work_dir)?;
        let Work { command, account, attempt } = work;
        let (launch_settings, key, kind) = (&self.launch_settings, executor_dir::key(name), Kind::of(command.as_ref()));
        let (offer, group) = (&launch_settings.offer, format!("allot-{key}"));
        let held_devices = HeldDevices(granted(&offer.inventory, std::slice::from_ref(grant)));
        let [device_controller, memory_controller] = launch_settings.enforcement.controllers(&group);
        // A member of a gang may be shown the cards of the others here.
        let members = command.iter().flat_map(|it| &it.gang).flat_map(|member| member.local_grants.clone());
        let shown: Vec<Grant> = members.filter_map(|it| it.try_into().ok()).chain([grant.clone()]).collect();
        let spec = Spec {
            accounts: launch_settings.accounts.clone().map(|it| Accounts {
                wanted: account,
                home: self.folder(&key).home.as_os_str().as_bytes().into(),
                ..it
            }),
            open_files_limit: launch_settings.open_files_limit,
            spark: command.as_ref().is_some_and(|it| it.spark.is_some()).then(|| launch_settings.spark.clone()),
            name: Some(name.clone()),
            grant: Some(grant.into()),
            command,
            attempt,
            kill_grace_ms: launch_settings.kill_grace.as_millis() as u64,
            max_grace_ms: launch_settings.max_grace.as_millis() as u64,
            lock_dir: launch_settings.lock_dir.as_os_str().as_bytes().into(),
            machine_memory_mib: launch_settings.machine_memory_mib,
            worker_id: launch_settings.worker.to_string(),
            stop_with_worker: launch_settings.stop_with_worker,
            cgroup: Vec::new(),
            max_log_bytes: launch_settings.max_log_bytes,
            devices: Some((&granted(&offer.inventory, &shown)).into()),
            gpu_uuids: launch_settings.gpu_uuids,
            containers: Some(launch_settings.containers.clone()),
            has_amd_gpus: offer.has_amd_gpus,
            guarded_nodes: device_controller.iter().flat_map(|_| offer.nodes.clone()).collect(),
            device_controller,
            memory_controller,
        };
        let child = self.spares.launch(&self.folder(&key), spec)?;
        tracing::info!("started executor {}/{} as process {}", name.app_id, name.index, child.id().unwrap_or(0));
        self.follow(key, kind, held_devices, self.launch_settings.kill_grace, Some(child));
        Ok(())
    }

    fn is_free(&self, port: u16) -> bool {
        let is_taken =
            |any: IpAddr| TcpListener::bind((any, port)).is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse);
        !is_taken(Ipv4Addr::UNSPECIFIED.into()) && !is_taken(Ipv6Addr::UNSPECIFIED.into())
    }

    fn tell(&mut self, key: &str, call: call::Kind) {
        match (self.running.get(key), call) {
            (Some(supervised), call::Kind::Stop(kind)) => {
                _ = supervised.stop(kind.try_into().unwrap_or(StopKind::Term))
            }
            // The next report will do for an executor that is behind.
            (Some(supervised), call::Kind::DeviceMemory(_)) if supervised.calls.capacity() < CALLS => {}
            (Some(supervised), call @ call::Kind::DeviceMemory(_)) => _ = supervised.calls.try_send(call),
            (Some(supervised), call)
                if supervised.kind == Kind::Tasks
                    || matches!(call, call::Kind::Signal(_) | call::Kind::TimeLimits(_)) =>
            {
                if let Err(TrySendError::Full(_)) = supervised.calls.try_send(call)
                    && supervised.stop(StopKind::Term)
                {
                    tracing::warn!("stopping {key}, which does not take its orders");
                }
            }
            _ => {}
        }
    }

    fn results_bytes(&self, key: &str) -> u64 {
        self.folder(key).results_bytes()
    }

    fn results(&self, key: &str, offset: u64) -> io::Result<Option<TaskReport>> {
        let (entries, end) = records::read::<v1::TaskReport>(&self.folder(key).open_output(RESULTS)?, offset)?;
        results::sum(entries, offset..end)
    }

    fn retire(&mut self, key: &str) {
        let dir = self.folder(key);
        match dir.retire() {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => return tracing::warn!("cannot put away the folder of {key}: {error}"),
        }
        cleanup::clean_up_in_background(dir);
        if let Some(cleaner) = &self.launch_settings.cleaner {
            cleaner.add(key);
        }
    }
}
