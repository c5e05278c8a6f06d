//! The worker's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{Inventory, Mib, ResourceName};

use crate::{ConfigError, Located, NodeManager, Problem, Settings, keys};

/// What is set for one resource.
#[derive(Debug, Clone, Default)]
pub struct ResourceSettings {
    /// How many to offer.
    pub amount: Option<Located<u64>>,
    /// The program that lists them.
    pub script: Option<Located<PathBuf>>,
}

/// Whether something is to be done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    No,
    IfPossible,
    /// A worker that cannot do it does not start.
    Yes,
}

/// What cgroups hold work to.
#[derive(Debug, Clone, Copy)]
pub struct Enforce {
    /// Whether work can open only its own devices.
    pub devices: Demand,
    /// Whether work can use only the memory that it has reserved.
    pub memory: bool,
}

/// How a worker finds its resources.
#[derive(Debug, Clone)]
pub struct DiscoverySettings {
    /// `spark.worker.resourcesFile`.
    pub file: Option<Located<PathBuf>>,
    /// `spark.worker.resource.*`.
    pub resources: BTreeMap<ResourceName, ResourceSettings>,
    /// The resources that are declared to be indivisible, or not to be.
    pub indivisible: BTreeMap<ResourceName, bool>,
    /// What `spark.allot.worker.yarnConfDir` holds.
    pub node_manager: Option<NodeManager>,
    /// Whether to ask the drivers.
    pub detect: bool,
    /// The folder that has `sys` and `dev`.
    pub device_root: PathBuf,
    /// How long a script or a driver may take.
    pub script_timeout: Duration,
    /// How often it is repeated, if it is.
    pub interval: Option<Duration>,
}

/// How a worker watches its devices.
#[derive(Debug, Clone)]
pub struct HealthSettings {
    /// The programs that judge one address each.
    pub scripts: BTreeMap<ResourceName, Located<PathBuf>>,
    /// From one check to the next.
    pub interval: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// How many must be clean in a row to end a fault.
    pub clean_checks: u32,
    /// The Xid errors that are no fault of the card.
    pub ignored_xids: BTreeSet<u64>,
    /// Whether a process from outside Allot keeps a card from being given out.
    pub avoid_foreign: bool,
    /// The programs that never do.
    pub ignored_processes: Vec<String>,
    /// Whether a task is stopped when it holds more of a card's memory than its share.
    pub stops_overuse: bool,
}

/// When the folders of ended executors are deleted.
#[derive(Debug, Clone, Copy)]
pub struct Cleanup {
    /// At this age.
    pub lifetime: Duration,
    /// Which is checked this often.
    pub interval: Duration,
    /// Or once there are this many later ones.
    pub retained: usize,
    /// Or once the logs of all take this much. None to go by the size of the disk.
    pub max_bytes: Option<u64>,
}

/// What a worker runs with. Where a value is `None`, the worker asks its machine.
#[derive(Debug, Clone)]
pub struct WorkerSettings {
    /// The name that it is shown under, and that Spark's processes on it go by.
    pub host: Option<String>,
    /// Cores to offer.
    pub cores: Option<u32>,
    /// Memory to offer.
    pub memory: Option<Mib>,
    /// Its own folder.
    pub work_dir: Option<PathBuf>,
    /// The host's folder of device locks.
    pub lock_dir: Option<PathBuf>,
    /// From TERM to KILL.
    pub kill_grace: Duration,
    /// The most that work may ask for instead.
    pub max_grace: Duration,
    /// Whether to use cgroups where that is permitted.
    pub cgroups: bool,
    /// The version 2 cgroup below which executors go, if not its own.
    pub cgroup_parent: Option<PathBuf>,
    /// What they hold work to.
    pub enforce: Enforce,
    /// Whether all its work is told GPUs by UUID.
    pub gpu_uuids: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// How it watches its devices.
    pub health: HealthSettings,
    /// The most that is kept of one log.
    pub max_log: Mib,
    /// The most that its cache of snapshots takes.
    pub snapshot_cache: Mib,
    /// The program that runs containers, with its options. Empty if it is to be looked for.
    pub container_runtime: Vec<String>,
    /// Further options for each container.
    pub container_options: Vec<String>,
    /// Set unless everything is kept.
    pub cleanup: Option<Cleanup>,
    /// Whether work may run as root.
    pub allow_root: bool,
    /// For a root worker, the account for users who have none.
    pub default_account: Option<String>,
    /// Whether the master tells users apart.
    pub has_users: bool,
    /// Its installations of Spark.
    pub spark_homes: Vec<PathBuf>,
    /// Where Spark's shuffle files go.
    pub local_dirs: Vec<PathBuf>,
    /// How it finds its resources.
    pub discovery: DiscoverySettings,
}

impl Settings {
    /// A worker's installations of Spark.
    pub fn spark_homes(&self) -> Result<Vec<PathBuf>, ConfigError> {
        Ok(self.optional(&keys::SPARK_HOMES)?.unwrap_or_default())
    }

