//! The task's stdin, fed by offset so that a write can be repeated after any interruption.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use allot_proto::v1::{WriteStdinRequest, WriteStdinResponse};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{Mutex, Notify};

use super::output::Output;

/// Without this, a command that reads its input would hold its devices for ever once its client was gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

struct Pipe {
    sender: Sender,
    taken_bytes: u64,
}

pub(super) struct Input {
    /// None once it is closed.
    pipe: Mutex<Option<Pipe>>,
    heard: Notify,
}

impl Input {
    /// Also returns the task's end.
    pub(super) fn open(wanted: bool) -> io::Result<(Self, Stdio)> {
        let (pipe, stdin) = if wanted {
            let (reader, writer) = io::pipe()?;
            (Some(Pipe { sender: Sender::from_owned_fd(writer.into())?, taken_bytes: 0 }), reader.into())
        } else {
            (None, Stdio::null())
        };
        Ok((Self { pipe: Mutex::new(pipe), heard: Notify::new() }, stdin))
    }

    /// Waits while the task does not read. Safe to cancel.
    pub(super) async fn write(&self, request: WriteStdinRequest) -> Result<WriteStdinResponse, String> {
        let mut slot = self.pipe.lock().await;
        self.heard.notify_one();
        if let Some(pipe) = &mut *slot {
            let repeated = pipe.taken_bytes.checked_sub(request.offset).ok_or_else(|| {
                format!("the input goes on at offset {}, not at {}", pipe.taken_bytes, request.offset)
            })?;
            let mut rest = request.data.get(repeated as usize..).unwrap_or_default();
            while !rest.is_empty()
                && let Ok(written) = pipe.sender.write(rest).await
            {
                pipe.taken_bytes += written as u64;
                rest = &rest[written..];
            }
            if request.close || !rest.is_empty() {
                *slot = None;
            }
        }
        Ok(WriteStdinResponse { closed: slot.is_none() })
    }

    pub(super) async fn close_when_abandoned(&self, output: &Output<'_>) {
        // Taking the lock waits out a write that is under way, which is no silence however long it takes.
        while self.pipe.lock().await.is_some() {
            if tokio::time::timeout(ABANDONED_AFTER, self.heard.notified()).await.is_err()
                && self.pipe.lock().await.take().is_some()
            {
                output.remark(&format!("stdin is closed: its client has not been heard from for {ABANDONED_AFTER:?}"));
            }
        }
    }
}
