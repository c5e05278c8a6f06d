//! The worker's side of one executor: follows it until its last process is gone.

use std::fs;
use std::io;
use std::time::Duration;

use allot_core::Exit;
use allot_core::Readiness;
use allot_proto::executor::v1::{Call, Reply, StopKind, call, reply};
use rustix::process::Signal;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};

use super::orphans;
use crate::disk::executor_dir::{self, EXECUTOR_LOG, ExecutorDir};
use crate::disk::journal::{ExecutorEnd, History, Journal};
use crate::executor::frames::{Frames, PROTOCOL_VERSION};
use crate::executor::launch::container;
use crate::executor::launch::task_cgroup::TaskCgroups;
use crate::os::cgroup::Cgroup;
use crate::os::process::Process;

const PAUSE_AFTER_FAILED_CALL: Duration = Duration::from_millis(200);
const CONTINUE_EVERY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_secs(5);
const STARTED_BY_EARLIER_RELEASE: &str =
    "an earlier release of Allot started it, so it keeps its time limit and takes no signal until it starts again";

/// Sends a call on a connection of its own. Returns none if the executor process has gone.
pub(crate) async fn call(folder: &ExecutorDir, kind: call::Kind) -> Option<Frames> {
    loop {
        let connect = async {
            let (socket, _handle) = folder.socket()?;
            UnixStream::connect(socket).await
        };
        match connect.await {
            Ok(stream) => {
                let mut frames = Frames::new(stream);
                return frames.send(&Call { version: PROTOCOL_VERSION, kind: Some(kind) }).await.ok().map(|()| frames);
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
                return None;
            }
            // Such as running out of descriptors, which says nothing about the executor.
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_CALL).await,
        }
    }
}

/// What a supervisor has to say before its executor's end, with the folder's key.
pub(crate) enum News {
    /// There may be new results.
    Results(String),
    /// Why the executor keeps its grant although its work is over, or that a task holds more than its share.
    Note(String, String),
    Readiness(String, Readiness),
}

pub(crate) struct Supervisor {
    pub(crate) folder: ExecutorDir,
    /// Present if this worker started the executor, and so must reap it.
    pub(crate) child: Option<Child>,
    pub(crate) grace: Duration,
    pub(crate) stop: watch::Receiver<Option<StopKind>>,
    pub(crate) is_shutting_down: watch::Receiver<bool>,
    pub(crate) got_term: watch::Sender<bool>,
    /// Signalled when there is new output, and dropped when there will be no more.
    pub(crate) output: watch::Sender<()>,
    pub(crate) news: mpsc::Sender<News>,
    pub(crate) runs_tasks: bool,
}

impl Supervisor {
    /// Returns once no process of the executor is left.
    pub(crate) async fn run(mut self, mut orders: mpsc::Receiver<call::Kind>) -> ExecutorEnd {
        let pass_on_orders = async {
            while let Some(order) = orders.recv().await {
                self.pass_on(order).await;
            }
            std::future::pending().await
        };
        let mut stop = self.stop.clone();
        let pass_on_stop = async {
            let mut sent = None;
            // A kill may follow a graceful stop.
            while let Ok(Some(kind)) = tokio::select! {
                next = stop.wait_for(|stop| *stop != sent) => next.map(|kind| *kind),
                () = self.keep_continuing(), if sent.is_some() => Ok(None),
            } {
                call(&self.folder, call::Kind::Stop(kind.into())).await;
                sent = Some(kind);
            }
            std::future::pending().await
        };
        let mut is_shutting_down = self.is_shutting_down.clone();
        let end_at_shutdown = async {
            if is_shutting_down.wait_for(|is_shutting_down| *is_shutting_down).await.is_ok() {
                // An executor that has just been launched handles TERM once its journal names it.
                loop {
                    match self.process() {
                        Some(process) => break process.ask_to_end(),
                        None => tokio::time::sleep(PAUSE_AFTER_FAILED_CALL).await,
                    }
                }
                self.keep_continuing().await;
            }
            std::future::pending().await
        };
        let mut just_died = self.child.is_some();
        let reported = tokio::select! {
            reported = self.follow(&mut just_died) => reported,
            never = pass_on_stop => never,
            never = end_at_shutdown => never,
            never = pass_on_orders => never,
        };
        let mut end = match reported {
            // The runtime reaps a dropped child, so the result need not wait for that.
            Some(end) => end,
            None => self.investigate(just_died).await,
        };
        if *self.is_shutting_down.borrow() && matches!(end.exit, Exit::Lost(_)) {
            end.exit = Exit::Lost("its machine was shut down".into());
            self.record(&end);
        }
        end
    }

