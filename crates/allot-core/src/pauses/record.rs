//! The evidence about the places of one piece of work, and the pauses that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Case, Pause, PauseCause};
use crate::attempt::{Executor, Exit, QUICK};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::placement::{Avoid, Devices, devices_in};
use crate::resources::{Device, Share};
use crate::time::{Uptime, doubled};
use crate::workers::{Presence, Worker, WorkerIndex};

/// Quick failures in a row that pause a place, for work that has never failed without its place being at fault.
const FAILURES_TO_PAUSE: u32 = 3;
/// Each probe may cost a task its result, so each of these pauses is four times as long as the last.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 60 * 60);
const STEPS_WITHOUT_A_QUEUE: u32 = 1;
const FIRST_START_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_START_PAUSE: Duration = Duration::from_secs(5 * 60);
const LONGEST_START_PAUSE_IN_A_HURRY: Duration = Duration::from_millis(500);
/// A place that is open and has not failed the work for this long is no longer suspected.
const SUSPECTED_FOR: Duration = Duration::from_secs(60);
/// Work that fails on more workers than this is itself at fault, so there is no need to know of more.
const MOST_WORKERS_COMPARED: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum PlaceState {
    /// Open. Failures are counted.
    Suspected,
    Paused,
    /// Open to one attempt.
    ProbeDue,
    /// Closed to all but this executor.
    Probing(ExecutorId),
}

impl PlaceState {
    pub(super) fn is_closed(&self) -> bool {
        matches!(self, Self::Paused | Self::Probing(_))
    }
}

#[derive(Debug)]
struct Suspect {
    state: PlaceState,
    /// When the state ends.
    until: Uptime,
    /// Quick failures by the devices that they had, since the work last succeeded on any of those.
    failures: BTreeMap<Devices, u32>,
    /// Whether the other devices of the worker are suspected too.
    is_whole_worker: bool,
    /// How many pauses there have been in a row.
    pauses: u32,
    /// When the latest pause for quick failures began.
    paused_at: Uptime,
    /// That of the latest pause.
    cause: Option<PauseCause>,
    /// Whether the latest pause rests on the work doing well elsewhere.
    is_proven: bool,
    /// Whether it has been made known that the work cannot start there.
    is_announced: bool,
    app: AppId,
}

impl Suspect {
    fn pause_until(&mut self, end: Uptime) {
        (self.state, self.until) = (PlaceState::Paused, end);
        self.pauses = self.pauses.saturating_add(1);
    }

    fn failure_count(&self) -> u32 {
        self.failures.values().sum()
    }

    /// Empty for the whole worker.
    fn devices(&self) -> Devices {
        self.failures.keys().filter(|_| !self.is_whole_worker).flatten().cloned().collect()
    }

    fn covers(&self, devices: &Devices) -> bool {
        self.is_whole_worker || self.failures.keys().any(|failed| !failed.is_disjoint(devices))
    }

    fn is_blamed(&self) -> bool {
        self.state != PlaceState::Suspected && matches!(self.cause, Some(PauseCause::FailsQuickly(_)))
    }
}

#[derive(Debug, Default)]
pub(super) struct Record {
    /// How many executors it has on each worker that are meant to go on.
    running: BTreeMap<WorkerId, u32>,
    /// Some of the workers on which it has succeeded, and not failed since on the same devices.
    succeeded: BTreeMap<WorkerId, Devices>,
    /// Some of the workers on which it has started before.
    started: BTreeSet<WorkerId>,
    suspects: BTreeMap<WorkerId, Suspect>,
    /// Whether it has failed at once on two workers. Then only success elsewhere can speak against a place.
    has_failed_on_several: bool,
    /// The most failures that a place has had before the work succeeded there after all. Work that often fails by
    /// itself thus needs more failures to pause a place.
    tolerated: u32,
    changed: BTreeSet<WorkerId>,
    pub(super) timer: Option<Uptime>,
}

