//! The one owner of the master's state. It takes a batch of changes, schedules, commits once, and only then tells
//! workers, watchers and drivers.
//!
//! So nobody outside ever hears of something that a restart could undo. If a commit fails, what is in memory is thrown
//! away and loaded again. It reads no clock and opens no socket, so the simulator runs it as it is.

mod archiving;
mod events;
mod handle;
mod interventions;
mod liveness;
pub(crate) mod meters;
mod operations;
mod queries;
pub(crate) mod run_loop;
mod search;
pub mod simulation;
pub(crate) mod walk;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allot_config::{MasterSettings, TimeLimits};
use allot_core::{Event, OnWorkerLost, Policy, WorkerId};

pub(crate) use self::archiving::ArchiveNews;
pub(crate) use self::events::EventQueue;
pub(crate) use self::handle::{Handle, Leadership};
use self::meters::Meters;
pub(crate) use self::operations::{FenceTarget, Killed, Located, RelayTarget, require_driven};
pub(crate) use self::queries::MOST_LISTED;
pub(crate) use self::search::Found;
use crate::archive::{Archive, Archives};
use crate::auth::keyring::Keyring;
use crate::connections::drivers::DriverConnections;
use crate::connections::watchers::Watchers;
use crate::connections::workers::WorkerConnections;
use crate::state::State;
use crate::store::blobs::BlobCache;
use crate::store::records::{self, Recorder};
use crate::store::{BLOB, Store, StoreError};
use allot_core::Moment;

/// Placements tried between two looks at the inbox. Queries wait for them, and for their launches to be sent.
const SCHEDULING_BUDGET: usize = 128;
/// Wiping syncs the whole store, so it is done for all that was deleted within this time.
const WIPE_DELAY: Duration = Duration::from_secs(5);

/// The settings that an engine runs with.
#[derive(Clone)]
pub(crate) struct EngineSettings {
    /// Where it puts the tokens, if the master takes any.
    pub(crate) keyring: Option<Keyring>,
    /// The address that the other masters know this one by, if it leads by election.
    pub(crate) elected_as: Option<String>,
    /// Where a browser finds the master's pages, if it serves any.
    pub(crate) web_origin: Option<String>,
    pub(crate) archives: Archives,
    pub(crate) meters: Meters,
    pub(crate) policy: Policy,
    pub(crate) time_limits: TimeLimits,
    pub(crate) worker_timeout: Duration,
    pub(crate) driver_timeout: Duration,
    pub(crate) outage_grace: Duration,
    pub(crate) forget_after: Option<Duration>,
    /// For work whose submitter has not chosen.
    pub(crate) on_worker_lost: OnWorkerLost,
    pub(crate) fence_script: Option<PathBuf>,
    pub(crate) event_script: Option<PathBuf>,
    /// What waits for that script.
    pub(crate) events: EventQueue,
}

impl From<&MasterSettings> for EngineSettings {
    fn from(settings: &MasterSettings) -> Self {
        let MasterSettings { worker_timeout, driver_timeout, outage_grace, .. } = *settings;
        Self {
            keyring: None,
            elected_as: None,
            web_origin: None,
            archives: Archives::new(settings.history.clone()),
            meters: Meters::new(),
            policy: settings.policy.clone(),
            time_limits: settings.time_limits,
            worker_timeout,
            driver_timeout,
            outage_grace,
            forget_after: settings.forget_after,
            on_worker_lost: settings.on_worker_lost,
            fence_script: settings.fence_script.clone().map(|script| script.value),
            event_script: settings.event_script.clone().map(|script| script.value),
            events: EventQueue::default(),
        }
    }
}

pub(crate) struct Engine {
    state: State,
    workers: WorkerConnections,
    drivers: DriverConnections,
    watchers: Watchers,
    /// Set before each batch.
    now: Moment,
    store: Box<dyn Store>,
    archive: Arc<Archive>,
    recorder: Recorder,
    blobs: BlobCache,
    /// When deleted blobs are next wiped from the store's files, if there may be any.
    wipe_at: Option<Duration>,
    settings: EngineSettings,
    /// When the lost workers are next looked through.
    review_lost_at: Duration,
    is_settled: bool,
    /// Whether the term is to end once this batch is committed.
    is_handing_over: bool,
}

