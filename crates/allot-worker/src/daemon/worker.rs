//! Starts a worker from its settings.

use allot_client::Connection;
use allot_config::{Masters, WorkerSettings};
use allot_core::{Inventory, Ledger, Request, Resource, WorkerId};
use allot_devices::{Discovered, Listed};
use allot_proto::executor::v1::ContainerSite;
use allot_proto::executor::v1::SparkSite;
use tokio::sync::watch;

use super::cleanup::Cleaner;
use super::preparation::PreparationService;
use super::process_runtime::LaunchSettings;
use super::recovery;
use super::service::Service;
use super::state::WorkerState;
use crate::checks;
use crate::devices::discovery::Discovery;
use crate::devices::inventory;
use crate::devices::locks::{self, DeviceLocks};
use crate::devices::monitor::DeviceMonitor;
use crate::disk::work_dir::{self, WorkDir};
use crate::enforcement::Enforcement;
use crate::error::WorkerError;
use crate::os::machine;

/// What sets a worker apart from one that has only its settings, such as that of a private cluster.
#[derive(Debug, Default)]
pub struct WorkerOptions {
    /// Resources that take the place of discovered ones of the same name.
    pub given: Discovered,
    /// Claim no more devices than this needs, and leave the rest to other workers.
    pub only_for: Option<Request>,
    /// No worker will come after this one, so its work must end with it.
    pub transient: bool,
    /// It serves only the one who started it, so it neither warns of what would matter on a shared machine, nor has
    /// its work killed first when memory runs out.
    pub is_private: bool,
    listed: Option<Listed>,
}

impl WorkerOptions {
    /// Tries discovery and the health scripts, which takes no lock and so can be done beside a worker that runs. Blocks
    /// while scripts run. A start with these options does not wait for discovery scripts again.
    pub fn tried(settings: &WorkerSettings) -> Result<Self, WorkerError> {
        let listed = Listed::read(&settings.discovery, Discovered::default())?;
        inventory::survey_of(settings, &listed)?;
        Ok(Self { listed: Some(listed), ..Self::default() })
    }
}

/// A worker that has claimed its devices and found its executors, and is ready to connect.
pub struct Worker(Service);

/// Leaves only the devices that the request would get. If it would get none now, it may wait for any.
fn keep_only(inventory: &mut Inventory, request: &Request, monitor: &DeviceMonitor) {
    let mut ledger = Ledger::new(inventory.clone());
    ledger.bar(monitor.barred(inventory));
    let Ok(grant) = ledger.allocate(request) else { return };
    for (name, resource) in &mut inventory.resources {
        if let Resource::Devices(devices) = resource {
            devices.retain(|device| grant.devices().any(|held| (held.0, held.1) == (name, &device.address)));
        }
    }
}

