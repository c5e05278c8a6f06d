//! The master's state machine. It owns the parts, passes events to workloads, and carries out what they ask for.
//!
//! The caller feeds it submissions and events, calls [`Cluster::schedule`], and takes the [`Outcome`]. It must store
//! the changed records *before* it acts on the effects or answers anyone: a launch sent earlier could be forgotten by
//! the next master.
//!
//! Invariant: an executor's grant is in its worker's ledger from placement until that worker reports the executor
//! gone, or that part of the grant given back. Neither a kill nor the loss of the worker frees it.

mod actions;
mod agenda;
mod changes;
mod dependants;
mod event;
mod executors;
mod idle_work;
mod outcome;
mod pass;
mod ports;
mod preempting;
mod teams;
mod workers;

use self::agenda::Agenda;
use self::dependants::Dependants;
pub use self::event::{Event, Observation, Phase, Registration};
pub use self::idle_work::SCHEDULER;
pub use self::outcome::{Effect, Goal, Milestone, Outcome, Preemption};
pub(crate) use self::ports::PortNeed;
use crate::accounts::Accounts;
use crate::admission::{Refusal, admit, admit_profile};
use crate::app::{AppState, Application, Applications, StartConditions};
use crate::attempt::Executor;
use crate::explain::{Explainer, ExplanationCache};
use crate::idleness::Idleness;
use crate::ids::{AppId, ExecutorId, User, WorkerId};
use crate::pauses::{Pause, Pauses, WorkKey};
use crate::placement::{DrivenDemand, Mix, PlacementCaches, Placer};
use crate::policy::Policy;
use crate::resources::{Grant, Inventory};
use crate::scheduler::{Claims, Queue, Reservations, Turns, View};
use crate::time::{Moment, Timestamp};
use crate::workers::{Presence, Totals, Worker, WorkerIndex};
use crate::workload::{AppSpec, Assignment, Need};

/// Workers, applications and the queue.
#[derive(Debug)]
pub struct Cluster {
    policy: Policy,
    /// The time that the caller last gave.
    now: Moment,
    workers: WorkerIndex,
    apps: Applications,
    accounts: Accounts,
    queue: Queue,
    reservations: Reservations,
    claims: Claims,
    idleness: Idleness,
    mix: Mix,
    pauses: Pauses,
    agenda: Agenda,
    dependants: Dependants,
    /// The place in the range of ports at which the last search ended.
    next_port: Option<usize>,
    placement_caches: PlacementCaches,
    explanations: ExplanationCache,
    outcome: Outcome,
}

impl Cluster {
    /// A cluster with no workers and no applications.
    pub fn new(policy: Policy) -> Self {
        Self {
            queue: Queue::new(&policy.sharing),
            accounts: Accounts::new(policy.sharing.usage_half_life),
            policy,
            now: Moment::default(),
            workers: WorkerIndex::default(),
            apps: Applications::default(),
            claims: Claims::default(),
            idleness: Idleness::default(),
            mix: Mix::default(),
            reservations: Reservations::default(),
            pauses: Pauses::default(),
            agenda: Agenda::default(),
            dependants: Dependants::default(),
            next_port: None,
            placement_caches: PlacementCaches::default(),
            explanations: ExplanationCache::default(),
            outcome: Outcome::default(),
        }
    }

    /// Every public function that changes anything calls this first.
    fn begin_change(&mut self, now: Moment) {
        (self.now, self.explanations) = (now, ExplanationCache::default());
        self.accounts.set_time(now.wall);
    }

