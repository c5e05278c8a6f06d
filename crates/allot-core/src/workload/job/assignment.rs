//! What passes between the master and an executor that runs tasks: numbered orders down, and reports up.
//!
//! An order is kept until the executor has heard it. Reports are stretches of a file that the executor only appends to,
//! and the master stores how far it has read. So either side can start again from what it has stored.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::turnover::Turnover;
use crate::attempt::{Attempt, Exit};
use crate::placement::Devices;
use crate::resources::Grant;
use crate::time::Uptime;
use crate::workload::TaskSet;

/// What an executor is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    /// From now on its tasks are of this stage. It has no other tasks at that point.
    Begin(usize),
    /// Run at most this many tasks at once, and give back what those do not need.
    Keep(u32),
    /// Run these tasks.
    Run(TaskSet, Attempt),
    /// Give back those of these tasks that have not started.
    Recall(TaskSet),
    /// Give these tasks back, after stopping those that run.
    Kill(TaskSet),
    /// The same, but with their command's stop signal.
    Preempt(TaskSet),
}

/// One attempt that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskFailure {
    /// Which task.
    pub task: u32,
    /// How it ended.
    pub exit: Exit,
    /// What it held.
    pub grant: Grant,
    /// The end of its stderr.
    pub stderr: String,
    /// For how long it ran.
    pub ran_for: Duration,
    /// Whether a process outlasted the grace period after TERM.
    pub needed_kill: bool,
}

impl TaskFailure {
    /// A failure of which nothing is known but how and where the task ended.
    pub fn new(task: u32, exit: Exit, grant: Grant) -> Self {
        Self { task, exit, grant, stderr: String::new(), ran_for: Duration::ZERO, needed_kill: false }
    }
}

/// What has happened in an executor.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskReport {
    /// The stretch of its results that this sums up.
    pub bytes: std::ops::Range<u64>,
    /// How many orders it has heard in all, if that has changed.
    pub heard: u64,
    /// Tasks that have started and not ended, with their addresses.
    pub started: BTreeMap<u32, Grant>,
    /// Tasks that have succeeded.
    pub finished: TaskSet,
    /// The devices of those of them whose start no report has told.
    pub succeeded_on: Devices,
    /// Attempts that have failed.
    pub failures: Vec<TaskFailure>,
    /// Tasks that it has not run and will not run.
    pub returned: TaskSet,
    /// Its grant, if that has shrunk.
    pub kept: Option<Grant>,
    /// Whether it starts no more tasks, and ends when the running ones have.
    pub closing: bool,
    /// How much output it had stored by then.
    pub output_bytes: u64,
}

/// The master's record of one live executor's tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Assignment {
    /// The stage that it serves.
    pub stage: usize,
    /// How many tasks it may run at once.
    pub slots: u32,
    /// The tasks that it was granted and that have no result yet. No set is empty.
    pub tasks: BTreeMap<Attempt, TaskSet>,
    /// Those of them that are known to run.
    pub running: BTreeMap<u32, Grant>,
    /// How many orders it is known to have heard.
    pub heard: u64,
    /// The orders after those.
    pub orders: VecDeque<Order>,
    /// How many bytes of its results have been taken in.
    pub results_bytes: u64,
    /// Whether it starts no more tasks.
    pub closing: bool,
    /// The running tasks that it has been told to stop for other work.
    pub preempted: TaskSet,
    /// When it was last known to start a task. Need not be stored.
    pub last_start: Uptime,
    /// About how many results a report brings. Need not be stored.
    pub pace: u64,
    /// Need not be stored.
    pub turnover: Turnover,
    /// Until when it keeps idle slots for a later stage. Need not be stored.
    pub lingers_until: Option<Uptime>,
    /// Whether it has slots beyond a limit on running tasks that was lowered. Need not be stored.
    pub is_excess: bool,
}

impl Assignment {
    pub(crate) fn load(&self) -> u64 {
        self.tasks.values().map(TaskSet::len).sum()
    }

    pub(crate) fn idle(&self) -> u64 {
        u64::from(self.slots).saturating_sub(self.load())
    }

    /// Tasks that wait inside it for a slot.
    pub(crate) fn surplus(&self) -> u64 {
        self.load().saturating_sub(self.slots.into())
    }

    pub(crate) fn running_tasks(&self) -> TaskSet {
        self.running.keys().copied().collect()
    }

    /// Takes these tasks from it, as far as it has them.
    pub(crate) fn remove(&mut self, tasks: &TaskSet) -> Vec<(Attempt, TaskSet)> {
        let taken = self.tasks.iter_mut().map(|(attempt, ours)| (attempt, ours.extract(tasks)));
        let taken = taken.filter(|(_, tasks)| !tasks.is_empty()).map(|(it, tasks)| (it.clone(), tasks)).collect();
        self.tasks.retain(|_, ours| !ours.is_empty());
        self.running.retain(|task, _| !tasks.contains(*task));
        self.preempted.extract(tasks);
        taken
    }

    /// Its tasks that are not known to run.
    pub(crate) fn unstarted(&self) -> TaskSet {
        let mut tasks = TaskSet::default();
        for more in self.tasks.values() {
            tasks.add(more);
        }
        tasks.extract(&self.running_tasks());
        tasks
    }
}