    fn labels(&self) -> Result<BTreeMap<String, String>, ConfigError> {
        let label = |(name, Located { value, place }): (ResourceName, Located<String>)| {
            let label = [(name.to_string(), value.clone())];
            let problem = match (Inventory { labels: label.into(), ..Inventory::default() }).validate() {
                Err(error) => error.to_string(),
                Ok(()) if name.as_str() == Inventory::HOST_LABEL => "that label is the host name; use --host".into(),
                Ok(()) => return Ok((name.to_string(), value)),
            };
            Err(ConfigError::new(Problem::BadKey, format!("{place}, but {problem}")))
        };
        self.by_resource(&keys::LABEL)?.into_iter().map(label).collect()
    }

    fn health(&self) -> Result<HealthSettings, ConfigError> {
        Ok(HealthSettings {
            scripts: self.by_resource(&keys::HEALTH_SCRIPT)?,
            interval: self.value(&keys::HEALTH_INTERVAL)?,
            timeout: self.value(&keys::HEALTH_TIMEOUT)?,
            clean_checks: self.value(&keys::CLEAN_CHECKS)?,
            ignored_xids: self.value(&keys::IGNORED_XIDS)?,
            avoid_foreign: self.value(&keys::AVOID_FOREIGN)?,
            ignored_processes: self.value(&keys::IGNORED_PROCESSES)?,
            stops_overuse: self.value(&keys::STOPS_OVERUSE)?,
        })
    }

    /// Whether `spark.allot.worker.allowRoot` is set, and to false.
    pub fn forbids_root(&self) -> Result<bool, ConfigError> {
        Ok(self.entry(&keys::ALLOW_ROOT.spec, "").is_some() && !self.value(&keys::ALLOW_ROOT)?)
    }

    /// Whether what is submitted is to be told its GPUs by UUID.
    pub fn gpu_uuids(&self) -> Result<bool, ConfigError> {
        self.value(&keys::GPU_UUIDS)
    }

    /// The worker's view.
    pub fn worker(&self) -> Result<WorkerSettings, ConfigError> {
        self.require_suffixes(&keys::OFFERED.spec)?;
        let mut resources = BTreeMap::<_, ResourceSettings>::new();
        for (name, amount) in self.by_resource(&keys::OFFERED)? {
            resources.entry(name).or_default().amount = Some(amount);
        }
        for (name, script) in self.by_resource(&keys::SCRIPT)? {
            resources.entry(name).or_default().script = Some(script);
        }
        let node_manager = self.located(&keys::YARN_CONF_DIR)?.map(NodeManager::read).transpose()?;
        let cleanup = Cleanup {
            lifetime: self.value(&keys::CLEANUP_TTL)?,
            interval: self.value(&keys::CLEANUP_INTERVAL)?,
            retained: self.value(&keys::RETAINED_EXECUTORS)? as usize,
            max_bytes: self.optional(&keys::RETAINED_LOGS)?.map(|size| u64::from(size.0) << 20),
        };
        let indivisible =
            self.by_resource(&keys::INDIVISIBLE)?.into_iter().map(|(name, it)| (name, it.value)).collect();
        Ok(WorkerSettings {
            enforce: self.value(&keys::ENFORCE)?,
            cgroup_parent: self.optional(&keys::CGROUP_PARENT)?,
            gpu_uuids: self.gpu_uuids()?,
            labels: self.labels()?,
            health: self.health()?,
            host: self.optional(&keys::WORKER_HOST)?,
            cores: self.optional(&keys::WORKER_CORES)?.or(node_manager.as_ref().and_then(|it| it.cores)),
            memory: self.optional(&keys::WORKER_MEMORY)?.or(node_manager.as_ref().and_then(|it| it.memory)),
            work_dir: self.optional(&keys::WORK_DIR)?,
            lock_dir: self.optional(&keys::LOCK_DIR)?,
            kill_grace: self.value(&keys::KILL_GRACE)?,
            max_grace: self.value(&keys::MAX_GRACE)?,
            cgroups: self.value(&keys::CGROUPS)?,
            max_log: self.value(&keys::MAX_LOG)?,
            snapshot_cache: self.value(&keys::SNAPSHOT_CACHE)?,
            container_runtime: self.optional(&keys::CONTAINER_RUNTIME)?.unwrap_or_default(),
            container_options: self.optional(&keys::CONTAINER_OPTIONS)?.unwrap_or_default(),
            cleanup: self.value(&keys::CLEANUP)?.then_some(cleanup),
            allow_root: self.value(&keys::ALLOW_ROOT)?,
            default_account: self.optional(&keys::DEFAULT_ACCOUNT)?.filter(|name| !name.is_empty()),
            has_users: self.value(&keys::AUTH)?,
            spark_homes: self.spark_homes()?,
            local_dirs: self.optional(&keys::LOCAL_DIRS)?.unwrap_or_default(),
            discovery: DiscoverySettings {
                file: self.located(&keys::RESOURCES_FILE)?,
                resources,
                indivisible,
                node_manager,
                detect: self.value(&keys::DETECT)?,
                device_root: self.value(&keys::DEVICE_ROOT)?,
                script_timeout: self.value(&keys::DISCOVERY_TIMEOUT)?,
                interval: self.value(&keys::DISCOVERY_INTERVAL)?,
            },
        })
    }
}
