//! The kinds of work. Each owns its state, reads the cluster through a [`Context`], and returns [`Action`]s.
//!
//! A workload takes in events as they come, and is *reconciled* before the next placement: that looks only at its
//! state and not at what changed, so a restarted master only has to reconcile everything once.

mod driven;
mod gang;
mod job;
mod parts;
mod spec;
mod step;

use std::collections::BTreeSet;

pub use self::driven::{Directions, Driving, service_of};
pub(crate) use self::driven::{Spread, is_service, serving};
pub(crate) use self::gang::MAX_GANG;
pub use self::gang::{Gang, deciding_rank};
pub use self::job::{
    Assignment, Failure, Job, JobError, JobRun, Order, Progress, Stage, StageGang, StageProgress, StageState,
    TaskCounts, TaskFailure, TaskReport, TaskSet, TaskSetError,
};
pub(crate) use self::job::{Growth, JobView, SHORT_TASK, TaskSlots};
pub(crate) use self::parts::{Activity, Part, RunningPart};
pub use self::spec::{AppSpec, Demand};
pub(crate) use self::step::{Action, AppView, Context, Entitlement, Step};
use crate::Cause;
use crate::attempt::{Executor, ExecutorState, Exit};
use crate::ids::{AppId, WorkerId};
use crate::pauses::WorkKey;
use crate::placement::{Avoid, DeviceKinds, DrivenDemand, Members};
use crate::resources::Request;
use crate::time::Uptime;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Workload {
    /// A command is a gang of one.
    Gang(Gang),
    Job(Box<JobRun>),
    Driven(Box<Driving>),
}

/// Why work that has not ended is not in the queue, although it lacks something.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocked {
    /// It failed at once, and pauses before its next attempt.
    BackingOff {
        until: Uptime,
    },
    /// Its first copy may still be running on a worker that is out of reach.
    AwaitingWorker,
    DriverAway,
    Held,
    /// Applications that it follows have yet to end.
    Dependencies,
}

/// What work that has not ended needs from the scheduler.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Need {
    #[default]
    Nothing,
    Executors,
    Blocked(Blocked),
}

/// What reconciling found.
#[derive(Debug)]
pub(crate) enum Status {
    Waiting(Need),
    Running(Need),
    Ended(Exit),
}

impl Status {
    /// The same for work that is held, which asks for no executors.
    pub(crate) fn held(self) -> Self {
        match self {
            Self::Waiting(Need::Executors) => Self::Waiting(Need::Blocked(Blocked::Held)),
            Self::Running(Need::Executors) => Self::Running(Need::Blocked(Blocked::Held)),
            other => other,
        }
    }
}

/// What queued work waits for.
pub(crate) struct Want {
    /// One executor.
    pub(crate) request: Request,
    /// How many must fit at once.
    pub(crate) least: u32,
    /// How many it could use.
    pub(crate) most: u64,
    /// Where it may not go.
    pub(crate) closed: Avoid,
    pub(crate) kinds: DeviceKinds,
}

impl Want {
    pub(crate) fn members(&self) -> Members<'_> {
        Members { request: &self.request, size: self.least }
    }
}

/// Executors to start together, or not at all.
#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) executors: Vec<Executor>,
    pub(crate) purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    /// The executors say all that there is to say.
    Plain,
    Tasks(TaskSlots),
}

/// How far one application's turn in a scheduling pass has come.
#[derive(Default)]
pub(crate) struct Turn {
    /// The stage or the profile that is next.
    position: usize,
    growth: Option<Growth>,
    spread: Option<Spread>,
}

impl Turn {
    /// Gives up the rest of what was planned for the present stage or profile.
    pub(crate) fn skip(&mut self) {
        (self.growth, self.spread) = (None, None);
    }
}

impl Workload {
    pub fn new(demand: &Demand) -> Self {
        match demand {
            Demand::Gang { request, size } => Self::Gang(Gang::new(request.clone(), *size)),
            Demand::Job(job) => Self::Job(JobRun { job: job.clone(), progress: Progress::new(job) }.into()),
            Demand::Driven(first) => Self::Driven(Driving::new(DrivenDemand::clone(first)).into()),
        }
    }

