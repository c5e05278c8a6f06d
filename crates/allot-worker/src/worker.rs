//! Starts a worker, and keeps it linked to a master.

use allot_client::{Backoff, ClientError, Connection};
use allot_config::{MasterAddress, WorkerSettings, state_dir};
use allot_core::{Amount, Inventory, Request, Resource, WorkerId};
use allot_devices::{Discovered, discover};
use allot_proto::executor::v1::SparkSite;
use allot_proto::v1::Register;
use tokio::sync::watch;

use crate::WorkerError;
use crate::device_locks::{self, DeviceLocks};
use crate::executors::{Executors, Site};
use crate::janitor::Janitor;
use crate::link::Link;
use crate::machine::{self, Survey};
use crate::work_dir::{Obeyed, WorkDir};
use crate::{cgroup, recovery};

/// What sets the worker of a private cluster apart.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// Resources that take the place of discovered ones of the same name.
    pub given: Discovered,
    /// Claim no more devices than this needs, and leave the rest to other workers.
    pub only_for: Option<Request>,
    /// No worker will come after this one, so its work must end with it.
    pub transient: bool,
}

/// A worker that has claimed its devices and found its executors, and is ready to connect.
pub struct Worker {
    host: String,
    work_dir: WorkDir,
    executors: Executors,
    registered: watch::Sender<bool>,
}

fn keep_only(inventory: &mut Inventory, request: &Request) {
    for (name, resource) in &mut inventory.resources {
        if let Resource::Devices(devices) = resource {
            devices.truncate(match request.resources.get(name) {
                None => 0,
                Some(Amount::Share(_)) => 1,
                Some(Amount::Whole(count)) => *count as usize,
            });
        }
    }
}

impl Worker {
    /// Discovers and claims devices. It blocks while it does, and must be called within a runtime.
    pub fn start(settings: &WorkerSettings, options: WorkerOptions) -> Result<Self, WorkerError> {
        // Whatever started the worker may have left a pipe or a lock open, which commands must not go on holding.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let host = settings.host.clone().unwrap_or_else(machine::host_name);
        let mut found = discover(&settings.discovery, options.given)?;
        if rustix::process::geteuid().is_root() && !settings.allow_root {
            return Err(WorkerError::Root);
        }
        // Hosts often share their home folders, so the default has the host's name in it.
        let default_dir = || state_dir().join(format!("worker-{}", machine::host_name()));
        let path = settings.work_dir.clone().unwrap_or_else(default_dir);
        let unusable = |error| WorkerError::WorkDir(path.clone(), error);
        let work_dir = WorkDir::open(&path, &host).map_err(unusable)?;

        let survivors = recovery::survivors(&work_dir.path).map_err(unusable)?;
        found.prefer(|name, address| survivors.iter().any(|survivor| survivor.holds(name, address)));

        let lock_dir = settings.lock_dir.clone().unwrap_or_else(device_locks::default_dir);
        let unlockable = |error| WorkerError::LockDir(lock_dir.clone(), error);
        let mut locks = DeviceLocks::begin(&lock_dir, &work_dir).map_err(unlockable)?;
        let mut failure = None;
        let offered = machine::offer(settings, found, |name, device| {
            locks.claim(name, device).unwrap_or_else(|error| Err(failure.insert(error).to_string()))
        });
        let Survey { mut inventory, warnings } = failure.map_or(offered, |error| Err(unlockable(error)))?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        options.only_for.iter().for_each(|request| keep_only(&mut inventory, request));
        locks.settle(&inventory);

        let texts = |paths: &[std::path::PathBuf]| paths.iter().map(|path| path.to_string_lossy().into()).collect();
        let site = Site {
            spark: SparkSite {
                homes: texts(&settings.spark_homes),
                local_dirs: texts(&settings.local_dirs),
                host: settings.host.clone().unwrap_or_default(),
                master_url: String::new(),
            },
            worker: work_dir.id.clone(),
            work_dir: work_dir.path.clone(),
            locks,
            kill_grace: settings.kill_grace,
            stop_with_worker: options.transient,
            open_files_limit: machine::raise_open_files_limit(),
            cgroup: settings.cgroups.then(cgroup::own).flatten(),
            max_log_bytes: u64::from(settings.max_log.0) << 20,
            janitor: settings
                .cleanup
                .map(|rules| Janitor::start(&work_dir.path, rules))
                .transpose()
                .map_err(unusable)?,
        };
        let executors = Executors::recover(site, inventory, survivors);
        Ok(Self { host, work_dir, executors, registered: watch::Sender::new(false) })
    }

    /// Its id.
    pub fn id(&self) -> &WorkerId {
        &self.work_dir.id
    }

    /// What it offers.
    pub fn inventory(&self) -> &Inventory {
        self.executors.inventory()
    }

    /// Completes when a master has first accepted it, or when it has stopped.
    pub fn registered(&self) -> impl Future<Output = ()> + use<> {
        let mut registered = self.registered.subscribe();
        async move { drop(registered.wait_for(|registered| *registered).await) }
    }

    /// Serves until `stop` completes. Returns how many executors it leaves running.
    pub async fn run(
        mut self,
        masters: &[MasterAddress],
        stop: impl Future<Output = ()>,
    ) -> Result<usize, WorkerError> {
        self.executors.set_master_url(allot_spark::master_url(masters));
        let result = tokio::select! {
            refusal = self.stay_linked(masters) => Err(refusal),
            () = stop => Ok(()),
        };
        let left = self.executors.leave().await;
        result.map(|()| left)
    }

    async fn stay_linked(&mut self, masters: &[MasterAddress]) -> WorkerError {
        let connection = Connection::new(masters);
        let (mut backoff, mut last_complaint) = (Backoff::default(), String::new());
        loop {
            let error = match self.register(&connection).await {
                Ok(link) => {
                    (backoff, last_complaint) = Default::default();
                    let Err(error) = link.serve(&mut self.executors, &mut self.work_dir).await;
                    error
                }
                Err(ClientError::BadRequest(reason)) => return WorkerError::Refused(reason),
                Err(error) => error,
            };
            if error.to_string() != last_complaint {
                last_complaint = error.to_string();
                tracing::warn!("{error}; running work goes on, and this worker keeps trying");
            }
            connection.reset_after(&error).await;
            backoff.pause().await;
        }
    }

    async fn register(&mut self, connection: &Connection) -> Result<Link, ClientError> {
        let Obeyed { cluster_id, epoch, generation } = self.work_dir.last_obeyed();
        let register = Register {
            cluster_id,
            epoch,
            generation,
            attempt: machine::nanoseconds_since_boot(),
            worker_id: self.id().to_string(),
            host: self.host.clone(),
            seat: self.work_dir.seat(),
            inventory: Some(self.inventory().into()),
            executors: self.executors.begin_link(),
            trouble: self.executors.trouble().into(),
        };
        let link = Link::open(connection, register).await?;
        Link::fence(&mut self.work_dir, &link.welcome.cluster_id, link.welcome.epoch, link.welcome.generation)?;
        tracing::info!("registered as {} with cluster {}", self.id(), link.welcome.cluster_id.escape_debug());
        self.registered.send_replace(true);
        Ok(link)
    }
}
