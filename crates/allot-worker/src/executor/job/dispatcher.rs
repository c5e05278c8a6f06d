//! What an executor of a job decides: it carries out the master's orders, gives each task its addresses, and says what
//! has become of each. It needs neither daemon to get through the tasks that it has been granted.
//!
//! Processes and files are the caller's business, so the simulator runs this as it is.

use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::time::Duration;

use allot_core::{Exit, Grant, Inventory, ResourceProfile, TaskFailure, TaskPool, TaskReport, TaskSet};
use allot_proto::executor::v1::{SlotResult, SlotTask};
use allot_proto::v1::{Order, StageOrder, order};

use super::backlog::Backlog;

struct Running {
    failures: u32,
    grant: Grant,
    /// Whether it is given back once it has been stopped.
    is_killed: bool,
}

/// One executor's tasks.
pub struct TaskDispatcher {
    worker: String,
    grant: Grant,
    /// Describes the devices of the grant.
    known: Inventory,
    pool: TaskPool,
    /// Those of the grant that no task has, with the longest unused first.
    free_ports: VecDeque<u16>,
    stage: (StageOrder, ResourceProfile),
    slots: u32,
    heard: u64,
    backlog: Backlog,
    /// How long that was after the latest order, if the order brought tasks and none has failed since.
    stocked: Option<usize>,
    running: BTreeMap<u32, Running>,
    to_stop: Vec<u32>,
    /// Tasks that have failed here with no retry left.
    failed: u64,
    /// What has yet to be written down.
    news: TaskReport,
    /// What tasks held whose slot process died. It is kept to the end.
    stranded: Vec<Grant>,
    /// Once this is set, nothing more is started.
    exit: Option<Exit>,
    is_stopping: bool,
    leaves_when_idle: bool,
    /// Whether a task that was stopped with the executor had to be sent KILL.
    needed_kill: bool,
}

impl TaskDispatcher {
    /// It has no slots until it is given some.
    pub fn new(worker: &str, grant: Grant, known: Inventory) -> Self {
        Self {
            worker: worker.into(),
            pool: TaskPool::new(&grant),
            free_ports: grant.ports.iter().copied().collect(),
            grant,
            known,
            stage: Default::default(),
            slots: 0,
            heard: 0,
            backlog: Backlog::default(),
            stocked: None,
            running: BTreeMap::new(),
            to_stop: Vec::new(),
            failed: 0,
            news: TaskReport::default(),
            stranded: Vec::new(),
            exit: None,
            is_stopping: false,
            leaves_when_idle: false,
            needed_kill: false,
        }
    }

    /// How it ends, once it has nothing more to do.
    pub fn result(&self) -> Option<Exit> {
        self.exit.clone().filter(|_| self.running.is_empty())
    }

    /// The stage that it serves.
    pub fn stage(&self) -> &StageOrder {
        &self.stage.0
    }

    /// None once it starts nothing more.
    pub(crate) fn open_slots(&self) -> Option<u32> {
        self.exit.is_none().then_some(self.slots)
    }

    pub(crate) fn idle_slots(&self) -> usize {
        (self.slots as usize).saturating_sub(self.running.len())
    }

    /// Whether the master has nothing to do about its news: tasks succeed, and there are plenty more.
    pub(crate) fn is_calm(&self) -> bool {
        self.exit.is_none() && self.stocked.is_some_and(|stocked| self.backlog.len() > stocked / 2)
    }

    /// The caller is to stop the running tasks.
    pub fn stop(&mut self, exit: Exit) {
        self.exit.get_or_insert(exit);
        self.is_stopping = true;
    }

    /// The executor was sent TERM. What this cuts short is lost, even if the executor was closing for another reason.
    pub(crate) fn interrupt(&mut self, lost: Exit) {
        if !self.is_stopping && !self.running.is_empty() {
            self.exit = None;
        }
        // This tells the master that the other tasks have not started, so that they keep their attempt numbers.
        self.news.closing |= !self.is_stopping;
        self.stop(lost);
    }

    pub(crate) fn needed_kill(&self) -> bool {
        self.needed_kill
    }

