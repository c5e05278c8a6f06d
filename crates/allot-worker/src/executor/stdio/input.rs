//! The task's stdin, fed by offset so that a write can be repeated after any interruption.

use std::cell::Cell;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::time::Duration;

use allot_proto::v1::{WriteStdinRequest, WriteStdinResponse};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{Mutex, Notify};

use super::activity::Activity;
use super::terminal;
use crate::os::usage::ProcessTable;

/// Without this, a command that reads its input would hold its devices for ever once its client was gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// A terminal is not abandoned until its processes have also been quiet for this long.
const QUIET_AWAITED: Duration = Duration::from_secs(300);
const END_AGAIN: Duration = Duration::from_millis(500);
/// For how long a program may go on reading single keys at an abandoned terminal, where the end of input is just a key.
const KEYS_AWAITED: Duration = Duration::from_secs(30);

struct Pipe {
    sender: Sender,
    /// The one that is heard.
    client: u64,
    taken_bytes: u64,
    /// For how long the client could have been heard and was not.
    silence: Duration,
}

impl Pipe {
    fn new(sender: Sender) -> Self {
        Self { sender, client: 0, taken_bytes: 0, silence: Duration::ZERO }
    }

    fn of_terminal(ours: &File) -> io::Result<Self> {
        Sender::from_owned_fd_unchecked(ours.try_clone()?.into()).map(Self::new)
    }
}

pub(crate) struct Input {
    /// None once the input is closed.
    pipe: Mutex<Option<Pipe>>,
    /// Our end, if the pipe is a terminal.
    terminal: Option<File>,
    closed: Notify,
    /// Whether it is silence that has closed it.
    is_abandoned: Cell<bool>,
    activity: Activity,
    /// How long a silence closes it.
    pub(crate) patience: Duration,
}

impl Input {
    fn new(pipe: Option<Pipe>, terminal: Option<File>) -> Self {
        let (closed, is_abandoned, activity) = Default::default();
        Self { pipe: Mutex::new(pipe), terminal, closed, is_abandoned, activity, patience: ABANDONED_AFTER }
    }

    /// Also returns the task's end, if it is to have input.
    pub(crate) fn open(wanted: bool) -> io::Result<(Self, Option<PipeReader>)> {
        let (reader, writer) = wanted.then(io::pipe).transpose()?.unzip();
        Ok((Self::new(writer.map(|it| Sender::from_owned_fd(it.into()).map(Pipe::new)).transpose()?, None), reader))
    }

    pub(crate) fn of_terminal(wanted: bool, ours: OwnedFd) -> io::Result<Self> {
        let ours = File::from(ours);
        Ok(Self::new(wanted.then(|| Pipe::of_terminal(&ours)).transpose()?, Some(ours)))
    }

    /// Once a terminal's input is closed, every reader in turn must find its end, as those of a pipe do. So a shell
    /// leaves as soon as its command is done. Calls `hang_up` if an editor or the like keeps an abandoned one open.
    pub(crate) async fn keep_ending(&self, hang_up: impl FnOnce()) -> Infallible {
        let Some(ours) = &self.terminal else { return std::future::pending().await };
        let mut ignored_for = Duration::ZERO;
        while ignored_for <= KEYS_AWAITED.min(self.patience) {
            while self.pipe.lock().await.is_some() {
                ignored_for = Duration::ZERO;
                self.closed.notified().await;
            }
            terminal::type_end(ours);
            tokio::time::sleep(END_AGAIN).await;
            let is_ignored = self.is_abandoned.get() && terminal::awaits_keys(ours);
            ignored_for = if is_ignored { ignored_for + END_AGAIN } else { Duration::ZERO };
        }
        hang_up();
        std::future::pending().await
    }

    /// Waits while the task does not read. Safe to cancel.
    pub(crate) async fn write(&self, request: WriteStdinRequest) -> Result<WriteStdinResponse, String> {
        let mut slot = self.pipe.lock().await;
        if let Some(ours) = self.terminal.as_ref().filter(|_| request.attach && self.is_abandoned.get()) {
            *slot = Some(Pipe::of_terminal(ours).map_err(|error| format!("cannot open its input again: {error}"))?);
            self.is_abandoned.set(false);
            terminal::discard_typed(ours);
        }
        match (&mut *slot, &self.terminal) {
            (_, None) if request.attach => return Err("it has no terminal to attach to".into()),
            (Some(pipe), _) if request.attach => (pipe.client, pipe.taken_bytes) = (request.client, 0),
            (Some(pipe), _) if pipe.client != request.client => {
                return Ok(WriteStdinResponse { replaced: true, ..Default::default() });
            }
            _ => {}
        }
        if let Some((ours, size)) = self.terminal.as_ref().zip(request.terminal) {
            terminal::resize(ours, size);
            if request.attach {
                terminal::ask_to_redraw(ours);
            }
        }
        if let Some(pipe) = &mut *slot {
            pipe.silence = Duration::ZERO;
            let repeated = (pipe.taken_bytes.checked_sub(request.offset)).ok_or_else(|| {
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
                self.closed.notify_one();
            }
        }
        Ok(WriteStdinResponse { closed: slot.is_none(), ..Default::default() })
    }

    /// Returns whether the session computes. It must be called at every step, and measures from the one before.
    fn note_activity(&self, step: Duration) -> bool {
        let cpu_time = || Duration::from_millis(ProcessTable::read().cpu_ms_below(std::process::id() as i32));
        self.terminal.is_some() && self.activity.note(step, cpu_time()) < QUIET_AWAITED.min(self.patience)
    }

    /// Counts time in which the client could have been heard. When that is too much, calls `before_closing` and closes
    /// the input.
    pub(crate) fn note_silence(&self, time: Duration, before_closing: impl FnOnce()) {
        // A write that is under way is no silence, however long the task takes to read it.
        if let Ok(mut slot) = self.pipe.try_lock()
            && let Some(pipe) = &mut *slot
        {
            pipe.silence = pipe.silence.saturating_add(time);
            let is_computing = self.note_activity(time);
            if pipe.silence > self.patience && !is_computing {
                before_closing();
                *slot = None;
                self.is_abandoned.set(true);
                self.closed.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(offset: u64, data: &str) -> WriteStdinRequest {
        WriteStdinRequest { offset, data: data.into(), ..Default::default() }
    }

    async fn closed(input: &Input, request: WriteStdinRequest) -> Result<bool, String> {
        input.write(request).await.map(|response| response.closed)
    }

    #[tokio::test]
    async fn repeats_are_skipped_gaps_are_refused_and_only_unbroken_silence_closes_it() {
        let (input, reader) = Input::open(true).unwrap();
        assert_eq!(closed(&input, request(0, "ab")).await, Ok(false));
        input.note_silence(ABANDONED_AFTER, || panic!("too early"));
        assert_eq!(closed(&input, request(1, "bc")).await, Ok(false));
        assert!(closed(&input, request(9, "x")).await.is_err());
        input.note_silence(ABANDONED_AFTER, || panic!("the client was heard in between"));
        let mut noted = false;
        input.note_silence(Duration::from_secs(1), || noted = true);
        assert_eq!((noted, closed(&input, request(3, "late")).await), (true, Ok(true)));
        assert_eq!(io::read_to_string(reader.unwrap()).unwrap(), "abc");
    }
}
