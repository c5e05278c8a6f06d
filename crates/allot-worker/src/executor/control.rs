//! The executor's socket, on which a worker attaches, asks for a stop, or passes on what is meant for the work.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use allot_proto::executor::v1::{Call, Progress, Reply, Spec, call, reply};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Mutex, watch};

use super::frames::{Frames, PROTOCOL_VERSION};
use super::instructions::{Inboxes, Instruction};
use super::launch::steps::first_step;
use crate::disk::journal::ExecutorEnd;

/// How long open connections get to take the result. A worker that misses it reads the journal.
const CLOSING_TIME: Duration = Duration::from_millis(200);
/// Each report on a job's tasks costs the master a commit.
const TASK_REPORT_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Control {
    listener: UnixListener,
    /// A stop, and for a single command all else that it is told.
    pub(crate) inboxes: Inboxes,
    pub(crate) progress: watch::Sender<Progress>,
    /// The least time between two reports of progress, short of the last.
    pause: Duration,
    stop_with_worker: bool,
    was_asked_to_stop: Cell<bool>,
    term: Mutex<Signal>,
}

impl Control {
    pub(crate) fn new(spec: &Spec, listener: UnixListener) -> io::Result<Self> {
        Ok(Self {
            listener,
            inboxes: Inboxes::default(),
            progress: watch::Sender::new(Progress {
                preparing: first_step(spec.command.as_ref()).unwrap_or_default().into(),
                ..Progress::default()
            }),
            pause: if spec.command.is_some() { Duration::ZERO } else { TASK_REPORT_PAUSE },
            stop_with_worker: spec.stop_with_worker,
            was_asked_to_stop: Cell::new(false),
            term: Mutex::new(signal(SignalKind::terminate())?),
        })
    }

    /// An empty step says that the work can start.
    pub(crate) fn note_preparing(&self, step: &str) {
        self.progress.send_if_modified(|progress| std::mem::replace(&mut progress.preparing, step.into()) != step);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.was_asked_to_stop.get() || self.progress.borrow().got_term
    }

    /// Completes once this process has been sent TERM, while [`Self::serve_during`] runs.
    pub(crate) async fn got_term(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| progress.got_term).await;
    }

    /// `answer` gets the calls that are meant for the work.
    pub(crate) async fn serve_during(
        &self,
        work: impl Future<Output = ExecutorEnd>,
        answer: impl AsyncFn(call::Kind) -> Option<reply::Kind>,
    ) {
        let (mut connections, mut work) = (FuturesUnordered::new(), std::pin::pin!(work));
        let mut term = self.term.lock().await;
        let end = loop {
            tokio::select! {
                biased;
                _ = term.recv() => self.progress.send_modify(|progress| progress.got_term = true),
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.take_call(stream, &answer)),
                    Err(_) => tokio::time::sleep(CLOSING_TIME).await,
                },
                Some(_) = connections.next() => {}
                end = &mut work => break end,
            }
        };
        self.progress.send_modify(|progress| {
            progress.exit = Some(end.exit.into());
            progress.needed_kill = end.needed_kill;
            progress.used = end.used.map(Into::into);
        });
        let _ = tokio::time::timeout(CLOSING_TIME, connections.count()).await;
    }

    async fn take_call(
        &self,
        stream: UnixStream,
        answer: impl AsyncFn(call::Kind) -> Option<reply::Kind>,
    ) -> Option<()> {
        let mut frames = Frames::new(stream);
        let Call { version, kind } = frames.receive().await?;
        let reply = match kind {
            Some(call::Kind::Attach(_)) => {
                self.report(frames).await;
                return self.stop_with_worker.then(|| self.inboxes.instructions.add(Instruction::TERM));
            }
            Some(call::Kind::Stop(kind)) => {
                self.was_asked_to_stop.set(true);
                self.inboxes.instructions.add(Instruction::stop(kind));
                return None;
            }
            Some(call) => tokio::select! {
                biased;
                reply = answer(call) => reply?,
                // The caller has gone. What was done is counted, so it can try again.
                _ = frames.receive::<Call>() => return None,
            },
            None => reply::Kind::Refusal(format!(
                "the call is from version {version} of the protocol, and this executor speaks {PROTOCOL_VERSION}"
            )),
        };
        frames.send(&Reply { kind: Some(reply) }).await.ok()
    }

    /// Sends the latest progress whenever it changes, until the end or until the worker has gone.
    async fn report(&self, mut frames: Frames) -> Option<()> {
        let (mut changes, mut end) = (self.progress.subscribe(), self.progress.subscribe());
        loop {
            let progress = changes.borrow_and_update().clone();
            let (is_last, is_news) = (progress.exit.is_some(), progress.output_bytes > 0);
            frames.send(&Reply { kind: Some(reply::Kind::Progress(progress)) }).await.ok()?;
            if is_news && !self.pause.is_zero() {
                let _ = tokio::time::timeout(self.pause, end.wait_for(|progress| progress.exit.is_some())).await;
            }
            tokio::select! {
                biased;
                () = std::future::ready(()), if is_last => return None,
                changed = changes.changed() => changed.ok()?,
                _ = frames.receive::<Call>() => return None,
            }
        }
    }
}
