//! Staying with submitted work: what signals, a closed pipe and broken input mean for it.

pub(crate) mod progress;
pub(crate) mod raw_terminal;
pub(crate) mod stdin;

use std::io;

use allot_client::Client;
use allot_config::Masters;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::commands::connect;
use crate::commands::send::Work;
use crate::following::{self, Closed, Following};
use crate::output::console;
use crate::signals::Stops;
use crate::task_logs::Selection;

const SIGPIPE: u8 = 13;

/// The command could not be given its whole input, and has been killed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BrokenInput(anyhow::Error);

/// Tells `allot run ... | head`, with or without `2>&1`, from a dropped ssh session, which closes two separate pipes.
fn only_one_reader_has_gone() -> bool {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    // Errors and hang-ups are reported without being asked for.
    poll(&mut [PollFd::new(&stderr, PollFlags::empty())], Some(&Timespec::default())) == Ok(0)
        || rustix::fs::fstat(&stdout).map(identity) == rustix::fs::fstat(&stderr).map(identity)
}

pub(crate) struct Attachment {
    /// Whether the cluster ends with this process.
    pub(crate) is_private: bool,
    pub(crate) tag: bool,
    /// Turns the application's own status into ours.
    pub(crate) status: fn(u8) -> u8,
}

/// Submits the work and stays with it. Returns the status to exit with.
pub(crate) async fn run_attached(
    masters: &Masters,
    work: Work,
    Attachment { is_private, tag, status }: Attachment,
) -> anyhow::Result<u8> {
    let client = connect(masters).await?;
    // Before submitting, so that an early Ctrl-C cannot leave the command behind.
    let mut stops = Stops::listen(is_private)?;
    let command = if let Work::New(submission) = &work { submission.command.as_ref() } else { None };
    let (has_input, has_terminal) = command.map_or((false, false), |it| (it.open_stdin, it.terminal.is_some()));
    let mut submitting = std::pin::pin!(work.send(&client));
    let (app, early_signal) = tokio::select! {
        app = &mut submitting => (app?, None),
        signal = stops.next() => tokio::select! {
            app = submitting => (app?, Some(signal)),
            _ = stops.next() => anyhow::bail!("the master has not answered, so the command may run; see `allot apps`"),
        },
    };
    let following = Following::new(&client, app);
    let id = following.id();
    let raw = std::cell::Cell::new(None);
    let feed = async {
        if has_input && let Err(error) = stdin::feed(&client, following.updates(), has_terminal, &raw).await {
            client.kill(&id).await?;
            return Err(BrokenInput(error).into());
        }
        Ok(())
    };
    let mut finishing = std::pin::pin!(following.with_progress(async {
        tokio::try_join!(following.with_output(Selection { tag, ..Default::default() }), feed)
    }));
    let signal = tokio::select! {
        biased;
        Some(signal) = std::future::ready(early_signal) => signal,
        signal = stops.next() => signal,
        ended = &mut finishing => return match ended {
            Ok((app, ())) => Ok(status(following::exit_status(&app, is_private))),
            Err(error) if error.is::<Closed>() && only_one_reader_has_gone() => {
                client.kill(&id).await?;
                Ok(128 + SIGPIPE)
            }
            Err(error) if is_private || following.has_ended() || error.is::<BrokenInput>() => Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(allot_client::ClientError::BadRequest(_))) => {
                Err(anyhow::anyhow!("{error}\nif the master has lost its store, {id} may still be running on its worker"))
            }
            Err(error) => Err(anyhow::anyhow!("{error}\n{id} may still be running; `allot logs -f {id}` picks it up")),
        },
    };
    // A second Ctrl-C must be ours again.
    drop(raw.take());
    stop(&client, &id, finishing, &mut stops).await?;
    let app = following.updates().borrow().clone();
    if app.job.is_some() && app.exit.is_some() {
        following::exit_status(&app, is_private);
    }
    Ok(128 + signal)
}

/// Kills the application, and goes on showing its output until it has ended or the user insists.
async fn stop<T>(
    client: &Client,
    id: &str,
    finishing: impl Future<Output = T>,
    stops: &mut Stops,
) -> anyhow::Result<()> {
    let hint = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        console::say(format_args!("waiting for {id} to end; press Ctrl-C again to stop waiting"));
        std::future::pending().await
    };
    let mut is_asked = false;
    let kill = async {
        client
            .kill(id)
            .await
            .map_err(|error| anyhow::anyhow!("{id} was not killed: {error}; run `allot kill {id}`"))?;
        is_asked = true;
        finishing.await;
        Ok(())
    };
    tokio::select! {
        result = kill => return result,
        () = hint => {}
        _ = stops.next() => {}
    }
    anyhow::ensure!(is_asked, "the master has not confirmed the kill; run `allot kill {id}`");
    console::say(format_args!("{id} is being stopped, and keeps its devices until its last process is gone"));
    Ok(())
}