    /// Repeats the call until it is answered, or the executor has gone.
    async fn pass_on(&self, order: call::Kind) {
        let is_users = matches!(order, call::Kind::TimeLimits(_) | call::Kind::Signal(_));
        while let Some(mut frames) = call(&self.folder, order.clone()).await {
            match frames.receive::<Reply>().await {
                None => tokio::time::sleep(PAUSE_AFTER_FAILED_CALL).await,
                Some(Reply { kind: Some(reply::Kind::Refusal(_)) }) if is_users => {
                    let _ =
                        self.news.send(News::Note(self.folder.key.clone(), STARTED_BY_EARLIER_RELEASE.into())).await;
                    return;
                }
                Some(_) => return,
            }
        }
    }

    fn process(&self) -> Option<Process> {
        History::read(&self.folder.live).ok()?.executor
    }

    /// Never returns. The work may have sent its executor STOP.
    async fn keep_continuing(&self) {
        loop {
            tokio::time::sleep(CONTINUE_EVERY).await;
            if let Some(process) = self.process() {
                process.signal(Signal::CONT);
            }
        }
    }

    /// For the next worker, should this one go before the master has acknowledged the result.
    fn record(&self, end: &ExecutorEnd) {
        if let Ok(mut journal) = Journal::open(&self.folder.live) {
            journal.note_end(end);
        }
    }

    /// The result, if the executor lives to report it. Only a socket that nobody listens on proves it dead.
    async fn follow(&self, seen_alive: &mut bool) -> Option<ExecutorEnd> {
        let (mut overuse, mut told) = (String::new(), None);
        while let Some(mut frames) = call(&self.folder, call::Kind::Attach(true)).await {
            *seen_alive = true;
            while let Some(Reply { kind: Some(reply::Kind::Progress(progress)) }) = frames.receive().await {
                self.got_term.send_replace(progress.got_term);
                if let Some(exit) = progress.exit {
                    let (needed_kill, used) = (progress.needed_kill, progress.used.map(Into::into));
                    return Some(ExecutorEnd { needed_kill, used, ..Exit::from(exit).into() });
                }
                let preparing = (!progress.preparing.is_empty()).then(|| progress.preparing.into());
                let readiness = Readiness { preparing, is_ready: progress.ready };
                if told.as_ref() != Some(&readiness) {
                    told = Some(readiness.clone());
                    let _ = self.news.send(News::Readiness(self.folder.key.clone(), readiness)).await;
                }
                if overuse != progress.overuse {
                    overuse = progress.overuse;
                    let _ = self.news.send(News::Note(self.folder.key.clone(), overuse.clone())).await;
                }
                self.output.send_replace(());
                if self.runs_tasks {
                    let _ = self.news.send(News::Results(self.folder.key.clone())).await;
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        None
    }

    /// The executor process has gone without a word to this worker.
    async fn investigate(&mut self, just_died: bool) -> ExecutorEnd {
        let how = match &mut self.child {
            Some(child) => child.wait().await.ok().map(|status| status.to_string()),
            None => None,
        };
        let history = loop {
            match History::read(&self.folder.live) {
                Ok(history) => break history,
                Err(error) => {
                    tracing::warn!("cannot read the journal of {}: {error}; trying again", self.folder.key);
                    tokio::time::sleep(PAUSE_AFTER_FAILED_READ).await;
                }
            }
        };
        if let Some(end) = history.end() {
            return end;
        }
        orphans::sweep(&self.folder, &history, just_died, self.grace, &self.news).await;
        if let Ok(spec) = executor_dir::read_spec(&self.folder.live) {
            TaskCgroups::remove_all(&spec);
            container::cgroups::remove(&spec, &self.folder.live);
            // It may have died before its journal named this.
            if let Some(cgroup) = Cgroup::at(&spec.cgroup) {
                cgroup.remove();
            }
        }
        let exit = history.exit.unwrap_or_else(|| {
            let complaint = fs::read_to_string(self.folder.live.join(EXECUTOR_LOG)).unwrap_or_default();
            let how = complaint.lines().next().map(String::from).or(how);
            let how = how.map(|it| format!(" ({it})")).unwrap_or_default();
            match history.boot {
                Some(_) => Exit::Failed(format!("its executor process died{how}, so it was stopped; run it again")),
                None => Exit::NotStarted(format!("its executor process died{how} before it started; run it again")),
            }
        });
        let end = ExecutorEnd { needed_kill: history.needed_kill, ..exit.into() };
        self.record(&end);
        end
    }
}
