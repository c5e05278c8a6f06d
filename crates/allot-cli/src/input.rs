//! Passes our stdin on to an attached command.

use std::io::{self, IsTerminal};
use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{Application, WriteStdinRequest};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::{mpsc, watch};

const CHUNK_BYTES: usize = 1 << 20;
/// Well within the minute after which an executor takes its client for gone.
const KEEP_OPEN: Duration = Duration::from_secs(15);
const LAST_WRITE: Duration = Duration::from_secs(2);
const BACKGROUND_PAUSE: Duration = Duration::from_millis(250);

/// Whether stdin is anything but `/dev/null`.
pub(crate) fn is_present() -> bool {
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    rustix::fs::fstat(io::stdin()).map(identity) != rustix::fs::stat("/dev/null").map(identity)
}

/// Reading the terminal from the background would stop this process, whether or not the command wants input.
fn is_in_background(stdin: &io::Stdin) -> bool {
    stdin.is_terminal() && rustix::termios::tcgetpgrp(stdin).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Sends chunks until the input ends or nobody takes them.
fn read_chunks(chunks: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let (stdin, mut buffer) = (io::stdin(), vec![0; CHUNK_BYTES]);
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
        if chunks.blocking_send(chunk).is_err() {
            return;
        }
    }
}

/// Feeds each of the application's attempts in turn, until it has ended. Fails if the command cannot have the whole
/// input. What is typed at a terminal is no such input: losing it is no reason to give up on the command.
pub(crate) async fn feed(client: &Client, mut updates: watch::Receiver<Application>) -> anyhow::Result<()> {
    let app_id = updates.wait_for(|app| !app.executors.is_empty() || app.exit.is_some()).await?.id.clone();
    let (sender, mut chunks) = mpsc::channel(1);
    // It ends with the input or with the process: a read cannot be interrupted.
    std::thread::spawn(move || read_chunks(&sender));
    let mut request = WriteStdinRequest { app_id, ..Default::default() };
    loop {
        let attempts = updates.borrow().executors.len();
        let Some(index) = attempts.checked_sub(1) else { return Ok(()) };
        request.executor_index = index as u32;
        let is_over = |app: &Application| app.executors.len() > attempts || app.exit.is_some();
        tokio::select! {
            Err(error) = feed_attempt(client, &mut request, &mut chunks) => return Err(error),
            _ = async { updates.wait_for(is_over).await.is_ok() } => {}
        }
        if updates.borrow().executors.len() == attempts {
            // The command may have ended because it took us for gone, which only another write can tell.
            if request.data.is_empty() {
                request.data = chunks.try_recv().ok().and_then(Result::ok).unwrap_or_default();
            }
            if request.data.is_empty() {
                return Ok(());
            }
            return tokio::time::timeout(LAST_WRITE, write(client, &mut request)).await.unwrap_or(Ok(true)).map(drop);
        }
        anyhow::ensure!(
            std::mem::take(&mut request.offset) == 0 || io::stdin().is_terminal(),
            "{} was lost with its worker, and the input that it had been sent cannot be sent again; run it anew",
            request.app_id
        );
    }
}

/// Returns whether there is no use in writing more.
async fn write(client: &Client, request: &mut WriteStdinRequest) -> anyhow::Result<bool> {
    let response = client.write_stdin(request).await?;
    let bytes = std::mem::take(&mut request.data).len();
    request.offset += bytes as u64;
    anyhow::ensure!(
        !response.abandoned || bytes == 0 || io::stdin().is_terminal(),
        "{} got only part of its input, because this client was out of touch for over a minute; run it anew",
        request.app_id
    );
    // After it was abandoned, it remains to be seen whether there would have been more.
    Ok(response.closed && (!response.abandoned || request.close))
}

async fn feed_attempt(
    client: &Client,
    request: &mut WriteStdinRequest,
    chunks: &mut mpsc::Receiver<io::Result<Vec<u8>>>,
) -> anyhow::Result<()> {
    loop {
        if request.data.is_empty() {
            match tokio::time::timeout(KEEP_OPEN, chunks.recv()).await {
                Ok(Some(chunk)) => {
                    request.data = chunk.map_err(|error| anyhow::anyhow!("cannot read stdin: {error}"))?
                }
                Ok(None) => request.close = true,
                Err(_) => {}
            }
        }
        if write(client, request).await? {
            return Ok(());
        }
    }
}
