//! An executor's work when that is a job's tasks: it obeys the master's orders, gives each task its addresses and a
//! lane, and writes down what happens. It needs neither daemon to get through the tasks that it has been granted.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use allot_core::{Exit, Grant, ResourceProfile, TaskFailure, TaskPool, TaskReport};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{LaneResult, LaneTask, Spec, call, lane_reply, reply};
use allot_proto::v1::{self, Order, StageOrder, order};
use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::Base;
use super::backlog::Backlog;
use super::control::Control;
use super::lanes::{LaneId, Lanes};
use super::tree;
use crate::folder::{INCOMPLETE, RESULTS, TASK_LOG};
use crate::records::Appender;

/// What lanes have said is taken in together, up to this much, so that one write records it all.
const REPLIES_AT_ONCE: usize = 64;
/// Room on the disk for the start and the failure of one task.
const RESULT_BYTES: u64 = 4096;

struct Running {
    task: u32,
    failures: u32,
    grant: Grant,
}

struct Crew<'a> {
    base: &'a mut Base,
    control: &'a Control,
    worker: &'a str,
    grant: Grant,
    pool: TaskPool,
    stage: (StageOrder, ResourceProfile),
    slots: u32,
    heard: u64,
    backlog: Backlog,
    lanes: Lanes,
    running: BTreeMap<LaneId, Running>,
    /// Tasks that have failed here with no retry left.
    failed: u64,
    /// What has yet to be written down.
    news: TaskReport,
    results: Appender,
    log: Appender,
    /// What tasks held whose lane died. It is kept to the end.
    stranded: Vec<Grant>,
    /// Once this is set, nothing more is started.
    exit: Option<Exit>,
    is_stopping: bool,
}

pub(super) async fn serve(spec: &Spec, mut base: Base, control: Control) -> io::Result<()> {
    let (results, log) = (Appender::open(RESULTS)?, Appender::open(TASK_LOG)?);
    let grant = Grant::try_from(spec.grant.clone().unwrap_or_default()).map_err(io::Error::other)?;
    let (sender, mut orders) = mpsc::channel(1);
    let answer = async |call| match call {
        call::Kind::Order(order) => sender.send(order).await.ok().map(|()| reply::Kind::Heard(true)),
        _ => Some(reply::Kind::Refusal("this executor runs a job's tasks".into())),
    };
    base.begin()?;
    let locks = super::join_device_locks(spec);
    let crew = Crew {
        base: &mut base,
        control: &control,
        worker: &spec.worker_id,
        pool: TaskPool::new(&grant),
        grant,
        stage: Default::default(),
        slots: 0,
        heard: 0,
        backlog: Backlog::default(),
        lanes: Lanes::default(),
        running: BTreeMap::new(),
        failed: 0,
        news: TaskReport::default(),
        results,
        log,
        exit: locks.as_ref().err().cloned().map(Exit::Failed),
        is_stopping: false,
        stranded: Vec::new(),
    };
    control.serve_during(crew.run(&mut orders), answer).await;
    Ok(())
}

