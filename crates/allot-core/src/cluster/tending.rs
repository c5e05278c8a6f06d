//! Looking after a job whenever something about it has changed: tasks go to slots, slots without tasks are given
//! back, and the job asks for more executors or ends.
//!
//! Nothing here depends on *what* changed, so a restarted master only has to tend every job once.

mod dealing;
mod growing;
mod releasing;
mod results;
mod retrying;

use std::sync::Arc;

use super::Cluster;
use crate::application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost, Timestamp};
use crate::ids::{AppId, ExecutorId};
use crate::job::{Assignment, Job, Order, Progress, StageState};
use crate::resources::Ledger;
use crate::workers::Presence;

/// One job, taken out of the cluster while it changes.
pub(super) struct Tending<'a> {
    cluster: &'a mut Cluster,
    app: &'a mut Application,
    job: &'a Job,
    progress: &'a mut Progress,
    now: Timestamp,
}

impl Cluster {
    /// Changes a job. Does nothing to another kind of application.
    pub(super) fn with_job(&mut self, now: Timestamp, id: &AppId, change: impl FnOnce(&mut Tending<'_>)) {
        let Some(Demand::Staged(job)) = self.apps.get(id).map(|app| &app.demand) else { return };
        let job = Arc::clone(job);
        self.change_with(id, |cluster, app| {
            let mut progress = app.progress.take().expect("a job has progress");
            change(&mut Tending { cluster, app, job: &job, progress: &mut progress, now });
            app.progress = Some(progress);
        });
    }

    pub(super) fn tend_what_changed(&mut self, now: Timestamp) {
        while self.alarms.first().is_some_and(|(time, _)| *time <= now) {
            self.untended.extend(self.alarms.pop_first().map(|(_, id)| id));
        }
        while let Some(id) = self.untended.pop_first() {
            if self.apps.get(&id).is_some_and(|app| !app.state.has_ended()) {
                self.with_job(now, &id, |job| job.tend());
                self.tend_driven(now, &id);
                self.tend_gang(now, &id);
                self.queue.wake(&self.apps[&id]);
            }
        }
    }

    /// When [`Self::schedule`] next has something to do although nothing happens.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let is_contested = self.count(AppState::Waiting) > 0 || self.count(AppState::Running) > 1;
        let review = self.holds.review_at.filter(|_| self.queue.len() > 0 && is_contested);
        self.alarms.first().map(|(time, _)| *time).into_iter().chain(review).min()
    }
}

impl Tending<'_> {
    fn executor(&self, index: u32) -> &Executor {
        &self.app.executors[index as usize]
    }

    fn assignment(&mut self, index: u32) -> &mut Assignment {
        self.progress.assignments.get_mut(&index).expect("a live executor of a job has an assignment")
    }

    fn presence(&self, index: u32) -> Presence {
        self.cluster.fleet.availability(&self.executor(index).worker).presence
    }

    /// Whether neither its worker nor a device of its has been taken out of service, or is held for someone else.
    fn may_go_on(&self, index: u32) -> bool {
        let Executor { worker, grant, .. } = self.executor(index);
        self.cluster.fleet.known(worker).may_go_on(grant) && !self.cluster.must_leave(self.app, worker)
    }

    fn ledger(&self, index: u32) -> &Ledger {
        &self.cluster.fleet.known(&self.executor(index).worker).ledger
    }

    fn serving(&self, stage: usize) -> impl Iterator<Item = (u32, &Assignment)> {
        self.progress.assignments.iter().filter(move |(_, it)| it.stage == stage).map(|(index, it)| (*index, it))
    }

    /// The stage's executors that can be given tasks now.
    fn open(&self, stage: usize) -> impl Iterator<Item = (u32, &Assignment)> {
        self.serving(stage).filter(|(index, it)| {
            !it.closing
                && self.executor(*index).is_wanted()
                && self.presence(*index) == Presence::Connected
                && self.may_go_on(*index)
        })
    }

    fn open_indices(&self, stage: usize) -> Vec<u32> {
        self.open(stage).map(|(index, _)| index).collect()
    }

    /// Whether its worker is lost and nothing waits for that to return.
    fn is_written_off(&self, index: u32) -> bool {
        self.presence(index) == Presence::Lost
            && (self.app.on_worker_lost != OnWorkerLost::Wait || !self.executor(index).is_wanted())
    }

    fn order(&mut self, index: u32, order: Order) {
        let assignment = self.assignment(index);
        match &order {
            Order::Begin(stage) => (assignment.stage, assignment.pace) = (*stage, 0),
            Order::Keep(slots) => assignment.slots = *slots,
            Order::Run(tasks, attempt) => assignment.tasks.entry(attempt.clone()).or_default().add(tasks),
            Order::Recall(_) => {}
        }
        let number = assignment.heard + assignment.orders.len() as u64;
        assignment.orders.push_back(order);
        self.cluster.outcome.orders.entry(ExecutorId { app: self.app.id.clone(), index }).or_insert(number);
    }

    fn stop(&mut self, index: u32) {
        self.cluster.outcome.effects.extend(self.app.stop(index));
    }

    fn tend(&mut self) {
        let is_halted = self.app.kill_requested || self.progress.has_failed_enough(self.job);
        let states = self.progress.states(self.job);
        let active: Vec<_> = (0..states.len()).filter(|it| states[*it] == StageState::Active && !is_halted).collect();
        let live: Vec<_> = self.progress.assignments.keys().copied().collect();
        if active.is_empty() {
            live.iter().for_each(|index| self.stop(*index));
        } else {
            live.iter().for_each(|index| self.leave_if_drained(*index));
            active.iter().for_each(|stage| self.deal(*stage));
            self.release_idle_slots(&states);
        }
        self.progress.wanted = active.iter().find_map(|stage| Some((*stage, self.need(*stage)?.0)));
        self.app.state = match live.iter().any(|index| !self.is_written_off(*index)) {
            true => AppState::Running,
            false if !active.is_empty() => AppState::Waiting,
            false => return self.conclude(&states),
        };
    }

    /// Every executor is gone, or out of reach and told to stop.
    fn conclude(&mut self, states: &[StageState]) {
        for assignment in self.progress.assignments.values_mut() {
            assignment.running.clear();
            self.progress.stages[assignment.stage].put_back(std::mem::take(&mut assignment.tasks));
        }
        let mut stages = self.job.stages().iter().zip(&self.progress.stages);
        let abandoned = stages.find_map(|(stage, ours)| Some(stage.about(ours.abandoned.as_ref()?)));
        let exit = match (abandoned, self.progress.failures.first()) {
            _ if states.iter().all(|state| *state == StageState::Finished) => Exit::Code(0),
            _ if self.app.kill_requested => Exit::Cancelled,
            (Some(reason), _) => Exit::Failed(reason),
            (_, Some(only)) if self.progress.counts(self.job, None).total == 1 => only.last.exit.clone(),
            _ => Exit::Code(1),
        };
        self.app.end(self.now, exit);
    }

    /// Whether the executor has been told to stop, and its worker is there to say when it has.
    fn is_leaving(&self, index: u32) -> bool {
        self.executor(index).state == ExecutorState::Stopping && self.presence(index) == Presence::Connected
    }
}
