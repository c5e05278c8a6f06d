//! A master and a worker inside this process, for `allot local` and `allot run --local`.

use std::path::Path;

use allot_client::BadInput;
use allot_config::{
    Credentials, Demand, MasterAddress, MasterSettings, Masters, Settings, Sources, WorkerSettings, state_dir,
};
use allot_core::{Address, Inventory, Ledger, Misfit, Request, Resource, ResourceName};
use allot_master::Master;
use allot_worker::{Worker, WorkerOptions, machine_cores};
use anyhow::Context;
use tokio::sync::oneshot;

use crate::output::console;

/// A made-up machine gets made-up cores too, or its devices would wait for the few that a laptop has.
const CORES_PER_FAKE_DEVICE: u32 = 4;
const FEWEST_PRIVATE_PORTS: u16 = 2000;

fn fake_devices(list: &str) -> Result<Vec<(ResourceName, u32)>, BadInput> {
    let mut devices: Vec<(ResourceName, u32)> = Vec::new();
    for part in list.split(',') {
        let read = |(name, count): (&str, &str)| Some((name.trim().parse().ok()?, count.trim().parse().ok()?));
        let is_new = |(name, _): &(ResourceName, u32)| devices.iter().all(|(earlier, _)| earlier != name);
        let device = part.split_once('=').and_then(read).filter(is_new);
        devices.push(device.ok_or_else(|| {
            BadInput(format!("--fake is {list:?}; name each resource once with a whole number, as in gpu=4,fpga=2"))
        })?);
    }
    match devices.iter().map(|(_, count)| u64::from(*count)).sum() {
        total if total > Inventory::MAX_ADDRESSES as u64 => {
            Err(BadInput(format!("--fake is {list:?}; {}", allot_core::InventoryError::TooManyAddresses(total))))
        }
        _ => Ok(devices),
    }
}

/// Both daemons, started and not yet running.
pub(crate) struct LocalCluster {
    master: Master,
    worker: Worker,
    /// The work directory, if it is not to be kept.
    scratch: Option<tempfile::TempDir>,
    /// Likewise, the folder with the master's tokens.
    _tokens: Option<tempfile::TempDir>,
}

fn temporary_folder() -> anyhow::Result<tempfile::TempDir> {
    let made = tempfile::Builder::new().prefix("allot-").tempdir();
    made.context("cannot make a temporary folder; set TMPDIR to one that can be written")
}

impl LocalCluster {
    /// The cluster of `allot local`. On port 0 nobody could find it again, so by default it then keeps nothing.
    pub(crate) async fn shared(settings: &Settings, fake: Option<&str>) -> anyhow::Result<Self> {
        let (home, mut is_default) = (|port| state_dir().join(format!("local-{port}")), false);
        let mut master = settings.master(|port| {
            is_default = true;
            home(port).join("master")
        })?;
        let (mut worker, mut _tokens) = (settings.worker()?, None);
        worker.allow_root = !settings.forbids_root()?;
        // The machine's own file names one for its service.
        worker.default_account.take_if(|_| !rustix::process::geteuid().is_root());
        if master.port != 0 {
            worker.work_dir.get_or_insert_with(|| home(master.port).join("worker"));
        } else if is_default {
            let folder = temporary_folder()?;
            master.keep_nothing();
            if let Some(access) = &mut master.access {
                access.folder = Some(folder.path().into());
            }
            _tokens = Some(folder);
        }
        Ok(Self { _tokens, ..Self::start(master, worker, fake, WorkerOptions::default()).await? })
    }

    /// The cluster of one command, job or program. It has a free port and keeps nothing, whatever the settings say about the
    /// machine's real master and worker.
    pub(crate) async fn private(
        settings: &Settings,
        fake: Option<&str>,
        needs: &[Request],
        has_several_executors: bool,
    ) -> anyhow::Result<Self> {
        let mut master = Settings::load(&Sources::default())?.master(|_| Default::default())?;
        let (mut worker, mut options) = (settings.worker()?, WorkerOptions::default());
        master.port = 0;
        master.keep_nothing();
        // Others may start here at the same moment, as under a parallel test runner, and must not grant the same ports.
        let (first, last) = master.policy.ports.clone().into_inner();
        master.policy.ports = first + fastrand::u16(..=(last - first).saturating_sub(FEWEST_PRIVATE_PORTS))..=last;
        worker.work_dir = None;
        options.only_for = needs.first().filter(|_| !has_several_executors).cloned();
        options.is_private = true;
        (master.web, master.rest) = (None, None);
        if let Some(access) = &mut master.access {
            access.folder = None;
        }
        // It is the caller's own command.
        (worker.allow_root, worker.default_account) = (true, None);
        let cluster = Self::start(master, worker, fake, options).await?;
        let misfit =
            |request| Some((request, Ledger::new(cluster.worker.inventory().clone()).allocate(request).err()?));
        let Some((request, misfit)) = needs.iter().find_map(misfit) else { return Ok(cluster) };
        let way_out = match misfit {
            Misfit::Cores { .. } => "ask for less, or offer more with --conf spark.allot.worker.cores=N",
            Misfit::Memory { .. } => "ask for less, or offer more with --conf spark.allot.worker.memory=SIZE",
            Misfit::Label { .. } => "leave that constraint out",
            _ => "ask for less, or make devices up with --fake; `allot-worker --check` shows which are found",
        };
        Err(BadInput(format!("this machine cannot hold {request}: it {misfit}; {way_out}")).into())
    }

