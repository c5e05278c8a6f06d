//! One application: the unit that the master stores.

use super::Dependency;
use super::DroppedAttempts;
use crate::attempt::{Cause, Executor, Exit};
use crate::cluster::PortNeed;
use crate::ids::{AppId, ExecutorId, User};
use crate::pauses::WorkKey;
use crate::time::Timestamp;
use crate::workload::Purpose;
use crate::workload::{
    Action, AppSpec, AppView, Assignment, Context, Demand, Driving, Gang, Job, Need, Progress, Status, Step,
    TaskCounts, Workload,
};

/// The state of an application as users see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AppState {
    /// It needs an executor.
    Waiting,
    /// It has one.
    Running,
    /// It exited with status 0.
    Finished,
    /// It ended in any other way, by itself.
    Failed,
    /// It was killed on request.
    Killed,
}

impl AppState {
    /// Whether the state is final.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Application {
    /// It also gives its place in the queue.
    pub id: AppId,
    pub spec: AppSpec,
    pub workload: Workload,
    pub state: AppState,
    /// As it was when the workload was last reconciled. Not stored.
    pub need: Need,
    /// Whether room is being cleared for it. Not stored, since its claim is.
    pub has_claim: bool,
    /// Who asked for it to end, if anyone has.
    pub killed_by: Option<User>,
    /// Who has held it, if it is held. It then starts nothing more.
    pub held_by: Option<User>,
    /// Those that are not met yet.
    pub dependencies: Box<[Dependency]>,
    /// Every executor that it has had, in the order of their indexes, less those that are `dropped`.
    pub executors: Vec<Executor>,
    /// Only a server has any.
    pub dropped: Option<Box<DroppedAttempts>>,
    pub submitted_at: Timestamp,
    /// When its first executor was placed.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Its one result, set when it ends and never changed.
    pub exit: Option<Exit>,
}

impl Application {
    pub fn new(id: AppId, spec: AppSpec, submitted_at: Timestamp) -> Self {
        Self {
            id,
            workload: Workload::new(&spec.demand),
            spec,
            state: AppState::Waiting,
            need: Need::Nothing,
            has_claim: false,
            killed_by: None,
            held_by: None,
            dependencies: Box::default(),
            executors: Vec::new(),
            dropped: None,
            submitted_at,
            started_at: None,
            ended_at: None,
            exit: None,
        }
    }

    /// Its state as a gang, if it is a gang or a command.
    pub fn gang(&self) -> Option<&Gang> {
        if let Workload::Gang(gang) = &self.workload { Some(gang) } else { None }
    }

    /// The commands of a sweep come one after another with equal requests, which are much of a long queue's memory.
    pub(super) fn share_request_with(&mut self, other: &Self) {
        if let (Workload::Gang(gang), Demand::Gang { request, .. }) = (&mut self.workload, &mut self.spec.demand)
            && let Some(theirs) = other.gang().filter(|theirs| theirs.request == gang.request)
        {
            (gang.request, *request) = (theirs.request.clone(), theirs.request.clone());
        }
    }

    /// Whether it has ended and has no executor left, so that it will never change again.
    pub fn is_complete(&self) -> bool {
        self.state.has_ended() && self.live_executors().next().is_none()
    }

    /// Its stages and their state, if it is a job.
    pub fn job(&self) -> Option<(&Job, &Progress)> {
        if let Workload::Job(run) = &self.workload { Some((&run.job, &run.progress)) } else { None }
    }

    /// What its driver asks for, if it is driven.
    pub fn driving(&self) -> Option<&Driving> {
        if let Workload::Driven(driving) = &self.workload { Some(driving) } else { None }
    }

    /// Whether it gives its devices up between tasks when others are due them.
    pub(crate) fn can_make_way(&self) -> bool {
        match self.workload {
            Workload::Job(_) => true,
            Workload::Gang(_) | Workload::Driven(_) => false,
        }
    }

    /// Whether the executor's command may be started. Only members of a gang have to wait, for rank 0.
    pub fn is_cleared_to_start(&self, index: u32) -> bool {
        self.workload.is_cleared_to_start(&self.executors, index - self.first_index())
    }

    /// Who has held it, if that is not its owner. Only an administrator can.
    pub fn held_by_other(&self) -> Option<&User> {
        self.held_by.as_ref().filter(|holder| **holder != self.spec.user)
    }

    /// Those of a job, or of one of its stages. While the job runs, a stage's gang counts as one running task.
    pub fn task_counts(&self, stage: Option<usize>) -> TaskCounts {
        let Some((job, progress)) = self.job() else { return TaskCounts::default() };
        let stages = stage.map_or(&progress.stages[..], |stage| &progress.stages[stage..=stage]);
        let gangs = stages.iter().flat_map(|ours| &ours.gang).filter(|gang| !gang.has_ended);
        let running_gangs = if self.state == AppState::Running { gangs.count() as u64 } else { 0 };
        let counts = progress.counts(job, stage);
        TaskCounts { running: counts.running + running_gangs, ..counts }
    }