impl Record {
    pub(super) fn arrive(&mut self, now: Uptime, id: &ExecutorId, executor: &Executor, age: Duration) {
        *self.running.entry(executor.worker.clone()).or_default() += 1;
        if let Some(suspect) = self.suspects.get_mut(&executor.worker)
            && suspect.state == PlaceState::ProbeDue
            && suspect.covers(&devices_in(&executor.grant))
        {
            // With no queue behind the probe, this may be someone trying out a broken command, who must not be held up.
            if age < now.saturating_sub(suspect.paused_at) {
                suspect.pauses = suspect.pauses.min(if suspect.is_proven { STEPS_WITHOUT_A_QUEUE } else { 0 });
            }
            (suspect.state, suspect.until) = (PlaceState::Probing(id.clone()), now + QUICK);
        }
    }

    pub(super) fn depart(&mut self, now: Uptime, id: &ExecutorId, worker: &WorkerId) {
        if self.started.len() < MOST_WORKERS_COMPARED {
            self.started.insert(worker.clone());
        }
        if let Some(count @ 2..) = self.running.remove(worker) {
            self.running.insert(worker.clone(), count - 1);
        }
        if let Some(suspect) = self.suspects.get_mut(worker).filter(|it| it.state == PlaceState::Probing(id.clone())) {
            (suspect.state, suspect.until) = (PlaceState::ProbeDue, now + SUSPECTED_FOR);
            self.changed.insert(worker.clone());
        }
    }

    pub(super) fn note_success(&mut self, worker: &WorkerId, devices: &Devices) {
        if self.succeeded.len() < MOST_WORKERS_COMPARED || self.succeeded.contains_key(worker) {
            self.succeeded.entry(worker.clone()).or_default().extend(devices.iter().cloned());
        }
        let Some(suspect) = self.suspects.get_mut(worker).filter(|it| it.covers(devices)) else { return };
        // A place that has failed a probe was really broken, and has been repaired.
        if suspect.pauses <= 1 {
            self.tolerated = self.tolerated.max(suspect.failure_count());
        }
        suspect.failures.retain(|failed, _| !failed.is_empty() && failed.is_disjoint(devices));
        suspect.is_whole_worker = false;
        if suspect.failures.is_empty() || suspect.state != PlaceState::Suspected {
            self.clear(worker);
        }
    }

    fn suspect(&mut self, now: Uptime, app: &AppId, worker: &WorkerId) -> &mut Suspect {
        let suspect = self.suspects.entry(worker.clone()).or_insert_with(|| Suspect {
            state: PlaceState::Suspected,
            until: now,
            failures: BTreeMap::new(),
            is_whole_worker: false,
            pauses: 0,
            paused_at: now,
            cause: None,
            is_proven: false,
            is_announced: false,
            app: app.clone(),
        });
        suspect.app = app.clone();
        suspect
    }

    pub(super) fn note_quick_failure(&mut self, now: Uptime, app: &AppId, worker: &WorkerId, devices: Devices) {
        if let Some(mut good) = self.succeeded.remove(worker) {
            good.retain(|device| !devices.contains(device));
            self.succeeded.extend((!good.is_empty()).then(|| (worker.clone(), good)));
        }
        if self.suspects.len() >= MOST_WORKERS_COMPARED && !self.suspects.contains_key(worker) {
            return;
        }
        self.has_failed_on_several |= self.suspects.iter().any(|(other, it)| other != worker && it.failure_count() > 0);
        let works_there = self.running.contains_key(worker) || self.succeeded.contains_key(worker);
        let suspect = self.suspect(now, app, worker);
        suspect.is_whole_worker = devices.is_empty() || !works_there;
        *suspect.failures.entry(devices).or_default() += 1;
        if suspect.state == PlaceState::Suspected {
            suspect.until = now + SUSPECTED_FOR;
        }
    }

