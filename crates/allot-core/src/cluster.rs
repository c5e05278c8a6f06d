//! The master's state machine.
//!
//! The caller feeds it submissions and events, calls [`Cluster::schedule`], and takes the [`Outcome`]. It must store
//! the changed records *before* it acts on the effects or answers anyone: a launch sent earlier could be forgotten by
//! the next master.
//!
//! Invariant: an executor's grant is in its worker's ledger from placement until that worker reports the executor
//! gone, or that part of the grant given back. Neither a kill nor the loss of the worker frees it.

mod admission;
mod driving;
mod gangs;
mod hardware;
mod holding;
mod lifecycle;
mod outcome;
mod scheduling;
mod tending;
mod turns;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

pub use self::admission::Refusal;
pub(crate) use self::gangs::breach;
use self::holding::Holds;
pub use self::outcome::{Effect, Goal, Milestone, Outcome};
pub(crate) use self::turns::Want;
use crate::application::{AppState, Application, Demand, Executor, Exit, Timestamp};
use crate::driven::Directions;
use crate::explanation::Shortages;
use crate::ids::{AppId, ExecutorId, ResourceName, WorkerId};
use crate::job::TaskReport;
use crate::placement::{Preference, SelectionPolicy, Tightness};
use crate::queue::Queue;
use crate::resources::{Grant, Inventory};
use crate::sharing::{Shares, Sharing};
use crate::workers::{Census, Conditions, Presence, Rankings, Worker, WorkerIndex};

/// The settings that shape scheduling.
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
    /// How many ended applications are remembered.
    pub retained: usize,
    /// Whose turn it is.
    pub sharing: Sharing,
}

/// What a worker says about itself when it connects.
#[derive(Debug, Clone)]
pub struct Registration {
    /// Its id.
    pub worker: WorkerId,
    /// Its host name.
    pub host: String,
    /// What it offers; already validated.
    pub inventory: Inventory,
    /// *Every* executor that it has. One that is missing here has no process.
    pub executors: Vec<Observation>,
}

/// What a worker sees of one executor.
#[derive(Debug, Clone)]
pub struct Observation {
    /// The executor.
    pub executor: ExecutorId,
    /// Whether another cluster started it, such as this master before its store was emptied.
    pub foreign: bool,
    /// What it holds.
    pub grant: Grant,
    /// How far it has come.
    pub phase: Phase,
    /// How long its file of task results is. Its end counts only once all of that has been taken in.
    pub results_bytes: u64,
}

/// An executor as its worker sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// It may have processes.
    Running,
    /// Its last process is gone.
    Ended(Exit),
}

/// Something that happened. Events that come late or twice are harmless.
#[derive(Debug, Clone)]
pub enum Event {
    /// A worker connected.
    Registered(Registration),
    /// A worker reported a change.
    Observed(WorkerId, Observation),
    /// A worker reported on an executor's tasks.
    Reported(WorkerId, ExecutorId, TaskReport),
    /// A worker's connection ended.
    Disconnected(WorkerId),
    /// A worker has been silent for the whole timeout.
    Lost(WorkerId),
    /// A worker cannot start executors for this reason, or with `None` can again.
    Troubled(WorkerId, Option<String>),
    /// An operator has said that a worker which is not connected is gone for good, with all that ran on it.
    Forgotten(WorkerId),
    /// A user asked for an application to end.
    Kill(AppId),
    /// A driver has spoken, and so is connected.
    Directed(AppId, Directions),
    /// A driver's connection ended.
    DriverAway(AppId),
    /// An operator asked for a worker to be emptied, or with `false` to take work again.
    Draining(WorkerId, bool),
    /// A worker has found other devices than before. The inventory is already validated.
    Offered(WorkerId, Inventory),
    /// A worker has said which of its devices are not to be given out. This replaces what it said before.
    Assessed(WorkerId, Conditions),
    /// An operator has cordoned a worker, or its device with this identity, for this reason. `None` lifts that.
    Cordoned(WorkerId, Option<(ResourceName, String)>, Option<String>),
}

/// Workers, applications and the queue.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) policy: Policy,
    pub(crate) fleet: WorkerIndex,
    by_tightness: Rankings<Tightness>,
    by_preference: Rankings<Preference>,
    pub(crate) shortages: Shortages,
    pub(crate) queue: Queue,
    pub(crate) shares: Shares,
    pub(crate) holds: Holds,
    /// The time that the caller last gave.
    now: Timestamp,
    running_jobs: BTreeSet<AppId>,
    apps: BTreeMap<AppId, Box<Application>>,
    counts: BTreeMap<AppState, usize>,
    /// Ended applications that hold nothing, in the order in which they will be forgotten.
    history: BTreeSet<(Option<Timestamp>, AppId)>,
    /// Jobs, gangs and driven applications that have changed since they were last tended.
    untended: BTreeSet<AppId>,
    /// Those to be tended at a certain time.
    alarms: BTreeSet<(Timestamp, AppId)>,
    /// Driven applications whose driver is not connected.
    pub(crate) driverless: BTreeSet<AppId>,
    outcome: Outcome,
}

impl Cluster {
    /// A cluster with no workers and no applications.
    pub fn new(policy: Policy) -> Self {
        Self {
            fleet: WorkerIndex::default(),
            by_tightness: Rankings::default(),
            by_preference: Rankings::default(),
            shortages: Shortages::default(),
            queue: Queue::new(policy.sharing.is_fifo),
            policy,
            shares: Shares::default(),
            holds: Holds::default(),
            now: Timestamp::default(),
            running_jobs: BTreeSet::new(),
            apps: BTreeMap::new(),
            counts: BTreeMap::new(),
            history: BTreeSet::new(),
            untended: BTreeSet::new(),
            alarms: BTreeSet::new(),
            driverless: BTreeSet::new(),
            outcome: Outcome::default(),
        }
    }

