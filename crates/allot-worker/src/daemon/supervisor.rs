//! The worker's side of one executor: follows it until its last process is gone.

use std::fs;
use std::io;
use std::time::Duration;

use allot_core::Exit;
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{Call, Reply, call, reply};
use rustix::process::Signal;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};

use super::orphans;
use crate::disk::executor_dir::{self, EXECUTOR_LOG, ExecutorDir};
use crate::disk::journal::{History, Journal};
use crate::executor::frames::{Frames, PROTOCOL_VERSION};
use crate::executor::launch::task_cgroup::TaskCgroups;
use crate::os::cgroup::Cgroup;
use crate::os::machine;

const PAUSE_AFTER_FAILED_CALL: Duration = Duration::from_millis(200);
const CONTINUE_EVERY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_secs(5);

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
    /// Why the executor keeps its grant although its work is over.
    Note(String, String),
}

pub(crate) struct Supervisor {
    pub(crate) folder: ExecutorDir,
    /// Present if this worker started the executor, and so must reap it.
    pub(crate) child: Option<Child>,
    pub(crate) grace: Duration,
    pub(crate) stop: watch::Receiver<bool>,
    /// Signalled when there is new output, and dropped when there will be no more.
    pub(crate) output: watch::Sender<()>,
    pub(crate) news: mpsc::Sender<News>,
    pub(crate) runs_tasks: bool,
}

impl Supervisor {
    /// Returns once no process of the executor is left.
    pub(crate) async fn run(self, mut orders: mpsc::UnboundedReceiver<call::Kind>) -> Exit {
        let pass_on_orders = async {
            while let Some(order) = orders.recv().await {
                while let Some(mut frames) = call(&self.folder, order.clone()).await
                    && frames.receive::<Reply>().await.is_none()
                {
                    tokio::time::sleep(PAUSE_AFTER_FAILED_CALL).await;
                }
            }
            std::future::pending().await
        };
        let mut stop = self.stop.clone();
        let pass_on_stop = async {
            if stop.wait_for(|stop| *stop).await.is_ok() {
                call(&self.folder, call::Kind::Stop(true)).await;
                // Its work may have sent it STOP.
                loop {
                    tokio::time::sleep(CONTINUE_EVERY).await;
                    History::read(&self.folder.live)
                        .ok()
                        .and_then(|it| it.executor)
                        .inspect(|it| it.signal(Signal::CONT));
                }
            }
            std::future::pending().await
        };
        let mut just_died = self.child.is_some();
        let reported = tokio::select! {
            reported = self.follow(&mut just_died) => reported,
            never = pass_on_stop => never,
            never = pass_on_orders => never,
        };
        match reported {
            // The runtime reaps a dropped child, so the result need not wait for that.
            Some(exit) => exit,
            None => self.investigate(just_died).await,
        }
    }

    /// The result, if the executor lives to report it. Only a socket that nobody listens on proves it dead.
    async fn follow(&self, seen_alive: &mut bool) -> Option<Exit> {
        while let Some(mut frames) = call(&self.folder, call::Kind::Attach(true)).await {
            *seen_alive = true;
            while let Some(Reply { kind: Some(reply::Kind::Progress(progress)) }) = frames.receive().await {
                if let Some(exit) = progress.exit {
                    return Some(exit.into());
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
    async fn investigate(mut self, just_died: bool) -> Exit {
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
        if let Some(exit) = history.result(&machine::boot_id()) {
            return exit;
        }
        orphans::sweep(&self.folder, &history, just_died, self.grace, &self.news).await;
        if let Ok(spec) = executor_dir::read_spec(&self.folder.live) {
            TaskCgroups::remove_all(&spec);
            // It may have died before its journal named this.
            Cgroup::at(&spec.cgroup).inspect(Cgroup::remove);
        }
        let exit = history.exit.unwrap_or_else(|| {
            let complaint = fs::read_to_string(self.folder.live.join(EXECUTOR_LOG)).unwrap_or_default();
            let how = complaint.lines().next().map(String::from).or(how);
            Exit::Failed(format!(
                "its executor process died{}, so it was stopped; run it again",
                how.map(|it| format!(" ({it})")).unwrap_or_default()
            ))
        });
        // For the next worker, should this one go before the master has acknowledged the result.
        let events = [Event::TaskEnded(exit.clone().into()), Event::Emptied(true)];
        let _ = Journal::open(&self.folder.live)
            .and_then(|mut journal| events.into_iter().try_for_each(|it| journal.append(it)));
        exit
    }
}
