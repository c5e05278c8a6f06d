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

/// Feeds each of the application's attempts in turn, and returns only if the input cannot be delivered whole.
pub(crate) async fn feed(client: &Client, mut updates: watch::Receiver<Application>) -> anyhow::Result<()> {
    let app_id = updates.wait_for(|app| !app.executors.is_empty()).await?.id.clone();
    let (sender, mut chunks) = mpsc::channel(1);
    // It ends with the input or with the process: a read cannot be interrupted.
    std::thread::spawn(move || read_chunks(&sender));
    let mut request = WriteStdinRequest { app_id, ..Default::default() };
    loop {
        let attempts = updates.borrow().executors.len();
        request.executor_index = attempts as u32 - 1;
        tokio::select! {
            Err(error) = feed_attempt(client, &mut request, &mut chunks) => return Err(error),
            _ = async { updates.wait_for(|app| app.executors.len() > attempts).await.is_ok() } => {}
        }
        anyhow::ensure!(
            request.offset == 0,
            "{} was lost with its worker, and the input that it had been sent cannot be sent again; run it anew",
            request.app_id
        );
    }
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
        let closed = client.write_stdin(request).await?;
        request.offset += std::mem::take(&mut request.data).len() as u64;
        if closed {
            return Ok(());
        }
    }
}