    async fn start(
        master: MasterSettings,
        mut worker: WorkerSettings,
        fake: Option<&str>,
        mut options: WorkerOptions,
    ) -> anyhow::Result<Self> {
        let mut scratch = None;
        let work_dir = match worker.work_dir.take() {
            Some(work_dir) => work_dir,
            None => scratch.insert(temporary_folder()?).path().into(),
        };
        if let Some(list) = fake {
            use_fake_devices(&mut worker, &mut options, &fake_devices(list)?, &work_dir);
        }
        (worker.work_dir, options.transient) = (Some(work_dir), scratch.is_some());
        let master = Master::bind(master).await?;
        Ok(Self { master, worker: Worker::start(&worker, options)?, scratch, _tokens: None })
    }

    pub(crate) fn master(&self) -> &Master {
        &self.master
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.worker.inventory()
    }

    /// Whether its work directory, and so its work, ends with this process.
    pub(crate) fn is_transient(&self) -> bool {
        self.scratch.is_some()
    }

    pub(crate) fn address(&self) -> MasterAddress {
        self.master.address().into()
    }

    /// The master's address with its administrator's token.
    pub(crate) fn masters_for_client(&self) -> Masters {
        Masters::at(self.address(), self.master.own_tokens().map(|[admin, _worker]| Credentials::new(admin)))
    }

    fn masters_for_worker(&self) -> Masters {
        Masters::at(self.address(), self.master.own_tokens().map(|[_admin, worker]| Credentials::new(worker)))
    }

    /// Runs `work` once the worker has registered, and stops when it is done. Also returns how many executors are
    /// left running.
    pub(crate) async fn run<T>(self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, usize)> {
        let (masters, registered) = (self.masters_for_worker(), self.worker.registered());
        let ((work_done, stop_worker), (worker_done, stop_master)) =
            (oneshot::channel::<()>(), oneshot::channel::<()>());
        // Each stops the next by dropping its sender, so the worker never sees its master vanish.
        let work = async move {
            let _done = work_done;
            registered.await;
            anyhow::Ok(work.await)
        };
        let worker = async {
            let _done = worker_done;
            Ok(self.worker.run(&masters, async { drop(stop_worker.await) }).await?)
        };
        let master = async { Ok(self.master.run(async { drop(stop_master.await) }).await?) };
        let (result, left, ()) = tokio::try_join!(work, worker, master)?;
        drop(self.scratch);
        Ok((result?, left))
    }
}

fn use_fake_devices(
    worker: &mut WorkerSettings,
    options: &mut WorkerOptions,
    devices: &[(ResourceName, u32)],
    folder: &Path,
) {
    let discovery = &mut worker.discovery;
    if discovery.file.is_some() || !discovery.resources.is_empty() {
        console::warn("spark.worker.resourcesFile and spark.worker.resource.* have no effect with --fake");
    }
    (discovery.detect, discovery.file) = (false, None);
    discovery.resources.clear();
    // There are no device files to close.
    worker.enforce.devices = Demand::No;
    worker.health.scripts.retain(|name, _| devices.iter().any(|(made_up, _)| made_up == name));
    for (name, count) in devices {
        let resource = Resource::Devices((0..*count).map(|index| Address::from(index).into()).collect());
        options.given.insert(discovery, name.clone(), resource, "--fake".into());
    }
    let cores = CORES_PER_FAKE_DEVICE * devices.iter().map(|(_, count)| count).sum::<u32>();
    worker.cores.get_or_insert(cores.max(machine_cores()));
    worker.lock_dir = Some(folder.join("locks"));
}