    /// Checks a stored workload against its executors, and sets what is not stored.
    pub(crate) fn restore(&mut self, executors: &[Executor]) -> Result<(), &'static str> {
        match self {
            Self::Gang(gang) => gang.check(executors),
            Self::Job(run) => run.check(executors),
            Self::Driven(driving) => {
                driving.is_driver_connected = false;
                Ok(())
            }
        }
    }

    /// The work that this live executor is counted under, for pauses.
    pub(crate) fn work_key(&self, id: &AppId, spec: &AppSpec, index: u32) -> WorkKey {
        match self {
            Self::Gang(gang) => gang.work_key(spec),
            Self::Job(run) => WorkKey::Stage(id.number(), run.progress.assignments[&index].stage),
            Self::Driven(_) => WorkKey::Stage(id.number(), 0),
        }
    }

    pub(crate) fn reconcile(&mut self, step: &mut Step<'_>) -> Status {
        match self {
            Self::Gang(gang) => gang.reconcile(step),
            Self::Job(run) => run.change(step).reconcile(),
            Self::Driven(driving) => driving.reconcile(step),
        }
    }

    pub(crate) fn want(&self, app: AppView<'_>) -> Option<Want> {
        match self {
            Self::Gang(gang) => Some(gang.want(app)),
            Self::Job(run) => run.view(app).want(),
            Self::Driven(driving) => driving.want(app),
        }
    }

    /// The same, with only as many executors as are sure to start if room is cleared for each.
    pub(crate) fn want_for_claim(&self, app: AppView<'_>) -> Option<Want> {
        match self {
            Self::Gang(gang) => Some(gang.want_for_claim(app)),
            Self::Job(run) => run.view(app).want_for_claim(),
            Self::Driven(driving) => driving.want_for_claim(app),
        }
    }

    /// What can be preempted of it now.
    pub(crate) fn running_parts(&self, app: AppView<'_>) -> Vec<RunningPart> {
        match self {
            _ if app.is_killed => Vec::new(),
            Self::Gang(gang) => Vec::from_iter(gang.running_part(app)),
            Self::Job(run) => run.view(app).running_parts(),
            Self::Driven(driving) => driving.running_parts(app),
        }
    }

    /// Stops one of its [running parts](Self::running_parts), which is then queued again.
    pub(crate) fn preempt(&mut self, step: &mut Step<'_>, part: Part) {
        match (self, part.executor()) {
            (Self::Gang(gang), _) => gang.stop_members(step, Cause::Preempted),
            (Self::Job(run), _) => run.change(step).preempt(part),
            (Self::Driven(_), Some(index)) => step.ask_to_leave(index, Cause::Preempted),
            (Self::Driven(_), None) => unreachable!("a driven application's parts are its executors"),
        }
    }

    /// The smallest executor of each kind that it may ask for.
    pub(crate) fn requests(&self) -> Vec<Request> {
        match self {
            Self::Gang(gang) => vec![Request::clone(&gang.request)],
            Self::Job(run) => run.job.stages().iter().map(|stage| stage.profile.smallest_executor()).collect(),
            Self::Driven(driving) => driving.targets.values().map(DrivenDemand::smallest_executor).collect(),
        }
    }

    /// What to launch next in this turn. If it is known that only `grown` workers can have room, those are tried first.
    pub(crate) fn plan(&self, app: AppView<'_>, turn: &mut Turn, grown: Option<&BTreeSet<WorkerId>>) -> Option<Launch> {
        match self {
            Self::Gang(gang) => gang.plan(app, turn, grown),
            Self::Job(run) => run.view(app).plan(turn, grown),
            Self::Driven(driving) => driving.plan(app, turn),
        }
    }

    /// The planned executors have been added, from index `first` on.
    pub(crate) fn launched(&mut self, step: &mut Step<'_>, first: u32, purpose: Purpose) {
        match (self, purpose) {
            (Self::Gang(gang), _) => gang.launched(step, first),
            (Self::Job(run), Purpose::Tasks(slots)) => run.change(step).launched(first, slots),
            (Self::Job(_), Purpose::Plain) => unreachable!("a job plans only slots for tasks"),
            (Self::Driven(driving), _) => driving.launched(step, first),
        }
    }

    /// Whether the executor's command may be started. Only members of a gang have to wait, for rank 0.
    pub(crate) fn is_cleared_to_start(&self, executors: &[Executor], index: u32) -> bool {
        match self {
            Self::Gang(gang) => gang.is_cleared_to_start(executors, index),
            Self::Job(_) | Self::Driven(_) => true,
        }
    }

    /// Its worker has reported the executor running.
    pub(crate) fn executor_started(&mut self, step: &mut Step<'_>, index: u32) {
        match self {
            Self::Gang(gang) => gang.start_the_others(step, index),
            Self::Job(_) | Self::Driven(_) => {}
        }
    }

    /// The executor's last process is gone. `was` is the state that it had until now.
    pub(crate) fn executor_ended(&mut self, step: &mut Step<'_>, index: u32, was: &ExecutorState) {
        match self {
            Self::Gang(gang) => gang.member_ended(step, index, was),
            Self::Job(run) => run.change(step).executor_ended(index),
            Self::Driven(driving) => driving.executor_ended(step, index),
        }
    }

    /// The executor's worker is draining, or a device of its is faulty.
    pub(crate) fn executor_unfit(&mut self, step: &mut Step<'_>, index: u32) {
        match self {
            // A gang goes on, and a job sees for itself that it is to start no more tasks there.
            Self::Gang(_) | Self::Job(_) => {}
            Self::Driven(_) => step.ask_to_leave(index, Cause::Drained),
        }
    }

    /// Its owner wants it run again. If it waits for a lost worker, only what is on lost workers is given up.
    pub(crate) fn requeue(&mut self, step: &mut Step<'_>) {
        match self {
            Self::Gang(gang) => gang.requeue(step),
            Self::Job(run) => run.change(step).requeue(),
            Self::Driven(driving) => driving.requeue(step),
        }
    }
}