impl Crew<'_> {
    /// Returns once no process is left.
    async fn run(mut self, orders: &mut mpsc::Receiver<Order>) -> Exit {
        while self.exit.is_none() || !self.running.is_empty() {
            tokio::select! {
                Some(order) = orders.recv() => if let Err(error) = self.obey(order) {
                    self.close(format!("its executor on worker {} cannot obey the master: {error}", self.worker));
                },
                reply = self.lanes.next() => self.hear(reply),
                () = self.control.stop.notified() => self.stop(Exit::Code(0)),
                () = self.base.tree.reap_until_terminated() => {
                    self.stop(Exit::Lost(format!("its executor on worker {} was told to end", self.worker)));
                }
            }
            for _ in 0..REPLIES_AT_ONCE {
                let Some(reply) = self.lanes.next().now_or_never() else { break };
                self.hear(reply);
            }
            self.start_tasks().await;
            if self.exit.is_some() && !self.is_stopping && !self.running.is_empty() {
                // If the journal cannot be written, everything stays held.
                let _ = self.keep(0);
            }
            self.write_down();
        }
        orders.close();
        self.lanes.dismiss_all();
        self.base.tree.clear().await;
        self.write_down();
        self.base.end(self.exit.unwrap_or(Exit::Code(0)))
    }

    fn stop(&mut self, exit: Exit) {
        self.exit.get_or_insert(exit);
        self.is_stopping = true;
        self.lanes.dismiss_all();
    }

    /// Lets the running tasks finish, and then fails with this reason.
    fn close(&mut self, reason: String) {
        self.news.closing |= self.exit.is_none();
        self.exit.get_or_insert(Exit::Failed(reason));
    }

    fn close_for_want_of_space(&mut self, error: &io::Error) {
        self.close(format!("worker {} cannot record results: {error}; free some space there", self.worker));
    }

    fn obey(&mut self, Order { number, kind }: Order) -> Result<(), Box<dyn Error>> {
        if number != self.heard {
            return Ok(());
        }
        self.heard += 1;
        self.news.heard = self.heard;
        match kind.ok_or("the order is from a later release")? {
            _ if self.exit.is_some() => {}
            order::Kind::Begin(stage) => self.stage = (stage.clone(), stage.profile.unwrap_or_default().try_into()?),
            order::Kind::Keep(slots) => self.keep(slots)?,
            order::Kind::Run(tasks) => self.backlog.add(tasks)?,
            order::Kind::Recall(tasks) => self.news.returned.add(&self.backlog.recall(&tasks.parse()?)),
        }
        Ok(())
    }

    fn keep(&mut self, slots: u32) -> io::Result<()> {
        self.slots = slots;
        self.lanes.keep_idle((slots as usize).saturating_sub(self.running.len()));
        let kept = self.stage.1.shrink(
            &self.grant,
            self.running.values().map(|task| &task.grant).chain(&self.stranded),
            slots,
        );
        if kept != self.grant {
            // The journal comes first: a restarted worker must never count as held what the master has given away.
            self.base.journal.append(Event::Kept((&kept).into()))?;
            self.pool = TaskPool::beside(&kept, self.running.values().map(|task| &task.grant));
            (self.grant, self.news.kept) = (kept.clone(), Some(kept));
        }
        Ok(())
    }

    async fn start_tasks(&mut self) {
        // Output may fill the disk at any time, and a task that has run must not lose its result to that.
        if self.exit.is_none()
            && let Err(error) = self.results.reserve(RESULT_BYTES * (u64::from(self.slots) + 1))
        {
            self.close_for_want_of_space(&error);
        }
        while self.exit.is_none()
            && self.running.len() < self.slots as usize
            && self.stage.0.stop_after.is_none_or(|limit| self.failed < limit)
            && let Some(next) = self.backlog.first()
            && let Some(grant) = self.pool.acquire_preferring(&self.stage.1.task().resources, |name, address| {
                next.avoid.iter().any(|it| (&it.0, &it.1) == (name, address))
            })
            && let Some((task, waiting)) = self.backlog.pop()
        {
            let order =
                LaneTask { task, entry: waiting.entry, failures: waiting.failures, grant: Some((&grant).into()) };
            match self.lanes.start(&self.stage.0, order).await {
                Ok(lane) => {
                    self.news.started.insert(task, grant.clone());
                    self.running.insert(lane, Running { task, failures: waiting.failures, grant });
                }
                Err(error) => self.close(format!(
                    "worker {} cannot start another process: {error}; raise its limits, or run fewer tasks at a time",
                    self.worker
                )),
            }
        }
    }

    fn hear(&mut self, (lane, reply): (LaneId, Option<lane_reply::Kind>)) {
        match reply {
            // On a full disk the output is dropped and the task goes on, and readers are told.
            Some(lane_reply::Kind::Output(output)) => {
                _ = self.log.append(&output).or_else(|_| std::fs::write(INCOMPLETE, ""))
            }
            Some(lane_reply::Kind::Ended(result)) => self.conclude(lane, result),
            None if self.running.contains_key(&lane) => {
                // What the lane left behind has come to the executor. Only an empty executor proves all of that gone,
                // so its addresses go to no other task.
                self.stranded.push(self.running[&lane].grant.clone());
                tree::kill_all_but(|process| self.lanes.has_pid(process.pid));
                let reason = format!("the process that watched it on worker {} died, so it was stopped", self.worker);
                self.close(reason.clone());
                self.conclude(
                    lane,
                    LaneResult { exit: Some(Exit::Failed(reason).into()), was_stopped: true, ..Default::default() },
                );
            }
            None => {}
        }
    }

    fn conclude(&mut self, lane: LaneId, result: LaneResult) {
        let Some(Running { task, failures, grant }) = self.running.remove(&lane) else { return };
        self.pool.release(&grant);
        match Exit::from(result.exit.unwrap_or_default()) {
            // The master knows from the executor's own end what becomes of it.
            _ if self.is_stopping && result.was_stopped => {}
            Exit::Code(0) if !result.was_stopped => self.news.finished.insert(task),
            Exit::Failed(reason) if result.is_hopeless => {
                self.news.returned.insert(task);
                self.close(reason);
            }
            exit => {
                let exit = if exit == Exit::Code(0) { Exit::Failed("it was told to end early".into()) } else { exit };
                self.failed += u64::from(failures >= self.stage.0.retries);
                let stderr = String::from_utf8_lossy(&result.stderr).into();
                self.news.failures.push(TaskFailure { task, exit, grant, stderr });
            }
        }
    }

    /// What cannot be written is kept for the next try.
    fn write_down(&mut self) {
        if self.news != TaskReport::default() {
            self.news.output_bytes = self.log.length();
            match self.results.append(&v1::TaskReport::from(&self.news)) {
                Ok(()) => self.news = TaskReport::default(),
                Err(error) => self.close_for_want_of_space(&error),
            }
        }
        let stored = self.results.length() + self.log.length();
        self.control.progress.send_if_modified(|it| std::mem::replace(&mut it.output_bytes, stored) != stored);
    }
}
