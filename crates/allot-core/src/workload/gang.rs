//! Gangs: commands that are placed all at once or not at all, and that stop together. A command is a gang of one.
//!
//! An attempt is as many executors in a row as the gang has members. A gang that waits holds nothing, so two can never
//! wait for each other. Rank 0 starts first, because only its worker can tell whether the gang's port is free.

mod placing;
mod replay;

use std::ops::Range;
use std::sync::Arc;

use super::{Activity, Part, RunningPart};
use crate::attempt::{
    Attempt, Cause, Ending, Executor, ExecutorState, Exit, FailedStarts, Next, Processes, RunAgain,
    WAIT_FOR_ANOTHER_PLACE,
};
use crate::pauses::{Verdict, WorkKey};
use crate::placement::{Avoid, Members};
use crate::resources::Request;
use crate::time::Uptime;
use crate::workload::{Action, AppSpec, AppView, Blocked, Need, Status, Step};

pub(crate) const MAX_GANG: u32 = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gang {
    /// What each member needs.
    pub request: Arc<Request>,
    pub size: u32,
    /// The attempt that is placed, or else the next.
    pub attempt: Attempt,
    /// Whether its last executors are that attempt's.
    pub is_placed: bool,
    /// The next attempt does not start before this. Not stored.
    not_before: Uptime,
    /// Until then, a retry waits for another place than where it failed. Not stored.
    avoids_until: Uptime,
}

/// The member whose end decides that of the attempt, unless all are doing well.
///
/// A loss comes before a failure, because the others notice a dead machine and fail long before the master does.
pub fn deciding_rank(members: &[Executor]) -> Option<usize> {
    let precedence = |member: &Executor| match member.cause? {
        _ if member.has_succeeded() => None,
        Cause::Superseded => Some(0),
        Cause::Killed | Cause::Requeued | Cause::Preempted => Some(1),
        Cause::Lost => Some(2),
        Cause::Exited | Cause::TimeLimit | Cause::Unhealthy | Cause::FailedToStart | Cause::HandedBack => Some(3),
        Cause::Released | Cause::Drained => Some(4),
    };
    let ranked = members.iter().enumerate().filter_map(|(rank, member)| Some((precedence(member)?, rank)));
    ranked.min().map(|(_, rank)| rank)
}

impl Gang {
    pub fn new(request: Arc<Request>, size: u32) -> Self {
        Self {
            request,
            size,
            attempt: Attempt::default(),
            is_placed: false,
            not_before: Uptime::ZERO,
            avoids_until: Uptime::ZERO,
        }
    }