    /// Lets the running tasks finish, and then ends in this way.
    pub(crate) fn close(&mut self, exit: Exit) {
        self.news.closing |= self.exit.is_none();
        self.exit.get_or_insert(exit);
    }

    /// Lets the running tasks finish, and leaves the rest to be run elsewhere.
    pub fn retire(&mut self) {
        self.close(Exit::Cancelled);
    }

    fn want_of_space(&self, error: &io::Error) -> String {
        format!("worker {} cannot record results: {error}; free some space there", self.worker)
    }

    /// There would be no room for the result of another task.
    pub(crate) fn close_for_want_of_space(&mut self, error: &io::Error) {
        self.close(Exit::NotStarted(self.want_of_space(error)));
    }

    pub(crate) fn leave_when_idle(&mut self) {
        self.leaves_when_idle = true;
    }

    /// `journal` must make a note of a grant that has shrunk.
    pub fn apply_order(&mut self, order: Order, journal: impl FnOnce(&Grant) -> io::Result<()>) {
        self.leaves_when_idle = false;
        if order.number != self.heard {
            return;
        }
        self.heard += 1;
        self.news.heard = self.heard;
        let brings_tasks = matches!(order.kind, Some(order::Kind::Run(_)));
        if let Err(error) = self.carry_out(order.kind, journal) {
            let reason = format!("its executor on worker {} cannot carry out the master's order: {error}", self.worker);
            self.close(Exit::Failed(reason));
        }
        self.stocked = brings_tasks.then(|| self.backlog.len());
    }

    fn carry_out(
        &mut self,
        kind: Option<order::Kind>,
        journal: impl FnOnce(&Grant) -> io::Result<()>,
    ) -> Result<(), Box<dyn Error>> {
        match kind.ok_or("the order is from a later release")? {
            // Its running tasks may go on for long.
            order::Kind::Kill(tasks) => self.kill(&tasks.parse()?),
            _ if self.exit.is_some() => {}
            order::Kind::Begin(stage) => {
                self.stage = (stage.clone(), stage.profile.unwrap_or_default().try_into()?);
                self.renew_pool();
            }
            order::Kind::Keep(slots) => self.keep(slots, journal)?,
            order::Kind::Run(tasks) => self.backlog.add(tasks)?,
            order::Kind::Recall(tasks) => self.news.returned.add(&self.backlog.recall(&tasks.parse()?)),
        }
        Ok(())
    }

    fn kill(&mut self, tasks: &TaskSet) {
        self.news.returned.add(&self.backlog.recall(tasks));
        for (task, running) in self.running.iter_mut().filter(|(task, _)| tasks.contains(**task)) {
            running.is_killed = true;
            self.to_stop.push(*task);
        }
    }

