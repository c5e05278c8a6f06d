//! New executors for tasks that have no slot, each as large as its worker's free room allows.

use std::collections::BTreeSet;

use super::JobChange;
use super::turnover::Turnover;
use crate::Criteria;
use crate::Job;
use crate::attempt::{Attempt, Executor};
use crate::cluster::PortNeed;
use crate::ids::WorkerId;
use crate::placement::{Avoid, DeviceKinds, left_under};
use crate::resources::Request;
use crate::workload::{Action, Assignment, JobView, Launch, Order, Purpose, StageState, Turn, Want};

/// Retries with different pasts that are tried in one pass.
const RETRIES_TRIED: usize = 16;
const PORT_SETS_PER_SLOT: u64 = 4;

/// What a stage may still take under its own limits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Headroom {
    pub(crate) slots: u64,
    pub(crate) executors: u64,
    pub(crate) cores: u64,
}

impl Headroom {
    /// Whether there may be one more executor of this size.
    pub(super) fn allows(&self, executor: &Request) -> bool {
        self.slots > 0 && self.executors > 0 && self.cores >= executor.cores.into()
    }

    /// What is left if one slot, in an executor of this size, is kept back.
    fn keeping(self, executor: &Request) -> Self {
        Self {
            slots: self.slots.saturating_sub(1),
            executors: self.executors.saturating_sub(1),
            cores: self.cores.saturating_sub(executor.cores.into()),
        }
    }
}

/// How many more slots a stage could use and may have.
pub(super) struct Shortfall {
    pub(super) slots: u64,
    /// The retries that they are for, if those come first.
    pub(super) retries: Option<Attempt>,
}

/// The slots that a stage is still to get in this turn.
pub(crate) struct Growth {
    stage: usize,
    wanted: u64,
    headroom: Headroom,
    avoid: Avoid,
    /// Retries that settle for avoiding only `avoid`.
    relaxed: Option<Attempt>,
}

/// What a new executor is for.
#[derive(Debug)]
pub(crate) struct TaskSlots {
    stage: usize,
    slots: u32,
    relaxed: Option<(Attempt, Avoid)>,
}

impl TaskSlots {
    /// With ports to spare, a task does not get the one that the task before it has just closed, which only a program
    /// that asks for `SO_REUSEADDR` could listen on.
    pub(crate) fn port_need(&self, job: &Job) -> PortNeed {
        let (stage, slots) = (&job.stages()[self.stage], u64::from(self.slots));
        let sets = (slots * PORT_SETS_PER_SLOT).min(stage.tasks.len()).max(slots);
        PortNeed { least: stage.ports.into(), most: usize::from(stage.ports) * sets as usize }
    }
}

