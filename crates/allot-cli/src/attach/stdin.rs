//! Passes our stdin on to an attached command.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime};

use allot_client::{Client, never_started};
use allot_proto::v1::{Application, ApplicationState, WriteStdinRequest};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::raw_terminal::{self, Escape, Raw, WayOut};
use crate::output::console;

const CHUNK_BYTES: usize = 1 << 20;
/// Input is kept up to this size, to be sent again if the command turns out never to have started. An executor takes
/// no more than one write and a pipe's worth of input before its command reads.
const KEPT_BYTES: u64 = 4 << 20;
/// Reads of a terminal that wait to be sent, so that the escape is seen while the master is away. Each is 4 KiB at most.
const KEYS_AHEAD: usize = 256;
/// Well within the minute after which an executor takes its client for gone.
const KEEP_OPEN: Duration = Duration::from_secs(15);
const PIPE_START: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const LAST_LOOK: Duration = Duration::from_secs(1);
const BACKGROUND_PAUSE: Duration = Duration::from_millis(250);

/// Whether stdin is anything but `/dev/null`.
pub(crate) fn is_present() -> bool {
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    rustix::fs::fstat(io::stdin()).map(identity) != rustix::fs::stat("/dev/null").map(identity)
}

/// Whether stdin is a pipe or a file with something to read. An idle pipe, as ssh leaves one, does not count.
pub(crate) fn has_data() -> bool {
    let stdin = io::stdin();
    if stdin.is_terminal() || !is_present() {
        return false;
    }
    // The other end of a pipeline starts at the same time as we do.
    let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&PIPE_START));
    rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)
}

/// Reading the terminal from the background would stop this process, whether or not the command wants input.
fn is_in_background(stdin: &io::Stdin) -> bool {
    stdin.is_terminal() && rustix::termios::tcgetpgrp(stdin).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// What comes from stdin.
pub(super) enum Typed {
    Bytes(Vec<u8>),
    /// The escape that leaves a command running.
    Detach,
}

/// This client leaves the command's terminal, and the command goes on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Detached {
    #[error("detached")]
    ByUser,
    #[error("another client has attached")]
    Replaced,
}

/// Starts reading stdin, up to this many chunks ahead.
pub(super) fn start_reading(ahead: usize) -> mpsc::Receiver<io::Result<Typed>> {
    let (sender, chunks) = mpsc::channel(ahead);
    // It ends with the input or with the process: a read cannot be interrupted.
    std::thread::spawn(move || read_chunks(&sender));
    chunks
}

/// Discards the input, and returns at its end.
pub(crate) async fn until_closed() {
    let mut chunks = start_reading(1);
    while let Some(Ok(_)) = chunks.recv().await {}
}

/// Sends chunks until the input ends or nobody takes them.
fn read_chunks(chunks: &mpsc::Sender<io::Result<Typed>>) {
    let (stdin, mut buffer) = (io::stdin(), vec![0; CHUNK_BYTES]);
    let mut escape = Escape::new();
    loop {
        let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
        if is_in_background(&stdin) {
            std::thread::sleep(BACKGROUND_PAUSE);
            continue;
        }
        let chunk = match rustix::io::read(&stdin, &mut buffer) {
            // `nohup` leaves a stdin that cannot be read, and a terminal that has hung up answers EIO.
            Ok(0) | Err(Errno::BADF) => return,
            Err(Errno::IO) if stdin.is_terminal() => return,
            Err(Errno::INTR | Errno::AGAIN) => continue,
            read => read.map(|count| buffer[..count].to_vec()).map_err(io::Error::from),
        };
        let (chunk, way_out) = match chunk {
            Ok(typed) if console::is_raw() => {
                raw_terminal::note_keys(&typed);
                let (keys, way_out) = escape.filter(&typed);
                (Ok(keys), way_out)
            }
            other => (other, None),
        };
        if let Some(WayOut::End) = way_out {
            return drop(signal_hook::low_level::raise(signal_hook::consts::SIGTERM));
        }
        if chunks.blocking_send(chunk.map(Typed::Bytes)).is_err() {
            return;
        }
        if way_out.is_some() {
            return drop(chunks.blocking_send(Ok(Typed::Detach)));
        }
    }
}

