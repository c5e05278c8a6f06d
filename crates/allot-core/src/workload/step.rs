//! What a workload may read, what it may change, and the actions through which it reaches everything else.

use crate::accounts::ResourceVector;
use crate::attempt::{Cause, Executor, ExecutorState, Processes, RetryPolicy};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::pauses::{Pauses, Verdict, WorkKey};
use crate::placement::{Avoid, Members, Placer};
use crate::policy::Policy;
use crate::resources::{Grant, Request};
use crate::time::{Moment, Uptime};
use crate::workers::{Availability, Presence, WorkerIndex};
use crate::workload::AppSpec;

/// What the scheduler allows one application at the moment.
pub(crate) trait Entitlement {
    /// Whether a job is to give up the slots of its executor with this index as their tasks end.
    fn must_leave(&self, index: u32, executor: &Executor) -> bool;
    /// Whether the worker is kept for other work. A job that may go on there starts only tasks that end in time.
    fn is_reserved_for_other(&self, worker: &WorkerId) -> bool;

    /// Whether its user's cap and its team's quota and limit have room for this as well.
    fn allows(&self, more: &ResourceVector) -> bool;

    /// How many of `room` slots a job may take in one go, if another user waits too.
    fn fair_slots(&self, slot: &Request, room: u64) -> Option<u64>;
}

/// The cluster, as one application may see it.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) now: Moment,
    pub(crate) policy: &'a Policy,
    pub(crate) placer: Placer<'a>,
    pub(crate) pauses: &'a Pauses,
    pub(crate) entitlement: &'a dyn Entitlement,
}

/// What a workload wants done outside its own application. The cluster does these in order.
///
/// A workload knows its executors by their positions in [`Application::executors`](crate::Application::executors).
#[derive(Debug)]
pub(crate) enum Action {
    /// Tell the worker to start this executor.
    Start(u32),
    /// Tell the worker to stop this executor, which served this work.
    Stop(u32, WorkKey),
    /// Send this executor its orders from this number on.
    SendOrders {
        executor: u32,
        first: u64,
    },
    /// Free all of this executor's grant but `kept`.
    Shrink {
        executor: u32,
        kept: Grant,
    },
    /// This executor serves other work from now on.
    Reassign {
        executor: u32,
        from: WorkKey,
        to: WorkKey,
    },
    /// Note what an attempt in this executor has shown about its place.
    Judge(u32, WorkKey, Verdict),
    LiftPauses(WorkKey),
    ReconcileAt(Uptime),
    /// Have the gang of this stage submitted.
    StartGang(usize),
    /// Kill the application that runs a stage's gang.
    KillGang(AppId),
    CountTaskFailure,
    /// This task has failed for good.
    StoreFailure {
        stage: usize,
        task: u32,
    },
    /// Store the application, although nothing else is to be done.
    Store,
}

/// One application in the cluster, to be read.
#[derive(Clone, Copy)]
pub(crate) struct AppView<'a> {
    pub(crate) cx: Context<'a>,
    pub(crate) id: &'a AppId,
    pub(crate) spec: &'a AppSpec,
    pub(crate) is_killed: bool,
    pub(crate) is_held: bool,
    pub(crate) executors: &'a [Executor],
}

impl<'a> AppView<'a> {
    pub(crate) fn workers(self) -> &'a WorkerIndex {
        self.cx.placer.workers
    }

    pub(crate) fn executor(self, index: u32) -> &'a Executor {
        &self.executors[index as usize]
    }

    /// Not for a server, whose executors have other positions than their indexes.
    pub(crate) fn executor_id(self, index: u32) -> ExecutorId {
        ExecutorId { app: self.id.clone(), index }
    }

    /// What is known of the processes of a live executor, if its worker is lost.
    pub(crate) fn out_of_reach(self, executor: &Executor) -> Option<Processes> {
        let worker = executor.is_live().then(|| self.workers().known(&executor.worker))?;
        let processes = if worker.is_stopped { Processes::OnStoppedWorker } else { Processes::OnLostWorker };
        (worker.presence == Presence::Lost).then_some(processes)
    }

    /// Whether the executor is meant to go on, and a stop would reach it now.
    pub(crate) fn can_be_preempted(self, executor: &Executor) -> bool {
        executor.is_wanted()
            && executor.cause.is_none()
            && self.workers().presence(&executor.worker) == Presence::Connected
    }

    /// Whether the workers in service would hold the members when idle, without these places.
    pub(crate) fn has_room_when_idle(self, members: Members<'_>, avoid: &Avoid) -> bool {
        members.idle_capacity(self.workers(), avoid, Availability::is_in_service).0 == members.size.into()
    }

    /// The same, with the workers that are worth waiting for: those that have only just gone, and those on which this
    /// work is known to start. A mistyped program does not wait for any other.
    pub(crate) fn could_start_without(self, members: Members<'_>, key: &WorkKey, avoid: &Avoid) -> bool {
        let pauses = self.cx.pauses.of(key);
        let counts = |worker: &Availability, id: &WorkerId| {
            worker.is_in_service()
                || pauses.has_started_on(id)
                || (!worker.is_closed && self.workers().known(id).is_expected_back(self.cx.now.wall))
        };
        self.has_room_when_idle(members, avoid)
            || members.idle_capacity_of(self.workers(), avoid, |_| true, counts).0 == members.size.into()
    }

    pub(crate) fn retry_policy(self, retries: u32) -> RetryPolicy {
        RetryPolicy {
            retries,
            retry_on: self.spec.retry_on,
            restart: self.spec.restart,
            on_worker_lost: self.spec.on_worker_lost,
        }
    }
}

/// One application while it changes. A workload may change its own executors, and only asks for the rest.
pub(crate) struct Step<'a> {
    pub(crate) cx: Context<'a>,
    pub(crate) id: &'a AppId,
    pub(crate) spec: &'a AppSpec,
    pub(crate) is_killed: bool,
    pub(crate) is_held: bool,
    pub(crate) executors: &'a mut [Executor],
    pub(crate) actions: Vec<Action>,
}

impl Step<'_> {
    pub(crate) fn view(&self) -> AppView<'_> {
        AppView {
            cx: self.cx,
            id: self.id,
            spec: self.spec,
            is_killed: self.is_killed,
            is_held: self.is_held,
            executors: self.executors,
        }
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Stops the executor, unless it has been told to stop or has ended.
    pub(crate) fn stop(&mut self, index: u32, key: &WorkKey, cause: Cause) {
        let executor = &mut self.executors[index as usize];
        if executor.is_wanted() {
            executor.state = ExecutorState::Stopping;
            executor.cause.get_or_insert(cause);
            self.act(Action::Stop(index, key.clone()));
        }
    }

    /// Stops a live executor on a lost worker. This cause takes the place of any that it has.
    pub(crate) fn give_up(&mut self, index: u32, key: &WorkKey, cause: Cause) {
        self.stop(index, key, cause);
        self.executors[index as usize].cause = Some(cause);
        self.act(Action::Store);
    }

    /// The executor goes on until it exits or its driver has it stopped.
    pub(crate) fn ask_to_leave(&mut self, index: u32, cause: Cause) {
        let executor = &mut self.executors[index as usize];
        if executor.is_wanted() {
            executor.cause.get_or_insert(cause);
        }
    }
}