impl Engine {
    /// Loads the store and begins a new epoch. Everyone who is known has a whole timeout to connect.
    pub(crate) fn start(mut store: Box<dyn Store>, settings: EngineSettings, now: Moment) -> Result<Self, StoreError> {
        let (mut state, mut recorder) = records::restore(store.load()?, settings.policy.clone())?;
        if state.generation() < store.witnessed() {
            return Err(StoreError::Behind);
        }
        state.transient.web_origin.clone_from(&settings.web_origin);
        let archive = settings.archives.open(&state.header.cluster_id)?;
        if recorder.is_migrating() {
            archiving::archive_before_migration(&mut state, &archive)?;
        }
        archiving::catch_up(&mut state, &archive, &settings, now.awake).map_err(|error| error.at(archive.path()))?;
        let outcome = state.cluster.take_outcome();
        let mut changes = recorder.changes(&mut state, &outcome);
        changes.extend(records::begin_term(&mut state, now.wall));
        if let Some(keyring) = settings.keyring.as_ref().filter(|_| state.tokens.identity.is_none()) {
            let identity = keyring.new_identity();
            changes.push(records::identity(&identity.record));
            state.tokens.initialise(now.wall, identity);
            let names = std::mem::take(&mut state.tokens.unstored);
            changes.extend(records::tokens(&state, &names));
        }
        store.commit(&changes)?;
        store.witness(state.generation());
        let wipe_at = (!store.wipe_deleted()).then(|| now.awake + WIPE_DELAY);
        if let Some(keyring) = &settings.keyring {
            keyring.load(&state);
        }
        let (workers, watchers) = (
            WorkerConnections::new(&state, settings.worker_timeout, archive.settings().output_bytes, now, None),
            Watchers::default(),
        );
        let drivers = DriverConnections::new(&state, settings.driver_timeout, now);
        Ok(Self {
            state,
            workers,
            drivers,
            watchers,
            now,
            store,
            archive,
            recorder,
            blobs: BlobCache::default(),
            wipe_at,
            settings,
            review_lost_at: Duration::ZERO,
            is_settled: false,
            is_handing_over: false,
        })
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    fn apply(&mut self, event: Event) {
        self.state.cluster.apply(self.now, event);
    }

    fn close_connection(&mut self, worker: &WorkerId, silent_for: Duration) {
        tracing::info!("worker {worker} disconnected");
        self.workers.close(worker, self.now.awake + self.settings.worker_timeout.saturating_sub(silent_for));
        self.apply(Event::Disconnected(worker.clone()));
    }

    /// How long after `now` there is something to do although nothing happens.
    fn next_wait(&self) -> Option<Duration> {
        let deadlines = [
            self.workers.deadlines.next(),
            self.workers.stopped.next(),
            self.drivers.deadlines.next(),
            self.state.cluster.next_alarm(),
            self.wipe_at,
            self.state.ended.next_departure(),
            self.watchers.next_update(),
        ]
        .into_iter()
        .flatten();
        let waits = deadlines.map(|deadline| deadline.saturating_sub(self.now.awake));
        waits.chain((!self.is_settled).then_some(Duration::ZERO)).min()
    }

    /// Ends a batch. After an error the engine must be reloaded or dropped.
    fn settle(&mut self) -> Result<(), StoreError> {
        self.expire_deadlines();
        self.forget_long_lost();
        self.is_settled = self.state.cluster.schedule(self.now, SCHEDULING_BUDGET);
        if self.submit_due_gangs()? {
            // Their submitters are not to be told that they wait if there is room.
            self.state.cluster.schedule(self.now, SCHEDULING_BUDGET);
            self.is_settled = false;
        }
        self.forget_archived();
        let outcome = self.state.cluster.take_outcome();
        for number in outcome.failed_tasks.keys() {
            self.state.note_failures(*number, &mut self.blobs.over(&mut *self.store))?;
        }
        for milestone in &outcome.milestones {
            self.record_intervention(milestone);
        }
        let mut changes = self.recorder.changes(&mut self.state, &outcome);
        let tokens = std::mem::take(&mut self.state.tokens.unstored);
        changes.extend(records::tokens(&self.state, &tokens));
        if !changes.is_empty() {
            changes.push(records::next_generation(&mut self.state));
            self.store.commit(&changes)?;
            self.store.witness(self.state.generation());
            self.state.transient.store_trouble = None;
        }
        if changes.iter().any(|(key, value)| value.is_none() && key.starts_with(BLOB)) {
            self.wipe_at.get_or_insert(self.now.awake + WIPE_DELAY);
        }
        if let Some(keyring) = &self.settings.keyring {
            keyring.follow(&self.state, &tokens, &outcome.applications);
        }
        for app in outcome.applications.iter().filter_map(|id| self.state.cluster.application(id.number())) {
            self.state.ended.note_change(app);
        }
        for milestone in &outcome.milestones {
            self.settings.meters.count(milestone);
            if self.settings.event_script.is_some() {
                self.settings.events.add(&self.state, milestone, self.now.wall);
            }
            interventions::log(milestone);
        }
        let stuck = self.workers.deliver(&self.state, &outcome, &mut self.blobs.over(&mut *self.store))?;
        self.watchers.publish(&self.state, &outcome, self.now.awake);
        self.drivers.publish(&self.state, &outcome, self.now);
        self.is_settled &= stuck.is_empty();
        for worker in &stuck {
            self.close_connection(worker, Duration::ZERO);
        }
        if self.wipe_at.is_some_and(|time| time <= self.now.awake) {
            self.wipe_at = (!self.store.wipe_deleted()).then(|| self.now.awake + WIPE_DELAY);
        }
        Ok(())
    }

    /// Every link is dropped too, so that workers say again whatever was undone.
    fn reload(&mut self) -> Result<(), StoreError> {
        self.watchers.interrupt();
        (self.state, self.recorder) = records::restore(self.store.load()?, self.settings.policy.clone())?;
        archiving::catch_up(&mut self.state, &self.archive, &self.settings, self.now.awake)
            .map_err(|it| it.at(self.archive.path()))?;
        if let Some(keyring) = &self.settings.keyring {
            keyring.write_files_or_warn(&self.state.tokens);
            keyring.load(&self.state);
        }
        self.workers = WorkerConnections::new(
            &self.state,
            self.settings.worker_timeout,
            self.archive.settings().output_bytes,
            self.now,
            Some(&self.workers),
        );
        self.drivers = DriverConnections::new(&self.state, self.settings.driver_timeout, self.now);
        self.wipe_at = Some(self.now.awake + WIPE_DELAY);
        self.is_settled = false;
        self.is_handing_over = false;
        Ok(())
    }
}

impl Handle {
    /// Takes over settings that have been reloaded.
    pub(crate) async fn reconfigure(&self, settings: EngineSettings) {
        self.tell(|engine| {
            if settings.policy != engine.settings.policy {
                engine.state.cluster.set_policy(engine.now, settings.policy.clone());
            }
            engine.settings = settings;
        })
        .await;
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.watchers.interrupt();
    }
}