    /// Follows a quick failure on this worker. Pauses it, or lifts every pause if the work turns out to be at fault.
    /// Returns whether a pause has begun.
    pub(super) fn weigh_evidence(
        &mut self,
        now: Uptime,
        workers: &WorkerIndex,
        worker: &WorkerId,
        exit: Exit,
        has_other_worker: bool,
    ) -> bool {
        if self.has_failed_on_several {
            self.acquit(now, |suspect| !suspect.is_proven);
        }
        if !self.suspects.get(worker).is_some_and(|suspect| self.has_failed_enough(suspect)) {
            return false;
        }
        let is_proven = self.works_elsewhere(workers, worker);
        let is_untried_elsewhere = has_other_worker && !self.has_failed_on_several && self.succeeded.is_empty();
        if !is_proven && !is_untried_elsewhere {
            self.acquit(now, |_| true);
            return false;
        }
        let suspect = self.suspects.get_mut(worker).expect("it was just found");
        suspect.is_whole_worker |= !is_proven;
        suspect.is_proven = is_proven;
        if !matches!(suspect.cause, Some(PauseCause::FailsQuickly(_))) {
            (suspect.state, suspect.pauses) = (PlaceState::Suspected, 0);
        }
        // Attempts that were under way when the pause began are no probes.
        let begins = suspect.state != PlaceState::Paused;
        if begins {
            suspect.paused_at = now;
            suspect.pause_until(now + doubled(FIRST_PAUSE, suspect.pauses.saturating_mul(2), LONGEST_PAUSE));
        }
        suspect.cause = Some(PauseCause::FailsQuickly(exit));
        self.changed.insert(worker.clone());
        begins
    }

    /// Lifts these pauses for quick failures.
    fn acquit(&mut self, now: Uptime, is_meant: impl Fn(&Suspect) -> bool) {
        for (worker, suspect) in self.suspects.iter_mut().filter(|(_, it)| it.is_blamed() && is_meant(it)) {
            (suspect.state, suspect.until, suspect.pauses) = (PlaceState::Suspected, now + SUSPECTED_FOR, 0);
            self.changed.insert(worker.clone());
        }
    }

    fn has_failed_enough(&self, suspect: &Suspect) -> bool {
        suspect.is_blamed() || suspect.failure_count() >= FAILURES_TO_PAUSE.saturating_add(self.tolerated)
    }

    /// Whether the work runs or has succeeded on at least as many workers as keep failing it, this one included.
    fn works_elsewhere(&self, workers: &WorkerIndex, accused: &WorkerId) -> bool {
        let is_failing = |id: &WorkerId, suspect: &Suspect| id == accused || self.has_failed_enough(suspect);
        let failing = self.suspects.iter().filter(|(id, suspect)| is_failing(id, suspect)).count();
        let is_witness = |id: &&WorkerId| {
            let Some(worker) = workers.get(id).filter(|it| it.presence != Presence::Lost) else { return false };
            self.suspects
                .get(*id)
                .is_none_or(|suspect| !is_failing(id, suspect) || self.works_beside(id, worker, suspect))
        };
        let others = self.succeeded.keys().filter(|id| !self.running.contains_key(*id));
        self.running.keys().chain(others).filter(is_witness).take(failing).count() == failing
    }

    /// Whether the work does well on other devices of a worker on which at most half of them fail it.
    fn works_beside(&self, id: &WorkerId, worker: &Worker, suspect: &Suspect) -> bool {
        let failed = suspect.devices();
        let Some((name, _)) = failed.first() else { return false };
        let all = worker.ledger.inventory().devices_of(name);
        let is_in_use = |device: &Device| {
            !failed.contains(&(name.clone(), device.address.clone()))
                && worker.ledger.free_share(name, &device.address) != Some(Share::WHOLE)
        };
        2 * failed.iter().filter(|(other, _)| other == name).count() <= all.len()
            && (self.succeeded.contains_key(id) || all.iter().any(is_in_use))
    }

    pub(super) fn note_failed_start(&mut self, now: Uptime, case: Case<'_>, reason: String, may_wait: bool) {
        self.succeeded.remove(case.worker);
        self.started.remove(case.worker);
        let suspect = self.suspect(now, case.app, case.worker);
        // Executors that were started together and fail together are one try.
        if suspect.state != PlaceState::Paused {
            let longest = if may_wait { LONGEST_START_PAUSE } else { LONGEST_START_PAUSE_IN_A_HURRY };
            suspect.pause_until(now + doubled(FIRST_START_PAUSE, suspect.pauses, longest));
        }
        (suspect.is_whole_worker, suspect.cause) = (true, Some(PauseCause::CannotStart(reason)));
        self.changed.insert(case.worker.clone());
    }