    /// The running tasks that have been killed since this was last asked. The caller is to stop them.
    pub fn take_killed(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.to_stop)
    }

    fn renew_pool(&mut self) {
        self.pool = self.stage.1.pool(&self.grant, &self.known).beside(self.running.values().map(|task| &task.grant));
    }

    fn keep(&mut self, slots: u32, journal: impl FnOnce(&Grant) -> io::Result<()>) -> io::Result<()> {
        self.slots = slots;
        let busy = self.running.values().map(|task| &task.grant);
        let kept = self.stage.1.shrink((&self.grant, &self.known), busy.chain(&self.stranded), slots);
        if kept != self.grant {
            // The journal comes first: a restarted worker must never count as held what the master has given away.
            journal(&kept)?;
            (self.grant, self.news.kept) = (kept.clone(), Some(kept));
            self.renew_pool();
        }
        Ok(())
    }

    /// A task to start now, if there is one with a slot and addresses. It counts as running from here on.
    pub fn next_task(&mut self) -> Option<SlotTask> {
        if self.exit.is_some() || self.idle_slots() == 0 || self.stage.0.stop_after.is_some_and(|it| self.failed >= it)
        {
            return None;
        }
        let next = self.backlog.first()?;
        let ports = self.stage.0.command.as_ref().map_or(0, |command| command.ports.len());
        if self.free_ports.len() < ports && !self.running.is_empty() {
            return None;
        }
        let grant = self.pool.acquire_preferring(&self.stage.1.task().resources, |name, address| {
            next.avoid.iter().any(|it| (&it.0, &it.1) == (name, address))
        });
        if grant.is_none() && self.running.is_empty() {
            // Its devices are not what the master took them for.
            self.retire();
        }
        let grant = Grant { ports: self.free_ports.drain(..ports.min(self.free_ports.len())).collect(), ..grant? };
        let (task, waiting) = self.backlog.pop()?;
        let order = SlotTask { task, entry: waiting.entry, attempt: waiting.attempt, grant: Some((&grant).into()) };
        self.news.started.insert(task, grant.clone());
        self.running.insert(task, Running { failures: waiting.failures, grant, is_killed: false });
        Some(order)
    }

    /// No process could be made for the task.
    pub(crate) fn give_back(&mut self, task: u32, error: &io::Error) {
        if let Some(running) = self.running.remove(&task) {
            self.pool.release(&running.grant);
        }
        self.news.started.remove(&task);
        self.close_for_want_of_processes(error);
    }

    pub(crate) fn close_for_want_of_processes(&mut self, error: &io::Error) {
        let way_out = "raise its limits, or run fewer tasks at a time";
        self.close(Exit::NotStarted(format!(
            "worker {} cannot start another process: {error}; {way_out}",
            self.worker
        )));
    }

    /// What the task's slot process left behind has come to the executor. Only an empty executor proves all of that
    /// gone, so its addresses go to no other task.
    pub fn lose_slot(&mut self, task: u32, ran_for: Duration) {
        self.stranded.extend(self.running.get(&task).map(|it| it.grant.clone()));
        let reason = format!("the process that watched it on worker {} died, so it was stopped", self.worker);
        self.close(Exit::Failed(reason.clone()));
        let (exit, ran_ms) = (Some(Exit::Failed(reason).into()), ran_for.as_millis() as u64);
        self.conclude(task, SlotResult { exit, ran_ms, was_stopped: true, ..Default::default() });
    }

    /// The task's last process is gone.
    pub fn conclude(&mut self, task: u32, result: SlotResult) {
        let Some(Running { failures, grant, is_killed }) = self.running.remove(&task) else { return };
        self.pool.release(&grant);
        self.free_ports.extend(&grant.ports);
        match Exit::from(result.exit.unwrap_or_default()) {
            // The master knows from the executor's own end what becomes of it.
            _ if self.is_stopping && result.was_stopped => self.needed_kill |= result.needed_kill,
            _ if is_killed && result.was_stopped => self.news.returned.insert(task),
            Exit::Code(0) if !result.was_stopped => self.news.finished.insert(task),
            exit @ Exit::NotStarted(_) if result.affects_all_tasks => {
                self.news.returned.insert(task);
                self.close(exit);
            }
            exit => {
                let exit = if exit == Exit::Code(0) { Exit::Failed("it was told to end early".into()) } else { exit };
                self.stocked = None;
                self.failed += u64::from(failures >= self.stage.0.retries);
                let stderr = String::from_utf8_lossy(&result.stderr).into();
                let (ran_for, needed_kill) = (Duration::from_millis(result.ran_ms), result.needed_kill);
                self.news.failures.push(TaskFailure { task, exit, grant, stderr, ran_for, needed_kill });
            }
        }
    }

    /// Comes after every task has been started that can be. An executor that is closing gives back what is idle.
    pub fn release_idle(&mut self, journal: impl FnOnce(&Grant) -> io::Result<()>) {
        if self.leaves_when_idle && self.running.is_empty() {
            self.stop(Exit::Cancelled);
        } else if self.exit.is_some() && !self.is_stopping && !self.running.is_empty() {
            // If the journal cannot be written, everything stays held.
            let _ = self.keep(0, journal);
        }
    }

    /// Hands what is new to `append`. What that cannot take is kept for the next try.
    pub fn write_report(&mut self, output_bytes: u64, append: impl FnOnce(&TaskReport) -> io::Result<()>) {
        if self.news != TaskReport::default() {
            self.news.output_bytes = output_bytes;
            match append(&self.news) {
                Ok(()) => self.news = TaskReport::default(),
                Err(error) => self.close(Exit::Failed(self.want_of_space(&error))),
            }
        }
    }
}