    /// Why this executor, which is to stop, gets its command's stop signal in place of TERM, if it does.
    pub fn graceful_stop(&self, index: u32) -> Option<Cause> {
        let position = self.position(index)?;
        // The members of a gang reach their time limit together, and the slowest may be the one that saves.
        let has_timed_out = |gang: &Gang| {
            let members = gang.attempts(&self.executors).nth((position / gang.size) as usize).unwrap_or_default();
            members.iter().any(|member| member.cause == Some(Cause::TimeLimit))
        };
        match self.executors[position as usize].cause {
            _ if self.killed_by.is_some() => None,
            cause @ Some(Cause::Requeued | Cause::Preempted) => cause,
            Some(Cause::Released) if self.gang().is_some_and(has_timed_out) => Some(Cause::TimeLimit),
            _ => None,
        }
    }

    /// When the present attempt of a command or a gang began to run, or else its first executor. None unless it runs.
    pub fn running_since(&self) -> Option<Timestamp> {
        match self.gang() {
            _ if self.state != AppState::Running => None,
            Some(gang) => gang.attempts(&self.executors).next_back()?.iter().map(Executor::running_since).max(),
            None => self.started_at,
        }
    }

    /// When the time limit of a running command or gang runs out.
    pub fn deadline(&self) -> Option<Timestamp> {
        Some(self.running_since()?.after(self.spec.time_limit?)).filter(|_| self.preparing().is_none())
    }

    /// What a worker is doing for it, if it holds a grant and its work has yet to start.
    pub fn preparing(&self) -> Option<&str> {
        match &self.workload {
            Workload::Gang(gang) => gang.attempts(&self.executors).next_back()?.iter().find_map(Executor::preparing),
            Workload::Job(_) if self.executors_with_tasks().any(|(_, tasks)| !tasks.running.is_empty()) => None,
            Workload::Job(_) => self.executors_with_tasks().find_map(|(executor, _)| executor.preparing()),
            Workload::Driven(_) => None,
        }
    }

    /// `rank` is the executor's place among those that are launched together.
    pub(crate) fn port_need(&self, rank: usize, purpose: &Purpose) -> PortNeed {
        match (purpose, self.job()) {
            (Purpose::Tasks(slots), Some((job, _))) => slots.port_need(job),
            _ => PortNeed::exactly(
                usize::from(self.spec.ports) + usize::from(rank == 0 && self.spec.has_rendezvous_port),
            ),
        }
    }

    /// The applications that run the gangs of its stages, and have not ended.
    pub fn stage_gangs(&self) -> impl Iterator<Item = &AppId> {
        self.job().into_iter().flat_map(|(_, progress)| progress.live_gangs())
    }

    pub(crate) fn work_key(&self, index: u32) -> WorkKey {
        self.workload.work_key(&self.id, &self.spec, index)
    }

    /// The executors that hold a grant, with their ids.
    pub(crate) fn live_executors(&self) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        let live = self.indexed_executors().filter(|(_, executor)| executor.is_live());
        live.map(|(index, executor)| (ExecutorId { app: self.id.clone(), index }, executor))
    }

    /// For a job, its live executors.
    pub(crate) fn executors_with_tasks(&self) -> impl Iterator<Item = (&Executor, &Assignment)> {
        let assignments = self.job().into_iter().flat_map(|(_, progress)| &progress.assignments);
        assignments.map(|(index, assignment)| (&self.executors[*index as usize], assignment))
    }

    pub(crate) fn view<'a>(&'a self, cx: Context<'a>) -> AppView<'a> {
        AppView {
            cx,
            id: &self.id,
            spec: &self.spec,
            is_killed: self.killed_by.is_some(),
            is_held: self.held_by.is_some(),
            executors: &self.executors,
        }
    }

    /// Lets its workload change it, and returns what that asks of the cluster.
    pub(crate) fn step<T>(
        &mut self,
        cx: Context<'_>,
        change: impl FnOnce(&mut Workload, &mut Step<'_>) -> T,
    ) -> (T, Vec<Action>) {
        let (is_killed, is_held) = (self.killed_by.is_some(), self.held_by.is_some());
        let mut step = Step {
            cx,
            id: &self.id,
            spec: &self.spec,
            is_killed,
            is_held,
            executors: &mut self.executors,
            actions: Vec::new(),
        };
        (change(&mut self.workload, &mut step), step.actions)
    }

    pub(super) fn set_status(&mut self, now: Timestamp, status: Status) {
        (self.state, self.need) = match status {
            Status::Waiting(need) => (AppState::Waiting, need),
            Status::Running(need) => (AppState::Running, need),
            Status::Ended(exit) => {
                // A kill that comes while a driven application is ending already changes nothing.
                if self.driving().is_some() && exit != Exit::Cancelled {
                    self.killed_by = None;
                } else if self.driving().is_some() {
                    // Its driver may say so itself.
                    self.killed_by.get_or_insert_with(|| self.spec.user.clone());
                }
                let state = match exit {
                    _ if self.killed_by.is_some() => AppState::Killed,
                    Exit::Code(0) => AppState::Finished,
                    _ => AppState::Failed,
                };
                (self.ended_at, self.exit) = (Some(now), Some(exit));
                (state, Need::Nothing)
            }
        };
    }
}