    /// Whether the worker is only now known to be at fault for not starting the work. A mistyped program blames none.
    pub(super) fn announce_failed_start(&mut self, workers: &WorkerIndex, worker: &WorkerId) -> bool {
        let works_elsewhere = |id: &WorkerId| {
            !self.suspects.contains_key(id) && workers.get(id).is_some_and(|it| it.presence != Presence::Lost)
        };
        let has_witness = self.succeeded.keys().chain(self.running.keys()).any(works_elsewhere);
        let Some(suspect) = self.suspects.get_mut(worker) else { return false };
        suspect.pauses > 1 && has_witness && !std::mem::replace(&mut suspect.is_announced, true)
    }

    pub(super) fn clear(&mut self, worker: &WorkerId) {
        if self.suspects.remove(worker).is_some_and(|suspect| suspect.state != PlaceState::Suspected) {
            self.changed.insert(worker.clone());
        }
    }

    pub(super) fn clear_all(&mut self) {
        self.changed.extend(std::mem::take(&mut self.suspects).into_keys());
    }

    /// A probe that has not failed in time has shown that the place works.
    pub(super) fn expire(&mut self, now: Uptime) {
        self.suspects.retain(|worker, suspect| {
            if now < suspect.until {
                return true;
            } else if suspect.state != PlaceState::Suspected {
                self.changed.insert(worker.clone());
            }
            let was_paused = suspect.state == PlaceState::Paused;
            suspect.state = if suspect.is_blamed() { PlaceState::ProbeDue } else { PlaceState::Suspected };
            suspect.until = now + SUSPECTED_FOR;
            was_paused
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Uptime> {
        self.suspects.values().map(|suspect| suspect.until).min()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty() && self.suspects.is_empty()
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<WorkerId> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn suspects(&self) -> impl Iterator<Item = &WorkerId> {
        self.suspects.keys()
    }

    pub(super) fn running_on(&self) -> impl Iterator<Item = &WorkerId> {
        self.running.keys()
    }

    pub(super) fn places(&self, is_meant: impl Fn(&PlaceState) -> bool) -> Avoid {
        let meant = self.suspects.iter().filter(|(_, suspect)| is_meant(&suspect.state));
        Avoid { places: meant.map(|(id, suspect)| (id.clone(), suspect.devices())).collect(), whole_workers: false }
    }

    pub(super) fn is_blamed(&self, worker: &WorkerId) -> bool {
        self.suspects.get(worker).is_some_and(Suspect::is_blamed)
    }

    pub(super) fn is_closed(&self, worker: &WorkerId) -> bool {
        self.suspects.get(worker).is_some_and(|suspect| suspect.state.is_closed())
    }

    pub(super) fn suspected_until(&self, worker: &WorkerId) -> Option<Uptime> {
        self.suspects.get(worker).filter(|suspect| suspect.failure_count() > 0).map(|suspect| suspect.until)
    }

    pub(super) fn has_started_on(&self, worker: &WorkerId) -> bool {
        self.running.contains_key(worker) || self.started.contains(worker)
    }

    pub(super) fn is_in_doubt(&self, workers: &WorkerIndex, worker: &WorkerId) -> bool {
        self.suspects.get(worker).is_some_and(|suspect| {
            suspect.is_blamed()
                || (suspect.failure_count() > self.tolerated
                    && (!self.has_failed_on_several || self.works_elsewhere(workers, worker)))
        })
    }

    pub(super) fn turns_out(&self, id: &ExecutorId, executor: &Executor) -> bool {
        self.suspects.get(&executor.worker).is_some_and(|suspect| {
            suspect.is_blamed()
                && suspect.state != PlaceState::Probing(id.clone())
                && suspect.covers(&devices_in(&executor.grant))
        })
    }

    pub(super) fn pause_on(&self, worker: &WorkerId, now: Uptime) -> Option<Pause<'_>> {
        let (worker, suspect) = self.suspects.get_key_value(worker)?;
        let remaining = match suspect.state {
            PlaceState::Suspected => return None,
            PlaceState::Paused => suspect.until.saturating_sub(now),
            PlaceState::ProbeDue | PlaceState::Probing(_) => Duration::ZERO,
        };
        Some(Pause {
            worker,
            devices: suspect.devices(),
            app: &suspect.app,
            cause: suspect.cause.as_ref()?,
            works_elsewhere: suspect.is_proven,
            remaining,
        })
    }
}
