//! Keeping work away from a worker or a device that fails it, so that one bad machine cannot empty the queue.
//!
//! A bad place fails work at once, so it is always free and would get all of it. A *pause* closes the place to that
//! work alone, and to no other work or user. There are two grounds for one:
//!
//! - The worker cannot start the work. Trying costs the work nothing, so the pause is short and needs no evidence.
//! - The work fails there within seconds, several times in a row, while it runs on elsewhere or has yet to be tried
//!   elsewhere. When the pause is over, one attempt goes there as a *probe*. If that fails too, the next pause is
//!   longer.
//!
//! None of this is stored. A new master learns it again from a few failures.

mod record;
mod work_key;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::record::{PlaceState, Record};
pub(crate) use self::work_key::WorkKey;
pub use self::work_key::{Signature, is_interpreter};
use crate::attempt::{Cause, Ending, Executor, Exit};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::placement::{Avoid, Devices, devices_in};
use crate::time::Uptime;
use crate::workers::WorkerIndex;

/// What is known of work that runs nowhere is kept for this long.
const KEPT_WHILE_IDLE: Duration = Duration::from_secs(60);

/// Why a place is paused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PauseCause {
    /// With what the worker said.
    CannotStart(String),
    /// With how the last attempt ended.
    FailsQuickly(Exit),
}

/// What one attempt has shown about its place.
#[derive(Debug, Clone)]
pub(crate) enum Verdict {
    Worked(Devices),
    /// `has_other_worker` says whether the work could do without this one.
    FailedQuickly {
        devices: Devices,
        exit: Exit,
        has_other_worker: bool,
    },
    /// `may_wait` is false when the work should soon be tried again, so that it can fail with the reason.
    CouldNotStart {
        reason: String,
        may_wait: bool,
    },
}

impl Verdict {
    /// None if the ending says nothing about the place.
    pub(crate) fn of(ending: &Ending<'_>, has_other_worker: impl FnOnce() -> bool) -> Option<Self> {
        match ending.cause {
            Cause::Exited if ending.is_quick_failure() => Some(Self::FailedQuickly {
                devices: devices_in(ending.grant),
                exit: ending.exit.clone(),
                has_other_worker: has_other_worker(),
            }),
            Cause::Exited | Cause::TimeLimit | Cause::Unhealthy => Some(Self::Worked(devices_in(ending.grant))),
            Cause::FailedToStart | Cause::HandedBack => {
                Some(Self::CouldNotStart { reason: ending.why_not_started(), may_wait: true })
            }
            Cause::Lost
            | Cause::Superseded
            | Cause::Requeued
            | Cause::Preempted
            | Cause::Killed
            | Cause::Released
            | Cause::Drained => None,
        }
    }
}

/// A pause, as users see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pause<'a> {
    pub worker: &'a WorkerId,
    /// Empty for the whole worker.
    pub devices: Devices,
    /// The application that last failed there.
    pub app: &'a AppId,
    pub cause: &'a PauseCause,
    /// False while the work has yet to be tried on another worker.
    pub works_elsewhere: bool,
    /// How long it is until the place is tried again; nothing while a probe is due or running.
    pub remaining: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Pauses {
    records: BTreeMap<WorkKey, Record>,
    /// When to look at each record again.
    timers: BTreeSet<(Uptime, WorkKey)>,
    /// The work that has a pause on each worker.
    by_worker: BTreeSet<(WorkerId, WorkKey)>,
    /// Where a pause has begun, ended or changed since this was last taken.
    changed: BTreeSet<(WorkerId, WorkKey)>,
}

impl Pauses {
    /// The one way in which a record changes, so that the indexes follow it.
    fn change(&mut self, now: Uptime, key: &WorkKey, change: impl FnOnce(&mut Record)) {
        let record = self.records.entry(key.clone()).or_default();
        change(record);
        for worker in record.take_changed() {
            let entry = (worker, key.clone());
            if record.pause_on(&entry.0, now).is_some() {
                self.by_worker.insert(entry.clone());
            } else {
                self.by_worker.remove(&entry);
            }
            self.changed.insert(entry);
        }
        let due = record.next_deadline().or(record.is_idle().then(|| now + KEPT_WHILE_IDLE));
        let before = std::mem::replace(&mut record.timer, due);
        if before != due {
            if let Some(before) = before {
                self.timers.remove(&(before, key.clone()));
            }
            self.timers.extend(due.map(|due| (due, key.clone())));
        }
    }

    /// An executor has been placed for the work. It is the probe, if one is due there. `age` is that of its application.
    pub(crate) fn note_arrival(
        &mut self,
        now: Uptime,
        key: &WorkKey,
        id: &ExecutorId,
        executor: &Executor,
        age: Duration,
    ) {
        self.change(now, key, |record| record.arrive(now, id, executor, age));
    }

    /// That executor has ended, has been told to, or serves other work from now on.
    pub(crate) fn note_departure(&mut self, now: Uptime, key: &WorkKey, id: &ExecutorId, worker: &WorkerId) {
        self.change(now, key, |record| record.depart(now, id, worker));
    }

