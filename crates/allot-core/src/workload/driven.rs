//! Applications whose executors are asked for by a driver: Spark's, or any other client.
//!
//! Its executors follow its driver's targets. It ends when its driver says so, is gone, or gets no executor that works.

mod placing;
mod preempting;
mod services;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::placing::Spread;
pub(crate) use self::services::is_service;
pub use self::services::service_of;
use crate::Uptime;
use crate::attempt::{Attempt, Cause, Executor, Exit, Next, Processes};
use crate::ids::AppId;
use crate::pauses::{Verdict, WorkKey};
use crate::placement::{DrivenDemand, devices_in};
use crate::policy::Policy;
use crate::workload::{Action, AppView, Blocked, Need, Status, Step};

/// What a driver says. Saying it again changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Directions {
    /// By profile id. A profile that is left out keeps its target.
    pub targets: BTreeMap<u32, DrivenDemand>,
    /// Executors that have come up and can take work.
    pub ready: Vec<u32>,
    /// Executors to end.
    pub stop: Vec<u32>,
    /// The application's result, if it is over.
    pub end: Option<Exit>,
    /// What only the driver knows about the application, in place of the last. With `end`, it is about that.
    pub remark: Option<String>,
    /// The executors that have no task, in place of the last such list.
    pub idle: Option<BTreeSet<u32>>,
}

/// The state of a driven application, besides its executors.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Driving {
    /// By profile id; 0 is the one that it was submitted with.
    pub targets: BTreeMap<u32, DrivenDemand>,
    /// The executors that have come up and are meant to go on.
    pub ready: BTreeSet<u32>,
    /// Executors that have failed since one was last up.
    pub failures: u32,
    /// The attempt numbers for the replacements of executors that have gone against the driver's will.
    pub replacements: Vec<u32>,
    /// The result that it will have once its executors are gone.
    pub ending: Option<Exit>,
    /// What its driver said of that result.
    pub ending_remark: String,
    /// What its driver last said of it. Not stored, since a driver says it again when it connects.
    pub remark: String,
    /// Executors that are started without it would only fail to reach it. Not stored.
    pub is_driver_connected: bool,
    /// The executors that its driver last said have no task. Not stored.
    pub idle: BTreeSet<u32>,
    /// When each executor that has been preempted is stopped, if its driver has not given it up by then. Not stored.
    pub decommission_deadlines: BTreeMap<u32, Uptime>,
}

fn key(id: &AppId) -> WorkKey {
    WorkKey::Stage(id.number(), 0)
}

/// The executors that count towards their driver's targets.
pub(crate) fn serving(executors: &[Executor]) -> impl Iterator<Item = &Executor> {
    executors.iter().filter(|executor| executor.cause.is_none() && !is_service(executor))
}

impl Driving {
    pub(super) fn new(first: DrivenDemand) -> Self {
        Self { targets: [(0, first)].into(), is_driver_connected: true, ..Self::default() }
    }

    fn stop(&mut self, step: &mut Step<'_>, index: u32, cause: Cause) {
        self.ready.remove(&index);
        step.stop(index, &key(step.id), cause);
    }

    fn expect_replacement(&mut self, executor: &Executor) {
        if !is_service(executor) {
            self.replacements.push(executor.attempt.saturating_add(executor.may_have_started().into()));
        }
    }

    /// Replaces the executors that depend on a service which has ended. Returns whether any had come up.
    fn replace_served(&mut self, step: &mut Step<'_>, service: u32) -> bool {
        let mut was_any_ready = false;
        for index in services::served_by(step.executors, service).collect::<Vec<_>>() {
            let executor = &step.executors[index as usize];
            if executor.is_wanted() {
                was_any_ready |= self.ready.contains(&index);
                self.expect_replacement(executor);
                self.stop(step, index, Cause::Requeued);
            }
        }
        was_any_ready
    }

    pub(crate) fn direct(&mut self, step: &mut Step<'_>, directions: Directions) {
        let Directions { targets, ready, stop, end, remark, idle } = directions;
        if let Some(idle) = idle {
            self.idle = idle;
        }
        self.is_driver_connected = true;
        for index in ready {
            if let Some(executor) = step.executors.get(index as usize).filter(|executor| executor.is_wanted())
                && self.ready.insert(index)
            {
                self.failures = 0;
                step.act(Action::Judge(index, key(step.id), Verdict::Worked(devices_in(&executor.grant))));
            }
        }
        for index in stop {
            if (index as usize) < step.executors.len() {
                self.stop(step, index, Cause::Released);
            }
        }
        self.targets.extend(targets);
        self.targets.retain(|profile, demand| *profile == 0 || demand.max_executors != Some(0));
        match (&self.ending, end) {
            (None, Some(exit)) => (self.ending, self.ending_remark) = (Some(exit), remark.unwrap_or_default()),
            (None, None) => self.remark = remark.unwrap_or_else(|| std::mem::take(&mut self.remark)),
            (Some(_), _) => {}
        }
    }

    /// What follows the loss of an executor. Spark replaces them for as long as it runs, so their past does not count.
    fn after_loss(app: AppView<'_>, executor: &Executor, processes: Processes) -> Next {
        app.retry_policy(0).next(&Attempt::default(), &executor.ending(processes), |_| true)
    }

