//! Staying with submitted work in a terminal or a pipeline: what signals, a closed pipe and broken input mean for it.

pub(crate) mod events;
pub(crate) mod exec;
pub(crate) mod progress;
pub(crate) mod raw_terminal;
mod screen;
pub(crate) mod stdin;

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use allot_client::{Client, ClientError, OutputFilter, OutputPosition, exit_status};
use allot_proto::v1;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::events::Closed;
use self::stdin::Detached;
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
    Rerun(Box<v1::RerunRequest>),
}

impl NewWork {
    pub(crate) async fn send(self, client: &Client) -> Result<v1::Application, ClientError> {
        match self {
            Self::Submit(request) => client.submit(*request).await,
            Self::Rerun(request) => {
                let response = client.rerun(*request).await?;
                if response.has_new_environment {
                    console::say("the earlier environment is no longer kept, so it runs with that of this shell");
                }
                Ok(response.application.unwrap_or_default())
            }
        }
    }

    fn command(&self) -> Option<&v1::Command> {
        match self {
            Self::Submit(request) => request.command.as_ref(),
            Self::Rerun(request) => request.command.as_ref(),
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
    /// The first for a command or a gang, and the second for a job.
    ByKind,
}

impl StatusForm {
    fn status_of(self, app: &v1::Application) -> u8 {
        match self {
            Self::PassedOn => exit_status(app),
            Self::ByKind if app.job.is_none() => exit_status(app),
            Self::SuccessOrFailure | Self::ByKind => exit_status(app).min(1),
        }
    }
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
    // Before submitting, so that an early Ctrl-C cannot leave the command behind.
    let mut stops = Stops::listen(attachment.is_private)?;
    let offers_stdin = work.command().is_some_and(|command| command.open_stdin);

    let mut submitting = pin!(work.send(client));
    let (app, early_signal) = tokio::select! {
        app = &mut submitting => (app?, None),
        signal = stops.next() => tokio::select! {
            app = submitting => (app?, Some(signal)),
            _ = stops.next() => anyhow::bail!("the master has not answered, so the command may run; see `allot apps`"),
        },
    };
    // In a pipeline or a script, stderr is the command's alone.
    if !attachment.is_private && io::stderr().is_terminal() && app.state() != v1::ApplicationState::Waiting {
        console::say(format_args!("submitted {}", app.id));
    }
    let has_stdin = offers_stdin && app.job.is_none() && app.gang_size == 0;
    let session = Session { has_stdin, client_number: 0, from: None, stops, early_signal };
    stay_with(client, app, attachment, session).await
}

/// Returns to a command with a terminal, and stays with it as its submitter did.
pub(crate) async fn reattach(client: &Client, app: v1::Application) -> anyhow::Result<u8> {
    let from = screen::redraw(client, &app).await?;
    let client_number = uuid::Uuid::new_v4().as_u64_pair().0 | 1;
    let session = Session { has_stdin: true, client_number, from, stops: Stops::listen(false)?, early_signal: None };
    stay_with(client, app, Attachment { is_private: false, tag: false, status_form: StatusForm::PassedOn }, session)
        .await
}

/// How one client's time with an application begins.
struct Session {
    has_stdin: bool,
    /// 0 for the submitter.
    client_number: u64,
    /// Where the output is taken up, if some has been shown already.
    from: Option<OutputPosition>,
    stops: Stops,
    /// One that came while the work was being submitted.
    early_signal: Option<u8>,
}

/// Puts the terminal back as a shell expects it, and says how to return.
fn say_detached(id: &str, why: &Detached) {
    if io::stdout().is_terminal() {
        let _ = io::stdout().write_all(&[screen::RESET, b"\r\n"].concat()).and_then(|()| io::stdout().flush());
    }
    console::say(format_args!("{why}; {id} goes on, and `allot attach {id}` returns to it"));
}

async fn stay_with(
    client: &Client,
    app: v1::Application,
    attachment: Attachment,
    session: Session,
) -> anyhow::Result<u8> {
    let Attachment { is_private, tag, status_form } = attachment;
    let Session { has_stdin, client_number, from, mut stops, early_signal } = session;
    let (id, has_terminal) = (app.id.clone(), app.has_terminal);
    let following = client.follow_with_output(app, &OutputFilter { tag, from, ..OutputFilter::default() })?;
    let updates = following.updates();
    let raw = Cell::new(None);
    let feed = async {
        if has_stdin && let Err(error) = stdin::feed(client, updates.clone(), has_terminal, client_number, &raw).await {
            // Another user who may not type into it must not end it either.
            if client_number != 0 || (error.is::<Detached>() && !is_private) {
                return Err(error);
            }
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
                Ok(status_form.status_of(&app))
            }
            Err(error) if error.is::<Detached>() => {
                drop(raw.take());
                if let Some(why) = error.downcast_ref() {
                    say_detached(&id, why);
                }
                Ok(0)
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