    pub(super) fn check(&self, executors: &[Executor]) -> Result<(), &'static str> {
        let is_whole = self.size > 0 && executors.len().is_multiple_of(self.size as usize);
        if is_whole && !(self.is_placed && executors.is_empty()) {
            Ok(())
        } else {
            Err("its executors do not make whole gangs")
        }
    }

    /// Every attempt that has been placed, each in the order of its ranks.
    pub fn attempts<'a>(&self, executors: &'a [Executor]) -> std::slice::ChunksExact<'a, Executor> {
        executors.chunks_exact(self.size as usize)
    }

    /// Whether it has a past of its own, so that it may not fit where an equal request does.
    pub(crate) fn is_particular(&self) -> bool {
        !(self.attempt.avoid.is_empty() && self.attempt.failed_starts.0.is_empty())
    }

    pub(crate) fn work_key(&self, spec: &AppSpec) -> WorkKey {
        WorkKey::Commands(spec.user.clone(), spec.signature.with_resources_of(&self.request))
    }

    fn members(&self) -> Members<'_> {
        Members { request: &self.request, size: self.size }
    }

    fn could_start_without(&self, app: AppView<'_>, avoid: &Avoid) -> bool {
        app.could_start_without(self.members(), &self.work_key(app.spec), avoid)
    }

    /// The indices of the attempt that is placed.
    fn placed(&self, executors: &[Executor]) -> Range<u32> {
        let end = executors.len() as u32;
        end - if self.is_placed { self.size } else { 0 }..end
    }

    pub(super) fn stop_members(&self, step: &mut Step<'_>, cause: Cause) {
        let key = self.work_key(step.spec);
        for index in self.placed(step.executors) {
            step.stop(index, &key, cause);
        }
    }

    /// The members that are on lost workers, with what is known of them.
    fn out_of_reach(&self, app: AppView<'_>) -> Vec<(u32, Processes)> {
        self.placed(app.executors).filter_map(|index| Some((index, app.out_of_reach(app.executor(index))?))).collect()
    }

    pub(super) fn is_cleared_to_start(&self, executors: &[Executor], index: u32) -> bool {
        let first = &executors[(index - index % self.size) as usize];
        index.is_multiple_of(self.size) || first.state == ExecutorState::Running || first.has_succeeded()
    }

    pub(super) fn launched(&mut self, step: &mut Step<'_>, first: u32) {
        // An attempt on a lost worker is given up only now that there is room for another.
        if self.is_placed {
            let key = self.work_key(step.spec);
            for index in first - self.size..first {
                step.stop(index, &key, Cause::Superseded);
            }
            let ending = step.executors[first as usize - 1].ending(Processes::OnLostWorker);
            self.attempt = self.attempt.followed_by(&Ending { has_started: true, ..ending }, &RunAgain::default());
        }
        self.is_placed = true;
        for member in &mut step.executors[first as usize..] {
            member.attempt = self.attempt.number();
        }
        step.act(Action::Start(first));
    }

    /// Does nothing unless this is rank 0, and has just been seen to have started.
    pub(super) fn start_the_others(&self, step: &mut Step<'_>, index: u32) {
        if index.is_multiple_of(self.size) {
            for other in index + 1..index + self.size {
                if step.executors[other as usize].state == ExecutorState::Launching {
                    step.act(Action::Start(other));
                }
            }
        }
    }

    pub(super) fn member_ended(&mut self, step: &mut Step<'_>, index: u32, was: &ExecutorState) {
        if !self.placed(step.executors).contains(&index) {
            return;
        }
        let member = &mut step.executors[index as usize];
        if member.cause == Some(Cause::Released) && matches!(member.exit(), Some(Exit::Lost(_))) {
            member.cause = Some(Cause::Lost);
        }
        if *was == ExecutorState::Stopping {
            return;
        }
        let (key, member) = (self.work_key(step.spec), step.view().executor(index));
        let verdict = Verdict::of(&member.ending(Processes::Gone), || {
            step.view().has_room_when_idle(self.members(), &Avoid::workers([member.worker.clone()]))
        });
        if !member.has_succeeded() {
            self.stop_members(step, Cause::Released);
        } else if *was == ExecutorState::Launching {
            self.start_the_others(step, index);
        }
        if let Some(verdict) = verdict {
            step.act(Action::Judge(index, key, verdict));
        }
    }

    /// The whole attempt, unless some of it is failing or out of reach.
    pub(super) fn running_part(&self, app: AppView<'_>) -> Option<RunningPart> {
        let live =
            || self.placed(app.executors).map(|index| app.executor(index)).filter(|member| !member.has_succeeded());
        let ran_for = app.cx.now.wall.since(live().next()?.running_since());
        let grants =
            live().map(|member| app.can_be_preempted(member).then(|| (member.worker.clone(), member.grant.clone())));
        Some(RunningPart {
            part: Part::Gang,
            grants: grants.collect::<Option<_>>()?,
            ran_for,
            activity: Activity::Busy,
        })
    }

    pub(super) fn requeue(&mut self, step: &mut Step<'_>) {
        let key = self.work_key(step.spec);
        for (index, _) in self.out_of_reach(step.view()) {
            step.give_up(index, &key, Cause::Superseded);
        }
        self.stop_members(step, Cause::Requeued);
        if !self.is_placed {
            (self.not_before, self.avoids_until) = (Uptime::ZERO, Uptime::ZERO);
            self.attempt.failed_starts = FailedStarts::default();
            step.act(Action::LiftPauses(key));
        }
    }

    pub(super) fn reconcile(&mut self, step: &mut Step<'_>) -> Status {
        if step.is_killed {
            return self.wind_down(step);
        }
        if self.is_placed
            && let Some(status) = self.watch_attempt(step)
        {
            return status;
        }
        if step.cx.now.awake < self.not_before {
            step.act(Action::ReconcileAt(self.not_before));
            return Status::Waiting(Need::Blocked(Blocked::BackingOff { until: self.not_before }));
        }
        if step.cx.now.awake < self.avoids_until {
            step.act(Action::ReconcileAt(self.avoids_until));
        }
        if !self.attempt.failed_starts.exhausted().is_empty() {
            // Nothing else would tell it that the workers which it waits for are not coming back.
            step.act(Action::ReconcileAt(step.cx.now.awake + WAIT_FOR_ANOTHER_PLACE));
        }
        Status::Waiting(Need::Executors)
    }

    /// It ends when its workers say that its members are gone. A lost worker is not waited for.
    fn wind_down(&self, step: &mut Step<'_>) -> Status {
        self.stop_members(step, Cause::Killed);
        let app = step.view();
        let members = &app.executors[self.placed(app.executors).start as usize..];
        if members.iter().any(|member| member.is_live() && app.out_of_reach(member).is_none()) {
            return Status::Running(Need::Nothing);
        }
        Status::Ended(match members.get(deciding_rank(members).unwrap_or(0)) {
            None => Exit::Cancelled,
            Some(member) => member.exit().cloned().unwrap_or_else(|| {
                Exit::Lost(format!("worker {} is lost; it stops the command if it returns", member.worker))
            }),
        })
    }

    /// Deals with members on lost workers. Returns the status if the attempt cannot be closed because of them.
    fn watch_lost_members(&self, step: &mut Step<'_>) -> Option<Status> {
        let (key, lost) = (self.work_key(step.spec), self.out_of_reach(step.view()));
        let are_all_running = self.placed(step.executors).all(|index| step.executors[index as usize].is_wanted());
        let (mut is_awaiting, mut given_up) = (false, Vec::new());
        for &(index, processes) in &lost {
            let member = &step.executors[index as usize];
            if member.cause == Some(Cause::Superseded) {
                continue;
            }
            match step.view().retry_policy(step.spec.retries).next(&self.attempt, &member.ending(processes), |_| true) {
                Next::AwaitWorker => is_awaiting = true,
                Next::RunAgain(_) => given_up.push((index, Cause::Superseded)),
                Next::Finish(_) => given_up.push((index, Cause::Lost)),
            }
            // The others may have failed because this member vanished, unless it was left running on purpose.
            if member.cause == Some(Cause::Released) && processes == Processes::OnLostWorker {
                step.give_up(index, &key, Cause::Lost);
            }
        }
        if is_awaiting {
            return Some(Status::Running(Need::Blocked(Blocked::AwaitingWorker)));
        }
        let superseded = given_up.iter().filter(|(_, cause)| *cause == Cause::Superseded).count();
        if are_all_running && superseded == self.size as usize {
            // It goes on if its workers return before there is room elsewhere.
            return Some(Status::Waiting(Need::Executors));
        }
        for &(index, cause) in &given_up {
            step.give_up(index, &key, cause);
        }
        if !given_up.is_empty() {
            self.stop_members(step, Cause::Released);
        }
        None
    }

    /// Returns none if the attempt is over and another is to follow.
    fn watch_attempt(&mut self, step: &mut Step<'_>) -> Option<Status> {
        if let Some(status) = self.watch_lost_members(step) {
            return Some(status);
        }
        let app = step.view();
        let members = &app.executors[self.placed(app.executors).start as usize..];
        let is_awaited = |member: &Executor| {
            member.is_live() && member.cause != Some(Cause::Superseded) && app.out_of_reach(member).is_none()
        };
        if members.iter().any(is_awaited) {
            return Some(Status::Running(Need::Nothing));
        }
        let ending = ending_of(members);
        let could_start_without = |avoid: &Avoid| self.could_start_without(app, avoid);
        match app.retry_policy(app.spec.retries).next(&self.attempt, &ending, could_start_without) {
            Next::Finish(exit) => {
                if ending.cause == Cause::FailedToStart && self.attempt.starts == 0 {
                    // No worker can start it, so none is at fault.
                    step.act(Action::LiftPauses(self.work_key(step.spec)));
                }
                Some(Status::Ended(exit))
            }
            Next::AwaitWorker => Some(Status::Running(Need::Blocked(Blocked::AwaitingWorker))),
            Next::RunAgain(again) => {
                (self.attempt, self.is_placed) = (self.attempt.followed_by(&ending, &again), false);
                self.not_before = app.cx.now.awake + again.after;
                // A broken place is always the one that is free. Work that has run for long has more to lose by
                // giving its place up, so it waits only if the same work is seen to run elsewhere.
                let runs_elsewhere = app.cx.pauses.of(&self.work_key(app.spec)).running_on().next().is_some();
                if again.uses_retry && (ending.is_quick_failure() || runs_elsewhere) {
                    self.avoids_until = app.cx.now.awake + WAIT_FOR_ANOTHER_PLACE;
                }
                step.act(Action::Store);
                None
            }
        }
    }
}

/// The end of an attempt whose members have all ended or been given up.
fn ending_of(members: &[Executor]) -> Ending<'_> {
    let ending = members[deciding_rank(members).unwrap_or(0)].ending(Processes::Gone);
    Ending { has_started: members.iter().any(Executor::may_have_started), ..ending }
}
