//! The executor's socket, on which a worker attaches, asks for a stop, or feeds input.

use std::time::Duration;

use allot_proto::executor::v1::{Call, Progress, Reply, call, reply};
use allot_proto::v1::WriteStdinResponse;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};

use super::input::Input;
use super::output::Output;
use crate::folder::ABANDONED;
use crate::frames::{Frames, PROTOCOL_VERSION};

/// How long open connections get to take the result. A worker that misses it reads the journal.
const FAREWELL: Duration = Duration::from_millis(200);

pub(super) struct Control<'a> {
    pub(super) stop: &'a Notify,
    pub(super) progress: &'a watch::Sender<Progress>,
    pub(super) input: &'a Input,
    pub(super) output: &'a Output<'a>,
    pub(super) stop_with_worker: bool,
}

impl Control<'_> {
    pub(super) async fn serve_during(&self, listener: UnixListener, work: impl Future<Output = ()>) {
        let (mut connections, mut work) = (FuturesUnordered::new(), std::pin::pin!(work));
        loop {
            tokio::select! {
                biased;
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.answer(stream)),
                    Err(_) => tokio::time::sleep(FAREWELL).await,
                },
                Some(_) = connections.next() => {}
                () = &mut work => break,
            }
        }
        let _ = tokio::time::timeout(FAREWELL, connections.count()).await;
    }

    async fn answer(&self, stream: UnixStream) -> Option<()> {
        let mut frames = Frames::new(stream);
        let Call { version, kind } = frames.receive().await?;
        let reply = match kind {
            Some(call::Kind::Attach(_)) => {
                self.report(frames).await;
                return self.stop_with_worker.then(|| self.stop.notify_one());
            }
            Some(call::Kind::Stop(_)) => {
                self.stop.notify_one();
                return None;
            }
            Some(call::Kind::WriteStdin(request)) => tokio::select! {
                written = self.input.write(request) => match written {
                    Ok(closed) => reply::Kind::Stdin(WriteStdinResponse { closed, ..Default::default() }),
                    Err(reason) => reply::Kind::Refusal(reason),
                },
                // The caller has gone. What was written is counted, so it can try again.
                _ = frames.receive::<Call>() => return None,
            },
            Some(call::Kind::ReachableForMs(time)) => {
                self.input.note_silence(Duration::from_millis(time), || {
                    let _ = std::fs::File::create(ABANDONED);
                    self.output.remark("stdin is closed, because its client has not been heard from for a minute");
                });
                return None;
            }
            None => reply::Kind::Refusal(format!(
                "the call is from version {version} of the protocol, and this executor speaks {PROTOCOL_VERSION}"
            )),
        };
        frames.send(&Reply { kind: Some(reply) }).await.ok()
    }

    /// Sends the latest progress whenever it changes, until the end or until the worker has gone.
    async fn report(&self, mut frames: Frames) -> Option<()> {
        let mut changes = self.progress.subscribe();
        loop {
            let progress = changes.borrow_and_update().clone();
            let is_last = progress.exit.is_some();
            frames.send(&Reply { kind: Some(reply::Kind::Progress(progress)) }).await.ok()?;
            tokio::select! {
                biased;
                () = std::future::ready(()), if is_last => return None,
                changed = changes.changed() => changed.ok()?,
                _ = frames.receive::<Call>() => return None,
            }
        }
    }
}