impl Worker {
    /// Discovers and claims devices. It blocks while it does, and must be called within a runtime.
    pub fn start(settings: &WorkerSettings, options: WorkerOptions) -> Result<Self, WorkerError> {
        // Whatever started the worker may have left a pipe or a lock open, which commands must not go on holding.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let host = settings.host.clone().unwrap_or_else(machine::host_name);
        let listed = options.listed.map_or_else(|| Listed::read(&settings.discovery, options.given), Ok)?;
        let accounts = checks::accounts::policy(settings)?;
        let path = settings.work_dir.clone().unwrap_or_else(work_dir::default_path);
        let unusable = |error| WorkerError::WorkDir(path.clone(), error);
        let lock_dir = settings.lock_dir.clone().unwrap_or_else(locks::default_dir);
        checks::folders::check_owner(&path, settings).map_err(unusable)?;
        let work_dir = WorkDir::open(&path, &host, &lock_dir).map_err(unusable)?;

        let recovered = recovery::find_executors(&work_dir.path).map_err(unusable)?;
        let mut enforcement = Enforcement::prepare(settings)?;
        let mut monitor = DeviceMonitor::start(settings, &work_dir)?;

        let locks = DeviceLocks::new(&lock_dir, &work_dir).map_err(|error| WorkerError::LockDir(lock_dir, error))?;
        let lock_dir = locks.dir().to_owned();
        let mut discovery = Discovery::new(settings, listed, monitor.sensors.clone(), locks);
        let offer = discovery.survey(
            |name, device| recovered.iter().any(|executor| executor.held_devices.has(name, device)),
            |inventory| {
                // Health scripts have not run yet, so with any it is not known which devices will do.
                if let Some(request) = options.only_for.as_ref().filter(|_| settings.health.scripts.is_empty()) {
                    monitor.catch_up(Default::default);
                    keep_only(inventory, request, &monitor);
                }
            },
        )?;
        monitor.watch(discovery, offer.clone(), settings.discovery.interval.filter(|_| options.only_for.is_none()))?;

        // Nobody else's work runs on the private cluster of one command.
        let machine_warnings =
            if options.is_private { Vec::new() } else { checks::machine_warnings(settings, &offer.inventory) };
        for warning in &machine_warnings {
            tracing::warn!("{warning}");
        }
        enforcement.is_quiet = options.is_private;

        let texts = |paths: &[std::path::PathBuf]| paths.iter().map(|path| path.to_string_lossy().into()).collect();
        let launch_settings = LaunchSettings {
            spark: SparkSite {
                homes: texts(&settings.spark_homes),
                local_dirs: texts(&settings.local_dirs),
                host: settings.host.clone().unwrap_or_default(),
                master_url: String::new(),
            },
            containers: ContainerSite {
                runtime: settings.container_runtime.clone(),
                options: settings.container_options.clone(),
            },
            accounts,
            worker: work_dir.id.clone(),
            work_dir: work_dir.path.clone(),
            offer,
            enforcement,
            gpu_uuids: settings.gpu_uuids,
            kill_grace: settings.kill_grace,
            max_grace: settings.max_grace,
            stop_with_worker: options.transient,
            open_files_limit: machine::raise_open_files_limit(),
            lock_dir,
            machine_memory_mib: if options.is_private { 0 } else { machine::memory_mib() },
            max_log_bytes: u64::from(settings.max_log.0) << 20,
            cleaner: settings
                .cleanup
                .map(|rules| Cleaner::start(&work_dir.path, rules))
                .transpose()
                .map_err(unusable)?,
        };
        let preparation =
            PreparationService::bind(&work_dir.path, u64::from(settings.snapshot_cache.0) << 20).map_err(unusable)?;
        let state = WorkerState::recover(launch_settings, monitor, recovered, machine_warnings);
        Ok(Self(Service {
            host,
            configured_host: settings.host.clone(),
            work_dir,
            state,
            preparation,
            registered: watch::Sender::new(false),
            master: None,
        }))
    }

    pub fn id(&self) -> &WorkerId {
        &self.0.work_dir.id
    }

    /// What it offers.
    pub fn inventory(&self) -> &Inventory {
        self.0.state.inventory()
    }

    /// Completes when a master has first accepted it, or when it has stopped.
    pub fn registered(&self) -> impl Future<Output = ()> + use<> {
        let mut registered = self.0.registered.subscribe();
        async move { drop(registered.wait_for(|registered| *registered).await) }
    }

    /// Serves until `stop` completes. If the machine is shutting down by then, it ends its work first. Returns how many
    /// executors it leaves running.
    pub async fn run(self, masters: &Masters, stop: impl Future<Output = ()>) -> Result<usize, WorkerError> {
        let (mut service, client) = (self.0, Connection::new(masters));
        service.state.set_master_url(allot_spark::master_url(&masters.addresses));
        let result = tokio::select! {
            refused = service.serve_until(&client, |_| false) => refused,
            () = stop => Ok(()),
        };
        if result.is_ok() {
            service.stop(&client).await;
        }
        let left = service.state.leave().await;
        result.map(|()| left)
    }
}
