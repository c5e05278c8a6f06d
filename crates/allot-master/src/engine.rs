//! The one owner of the master's state. It takes a batch of changes, schedules, commits once, and only then tells
//! workers, watchers and drivers.
//!
//! So nobody outside ever hears of something that a restart could undo. If a commit fails, what is in memory is thrown
//! away and loaded again. It reads no clock and opens no socket, so the simulator runs it as it is.

mod device_reports;
mod liveness;
pub(crate) mod meters;
pub(crate) mod run_loop;
pub mod simulation;
mod worker_reports;

use std::time::Duration;

use allot_config::MasterSettings;
use allot_core::{Event, Policy};

use crate::auth::caller::Caller;
use crate::auth::keyring::Keyring;
use crate::clock::Moment;
use crate::connections::drivers::DriverConnections;
use crate::connections::watchers::Watchers;
use crate::connections::workers::WorkerConnections;
use crate::engine::meters::Meters;
use crate::rejection::Rejection;
use crate::state::State;
use crate::store::records;
use crate::store::{Store, StoreError};
use crate::submissions::spec::Submission;

/// Placements tried between two looks at the inbox. Queries wait for them, and for their launches to be sent.
const SCHEDULING_BUDGET: usize = 256;

/// The settings that an engine runs with.
#[derive(Clone)]
pub(crate) struct EngineSettings {
    /// Where it puts the tokens, if the master takes any.
    pub(crate) keyring: Option<Keyring>,
    pub(crate) meters: Meters,
    pub(crate) policy: Policy,
    pub(crate) worker_timeout: Duration,
    pub(crate) driver_timeout: Duration,
    pub(crate) outage_grace: Duration,
}

impl From<&MasterSettings> for EngineSettings {
    fn from(settings: &MasterSettings) -> Self {
        let MasterSettings { worker_timeout, driver_timeout, outage_grace, .. } = *settings;
        Self {
            keyring: None,
            meters: Meters::new(),
            policy: settings.policy.clone(),
            worker_timeout,
            driver_timeout,
            outage_grace,
        }
    }
}

pub(crate) struct Engine {
    pub(crate) state: State,
    pub(crate) links: WorkerConnections,
    pub(crate) drivers: DriverConnections,
    pub(crate) watchers: Watchers,
    /// Set before each batch.
    pub(crate) now: Moment,
    pub(crate) store: Box<dyn Store>,
    rules: EngineSettings,
    is_settled: bool,
}

impl Engine {
    /// DeviceLoads the store and begins a new epoch. Everyone who is known has a whole timeout to connect.
    pub(crate) fn start(mut store: Box<dyn Store>, rules: EngineSettings, now: Moment) -> Result<Self, StoreError> {
        let mut state = records::restore(store.load()?, rules.policy.clone())?;
        if state.generation() < store.witnessed() {
            return Err(StoreError::Behind);
        }
        let mut changes = records::begin_term(&mut state, now.wall);
        if let Some(keyring) = rules.keyring.as_ref().filter(|_| state.tokens.identity.is_none()) {
            let identity = keyring.new_identity();
            changes.push(records::identity(&identity.record));
            state.tokens.found(now.wall, identity);
            let names = std::mem::take(&mut state.tokens.unstored);
            changes.extend(records::tokens(&state, &names));
        }
        store.commit(&changes)?;
        store.witness(state.generation());
        rules.keyring.iter().for_each(|keyring| keyring.load(&state));
        let (links, watchers) = (WorkerConnections::new(&state, rules.worker_timeout, now, None), Watchers::default());
        let drivers = DriverConnections::new(&state, rules.driver_timeout, now);
        Ok(Self { state, links, drivers, watchers, now, store, rules, is_settled: false })
    }

    pub(crate) fn set_rules(&mut self, rules: EngineSettings) {
        if rules.policy != self.rules.policy {
            self.state.cluster.set_policy(self.now.wall, rules.policy.clone());
        }
        self.rules = rules;
    }

    pub(crate) fn apply(&mut self, event: Event) {
        self.state.cluster.apply(self.now.wall, event);
    }

    /// Returns the application's number.
    pub(crate) fn submit(&mut self, submission: Submission) -> Result<u64, Rejection> {
        self.state.submit(self.now.wall, submission)
    }

    /// The same on someone's behalf. It is theirs, unless it has an owner already because it is run again.
    pub(crate) fn submit_for(&mut self, caller: &Caller, mut submission: Submission) -> Result<u64, Rejection> {
        let limit =
            self.rules.keyring.as_ref().and_then(|it| it.settings().max_priority).filter(|_| !caller.is_admin());
        if let Some(limit) =
            limit.filter(|limit| Some(submission.wire.priority) > caller.driver_priority.max(Some(*limit)))
        {
            return Err(Rejection::PriorityTooHigh(limit));
        } else if !caller.may_handle(&submission) {
            return Err(Rejection::OnlyADriver);
        }
        caller.check_validity()?;
        submission.wire.owner.get_or_insert_with(|| caller.owner());
        self.submit(submission)
    }

    pub(crate) fn takes_tokens(&self) -> bool {
        self.rules.keyring.is_some()
    }

    /// How long after `now` there is something to do although nothing happens.
    pub(crate) fn next_wait(&self) -> Option<Duration> {
        let alarm =
            self.state.cluster.next_alarm().map(|it| Duration::from_millis(it.0.saturating_sub(self.now.wall.0)));
        let deadlines = [self.links.deadlines.next(), self.drivers.deadlines.next()].into_iter().flatten();
        let waits = deadlines.map(|deadline| deadline.saturating_sub(self.now.awake));
        waits.chain(alarm).chain((!self.is_settled).then_some(Duration::ZERO)).min()
    }

    /// Ends a batch. After an error the engine must be reloaded or dropped.
    pub(crate) fn settle(&mut self) -> Result<(), StoreError> {
        self.expire_deadlines();
        self.is_settled = self.state.cluster.schedule(self.now.wall, SCHEDULING_BUDGET);
        let outcome = self.state.cluster.take_outcome();
        let mut changes = records::changes(&mut self.state, &outcome);
        let tokens = std::mem::take(&mut self.state.tokens.unstored);
        changes.extend(records::tokens(&self.state, &tokens));
        if !changes.is_empty() {
            changes.push(records::next_generation(&mut self.state));
            self.store.commit(&changes)?;
            self.store.witness(self.state.generation());
            self.state.store_trouble = None;
        }
        self.rules.keyring.iter().for_each(|keyring| keyring.follow(&self.state, &tokens, &outcome.applications));
        outcome.milestones.iter().for_each(|milestone| self.rules.meters.count(milestone));
        let stuck = self.links.deliver(&self.state, &outcome);
        self.watchers.publish(&self.state, &outcome);
        self.drivers.publish(&self.state, &outcome, self.now);
        self.is_settled &= stuck.is_empty();
        stuck.iter().for_each(|worker| self.disconnect(worker, Duration::ZERO));
        Ok(())
    }

    /// Every link is dropped too, so that workers say again whatever was undone.
    pub(crate) fn reload(&mut self) -> Result<(), StoreError> {
        self.watchers.interrupt();
        self.state = records::restore(self.store.load()?, self.rules.policy.clone())?;
        self.rules.keyring.iter().for_each(|keyring| keyring.load(&self.state));
        self.links = WorkerConnections::new(&self.state, self.rules.worker_timeout, self.now, Some(&self.links));
        self.drivers = DriverConnections::new(&self.state, self.rules.driver_timeout, self.now);
        self.is_settled = false;
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.watchers.interrupt();
    }
}
