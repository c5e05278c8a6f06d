//! The master's settings.

use std::path::PathBuf;
use std::time::Duration;

use allot_core::{IdlenessPolicy, OnWorkerLost, Policy, PreemptionPolicy, Sharing};

use crate::client::is_loopback;
use crate::values::RecoveryMode;
use crate::{ConfigError, EtcdSettings, Located, Problem, Secret, Settings, keys, read_text};

/// Where a master keeps its state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recovery {
    /// In this folder.
    Directory(PathBuf),
    /// In etcd, where other masters can take it over.
    Etcd(Box<EtcdSettings>),
    /// Nowhere: each start is a new cluster.
    None,
}

/// What a master runs with.
#[derive(Debug, Clone)]
pub struct MasterSettings {
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Silence after which a worker is lost.
    pub worker_timeout: Duration,
    /// Silence after which a driver is taken to be dead.
    pub driver_timeout: Duration,
    /// How much longer to wait when most workers are silent together.
    pub outage_grace: Duration,
    /// When a lost worker that holds nothing is forgotten, if ever.
    pub forget_after: Option<Duration>,
    /// What happens to work on a lost worker when its submitter has not chosen.
    pub on_worker_lost: OnWorkerLost,
    /// The program that makes sure that a lost worker's machine is off.
    pub fence_script: Option<Located<PathBuf>>,
    /// What is run for each event.
    pub event_script: Option<Located<PathBuf>>,
    /// None if it takes no REST submissions from Spark's clients.
    pub rest: Option<RestSettings>,
    /// None if it serves no web UI.
    pub web: Option<WebSettings>,
    /// Where state is kept.
    pub recovery: Recovery,
    /// What is kept of ended work.
    pub history: HistorySettings,
    /// Where snapshots are kept, and how much of them.
    pub snapshots: SnapshotSettings,
    /// How to schedule.
    pub policy: Policy,
    /// The time limits that the site gives work.
    pub time_limits: TimeLimits,
    /// None if it speaks plain text and lets everyone do everything.
    pub access: Option<AccessSettings>,
}

/// The site's time limits for commands, gangs and tasks.
#[derive(Debug, Clone, Copy, Default)]
pub struct TimeLimits {
    /// For work that is submitted without one.
    pub default: Option<Duration>,
    /// For all but administrators.
    pub max: Option<Duration>,
}

/// What a master keeps of ended work.
#[derive(Debug, Clone)]
pub struct HistorySettings {
    /// Where, unless the master keeps nothing on disk.
    pub folder: Option<PathBuf>,
    /// Counted from an application's end.
    pub max_age: Duration,
    /// None to go by the size of the disk.
    pub max_bytes: Option<u64>,
    /// How many ended applications are remembered, if the site says so.
    pub retained: Option<usize>,
    /// How much of each executor's output.
    pub output_bytes: u64,
}

/// What a master keeps of snapshots.
#[derive(Debug, Clone)]
pub struct SnapshotSettings {
    /// Where, unless they go with the process.
    pub folder: Option<PathBuf>,
    /// For the files of one snapshot.
    pub max_bytes: u64,
    /// For all of one user's.
    pub max_bytes_per_user: u64,
    /// Counted from the last use.
    pub max_age: Duration,
}

/// Where a master takes Spark's REST submissions.
#[derive(Debug, Clone, Copy)]
pub struct RestSettings {
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Whether the site has asked for them, so that the master must not start without.
    pub is_required: bool,
}

/// What a master serves over HTTP.
#[derive(Debug, Clone)]
pub struct WebSettings {
    /// The port; 0 picks a free one. None is the first that is free from 8080 on.
    pub port: Option<u16>,
    /// Whether anyone may read `/metrics`.
    pub has_open_metrics: bool,
    /// Whether anyone may read `/json/`.
    pub has_open_json: bool,
    /// The address of Spark's history server.
    pub history_server: Option<String>,
    /// Whether work and workers can be changed from the pages.
    pub has_actions: bool,
}