fn latest_executor(app: &Application) -> Option<u32> {
    app.executors.last().map(|executor| executor.index)
}

/// Feeds each of the command's executors in turn, until it has ended. Fails if the command cannot have the whole
/// input. What is typed at a terminal is no such input: losing it is no reason to give up on the command.
///
/// `client_number` is 0 for the submitter. Any other takes the command's terminal over.
pub(crate) async fn feed(
    client: &Client,
    mut updates: watch::Receiver<Application>,
    has_terminal: bool,
    client_number: u64,
    raw: &Cell<Option<Raw>>,
) -> anyhow::Result<()> {
    let app_id = updates.wait_for(|app| !app.executors.is_empty() || app.exit.is_some()).await?.id.clone();
    let resizes = has_terminal.then(|| signal(SignalKind::window_change())).transpose()?;
    let is_typed_at = has_terminal && io::stdin().is_terminal();
    let chunks = start_reading(if is_typed_at { KEYS_AHEAD } else { 1 });
    let mut feeder = Feeder {
        client,
        is_typed_at,
        is_leaving: false,
        request: WriteStdinRequest { app_id, client: client_number, ..Default::default() },
        chunks,
        sent: Some(Vec::new()),
        to_resend: VecDeque::new(),
        resizes,
        raw,
        in_touch_at: Some(SystemTime::now()),
    };
    loop {
        let Some(index) = latest_executor(&updates.borrow()) else { return Ok(()) };
        feeder.request.executor_index = index;
        feeder.request.attach = client_number != 0;
        let is_over = |app: &Application| latest_executor(app) != Some(index) || app.exit.is_some();
        let mut states = updates.clone();
        tokio::select! {
            biased;
            Err(_) = keep_raw_while_it_runs(&mut states, raw), if has_terminal => {}
            Err(error) = feeder.feed_executor() => return Err(error),
            _ = async { updates.wait_for(is_over).await.is_ok() } => {}
        }
        let app = updates.borrow().clone();
        let has_started = !app.executors.iter().any(|executor| executor.index == index && never_started(executor));
        if latest_executor(&app) == Some(index) {
            return if has_started { feeder.check_whole().await } else { Ok(()) };
        }
        if has_started || !feeder.rewind() {
            feeder.continue_after_restart()?;
        }
    }
}

/// Ctrl-C must end a wait for a place, the first or a later one.
async fn keep_raw_while_it_runs(
    updates: &mut watch::Receiver<Application>,
    raw: &Cell<Option<Raw>>,
) -> Result<Infallible, watch::error::RecvError> {
    let is_waiting = |app: &Application| app.state() == ApplicationState::Waiting;
    loop {
        updates.wait_for(|app| !is_waiting(app)).await?;
        raw.set(raw.take().or_else(Raw::begin));
        updates.wait_for(is_waiting).await?;
        raw.set(None);
    }
}

struct Feeder<'a> {
    client: &'a Client,
    /// The next write, which keeps its data until that is acknowledged.
    request: WriteStdinRequest,
    chunks: mpsc::Receiver<io::Result<Typed>>,
    /// Whether our terminal feeds the command's.
    is_typed_at: bool,
    /// Set once the user has detached, or our terminal has hung up.
    is_leaving: bool,
    /// What the current executor has been sent, or none once that is more than [`KEPT_BYTES`].
    sent: Option<Vec<Vec<u8>>>,
    /// What an executor that never started had been sent. It goes before any new input.
    to_resend: VecDeque<Vec<u8>>,
    /// Set if the command has a terminal.
    resizes: Option<Signal>,
    raw: &'a Cell<Option<Raw>>,
    /// When the executor last took a write, by the clock that also runs while a laptop sleeps. None once the input
    /// has been closed in good order.
    in_touch_at: Option<SystemTime>,
}