impl JobView<'_> {
    pub(crate) fn headroom(self, stage: usize) -> Headroom {
        let limits = &self.job.stages()[stage];
        let (mut slots, mut executors, mut cores) = (0, 0, 0);
        for (index, assignment) in self.serving(stage).filter(|(index, _)| !self.is_written_off(*index)) {
            slots += u64::from(assignment.slots);
            executors += 1;
            cores += u64::from(self.executor(index).grant.cores);
        }
        Headroom {
            slots: left_under(limits.max_running, slots),
            executors: left_under(limits.max_executors, executors),
            cores: left_under(limits.max_cores, cores),
        }
    }

    /// The slots that count against the stage's limits.
    pub(crate) fn slots(self, stage: usize) -> u64 {
        self.serving(stage).filter(|(index, _)| !self.is_written_off(*index)).map(|(_, it)| u64::from(it.slots)).sum()
    }

    /// The shortfall, once the earlier stages have given back what they held, so that this one can have it.
    pub(super) fn need(self, stage: usize) -> Option<Shortfall> {
        let is_earlier = |it: &Assignment| self.job.before(stage).contains(&it.stage);
        let must_wait = self.progress.assignments.iter().any(|(index, it)| is_earlier(it) && self.is_leaving(*index));
        self.shortfall(stage).filter(|_| !must_wait)
    }

    /// How many tasks that may run anywhere have no slot.
    fn without_slot(self, stage: usize) -> u64 {
        let stranded: u64 =
            self.serving(stage).filter(|(it, _)| self.is_written_off(*it)).map(|(_, it)| it.load()).sum();
        let surplus: u64 = self.open(stage).map(|(_, it)| it.surplus()).sum();
        (self.progress.stages[stage].unrestricted() + stranded + surplus).saturating_sub(self.idle_slots(stage))
    }

    /// Whether the stage's limits leave room for just one executor, which a retry is to have.
    pub(crate) fn keeps_last_executor_for_retry(self, stage: usize) -> bool {
        let smallest = self.job.stages()[stage].profile.smallest_executor();
        self.shortfall(stage).is_some_and(|shortfall| shortfall.retries.is_some())
            && !self.headroom(stage).keeping(&smallest).allows(&smallest)
    }

    pub(super) fn shortfall(self, stage: usize) -> Option<Shortfall> {
        if self.is_gang(stage) {
            return None;
        }
        let (ours, headroom) = (&self.progress.stages[stage], self.headroom(stage));
        let without_place = ours.retries().find(|(attempt, _)| !self.has_other_place(stage, &attempt.avoid));
        let (slots, retries) = match self.without_slot(stage) {
            slots @ 1.. if without_place.is_none() => (slots, None),
            _ => {
                without_place.or(ours.retries().next()).map(|(attempt, tasks)| (tasks.len(), Some(attempt.clone())))?
            }
        };
        let smallest = self.job.stages()[stage].profile.smallest_executor();
        headroom.allows(&smallest).then_some(Shortfall { slots: slots.min(headroom.slots), retries })
    }

    /// Where the stage may not go. A pause for quick failures gives way if it would leave no worker at all.
    pub(crate) fn closed(self, stage: usize) -> Avoid {
        let pauses = self.pauses(stage);
        let mut closed = pauses.closed();
        if !closed.is_empty() && !self.could_start_without(stage, &closed) {
            closed.places.retain(|worker, _| !pauses.is_blamed(worker));
        }
        closed
    }

    pub(crate) fn want(self) -> Option<Want> {
        let (stage, most) = self.progress.wanted?;
        let request = self.job.stages()[stage].profile.smallest_executor();
        Some(Want { request, least: 1, most, closed: self.closed(stage), kinds: DeviceKinds::default() })
    }

    pub(crate) fn want_for_claim(self) -> Option<Want> {
        let (mut want, (stage, slots)) = (self.want()?, self.progress.wanted?);
        let (headroom, slots_each) = (self.headroom(stage), self.job.stages()[stage].profile.slots_kept_for(1).max(1));
        want.most = slots
            .div_ceil(slots_each.into())
            .min(headroom.executors)
            .min(headroom.cores / u64::from(want.request.cores));
        if let Some(attempt) = self.need(stage)?.retries {
            let mildest = if self.has_other_place(stage, &attempt.avoid) {
                Some(attempt.avoid)
            } else {
                self.acceptable_choices(stage, &attempt).pop()
            };
            want.closed = want.closed.union(&mildest.unwrap_or_default());
        }
        Some(want)
    }

    /// A worker with room for the request. One that has failed the stage of late comes last.
    pub(super) fn place(self, stage: usize, request: &Request, avoid: &Avoid) -> Option<WorkerId> {
        let (placer, avoid) = (self.app.cx.placer, self.closed(stage).union(avoid));
        let undoubted = Some(avoid.union(&self.pauses(stage).suspected())).filter(|wider| *wider != avoid);
        undoubted.iter().chain([&avoid]).find_map(|avoid| placer.best_avoiding(request, avoid))
    }

    pub(crate) fn plan(self, turn: &mut Turn, grown: Option<&BTreeSet<WorkerId>>) -> Option<Launch> {
        let mut states = None;
        loop {
            if let Some(launch) = turn.growth.as_mut().and_then(|growth| self.next_executor(growth)) {
                return Some(launch);
            }
            let (stage, profile) = (turn.position, &self.job.stages().get(turn.position)?.profile);
            turn.position += 1;
            let is_active = states.get_or_insert_with(|| self.progress.states(self.job))[stage] == StageState::Active;
            let has_room = is_active && self.app.cx.placer.has_room(&profile.smallest_executor(), grown);
            turn.growth = has_room.then(|| self.growth(stage)).flatten();
        }
    }

    fn growth(self, stage: usize) -> Option<Growth> {
        let (Shortfall { slots, retries }, headroom) = (self.need(stage)?, self.headroom(stage));
        let growth = |wanted, avoid, relaxed| Growth { stage, wanted, headroom, avoid, relaxed };
        let Some(first) = retries else { return Some(growth(slots, Avoid::default(), None)) };
        let smallest = self.job.stages()[stage].profile.smallest_executor();
        let has_room = |avoid: &Avoid| self.place(stage, &smallest, avoid).is_some();
        if self.has_other_place(stage, &first.avoid) {
            let mut waiting = self.progress.stages[stage].retries().take(RETRIES_TRIED);
            let (attempt, tasks) = waiting.find(|(attempt, _)| has_room(&attempt.avoid))?;
            return Some(growth(tasks.len(), attempt.avoid.clone(), None));
        }
        let may_relax = !self.is_about_to_free(stage);
        let mut choices = self.acceptable_choices(stage, &first).into_iter();
        let Some(avoid) = choices.find(|avoid| (may_relax || *avoid == first.avoid) && has_room(avoid)) else {
            // The other tasks need not wait with the retry, as long as the limits leave room for it.
            let headroom = headroom.keeping(&smallest);
            return Some(Growth { headroom, ..growth(self.without_slot(stage), Avoid::default(), None) });
        };
        let relaxed = (avoid != first.avoid).then_some(first);
        Some(growth(slots, avoid, relaxed))
    }

    fn next_executor(self, growth: &mut Growth) -> Option<Launch> {
        let (stage, cx) = (growth.stage, self.app.cx);
        let limits = &self.job.stages()[stage];
        let profile = &limits.profile;
        if growth.wanted == 0 || growth.headroom.executors == 0 {
            return None;
        }
        let smallest = profile.smallest_executor();
        let place =
            |criteria: &Criteria| Some((self.place(stage, &smallest.with(criteria), &growth.avoid)?, criteria.clone()));
        let (worker, criteria) =
            smallest.criteria.with_preferences(&cx.policy.preferences, place).or_else(|| place(&smallest.criteria))?;
        let mut ledger = cx.placer.ledger_without(&worker, &self.closed(stage).union(&growth.avoid))?;
        if criteria != smallest.criteria {
            ledger.bar_unsuited(&criteria);
        }
        let mut room = ledger.free();
        room.cores = growth.headroom.cores.min(room.cores.into()) as u32;
        // Another worker may have better devices for the rest, if there may be another executor.
        let well_connected =
            if limits.max_executors.is_some() { u64::MAX } else { profile.slots_as_well_connected(&room) };
        let fair = cx.entitlement.fair_slots(&profile.task_request(), profile.slots_in(&room).into());
        let is_probe = self.pauses(stage).is_blamed(&worker);
        let share = if is_probe { 1 } else { fair.unwrap_or(u64::MAX) };
        let mut most = growth.headroom.slots.min(well_connected).min(share.max(profile.slots_kept_for(1).into()));
        let (slots, grant) = loop {
            let slots = Some(profile.slots_for(growth.wanted, &room, most)).filter(|slots| *slots > 0)?;
            let grant = profile.allocate(&mut ledger.clone(), slots);
            if cx.entitlement.allows(&(&grant).into()) {
                break (slots, grant);
            }
            most = u64::from(slots - 1).min(most.saturating_sub(1));
        };
        // With someone else in the queue, a turn is one executor.
        growth.wanted = if fair.is_some() { 0 } else { growth.wanted.saturating_sub(slots.into()) };
        growth.headroom.slots -= u64::from(slots);
        growth.headroom.executors -= 1;
        growth.headroom.cores -= u64::from(grant.cores);
        let relaxed = growth.relaxed.take().map(|attempt| (attempt, growth.avoid.clone()));
        let purpose = Purpose::Tasks(TaskSlots { stage, slots, relaxed });
        Some(Launch { executors: vec![Executor::new(worker, grant, cx.now.wall)], purpose })
    }
}

impl JobChange<'_, '_> {
    pub(crate) fn launched(&mut self, index: u32, TaskSlots { stage, slots, relaxed }: TaskSlots) {
        self.step.act(Action::Start(index));
        let (last_start, turnover) = (self.now(), Turnover::starting_at(self.now()));
        self.progress.assignments.insert(index, Assignment { last_start, turnover, ..Assignment::default() });
        self.order(index, Order::Begin(stage));
        self.order(index, Order::Keep(slots));
        if let Some((attempt, avoid)) = relaxed {
            self.progress.stages[stage].relax(&attempt, avoid);
        }
        // Were they to come back now, the stage would be over its limits.
        let limits = &self.job.stages()[stage];
        if limits.max_running.or(limits.max_executors).or(limits.max_cores).is_some() {
            self.supersede_written_off(stage);
        }
    }
}
