//! Staying with submitted work in a terminal or a pipeline: what signals, a closed pipe and broken input mean for it.

pub(crate) mod events;
pub(crate) mod progress;
pub(crate) mod raw_terminal;
pub(crate) mod stdin;

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use allot_client::{Client, ClientError, OutputFilter, exit_status};
use allot_proto::v1;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::events::Closed;
use crate::output::{console, summary};
use crate::signals::Stops;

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

/// A request that creates an application.
pub(crate) enum NewWork {
    Submit(Box<v1::SubmitRequest>),
    Rerun(v1::RerunRequest),
}

impl NewWork {
    pub(crate) async fn send(self, client: &Client) -> Result<v1::Application, ClientError> {
        match self {
            Self::Submit(request) => client.submit(*request).await,
            Self::Rerun(request) => client.rerun(request).await,
        }
    }

    fn command(&self) -> Option<&v1::Command> {
        match self {
            Self::Submit(request) => request.command.as_ref(),
            Self::Rerun(_) => None,
        }
    }
}

/// What this process's exit status says about an application that has ended.
#[derive(Clone, Copy)]
pub(crate) enum StatusForm {
    /// The application's own status.
    PassedOn,
    /// 0 if it has finished, and otherwise 1.
    SuccessOrFailure,
}

pub(crate) struct Attachment {
    /// Whether the cluster ends with this process.
    pub(crate) is_private: bool,
    /// Whether each line begins with the number of its task.
    pub(crate) tag: bool,
    pub(crate) status_form: StatusForm,
}

/// Submits the work and stays with it. Returns the status to exit with.
pub(crate) async fn run_attached(client: &Client, work: NewWork, attachment: Attachment) -> anyhow::Result<u8> {
    let Attachment { is_private, tag, status_form } = attachment;
    // Before submitting, so that an early Ctrl-C cannot leave the command behind.
    let mut stops = Stops::listen(is_private)?;
    let has_stdin = work.command().is_some_and(|command| command.open_stdin);
    let has_terminal = work.command().is_some_and(|command| command.terminal.is_some());
    let mut submitting = pin!(work.send(client));
    let (app, early_signal) = tokio::select! {
        app = &mut submitting => (app?, None),
        signal = stops.next() => tokio::select! {
            app = submitting => (app?, Some(signal)),
            _ = stops.next() => anyhow::bail!("the master has not answered, so the command may run; see `allot apps`"),
        },
    };
    let id = app.id.clone();
    let following = client.follow_with_output(app, &OutputFilter { tag, ..OutputFilter::default() })?;
    let updates = following.updates();
    let raw = Cell::new(None);
    let feed = async {
        if has_stdin && let Err(error) = stdin::feed(client, updates.clone(), has_terminal, &raw).await {
            client.kill(&id).await?;
            return Err(BrokenInput(error).into());
        }
        Ok(())
    };
    let showing = async { tokio::try_join!(events::show(following), feed) };
    let mut finishing = pin!(progress::during(updates.clone(), showing));
    let signal = tokio::select! {
        biased;
        Some(signal) = std::future::ready(early_signal) => signal,
        signal = stops.next() => signal,
        ended = &mut finishing => return match ended {
            Ok((app, ())) => {
                summary::say_ending(&app, is_private);
                Ok(match status_form {
                    StatusForm::PassedOn => exit_status(&app),
                    StatusForm::SuccessOrFailure => exit_status(&app).min(1),
                })
            }
            Err(error) if error.is::<Closed>() && only_one_reader_has_gone() => {
                client.kill(&id).await?;
                Ok(128 + SIGPIPE)
            }
            Err(error) if is_private || updates.borrow().exit.is_some() || error.is::<BrokenInput>() => Err(error),
            Err(error) => Err(left_running(&id, error)),
        },
    };
    // A second Ctrl-C must be ours again.
    drop(raw.take());
    stop(client, &id, finishing, &mut stops).await?;
    let app = updates.borrow().clone();
    if app.job.is_some() && app.exit.is_some() {
        summary::say_ending(&app, is_private);
    }
    Ok(128 + signal)
}

/// Adds to an error that the application may outlive this client.
fn left_running(id: &str, error: anyhow::Error) -> anyhow::Error {
    if matches!(error.downcast_ref(), Some(ClientError::BadRequest(_))) {
        anyhow::anyhow!("{error}\nif the master has lost its store, {id} may still be running on its worker")
    } else {
        anyhow::anyhow!("{error}\n{id} may still be running; `allot logs -f {id}` picks it up")
    }
}

/// Kills the application, and goes on showing its output until it has ended or the user insists.
async fn stop<T>(
    client: &Client,
    id: &str,
    finishing: impl Future<Output = T>,
    stops: &mut Stops,
) -> anyhow::Result<()> {
    let hint = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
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