/// How a master that takes tokens lets callers in.
#[derive(Debug, Clone)]
pub struct AccessSettings {
    /// Where it writes its own tokens, if anywhere.
    pub folder: Option<PathBuf>,
    /// A chain and its key, as PEM, for clients that ask for it by another name than tokens do.
    pub site_certificate: Option<(String, Secret)>,
    /// For each user.
    pub max_connections: u32,
    /// Open at once, for each user.
    pub max_calls: u32,
}

impl MasterSettings {
    /// Has it keep neither its state, its history nor its snapshots.
    pub fn keep_nothing(&mut self) {
        (self.recovery, self.history.folder, self.snapshots.folder) = (Recovery::None, None, None);
    }
}

impl Settings {
    /// The master's view. `default_dir` gives its folder, from its port, for when none is set.
    pub fn master(&self, default_dir: impl FnOnce(u16) -> PathBuf) -> Result<MasterSettings, ConfigError> {
        let (host, port) = (self.value(&keys::MASTER_HOST)?, self.value(&keys::MASTER_PORT)?);
        let wants_auth = self.value(&keys::AUTH)?;
        if let Some(entry) = self.entry(&keys::MASTER_HOST.spec, "").filter(|_| !wants_auth && !is_loopback(&host)) {
            return Err(
                entry.reject(&keys::MASTER_HOST.spec, "spark.allot.auth=off is for loopback only; remove that setting")
            );
        }
        let folder = self.optional(&keys::RECOVERY_DIR)?.unwrap_or_else(|| default_dir(port));
        let recovery = match self.value(&keys::RECOVERY_MODE)? {
            RecoveryMode::Filesystem => Recovery::Directory(folder.clone()),
            RecoveryMode::Etcd => Recovery::Etcd(Box::new(self.etcd()?)),
            RecoveryMode::None => Recovery::None,
        };
        let worker_timeout = self.value(&keys::WORKER_TIMEOUT)?;
        let (driver_timeout, outage_grace) = (self.value(&keys::DRIVER_TIMEOUT)?, self.value(&keys::OUTAGE_GRACE)?);
        let (has_open_metrics, has_open_json) = self.value(&keys::WEB_OPEN)?;
        let web_port = self.optional(&keys::WEB_PORT)?.or((port == 0).then_some(0));
        let history_server = self.optional(&keys::HISTORY_SERVER)?;
        let has_actions = self.value(&keys::KILL_ENABLED)?;
        let web = WebSettings { port: web_port, has_open_metrics, has_open_json, history_server, has_actions };
        Ok(MasterSettings {
            web: self.value(&keys::WEB)?.then_some(web),
            host,
            port,
            worker_timeout,
            driver_timeout,
            outage_grace,
            forget_after: self.value(&keys::FORGET_AFTER)?,
            on_worker_lost: self.value(&keys::ON_WORKER_LOST)?,
            fence_script: self.located(&keys::FENCE_SCRIPT)?,
            event_script: self.located(&keys::EVENT_SCRIPT)?,
            rest: self.rest(port)?,
            snapshots: SnapshotSettings {
                folder: self
                    .optional(&keys::SNAPSHOT_DIR)?
                    .or((recovery != Recovery::None).then(|| folder.join("snapshots"))),
                max_bytes: u64::from(self.value(&keys::SNAPSHOT_SIZE)?.0) << 20,
                max_bytes_per_user: u64::from(self.value(&keys::SNAPSHOT_USER_SIZE)?.0) << 20,
                max_age: self.value(&keys::SNAPSHOT_AGE)?,
            },
            history: HistorySettings {
                folder: (recovery != Recovery::None).then(|| folder.join("history")),
                max_age: self.value(&keys::HISTORY_AGE)?,
                max_bytes: self.optional(&keys::HISTORY_SIZE)?.map(|size| u64::from(size.0) << 20),
                retained: self.optional(&keys::RETAINED)?.map(|count| count as usize),
                output_bytes: self.value(&keys::HISTORY_OUTPUT)?,
            },
            recovery,
            policy: self.policy()?,
            time_limits: self.time_limits()?,
            access: wants_auth.then(|| self.access(folder)).transpose()?,
        })
    }