impl Feeder<'_> {
    /// Goes back to the start of the input, and returns whether that is possible.
    fn rewind(&mut self) -> bool {
        let Some(sent) = self.sent.replace(Vec::new()) else { return false };
        let unacknowledged = std::mem::take(&mut self.request.data);
        let later = std::mem::take(&mut self.to_resend);
        self.to_resend = sent.into_iter().chain([unacknowledged]).chain(later).filter(|it| !it.is_empty()).collect();
        self.request.offset = 0;
        self.request.close = false;
        true
    }

    /// Prepares for the next executor of a command that may have read some of its input.
    fn continue_after_restart(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.request.offset == 0 || io::stdin().is_terminal(),
            "{} has to start again, and the input that it had been sent cannot be sent again; run it anew",
            self.request.app_id
        );
        self.request.offset = 0;
        self.sent = Some(Vec::new());
        if self.is_typed_at {
            // These keys were meant for a shell in another state and another directory.
            self.request.data.clear();
            self.to_resend.clear();
            while self.chunks.try_recv().is_ok() {}
            let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        }
        Ok(())
    }

    /// Waits a while for input, and writes what there is. Returns whether there is no use in writing more.
    async fn write(&mut self, patience: Duration) -> anyhow::Result<bool> {
        let request = &mut self.request;
        if request.data.is_empty() {
            request.data = self.to_resend.pop_front().unwrap_or_default();
        }
        if request.data.is_empty() && !request.attach {
            let mut chunks = Vec::new();
            tokio::select! {
                count = self.chunks.recv_many(&mut chunks, KEYS_AHEAD) => match count {
                    // A terminal that has hung up is no end of the input, and only its submitter ends that.
                    0 if self.is_typed_at || request.client != 0 => self.is_leaving = true,
                    _ => request.close = count == 0,
                },
                Some(()) = async { self.resizes.as_mut()?.recv().await } => {}
                () = tokio::time::sleep(patience) => {}
            }
            for chunk in chunks {
                match chunk.map_err(|error| anyhow::anyhow!("cannot read stdin: {error}"))? {
                    Typed::Bytes(bytes) => request.data.extend(bytes),
                    Typed::Detach => self.is_leaving = true,
                }
            }
        }
        if self.is_leaving {
            let _ = timeout(LAST_LOOK, self.client.write_stdin(request)).await;
            return Err(Detached::ByUser.into());
        }
        request.terminal = self.resizes.is_some().then(raw_terminal::size);
        let response = self.client.write_stdin(request).await?;
        if response.replaced {
            return Err(Detached::Replaced.into());
        }
        request.attach = false;
        let data = std::mem::take(&mut request.data);
        let bytes = data.len();
        request.offset += bytes as u64;
        match &mut self.sent {
            _ if request.offset > KEPT_BYTES => self.sent = None,
            Some(sent) if bytes > 0 => sent.push(data),
            _ => {}
        }
        if !response.abandoned {
            self.in_touch_at = (!response.closed).then(SystemTime::now);
            return Ok(response.closed);
        }
        if self.raw.take().is_some() {
            let id = &request.app_id;
            console::say(format_args!(
                "{id} takes no more keys from here, since it was without a client for its idle limit; \
                 `allot attach {id}` in another terminal returns to it, and Ctrl-C kills it"
            ));
        }
        anyhow::ensure!(
            bytes == 0 || io::stdin().is_terminal(),
            "{} got only part of its input, because this client was out of touch for over a minute; run it anew",
            request.app_id
        );
        // It remains to be seen whether there would have been more.
        Ok(request.close)
    }

    async fn feed_executor(&mut self) -> anyhow::Result<()> {
        // The window may have changed while the command waited.
        let mut patience = if self.resizes.is_some() { Duration::ZERO } else { KEEP_OPEN };
        while !self.write(std::mem::replace(&mut patience, KEEP_OPEN)).await? {}
        Ok(())
    }

    /// After a long silence of ours the command may have ended because it took us for gone. Another write tells.
    async fn check_whole(&mut self) -> anyhow::Result<()> {
        if self.in_touch_at.is_some_and(|time| time.elapsed().is_ok_and(|silence| silence > 2 * KEEP_OPEN)) {
            timeout(KEEP_OPEN, self.write(LAST_LOOK)).await.unwrap_or(Ok(true))?;
        }
        Ok(())
    }
}