    fn view(&self) -> View<'_> {
        View {
            now: self.now,
            policy: &self.policy,
            placer: Placer { workers: &self.workers, caches: &self.placement_caches, mix: &self.mix },
            pauses: &self.pauses,
            idleness: &self.idleness,
            apps: &self.apps,
            turns: Turns {
                now: self.now.wall,
                claims: &self.claims,
                sharing: &self.policy.sharing,
                accounts: &self.accounts,
                queue: &self.queue,
                reservations: &self.reservations,
            },
        }
    }

    /// Puts back a stored worker, which takes no work until it registers again. Workers come before applications.
    pub fn restore_worker(&mut self, id: &WorkerId, host: String, inventory: Inventory, lost_at: Option<Timestamp>) {
        let presence = if lost_at.is_some() { Presence::Lost } else { Presence::Disconnected };
        self.begin_change(self.now);
        self.recount(id, |workers| workers.register(id, host, inventory, presence));
        self.workers.update(id, |worker| worker.went_away_at = lost_at);
    }

    /// Puts back a stored application with its grants. Fails with what is wrong with it.
    pub fn restore_application(&mut self, mut app: Application) -> Result<(), String> {
        if let Some((_, executor)) = app.live_executors().find(|(_, it)| self.workers.get(&it.worker).is_none()) {
            return Err(format!("its worker {} has no record", executor.worker));
        }
        app.workload.restore(&app.executors)?;
        (app.need, app.has_claim) = (Need::Nothing, false);
        self.begin_change(self.now);
        let (id, live): (_, Vec<_>) = (app.id.clone(), app.live_executors().map(|(id, _)| id).collect());
        self.mix.note(&app.spec.demand);
        self.dependants.add(&app);
        self.apps.insert(app);
        for executor in &live {
            self.hold(executor);
            self.note_arrival(executor);
        }
        self.agenda.add(&id);
        Ok(())
    }

    /// Queues an application under an id that has not been used.
    pub fn submit(&mut self, now: Moment, id: AppId, spec: AppSpec) -> Result<(), Refusal> {
        self.submit_with(now, id, spec, StartConditions::default())
    }

    /// The same for one that may not start at once.
    pub fn submit_with(
        &mut self,
        now: Moment,
        id: AppId,
        spec: AppSpec,
        conditions: StartConditions,
    ) -> Result<(), Refusal> {
        self.begin_change(now);
        admit(self.view(), &spec)?;
        let held_by = conditions.is_held.then(|| spec.user.clone());
        let dependencies = conditions.dependencies.into_iter().filter(|dependency| !dependency.is_met()).collect();
        self.add(Application { held_by, dependencies, ..Application::new(id, spec, now.wall) });
        Ok(())
    }

    fn add(&mut self, app: Application) {
        let id = app.id.clone();
        self.mix.note(&app.spec.demand);
        self.dependants.add(&app);
        self.apps.insert(app);
        self.outcome.applications.insert(id.clone());
        self.reconcile(&id);
    }

    /// Goes by this policy from now on, and tries all that waits again. Whether the queue is FIFO stays as it was.
    pub fn set_policy(&mut self, now: Moment, mut policy: Policy) {
        self.begin_change(now);
        policy.sharing.is_fifo = self.policy.sharing.is_fifo;
        self.accounts.half_life = policy.sharing.usage_half_life;
        if policy.sharing.max_user_priority != self.policy.sharing.max_user_priority {
            self.queue.renew(now.awake, &policy.sharing, self.apps.starting_at(0));
        }
        self.policy = policy;
        self.try_all_again();
    }

    fn try_all_again(&mut self) {
        self.reservations.review_soon();
        self.claims.review_soon();
        for user in self.queue.users().cloned().collect::<Vec<_>>() {
            self.queue.wake_user(&user);
        }
        for app in self.apps.starting_at(0).filter(|app| !app.state.has_ended()) {
            self.agenda.add(&app.id);
        }
    }

    /// Takes in what happened.
    pub fn apply(&mut self, now: Moment, event: Event) {
        self.begin_change(now);
        self.reservations.review_soon();
        self.claims.review_soon();
        match event {
            Event::Registered(registration) => self.register(registration),
            Event::Observed(worker, observation) => self.observe(&worker, observation),
            Event::Readied(worker, executor, readiness) => self.note_readiness(&worker, &executor, readiness),
            Event::Reported(worker, executor, report) => self.take_report(&worker, &executor, report),
            Event::Disconnected(worker) => self.disconnect(&worker),
            Event::Stopped(worker) => self.note_stop(&worker),
            Event::Lost(worker) => self.lose(&worker),
            Event::Fenced(worker) => self.fence(&worker),
            Event::Forgotten(worker) => self.forget(&worker),
            Event::Troubled(worker, trouble) => self.note_trouble(&worker, trouble),
            Event::Draining(worker, is_draining) => self.drain(&worker, is_draining),
            Event::Offered(worker, inventory) => self.take_offer(&worker, inventory),
            Event::Assessed(worker, conditions) => self.assess(&worker, conditions),
            Event::Cordoned(worker, device, reason) => self.cordon(&worker, device, reason),
            Event::Kill { app, by } => self.kill(&app, by),
            Event::Requeue(app) => self.requeue(&app),
            Event::KillTasks { app, stage, tasks } => self.kill_tasks(&app, stage, &tasks),
            Event::Held(app, by) => self.set_hold(&app, by),
            Event::Updated(app, spec) => self.update(&app, *spec),
            Event::Annotated(app) => drop(self.outcome.applications.insert(app)),
            Event::Directed(app, directions) => self.direct(&app, Some(directions)),
            Event::DriverAway(app) => self.direct(&app, None),
        }
    }

    /// Hands over what has changed.
    pub fn take_outcome(&mut self) -> Outcome {
        Outcome { past_use: self.accounts.take_unstored(), ..std::mem::take(&mut self.outcome) }
    }

    /// Drops the application with this number, if it [is complete](Application::is_complete).
    pub fn forget_application(&mut self, number: u64) {
        self.outcome.forgotten.extend(self.apps.remove_complete(number));
    }

    /// The time that the caller last gave.
    pub fn now(&self) -> Moment {
        self.now
    }

    /// The application with this number.
    pub fn application(&self, number: u64) -> Option<&Application> {
        self.apps.get(number)
    }

    /// Applications from this number on, oldest first.
    pub fn applications(&self, first: u64) -> impl Iterator<Item = &Application> {
        self.apps.starting_at(first)
    }

    /// Applications below this number, the latest first.
    pub fn applications_before(&self, end: u64) -> impl Iterator<Item = &Application> {
        self.apps.before(end)
    }

    pub fn max_user_priority(&self) -> i32 {
        self.policy.sharing.max_user_priority
    }

    pub fn count(&self, state: AppState) -> usize {
        self.apps.count(state)
    }

    /// The sums over all workers.
    pub fn totals(&self) -> &Totals {
        &self.workers.totals
    }

    pub fn executor(&self, id: &ExecutorId) -> Option<&Executor> {
        self.apps.executor(id)
    }

    /// The tasks of a live executor of a job.
    pub fn assignment(&self, id: &ExecutorId) -> Option<&Assignment> {
        self.executor(id)?;
        self.apps[&id.app].job()?.1.assignments.get(&id.index)
    }

    pub fn worker(&self, id: &WorkerId) -> Option<&Worker> {
        self.workers.get(id)
    }

    /// Workers from this id on, in text order.
    pub fn workers(&self, first: &str) -> impl Iterator<Item = (&WorkerId, &Worker)> + use<'_> {
        self.workers.starting_at(first)
    }

    /// A worker's whole desired state: the executors that hold a grant on it.
    pub fn executors_on<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (&'a ExecutorId, &'a Executor)> {
        self.apps.executors_on(worker)
    }

    /// Who holds what on a worker, by application id. This includes work that the cluster has no record of.
    pub fn holders<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        self.apps.holders(worker)
    }

    /// The application that a worker is reserved for, and whether exclusively.
    pub fn reserved_for(&self, worker: &WorkerId) -> Option<(&AppId, bool)> {
        self.view().turns.reserved_for(worker)
    }

    /// The work that is kept away from this worker or from some of its devices, with whose it is.
    pub fn pauses_on<'a>(&'a self, worker: &'a WorkerId) -> impl Iterator<Item = (&'a User, Pause<'a>)> {
        let has_ended = |number| self.apps.get(number).is_none_or(|app| app.state.has_ended());
        let is_over = move |key: &WorkKey| matches!(key, WorkKey::Stage(number, _) if has_ended(*number));
        let pauses = self.pauses.on(self.now.awake, worker).filter(move |(key, _)| !is_over(key));
        pauses.map(|(key, pause)| match key {
            WorkKey::Stage(..) => (&self.apps[pause.app].spec.user, pause),
            WorkKey::Commands(user, _) => (user, pause),
        })
    }

    /// Puts into words what applications are doing or waiting for.
    pub fn explainer(&self) -> Explainer<'_> {
        Explainer::new(self.view(), &self.explanations)
    }

    /// Says why no executor of this profile could ever be started, if that is so.
    pub fn check_profile(&self, demand: &DrivenDemand, wait_for_workers: bool) -> Result<(), Refusal> {
        admit_profile(self.view(), demand, wait_for_workers)
    }
}