    /// Returns the pause for quick failures that this begins, if any.
    pub(crate) fn judge(
        &mut self,
        now: Uptime,
        workers: &WorkerIndex,
        case: Case<'_>,
        verdict: Verdict,
    ) -> Option<Pause<'_>> {
        let (Case { key, app, worker }, mut has_begun) = (case, false);
        self.change(now, key, |record| match verdict {
            Verdict::Worked(devices) => record.note_success(worker, &devices),
            Verdict::FailedQuickly { devices, exit, has_other_worker } => {
                record.note_quick_failure(now, app, worker, devices);
                has_begun = record.weigh_evidence(now, workers, worker, exit, has_other_worker);
            }
            Verdict::CouldNotStart { reason, may_wait } => {
                record.note_failed_start(now, case, reason, may_wait);
                has_begun = record.announce_failed_start(workers, worker);
            }
        });
        self.records.get(key).filter(|_| has_begun)?.pause_on(worker, now)
    }

    /// Forgets what is held against every place, for this work.
    pub(crate) fn lift_for(&mut self, now: Uptime, key: &WorkKey) {
        self.change(now, key, Record::clear_all);
    }

    /// Forgets what is held against this worker, for all work.
    pub(crate) fn lift_on(&mut self, now: Uptime, worker: &WorkerId) {
        for key in self.keys_on(worker).cloned().collect::<Vec<_>>() {
            self.change(now, &key, |record| record.clear(worker));
        }
    }

    /// Work that was kept from a paused worker may have no other left.
    pub(crate) fn note_fewer_workers(&mut self) {
        self.changed.extend(self.by_worker.iter().cloned());
    }

    pub(crate) fn expire(&mut self, now: Uptime) {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            if self.records[&key].is_idle() {
                self.timers.pop_first();
                self.records.remove(&key);
            } else {
                self.change(now, &key, |record| record.expire(now));
            }
        }
    }

    /// When a place may open or close although nothing happens.
    pub(crate) fn next_deadline(&self) -> Option<Uptime> {
        self.timers.first().map(|(due, _)| *due).filter(|_| !self.by_worker.is_empty())
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<(WorkerId, WorkKey)> {
        std::mem::take(&mut self.changed)
    }

    fn keys_on<'a>(&'a self, worker: &'a WorkerId) -> impl Iterator<Item = &'a WorkKey> {
        let entries = self.by_worker.range((worker.clone(), WorkKey::FIRST)..);
        entries.take_while(move |(other, _)| other == worker).map(|(_, key)| key)
    }

    /// A place whose pause is over is open, and is left out until a probe comes.
    pub(crate) fn on<'a>(
        &'a self,
        now: Uptime,
        worker: &'a WorkerId,
    ) -> impl Iterator<Item = (&'a WorkKey, Pause<'a>)> {
        let closed = self.keys_on(worker).filter(move |key| self.records[key].is_closed(worker));
        closed.filter_map(move |key| Some((key, self.records[key].pause_on(worker, now)?)))
    }

    pub(crate) fn of(&self, key: &WorkKey) -> PausesOfWork<'_> {
        PausesOfWork(self.records.get(key))
    }
}

/// Which work a verdict is about, and where.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(crate) key: &'a WorkKey,
    pub(crate) app: &'a AppId,
    pub(crate) worker: &'a WorkerId,
}

/// What is known of the places of one piece of work.
#[derive(Clone, Copy)]
pub(crate) struct PausesOfWork<'a>(Option<&'a Record>);

impl<'a> PausesOfWork<'a> {
    fn places(self, is_meant: impl Fn(&PlaceState) -> bool) -> Avoid {
        self.0.map(|record| record.places(is_meant)).unwrap_or_default()
    }

    /// Where nothing new may go.
    pub(crate) fn closed(self) -> Avoid {
        self.places(PlaceState::is_closed)
    }

    /// Where it has failed of late, paused or not.
    pub(crate) fn suspected(self) -> Avoid {
        self.places(|_| true)
    }

    /// Whether the worker is paused for quick failures, or is being probed after that. A retry is never the probe.
    pub(crate) fn is_blamed(self, worker: &WorkerId) -> bool {
        self.0.is_some_and(|record| record.is_blamed(worker))
    }

    /// If the work has failed there at once and not succeeded since: when that ceases to count.
    pub(crate) fn suspected_until(self, worker: &WorkerId) -> Option<Uptime> {
        self.0?.suspected_until(worker)
    }

    pub(crate) fn has_started_on(self, worker: &WorkerId) -> bool {
        self.0.is_some_and(|record| record.has_started_on(worker))
    }

    /// Whether an executor is to start no more tasks where it is.
    pub(crate) fn turns_out(self, id: &ExecutorId, executor: &Executor) -> bool {
        self.0.is_some_and(|record| record.turns_out(id, executor))
    }

    /// Whether the next failure there may well pause the worker, so that it should get little work at a time.
    pub(crate) fn is_in_doubt(self, workers: &WorkerIndex, worker: &WorkerId) -> bool {
        self.0.is_some_and(|record| record.is_in_doubt(workers, worker))
    }

    /// The workers on which it has an executor.
    pub(crate) fn running_on(self) -> impl Iterator<Item = &'a WorkerId> {
        self.0.into_iter().flat_map(Record::running_on)
    }

    pub(crate) fn list(self, now: Uptime) -> impl Iterator<Item = Pause<'a>> {
        self.0
            .into_iter()
            .flat_map(move |record| record.suspects().filter_map(move |worker| record.pause_on(worker, now)))
    }
}
