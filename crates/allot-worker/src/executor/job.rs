//! An executor's work when that is a job's tasks: the dispatcher decides, each task gets a slot process, and files get
//! the rest.

mod backlog;
pub(crate) mod dispatcher;
pub(crate) mod slot_process;
mod slots;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use allot_core::{Exit, Grant};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{SlotResult, Spec, StopKind, call, reply, slot_call, slot_reply};
use allot_proto::v1;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::dispatcher::TaskDispatcher;
use self::slots::{SlotId, Slots};
use super::base::{self, Base};
use super::control::Control;
use super::instructions::Instruction;
use super::launch::steps::first_step;
use super::process_tree;
use crate::disk::capped_log::CappedLog;
use crate::disk::executor_dir::{INCOMPLETE, RESULTS};
use crate::disk::journal::{ExecutorEnd, Journal};
use crate::disk::space::Space;
use crate::disk::task_log::TaskLog;
use crate::os::usage;

/// What slot processes have said is taken in together, up to this much, so that one write records it all.
const REPLIES_AT_ONCE: usize = 64;
/// Each report costs the master a commit, so while all goes well they are this far apart.
const CALM_REPORT_PAUSE: Duration = Duration::from_millis(100);
/// Room on the disk for the start and the failure of one task.
const RESULT_BYTES: u64 = 4096;
const SPACE_CHECK_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct RunningTask {
    stage: u32,
    task: u32,
    attempt: u32,
    started_at: Instant,
}

struct Tasks<'a> {
    dispatcher: TaskDispatcher,
    base: Base,
    control: &'a Control,
    slots: Slots,
    /// The task that each busy slot process has.
    busy: BTreeMap<SlotId, RunningTask>,
    /// The slot process that is preparing a stage, with that stage.
    preparing: Option<(SlotId, u32)>,
    /// The stage whose tasks can start at once.
    prepared: Option<u32>,
    results: CappedLog,
    log: TaskLog,
    /// Until then, only pressing news is announced.
    quiet_until: Instant,
    has_news: bool,
    check_space_at: Instant,
    /// For each stage, once they have been updated.
    time_limits_ms: Vec<u64>,
}

pub(crate) async fn serve(spec: &Spec, mut base: Base, control: Control) -> io::Result<()> {
    let (results, log) = (CappedLog::open(RESULTS, 0)?, TaskLog::open(spec.max_log_bytes)?);
    let grant = Grant::try_from(spec.grant.clone().unwrap_or_default()).map_err(io::Error::other)?;
    let known = spec.devices.clone().unwrap_or_default().try_into().map_err(io::Error::other)?;
    let (sender, mut calls) = mpsc::channel(1);
    let answer = async |call| match call {
        call::Kind::Order(_)
        | call::Kind::LeaveWhenIdle(_)
        | call::Kind::Retire(_)
        | call::Kind::DeviceMemory(_)
        | call::Kind::Signal(_)
        | call::Kind::TimeLimits(_)
        | call::Kind::Exec(_) => sender.send(call).await.ok().map(|()| reply::Kind::Heard(true)),
        _ => Some(reply::Kind::Refusal("this executor runs a job's tasks".into())),
    };
    base.begin()?;
    let mut dispatcher = TaskDispatcher::new(&spec.worker_id, grant, known);
    let _locks = base::join_device_locks(spec).map_err(|reason| dispatcher.stop(Exit::NotStarted(reason)));
    let tasks = Tasks {
        dispatcher,
        base,
        control: &control,
        slots: Slots::default(),
        busy: BTreeMap::new(),
        preparing: None,
        prepared: None,
        results,
        log,
        quiet_until: Instant::now(),
        has_news: false,
        check_space_at: Instant::now(),
        time_limits_ms: Vec::new(),
    };
    control.serve_during(tasks.run(&spec.worker_id, &mut calls), answer).await;
    Ok(())
}

fn note_kept(journal: &mut Journal) -> impl FnOnce(&Grant) -> io::Result<()> {
    |kept| journal.append(Event::Kept(kept.into()))
}

