//! What a master counts and times as it happens. It all starts from nothing with the process.

use std::time::Instant;

use allot_core::{AppState, Exit, Milestone};
use allot_proto::v1;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::store::{Change, Records, Store, StoreError, StoreHealth};

const WAIT_BUCKETS: [f64; 12] = [0.01, 0.1, 1., 10., 30., 60., 300., 900., 3600., 14_400., 43_200., 86_400.];

type Counters = Family<[(&'static str, String); 1], Counter>;

/// Clones count together.
#[derive(Clone)]
pub(crate) struct Meters {
    queue_wait: Histogram,
    launch: Histogram,
    commit: Histogram,
    failed_commits: Counter,
    pub(super) refused_for_space: Counter,
    ended: Counters,
    failed_executors: Counters,
    failed_tasks: Counter,
    lost_workers: Counter,
    preemptions: Counters,
    idle_kills: Counter,
}

impl Meters {
    pub(crate) fn new() -> Self {
        let meters = Self {
            queue_wait: Histogram::new(WAIT_BUCKETS),
            launch: Histogram::new(exponential_buckets(0.001, 2., 16)),
            commit: Histogram::new(exponential_buckets(0.000_25, 2., 16)),
            failed_commits: Counter::default(),
            refused_for_space: Counter::default(),
            ended: Counters::default(),
            failed_executors: Counters::default(),
            failed_tasks: Counter::default(),
            lost_workers: Counter::default(),
            preemptions: Counters::default(),
            idle_kills: Counter::default(),
        };
        // Prometheus would miss the first increase of a series that appears with it.
        for state in [AppState::Finished, AppState::Failed, AppState::Killed] {
            meters.ended_as(state);
        }
        for cause in ["command", "allot", "lost"] {
            meters.failed_by(cause);
        }
        for grounds in ["quota", "priority"] {
            meters.preempted_on(grounds);
        }
        meters
    }

    fn ended_as(&self, state: AppState) -> Counter {
        self.ended.get_or_create(&[("state", v1::ApplicationState::from(state).word())]).clone()
    }

    fn preempted_on(&self, grounds: &str) -> Counter {
        self.preemptions.get_or_create(&[("grounds", grounds.into())]).clone()
    }

    fn failed_by(&self, cause: &str) -> Counter {
        self.failed_executors.get_or_create(&[("cause", cause.into())]).clone()
    }

    pub(crate) fn count(&self, milestone: &Milestone) {
        match milestone {
            Milestone::Placed(_, wait) => self.queue_wait.observe(wait.as_secs_f64()),
            Milestone::Launched(time) => self.launch.observe(time.as_secs_f64()),
            Milestone::ExecutorFailed(Exit::NotStarted(_) | Exit::Failed(_)) => _ = self.failed_by("allot").inc(),
            Milestone::ExecutorFailed(Exit::Lost(_)) => _ = self.failed_by("lost").inc(),
            Milestone::ExecutorFailed(_) => _ = self.failed_by("command").inc(),
            Milestone::TaskFailed => _ = self.failed_tasks.inc(),
            Milestone::Ended(_, state) => _ = self.ended_as(*state).inc(),
            Milestone::Preempted(preemption) => _ = self.preempted_on(preemption.grounds.word()).inc(),
            Milestone::IdleTimeout(..) => _ = self.idle_kills.inc(),
            Milestone::Idle(..)
            | Milestone::Paused { .. }
            | Milestone::WorkerFaulty(..)
            | Milestone::DeviceLost(..)
            | Milestone::DeviceFaulty { .. } => {}
            Milestone::WorkerLost(_) => _ = self.lost_workers.inc(),
        }
    }

    pub(crate) fn register(self, into: &mut Registry) {
        into.register("queue_wait_seconds", "From a submission to its first placement", self.queue_wait);
        into.register("launch_seconds", "From a placement to the worker's word that it runs", self.launch);
        into.register("commit_seconds", "How long the store took for a commit", self.commit);
        into.register("commit_failures", "Commits that failed", self.failed_commits);
        into.register(
            "store_full_refusals",
            "Submissions refused to keep etcd within its quota",
            self.refused_for_space,
        );
        into.register("applications_ended", "Applications that have ended", self.ended);
        into.register("executor_failures", "Executors that ended badly and were not told to", self.failed_executors);
        into.register("task_failures", "Failed attempts at the tasks of arrays and jobs", self.failed_tasks);
        into.register("preemptions", "Times that an application was told to stop for another", self.preemptions);
        into.register("idle_kills", "Applications that were killed for leaving their GPUs idle", self.idle_kills);
        into.register("worker_losses", "Workers that were given up for lost", self.lost_workers);
    }

    /// The store, with its commits timed. The engine itself reads no clock.
    pub(crate) fn timed(&self, store: impl Store + 'static) -> Box<dyn Store> {
        Box::new(TimedStore(store, self.clone()))
    }
}

struct TimedStore<S>(S, Meters);

impl<S: Store> Store for TimedStore<S> {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.0.load()
    }

    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.read_blob(key)
    }

    fn wipe_deleted(&mut self) -> bool {
        self.0.wipe_deleted()
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let start = Instant::now();
        let result = self.0.commit(changes).inspect_err(|_| _ = self.1.failed_commits.inc());
        self.1.commit.observe(start.elapsed().as_secs_f64());
        result
    }

    fn health(&self) -> StoreHealth {
        self.0.health()
    }

    fn witness(&mut self, generation: u64) {
        self.0.witness(generation);
    }

    fn witnessed(&self) -> u64 {
        self.0.witnessed()
    }

    fn check(&self) -> Result<(), StoreError> {
        self.0.check()
    }
}
