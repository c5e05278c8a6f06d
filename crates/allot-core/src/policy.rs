//! The settings that shape scheduling.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Constraint;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// Whether a driven application is spread over workers, or fills one before the next.
    pub spread_out: bool,
    /// The order in which workers are offered to it.
    pub selection: SelectionPolicy,
    /// Its cap on cores when it sets none.
    pub default_cores: Option<u32>,
    /// Whether one that needs no device uses workers with devices only as a last resort.
    pub spare_accelerators: bool,
    /// After this many failures of its executors in a row, and with none at work, a driven application fails.
    pub max_executor_retries: Option<u32>,
    /// The longest queue; submissions beyond it are refused.
    pub max_waiting: usize,
    /// Whose turn it is.
    pub sharing: Sharing,
    /// When preemptible work is stopped.
    pub preemption: PreemptionPolicy,
    /// What becomes of work that leaves its GPUs idle.
    pub idleness: IdlenessPolicy,
    /// The preferences of work that states none of its own, the most important first.
    pub preferences: Vec<Constraint>,
    /// The TCP ports that are granted on each worker.
    pub ports: RangeInclusive<u16>,
}

/// The order in which workers are offered to a driven application: `spark.deploy.workerSelectionPolicy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SelectionPolicy {
    /// Fewest free cores first, then lowest id.
    CoresFreeAsc,
    /// Most free cores first, then highest id.
    #[default]
    CoresFreeDesc,
    /// Least free memory first, then lowest id.
    MemoryFreeAsc,
    /// Most free memory first, then highest id.
    MemoryFreeDesc,
    /// Lowest id first.
    WorkerId,
}

/// The settings that decide whose turn it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sharing {
    /// Whether age alone gives the order, and neither priorities nor shares.
    pub is_fifo: bool,
    /// A user who is left out has 1.
    pub weights: BTreeMap<String, u32>,
    /// The most devices that one user may hold.
    pub max_devices: Option<u32>,
    /// The most applications that one user may have waiting.
    pub max_waiting: usize,
    /// The wait after which workers are held for an application.
    pub reserve_after: Duration,
    /// The time after which past use counts half.
    pub usage_half_life: Duration,
    /// A higher priority than this orders only its user's own work, unless an administrator has given it.
    pub max_user_priority: i32,
}

impl Default for Sharing {
    fn default() -> Self {
        let reserve_after = Duration::from_secs(60);
        Self {
            is_fifo: false,
            weights: BTreeMap::new(),
            max_devices: None,
            max_waiting: usize::MAX,
            reserve_after,
            usage_half_life: Duration::from_secs(7 * 86_400),
            max_user_priority: 0,
        }
    }
}

impl Sharing {
    pub(crate) fn weight(&self, user: &str) -> u32 {
        self.weights.get(user).map_or(1, |weight| (*weight).max(1))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PreemptionPolicy {
    /// Nothing is preempted before it has run for this long.
    pub min_run_time: Duration,
    /// For how long a driver may keep an executor that has been preempted.
    pub decommission_timeout: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IdlenessPolicy {
    /// After this long it is flagged, if ever.
    pub warn_after: Option<Duration>,
    /// After this long it is killed, if ever.
    pub timeout: Option<Duration>,
}

impl IdlenessPolicy {
    /// The warning leaves at least half of the timeout to act on it.
    pub(crate) fn threshold(self) -> Option<Duration> {
        self.warn_after.into_iter().chain(self.timeout.map(|timeout| timeout / 2)).min()
    }
}