impl Tasks<'_> {
    /// Returns once no process is left.
    async fn run(mut self, worker: &str, calls: &mut mpsc::Receiver<call::Kind>) -> ExecutorEnd {
        let mut quiet = std::pin::pin!(sleep_until(self.quiet_until));
        let exit = loop {
            if let Some(exit) = self.dispatcher.result() {
                break exit;
            }
            if quiet.deadline() != self.quiet_until {
                quiet.as_mut().reset(self.quiet_until);
            }
            tokio::select! {
                Some(call) = calls.recv() => self.take_call(call).await,
                () = &mut quiet, if self.has_news => self.announce(),
                reply = self.slots.next() => self.hear(reply),
                stop = self.control.inboxes.instructions.next() => {
                    self.dispatcher.stop(Exit::Code(0));
                    match stop {
                        Instruction::Stop(StopKind::Graceful) => {
                            self.tell_tasks(|_| true, slot_call::Kind::Stop(StopKind::Graceful.into())).await;
                        }
                        _ => self.slots.dismiss_all(),
                    }
                }
                () = self.base.tree.reap_until_terminated() => {
                    self.dispatcher.interrupt(base::terminated(worker));
                    self.slots.dismiss_all();
                }
            }
            for _ in 0..REPLIES_AT_ONCE {
                let Some(reply) = self.slots.next().now_or_never() else { break };
                self.hear(reply);
            }
            self.start_tasks().await;
            self.dispatcher.release_idle(note_kept(&mut self.base.journal));
            self.slots.keep_idle(self.dispatcher.idle_slots());
            self.write_report();
            if self.has_news && !self.dispatcher.is_calm() {
                self.announce();
            }
        };
        calls.close();
        self.slots.dismiss_all();
        self.base.tree.clear().await;
        self.write_report();
        self.announce();
        let end = ExecutorEnd {
            needed_kill: self.dispatcher.needed_kill(),
            used: usage::of_reaped_children(),
            ..exit.into()
        };
        self.base.journal.note_end(&end);
        end
    }

    async fn tell_tasks(&mut self, is_meant: impl Fn(u32) -> bool, call: slot_call::Kind) {
        for (slot, _) in self.busy.iter().filter(|(_, running)| is_meant(running.task)) {
            self.slots.tell(*slot, call.clone()).await;
        }
    }

    fn updated_time_limit_ms(&self) -> Option<u64> {
        self.time_limits_ms.get(self.dispatcher.stage().stage as usize).copied()
    }

    /// One that has run for longer than the new limit keeps its old one, so that a slip does not end all at once.
    async fn retime_running_tasks(&mut self) {
        let Some(limit) = self.updated_time_limit_ms() else { return };
        for (slot, running) in &self.busy {
            if limit == 0 || running.started_at.elapsed().as_millis() < limit.into() {
                self.slots.tell(*slot, slot_call::Kind::TimeLimitMs(limit)).await;
            }
        }
    }

    async fn take_call(&mut self, call: call::Kind) {
        match call {
            call::Kind::Order(order) => {
                let kind = if order.is_graceful { StopKind::Graceful } else { StopKind::Term };
                self.dispatcher.apply_order(order, note_kept(&mut self.base.journal));
                let killed = self.dispatcher.take_killed();
                self.tell_tasks(|task| killed.contains(&task), slot_call::Kind::Stop(kind.into())).await;
            }
            call::Kind::Retire(_) => self.dispatcher.retire(),
            call::Kind::DeviceMemory(report) => self.tell_tasks(|_| true, slot_call::Kind::DeviceMemory(report)).await,
            call::Kind::Signal(signal) => self.tell_tasks(|_| true, slot_call::Kind::Signal(signal)).await,
            call::Kind::TimeLimits(limits) => {
                self.time_limits_ms = limits.ms;
                self.retime_running_tasks().await;
            }
            call::Kind::Exec(exec) => {
                self.tell_tasks(|task| task == exec.task, slot_call::Kind::Exec(exec.clone())).await
            }
            _ => self.dispatcher.leave_when_idle(),
        }
    }

    /// Fails if further tasks would lose their output or their result.
    fn check_space(&mut self, slots: u32) -> io::Result<()> {
        if self.check_space_at <= Instant::now() {
            self.check_space_at = Instant::now() + SPACE_CHECK_PAUSE;
            Space::check(Path::new("."))?;
        }
        // Output may fill the disk at any time, and a task that has run must not lose its result to that.
        self.results.reserve(RESULT_BYTES * (u64::from(slots) + 1))
    }

    /// Returns whether tasks can start. Fetching a snapshot or pulling an image is done once, and is no task's time.
    async fn prepare_stage(&mut self) -> bool {
        let stage = self.dispatcher.stage();
        let Some(step) = first_step(stage.command.as_ref()).filter(|_| self.prepared != Some(stage.stage)) else {
            return true;
        };
        if self.preparing.is_none() && self.dispatcher.open_slots().is_some() {
            self.control.note_preparing(step);
            match self.slots.start(stage, slot_call::Kind::Prepare(true)).await {
                Ok(slot) => self.preparing = Some((slot, stage.stage)),
                Err(error) => self.dispatcher.close_for_want_of_processes(&error),
            }
        }
        false
    }

    /// Without a result, the slot process has died.
    fn end_preparation(&mut self, result: Option<SlotResult>) {
        let stage = self.preparing.take().map(|(_, stage)| stage);
        self.control.note_preparing("");
        match result.and_then(|result| result.exit).map(Exit::from) {
            Some(Exit::Code(0)) => self.prepared = stage,
            Some(exit) => self.dispatcher.close(exit),
            None => self.dispatcher.close(Exit::NotStarted("the process that prepared it died; run it again".into())),
        }
    }

    async fn start_tasks(&mut self) {
        if let Some(slots) = self.dispatcher.open_slots()
            && let Err(error) = self.check_space(slots)
        {
            self.dispatcher.close_for_want_of_space(&error);
        }
        if !self.prepare_stage().await {
            return;
        }
        while let Some(order) = self.dispatcher.next_task() {
            let (stage, task, attempt) = (self.dispatcher.stage().stage, order.task, order.attempt.max(1));
            match self.slots.start(self.dispatcher.stage(), slot_call::Kind::Start(order)).await {
                Ok(slot) => {
                    self.busy.insert(slot, RunningTask { stage, task, attempt, started_at: Instant::now() });
                    if let Some(limit) = self.updated_time_limit_ms() {
                        self.slots.tell(slot, slot_call::Kind::TimeLimitMs(limit)).await;
                    }
                }
                Err(error) => self.dispatcher.give_back(task, &error),
            }
        }
    }

    fn hear(&mut self, (slot, reply): (SlotId, Option<slot_reply::Kind>)) {
        let is_preparing = self.preparing.is_some_and(|(preparing, _)| preparing == slot);
        match reply {
            Some(slot_reply::Kind::Preparing(step)) => self.control.note_preparing(&step),
            Some(slot_reply::Kind::Ended(result)) if is_preparing => self.end_preparation(Some(result)),
            None if is_preparing => self.end_preparation(None),
            // On a full disk the output is dropped and the task goes on, and readers are told.
            Some(slot_reply::Kind::Output(output)) => {
                _ = self.log.append(&output).or_else(|_| std::fs::write(INCOMPLETE, ""))
            }
            Some(slot_reply::Kind::Overuse(overuse)) => {
                if let Some(RunningTask { task, .. }) = self.busy.get(&slot) {
                    self.control.progress.send_modify(|progress| progress.overuse = format!("task {task}: {overuse}"));
                }
            }
            Some(slot_reply::Kind::Ended(result)) => {
                if let Some(running) = self.busy.remove(&slot) {
                    self.note_unless_succeeded(&running, &result);
                    self.dispatcher.conclude(running.task, result);
                }
            }
            None => {
                if let Some(RunningTask { task, started_at, .. }) = self.busy.remove(&slot) {
                    process_tree::kill_all_but(|process| self.slots.has_pid(process.pid));
                    self.dispatcher.lose_slot(task, started_at.elapsed());
                }
            }
        }
    }

    /// This is only for readers, so a full disk may lose it.
    fn note_unless_succeeded(&mut self, running: &RunningTask, result: &SlotResult) {
        let has_succeeded = !result.was_stopped && result.exit == Some(Exit::Code(0).into());
        if !has_succeeded && !result.affects_all_tasks {
            let RunningTask { stage, task, attempt, .. } = *running;
            let SlotResult { ran_ms, was_stopped, .. } = *result;
            let _ = self.log.note_failure(&v1::TaskAttempt {
                stage,
                task,
                attempt,
                exit: result.exit.clone(),
                ran_ms,
                was_stopped,
            });
        }
    }

    fn write_report(&mut self) {
        self.dispatcher.write_report(self.log.length(), |news| self.results.append_record(&v1::TaskReport::from(news)));
        self.has_news = self.control.progress.borrow().output_bytes != self.stored_bytes();
    }

    fn stored_bytes(&self) -> u64 {
        self.results.length() + self.log.length()
    }

    fn announce(&mut self) {
        self.control.progress.send_modify(|it| it.output_bytes = self.stored_bytes());
        (self.quiet_until, self.has_news) = (Instant::now() + CALM_REPORT_PAUSE, false);
    }
}