    /// Puts back a stored worker, which takes no work until it registers again. Workers come before applications.
    pub fn restore_worker(&mut self, id: &WorkerId, host: String, inventory: Inventory, lost: bool) {
        let presence = if lost { Presence::Lost } else { Presence::Disconnected };
        self.begin_change(self.now);
        self.recount(id, |cluster| cluster.fleet.register(id, host, inventory, presence));
    }

    /// Goes by this policy from now on, and tries all that waits again. Whether the queue is FIFO stays as it was.
    pub fn set_policy(&mut self, now: Timestamp, mut policy: Policy) {
        self.begin_change(now);
        policy.sharing.is_fifo = self.policy.sharing.is_fifo;
        self.policy = policy;
        self.holds.review_soon();
        self.queue.users().cloned().collect::<Vec<_>>().iter().for_each(|user| self.queue.wake_user(user));
        let is_tended = |app: &&Application| !app.state.has_ended() && !matches!(app.demand, Demand::Command(_));
        let tended: Vec<_> = self.applications(0).filter(is_tended).map(|app| app.id.clone()).collect();
        self.untended.extend(tended);
    }

    /// Every public function that changes anything calls this first.
    fn begin_change(&mut self, now: Timestamp) {
        (self.now, self.shortages) = (now, Shortages::default());
    }

    /// Takes in what happened.
    pub fn apply(&mut self, now: Timestamp, event: Event) {
        self.begin_change(now);
        self.holds.review_soon();
        match event {
            Event::Registered(registration) => self.register(now, registration),
            Event::Observed(worker, observation) => self.observe(now, &worker, observation),
            Event::Reported(worker, executor, report) => self.take_report(now, &worker, &executor, report),
            Event::Disconnected(worker) => self.disconnect(&worker),
            Event::Lost(worker) => self.lose(now, &worker),
            Event::Troubled(worker, trouble) => self.note_trouble(&worker, trouble),
            Event::Forgotten(worker) => self.forget(now, &worker),
            Event::Kill(app) => self.kill(now, &app),
            Event::Directed(app, directions) => self.direct(&app, directions),
            Event::DriverAway(app) => self.driver_away(&app),
            Event::Draining(worker, is_draining) => self.drain(&worker, is_draining),
            Event::Offered(worker, inventory) => self.take_offer(&worker, inventory),
            Event::Assessed(worker, conditions) => self.assess(&worker, conditions),
            Event::Cordoned(worker, device, reason) => self.cordon(&worker, device, reason),
        }
    }

    /// Hands over what has changed, and forgets the oldest ended applications beyond the limit. One that changed in
    /// this very outcome is kept for now, so that those who wait for it can be told.
    pub fn take_outcome(&mut self) -> Outcome {
        while self.history.len() > self.policy.retained
            && self.history.first().is_some_and(|(_, id)| !self.outcome.applications.contains(id))
            && let Some((_, id)) = self.history.pop_first()
        {
            let app = self.apps.remove(&id).expect("history lists known applications");
            *self.counts.entry(app.state).or_default() -= 1;
            self.outcome.applications.insert(id);
            self.outcome.forgotten.push(*app);
        }
        std::mem::take(&mut self.outcome)
    }

    /// The application with this number.
    pub fn application(&self, number: u64) -> Option<&Application> {
        self.apps.get(&number).map(Box::as_ref)
    }

    /// Applications from this number on, oldest first.
    pub fn applications(&self, first: u64) -> impl Iterator<Item = &Application> {
        self.apps.range(first..).map(|(_, app)| &**app)
    }

    /// How many applications are in this state.
    pub fn count(&self, state: AppState) -> usize {
        self.counts.get(&state).copied().unwrap_or(0)
    }

    /// The sums over all workers.
    pub fn census(&self) -> &Census {
        &self.fleet.census
    }

    /// The executor with this id.
    pub fn executor(&self, id: &ExecutorId) -> Option<&Executor> {
        let app = self.apps.get(&id.app).filter(|app| app.id.as_str() == id.app.as_str())?;
        app.executors.get(id.index as usize)
    }

    /// The worker with this id.
    pub fn worker(&self, id: &WorkerId) -> Option<&Worker> {
        self.fleet.get(id)
    }

    /// Workers from this id on, in text order.
    pub fn workers(&self, first: &str) -> impl Iterator<Item = (&WorkerId, &Worker)> + use<'_> {
        self.fleet.starting_at(first)
    }

    /// A worker's whole desired state: the executors that hold a grant on it.
    pub fn executors_on<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (&'a ExecutorId, &'a Executor)> {
        worker.executors.iter().map(|id| (id, &self.apps[&id.app].executors[id.index as usize]))
    }

    /// Who holds what on a worker, by application id. This includes work that the cluster has no record of.
    pub fn holders<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        let known = self.executors_on(worker).map(|(id, executor)| (id.app.as_str(), &executor.grant));
        let unknown_grants = (worker.unknown_grants.iter())
            .map(|(name, grant)| (name.rsplit_once('/').map_or(name.as_str(), |(app, _)| app), grant));
        known.chain(unknown_grants)
    }
}
