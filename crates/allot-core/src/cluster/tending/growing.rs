//! New executors for tasks that have no slot, each as large as its worker's free room allows.

use super::super::scheduling::left;
use super::Tending;
use crate::ids::WorkerId;
use crate::job::{Assignment, Attempt, Order, StageState};
use crate::placement::Avoid;
use crate::resources::Request;

/// Retries with different pasts that are tried in one pass.
const RETRIES_TRIED: usize = 16;

/// What a stage may still take.
#[derive(Debug, Clone, Copy)]
pub(super) struct Headroom {
    pub(super) slots: u64,
    pub(super) executors: u64,
    pub(super) cores: u64,
}

impl Headroom {
    /// Whether there may be one more executor of this size.
    pub(super) fn allows(&self, executor: &Request) -> bool {
        self.slots > 0 && self.executors > 0 && self.cores >= executor.cores.into()
    }
}

impl Tending<'_> {
    pub(super) fn headroom(&self, stage: usize) -> Headroom {
        let limits = &self.job.stages()[stage];
        let held = || self.serving(stage).filter(|(index, _)| !self.is_written_off(*index));

        Headroom {
            slots: left(limits.max_running, held().map(|(_, it)| u64::from(it.slots)).sum()),
            executors: left(limits.max_executors, held().count() as u64),
            cores: left(limits.max_cores, held().map(|(index, _)| u64::from(self.executor(index).grant.cores)).sum()),
        }
    }

    /// The shortfall, once the earlier stages have given back what they held, so that this one can have it.
    pub(super) fn need(&self, stage: usize) -> Option<(u64, Option<Attempt>)> {
        let is_earlier = |it: &Assignment| self.job.before(stage).contains(&it.stage);
        let must_wait = self.progress.assignments.iter().any(|(index, it)| is_earlier(it) && self.is_leaving(*index));
        self.shortfall(stage).filter(|_| !must_wait)
    }

    /// How many more slots an active stage could use and may have, and for which retries if those come first.
    pub(super) fn shortfall(&self, stage: usize) -> Option<(u64, Option<Attempt>)> {
        let (ours, headroom) = (&self.progress.stages[stage], self.headroom(stage));
        let stranded: u64 =
            self.serving(stage).filter(|(it, _)| self.is_written_off(*it)).map(|(_, it)| it.load()).sum();
        let waiting = ours.plain() + stranded + self.open(stage).map(|(_, it)| it.surplus()).sum::<u64>();
        let homeless = ours.choosy().find(|(attempt, _)| !self.has_other_place(stage, &attempt.avoid));
        let (count, retries) = match waiting.saturating_sub(self.idle_slots(stage)) {
            count @ 1.. if homeless.is_none() => (count, None),
            _ => homeless.or(ours.choosy().next()).map(|(attempt, tasks)| (tasks.len(), Some(attempt.clone())))?,
        };
        let smallest = self.job.stages()[stage].profile.smallest_executor();
        headroom.allows(&smallest).then_some((count.min(headroom.slots), retries))
    }

    pub(super) fn place(&self, stage: usize, request: &Request, avoid: &Avoid) -> Option<WorkerId> {
        let strikes = &self.progress.stages[stage].strikes;
        self.cluster
            .place_away(request, avoid, |worker| strikes.get(worker).is_some_and(|it| self.now < it.paused_until))
    }

    /// Launches what there is room for. Returns whether that was anything.
    pub(in crate::cluster) fn grow(&mut self) -> bool {
        let before = self.app.executors.len();
        for (stage, state) in self.progress.states(self.job).into_iter().enumerate() {
            let Some((count, retries)) = (state == StageState::Active).then(|| self.need(stage)).flatten() else {
                continue;
            };
            match retries {
                None => _ = self.launch(stage, count, &Avoid::default()),
                Some(attempt) => self.launch_for_retries(stage, count, &attempt),
            }
        }
        self.app.executors.len() > before
    }

    fn launch_for_retries(&mut self, stage: usize, count: u64, first: &Attempt) {
        if !self.has_other_place(stage, &first.avoid) {
            let may_relent = !self.is_about_to_free(stage);
            let mut choices =
                first.avoid.choices().chain([Avoid::default()]).filter(|it| may_relent || *it == first.avoid);
            if let Some(avoid) = choices.find(|avoid| self.launch(stage, count, avoid)).filter(|it| *it != first.avoid)
            {
                self.progress.stages[stage].relent(first, avoid);
            }
            return;
        }
        let waiting = self.progress.stages[stage].choosy().take(RETRIES_TRIED);
        let waiting: Vec<_> = waiting.map(|(attempt, tasks)| (attempt.avoid.clone(), tasks.len())).collect();
        waiting.iter().any(|(avoid, count)| self.launch(stage, *count, avoid));
    }

    /// Launches executors with up to `wanted` slots in all. Returns whether there was room for any.
    fn launch(&mut self, stage: usize, mut wanted: u64, avoid: &Avoid) -> bool {
        let (limits, before) = (&self.job.stages()[stage], self.app.executors.len());
        let (profile, mut headroom) = (&limits.profile, self.headroom(stage));
        let smallest = profile.smallest_executor();
        while wanted > 0
            && headroom.executors > 0
            && let Some(worker) = self.place(stage, &smallest, avoid)
        {
            let ledger = self.cluster.ledger_without(&worker, avoid);
            let mut room = ledger.free();
            room.cores = headroom.cores.min(room.cores.into()) as u32;
            // Another worker may have better devices for the rest, if there may be another executor.
            let good = if limits.max_executors.is_some() { u64::MAX } else { profile.slots_as_well_connected(&room) };
            let fair = self.cluster.fair_slots(self.app, &profile.task_request(), profile.slots_in(&room).into());
            let mut most = headroom.slots.min(good).min(fair.unwrap_or(u64::MAX).max(profile.slots_kept_for(1).into()));
            let (slots, grant) = loop {
                let slots = profile.slots_for(wanted, &room, most);
                let grant = (slots > 0).then(|| profile.allocate(&mut ledger.clone(), slots));
                match grant {
                    Some(grant) if !self.cluster.is_under_cap(self.app, &(&grant).into()) => {
                        most = u64::from(slots - 1).min(most.saturating_sub(1));
                    }
                    grant => break (slots, grant),
                }
            };
            let Some(grant) = grant else { break };
            // With someone else in the queue, a turn is one executor.
            wanted = if fair.is_some() { 0 } else { wanted.saturating_sub(slots.into()) };
            headroom.slots -= u64::from(slots);
            headroom.executors -= 1;
            headroom.cores -= u64::from(grant.cores);
            let index = self.cluster.add_executor(self.now, self.app, worker, grant);
            self.progress.assignments.insert(index, Assignment::default());
            self.order(index, Order::Begin(stage));
            self.order(index, Order::Keep(slots));
        }
        let has_launched = self.app.executors.len() > before;
        // Were they to come back now, the stage would be over its limits.
        if has_launched && limits.max_running.or(limits.max_executors).or(limits.max_cores).is_some() {
            self.give_up_on_lost(stage);
        }
        has_launched
    }
}