    pub(super) fn executor_ended(&mut self, step: &mut Step<'_>, index: u32) {
        let has_served = is_service(&step.executors[index as usize]) && self.replace_served(step, index);
        let (executor, was_ready) = (&step.executors[index as usize], self.ready.remove(&index) || has_served);
        let ending = executor.ending(Processes::Gone);
        let verdict = match ending.cause {
            Cause::Superseded
            | Cause::Requeued
            | Cause::Preempted
            | Cause::Killed
            | Cause::Released
            | Cause::Drained => return,
            Cause::Lost => {
                if let Next::Finish(exit) = Self::after_loss(step.view(), executor, Processes::Gone) {
                    self.ending.get_or_insert(exit);
                }
                None
            }
            Cause::HandedBack => Verdict::of(&ending, || false),
            Cause::Exited | Cause::TimeLimit | Cause::Unhealthy | Cause::FailedToStart => {
                // What fails beside executors that work must not be held against it when those leave.
                let counts = self.ready.is_empty() && !(was_ready && executor.has_succeeded());
                self.failures = self.failures.saturating_add(counts.into());
                let may_wait = !counts || step.cx.policy.max_executor_retries.is_none();
                (!was_ready).then(|| Verdict::CouldNotStart { reason: ending.exit.to_string(), may_wait })
            }
        };
        self.expect_replacement(executor);
        if let Some(verdict) = verdict {
            step.act(Action::Judge(index, key(step.id), verdict));
        }
    }

    pub(super) fn requeue(&mut self, step: &mut Step<'_>) {
        let app = step.view();
        let wanted = (0..app.executors.len() as u32).filter(|index| app.executor(*index).is_wanted());
        let (lost, others): (Vec<_>, Vec<_>) =
            wanted.partition(|index| app.out_of_reach(app.executor(*index)).is_some());
        let (stopped, cause) = if lost.is_empty() { (others, Cause::Requeued) } else { (lost, Cause::Superseded) };
        for index in stopped {
            self.expect_replacement(&step.executors[index as usize]);
            self.stop(step, index, cause);
        }
        step.act(Action::LiftPauses(key(step.id)));
    }

    /// Whether so many executors have failed in a row that no more are started.
    pub(crate) fn has_failed_too_often(&self, policy: &Policy) -> bool {
        let limit = policy.max_executor_retries;
        self.ready.is_empty() && self.failures > 0 && limit.is_some_and(|limit| self.failures >= limit)
    }

    fn why_executors_fail(app: AppView<'_>) -> Option<Exit> {
        let has_failed = |executor: &Executor| {
            matches!(executor.cause, Some(Cause::Exited | Cause::TimeLimit | Cause::Unhealthy | Cause::FailedToStart))
        };
        let index = app.executors.iter().rposition(has_failed)?;
        let (worker, exit) = (&app.executors[index].worker, app.executors[index].exit()?);
        let log = match exit {
            Exit::NotStarted(_) | Exit::Failed(_) => String::new(),
            _ => format!("; see `allot logs {} --executor {index}`", app.id),
        };
        Some(Exit::Failed(format!(
            "its executors keep failing (spark.deploy.maxExecutorRetries); the last, on {worker}: {exit}{log}"
        )))
    }

    /// Returns whether it waits for a worker. A driver cannot tell a stopped worker from a lost one, so neither does this.
    fn watch_lost_executors(&mut self, step: &mut Step<'_>) -> bool {
        let mut is_awaiting = false;
        for index in 0..step.executors.len() as u32 {
            let executor = &step.executors[index as usize];
            if !executor.is_wanted() || step.view().out_of_reach(executor).is_none() {
                continue;
            }
            let cause = match Self::after_loss(step.view(), executor, Processes::OnLostWorker) {
                Next::AwaitWorker => {
                    is_awaiting = true;
                    continue;
                }
                Next::RunAgain(_) => {
                    self.expect_replacement(executor);
                    Cause::Superseded
                }
                Next::Finish(exit) => {
                    self.ending.get_or_insert(exit);
                    Cause::Lost
                }
            };
            self.ready.remove(&index);
            step.give_up(index, &key(step.id), cause);
        }
        is_awaiting
    }

    pub(super) fn reconcile(&mut self, step: &mut Step<'_>) -> Status {
        let is_awaiting = self.watch_lost_executors(step);
        self.stop_overdue_victims(step);
        let (app, is_exhausted) = (step.view(), self.has_failed_too_often(step.cx.policy));
        if self.ending.is_none() && app.is_killed {
            self.ending = Some(Exit::Cancelled);
        } else if self.ending.is_none() && is_exhausted && serving(app.executors).next().is_none() {
            self.ending = Self::why_executors_fail(app);
        }
        if let Some(exit) = self.ending.clone() {
            return self.wind_down(step, exit);
        }
        let is_short =
            self.targets.iter().any(|(profile, demand)| Self::allowance(app, *profile, demand).allows(demand));
        if !is_short {
            self.replacements.clear();
        }
        let need = if !self.is_driver_connected {
            Need::Blocked(Blocked::DriverAway)
        } else if is_short && !is_exhausted {
            Need::Executors
        } else if is_awaiting {
            Need::Blocked(Blocked::AwaitingWorker)
        } else {
            Need::Nothing
        };
        let is_idle = !app.executors.is_empty() && !is_short;
        if is_idle || app.executors.iter().any(|it| it.is_wanted() && !is_service(it)) {
            Status::Running(need)
        } else {
            Status::Waiting(need)
        }
    }

    /// It ends when its workers say that its executors are gone. A lost worker is not waited for.
    fn wind_down(&mut self, step: &mut Step<'_>, exit: Exit) -> Status {
        let cause = if step.is_killed { Cause::Killed } else { Cause::Released };
        for index in 0..step.executors.len() as u32 {
            self.stop(step, index, cause);
        }
        let app = step.view();
        let is_awaited = |executor: &Executor| executor.is_live() && app.out_of_reach(executor).is_none();
        if app.executors.iter().any(is_awaited) { Status::Running(Need::Nothing) } else { Status::Ended(exit) }
    }
}