    fn time_limits(&self) -> Result<TimeLimits, ConfigError> {
        let (default, max) =
            (self.optional(&keys::DEFAULT_TIME_LIMIT)?.flatten(), self.optional(&keys::MAX_TIME_LIMIT)?.flatten());
        match self.entry(&keys::DEFAULT_TIME_LIMIT.spec, "").filter(|_| max.is_some() && default > max) {
            Some(entry) => Err(entry
                .reject(&keys::DEFAULT_TIME_LIMIT.spec, "that is above spark.allot.scheduler.maxTimeLimit; lower it")),
            None => Ok(TimeLimits { default: default.or(max), max }),
        }
    }

    fn rest(&self, master_port: u16) -> Result<Option<RestSettings>, ConfigError> {
        let mut guards = [&keys::REST_FILTERS.spec, &keys::REST_PATTERNS.spec].into_iter();
        let guard = guards.find_map(|key| Some((key, self.entry(key, "").filter(|entry| !entry.value.is_empty())?)));
        let is_port_set = self.entry(&keys::REST_PORT.spec, "").is_some();
        let port = if master_port == 0 && !is_port_set { 0 } else { self.value(&keys::REST_PORT)? };
        match (self.optional(&keys::REST)?, guard) {
            (Some(false), _) | (None, Some(_)) => Ok(None),
            (Some(true), Some((key, entry))) => {
                let advice = "Allot does not enforce it, so any user's token could submit anything; remove \
                              this setting to accept that";
                Err(entry.reject(key, advice))
            }
            (is_enabled, None) => Ok(Some(RestSettings { port, is_required: is_enabled.is_some() })),
        }
    }

    fn access(&self, folder: PathBuf) -> Result<AccessSettings, ConfigError> {
        let site_certificate = match (self.located(&keys::CERT_FILE)?, self.located(&keys::KEY_FILE)?) {
            (Some(chain), Some(key)) => Some((read_text(&chain.value)?, Secret(read_text(&key.value)?))),
            (None, None) => None,
            (Some(only), None) | (None, Some(only)) => {
                let problem =
                    format!("{}; set spark.allot.tls.certFile and spark.allot.tls.keyFile together", only.place);
                return Err(ConfigError::new(Problem::BadKey, problem));
            }
        };
        Ok(AccessSettings {
            folder: Some(folder),
            site_certificate,
            max_connections: self.value(&keys::MAX_CONNECTIONS)?,
            max_calls: self.value(&keys::MAX_CALLS)?,
        })
    }

    /// The scheduling policy.
    pub fn policy(&self) -> Result<Policy, ConfigError> {
        let sharing = Sharing {
            is_fifo: self.value(&keys::IS_FIFO)?,
            weights: self.optional(&keys::WEIGHTS)?.unwrap_or_default(),
            max_devices: self.optional(&keys::MAX_DEVICES)?,
            max_waiting: self.value(&keys::MAX_WAITING_PER_USER)? as usize,
            reserve_after: self.value(&keys::RESERVE_AFTER)?,
            usage_half_life: self.value(&keys::USAGE_HALF_LIFE)?,
            max_user_priority: self.value(&keys::MAX_PRIORITY)?,
        };
        Ok(Policy {
            sharing,
            preemption: PreemptionPolicy {
                min_run_time: self.value(&keys::MIN_RUN_TIME)?,
                decommission_timeout: self.value(&keys::DECOMMISSION_TIMEOUT)?,
            },
            idleness: IdlenessPolicy {
                warn_after: self.value(&keys::IDLE_WARNING)?,
                timeout: self.optional(&keys::IDLE_TIMEOUT)?.flatten(),
            },
            preferences: self.optional(&keys::DEFAULT_PREFER)?.unwrap_or_default(),
            ports: self.value(&keys::PORTS)?,
            spread_out: self.value(&keys::SPREAD_OUT)?,
            selection: self.value(&keys::SELECTION)?,
            default_cores: self.optional(&keys::DEFAULT_CORES)?,
            spare_accelerators: self.value(&keys::SPARE_ACCELERATORS)?,
            max_executor_retries: self.value(&keys::EXECUTOR_RETRIES)?,
            max_waiting: self.value(&keys::MAX_WAITING)? as usize,
        })
    }
}
