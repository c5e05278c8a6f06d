//! Following an application until it ends: what it waits for, its output, and its exit status.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use allot_client::Client;
use allot_core::{Exit, Explanation};
use allot_proto::v1::{Application, ApplicationState, ExecutorState, ReadLogsRequest, ReadLogsResponse};
use tokio::sync::watch;

use crate::attach::progress;
use crate::attach::raw_terminal::Backlog;
use crate::executor_logs;
use crate::exit::OWN_FAILURE;
use crate::output::console;
use crate::output::summary;
use crate::task_logs::{Selection, TaskLogs};

/// A reason can change while the application does not, so it is asked for again this often.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// How long the output of an application that has ended is waited for, when its worker or the master is away.
pub(crate) const PATIENCE_AFTER_END: Duration = Duration::from_secs(30);
const SIGTERM: u8 = 15;

/// Nobody reads our stdout or stderr any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(crate) struct Closed;

pub(crate) fn reason(app: &Application) -> Explanation {
    app.reason.clone().unwrap_or_default().into()
}

/// The status that `run` and `wait` exit with. Says what happened, unless the command's own status tells it all.
pub(crate) fn exit_status(app: &Application, is_private: bool) -> u8 {
    let exit = Exit::from(app.exit.clone().unwrap_or_default());
    if app.job.is_some() && exit != Exit::Code(0) {
        console::say(summary::ending(app, is_private));
    } else if app.state() == ApplicationState::Killed
        || (app.job.is_some() && io::stderr().is_terminal())
        || (app.gang_size > 0 && exit != Exit::Code(0))
        || !matches!(exit, Exit::Code(_))
    {
        console::say(format_args!("{}: {}", app.id, reason(app)));
    }
    match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 | signal as u8,
        Exit::Cancelled | Exit::TimedOut(_) => 128 + SIGTERM,
        Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_) => OWN_FAILURE,
    }
}

/// Says what an application waits for, once for each reason, and when the wait is over.
#[derive(Default)]
pub(crate) struct Narrator {
    said: Option<String>,
    /// How many executors a gang had.
    members: Option<u32>,
}

impl Narrator {
    pub(crate) fn tell(&mut self, app: &Application) {
        let members = app.executors.last().filter(|_| app.gang_size > 0).map(|last| last.index + 1);
        if std::mem::replace(&mut self.members, members).is_some_and(|before| Some(before) < members) {
            let cause = reason(app).details.pop().map(|it| format!(": {it}")).unwrap_or_default();
            console::say(format_args!("all members of {} start again{cause}", app.id));
        }
        if app.state() == ApplicationState::Waiting {
            let reason = reason(app);
            if self.said.replace(reason.summary.clone()).as_ref() != Some(&reason.summary) {
                console::say(format_args!("{} is {reason}", app.id));
            }
        } else if let Some(executor) = app.executors.last().filter(|_| app.state() == ApplicationState::Running)
            && self.said.take().is_some()
        {
            console::say(format_args!("{} is running on {}", app.id, executor.worker_id));
        }
    }
}

/// Says where part of a log was left out, and returns whether any was.
fn note_skipped(chunk: &ReadLogsResponse) -> bool {
    let skipped = [("stdout", chunk.stdout_skipped), ("stderr", chunk.stderr_skipped)];
    let say = |(name, bytes): &(&str, u64)| console::say(format_args!("{bytes} bytes of {name} are no longer kept"));
    skipped.into_iter().filter(|(_, bytes)| *bytes > 0).inspect(say).count() > 0
}

/// Writes a chunk on another thread, since a pager may block it for as long as it likes.
async fn show(chunk: ReadLogsResponse) -> anyhow::Result<()> {
    let write = move || {
        let stdout = || io::stdout().write_all(&chunk.stdout).and_then(|()| io::stdout().flush());
        if !chunk.stdout.is_empty() {
            console::remove_bar_if_piped();
            if io::stdout().is_terminal() { console::above(stdout) } else { stdout() }?;
        }
        if chunk.stderr.is_empty() { Ok(()) } else { console::above(|| io::stderr().write_all(&chunk.stderr)) }
    };
    tokio::task::spawn_blocking(write).await?.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::anyhow!("cannot write the output: {error}"),
    })
}

/// Adds a chunk to what is collected, or shows it if nothing is.
pub(crate) async fn collect_or_show(
    collected: &mut Option<ReadLogsResponse>,
    mut chunk: ReadLogsResponse,
) -> anyhow::Result<()> {
    note_skipped(&chunk);
    match collected {
        Some(all) => {
            all.stdout.append(&mut chunk.stdout);
            all.stderr.append(&mut chunk.stderr);
            Ok(())
        }
        None if chunk.stdout.is_empty() && chunk.stderr.is_empty() => Ok(()),
        None => show(chunk).await,
    }
}

pub(crate) fn incomplete(app: &Application) -> anyhow::Error {
    anyhow::anyhow!(
        "{} ({}) is missing part of its output, which outgrew spark.allot.worker.maxLogSize or its worker's disk; \
         raise that, or free some space in the work directory",
        app.id,
        reason(app)
    )
}

/// Whether the executor never got as far as running the command, and so has no output.
pub(crate) fn never_started(app: &Application, index: usize) -> bool {
    app.executors.get(index).is_none_or(|executor| executor.exit.clone().map(Exit::from) == Some(Exit::Cancelled))
}

pub(crate) struct Following<'a> {
    client: &'a Client,
    latest: watch::Sender<Application>,
}

impl<'a> Following<'a> {
    pub(crate) fn new(client: &'a Client, app: Application) -> Self {
        Self { client, latest: watch::Sender::new(app) }
    }

    pub(crate) fn id(&self) -> String {
        self.latest.borrow().id.clone()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.latest.borrow().exit.is_some()
    }

    pub(crate) fn updates(&self) -> watch::Receiver<Application> {
        self.latest.subscribe()
    }

    /// Returns the application once it has ended.
    pub(crate) async fn to_the_end(&self) -> anyhow::Result<Application> {
        let (id, mut narrator) = (self.id(), Narrator::default());
        let mut watch = self.client.watch(&id);
        narrator.tell(&self.latest.borrow());
        while !self.has_ended() {
            let is_waiting = self.latest.borrow().state() == ApplicationState::Waiting;
            let ask_again = async {
                tokio::time::sleep(ASK_AGAIN).await;
                self.client.application(&id).await
            };
            tokio::select! {
                app = watch.next() => {
                    self.latest.send_replace(app?);
                    narrator.tell(&self.latest.borrow());
                }
                Ok(app) = ask_again, if is_waiting => narrator.tell(&app),
            }
        }
        Ok(self.latest.borrow().clone())
    }

    /// Shows a job's progress while `work` follows it.
    pub(crate) async fn with_progress<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            result = work => result,
            never = progress::show(self.updates()) => match never {},
        }
    }

    /// Returns the application once it has ended and all its output has been shown.
    pub(crate) async fn with_output(&self, selection: Selection) -> anyhow::Result<Application> {
        if self.latest.borrow().job.is_some() {
            let logs = TaskLogs::new(self.client, selection, false);
            let (app, ()) = tokio::try_join!(self.to_the_end(), logs.follow(self.updates()))?;
            return match logs.finish(&app).1 {
                Ok(()) => Ok(app),
                Err(gap) if app.state() == ApplicationState::Finished => {
                    Err(anyhow::anyhow!("{gap}\n{}", reason(&app)))
                }
                // That the job failed matters more.
                Err(gap) => {
                    console::say(format_args!("warning: {gap}"));
                    Ok(app)
                }
            };
        }
        if self.latest.borrow().gang_size > 0 {
            let show = executor_logs::show_as_it_comes(self.client, self.updates(), selection.tag);
            let (app, gaps) = tokio::try_join!(self.to_the_end(), show)?;
            // That the gang failed matters more.
            return if app.state() == ApplicationState::Finished {
                executor_logs::conclude(gaps).map(|()| app)
            } else {
                Ok(app)
            };
        }
        let (app, is_incomplete) = tokio::try_join!(self.to_the_end(), self.show_attempts())?;
        if is_incomplete { Err(incomplete(&app)) } else { Ok(app) }
    }

    /// Returns whether a worker had dropped part of the output.
    async fn show_attempts(&self) -> anyhow::Result<bool> {
        let (mut updates, mut is_incomplete) = (self.updates(), false);
        let mut index = updates.borrow().executors.len().saturating_sub(1);
        while updates.wait_for(|app| app.executors.len() > index || app.exit.is_some()).await?.executors.len() > index {
            self.show_attempt(index, &mut is_incomplete).await?;
            index += 1;
            let app = updates.wait_for(|app| app.executors.len() > index || app.exit.is_some()).await?;
            if let Some(next) = app.executors.get(index) {
                let failure = app.executors[index - 1].exit.clone().map(Exit::from).filter(Exit::is_failure);
                let cause = failure.map_or("it was lost on its worker".into(), |exit| exit.to_string());
                console::say(format_args!(
                    "{cause}, so it starts again on {}",
                    allot_proto::words::place(&next.worker_id, next.grant.as_ref())
                ));
            }
        }
        Ok(is_incomplete)
    }

    /// Shows one executor's output to its end, or until that executor is given up for lost.
    async fn show_attempt(&self, index: usize, is_incomplete: &mut bool) -> anyhow::Result<()> {
        let executor_index = Some(index as u32);
        let mut reader =
            self.client.logs(ReadLogsRequest { app_id: self.id(), executor_index, follow: true, ..Default::default() });
        let is_over = |app: &Application| app.executors.len() > index + 1 || app.exit.is_some();
        let is_given_up = |app: &Application| is_over(app) && app.executors[index].state() != ExecutorState::Ended;
        let (mut updates, mut backlog) = (self.updates(), Backlog::new());
        loop {
            let was_over = match &*updates.borrow_and_update() {
                app if is_given_up(app) || never_started(app, index) => return Ok(()),
                app => is_over(app),
            };
            tokio::select! {
                chunk = reader.next(if was_over { PATIENCE_AFTER_END } else { Duration::MAX }) => match chunk {
                    Ok(Some(chunk)) if chunk.incomplete => *is_incomplete = true,
                    Ok(Some(mut chunk)) => {
                        *is_incomplete |= note_skipped(&chunk);
                        if io::stdout().is_terminal() {
                            backlog.cut(&mut chunk.stdout);
                        }
                        show(chunk).await?
                    }
                    Ok(None) => return Ok(()),
                    Err(error) => return self.explain_missing_output(index, error).await,
                },
                _ = async { updates.wait_for(is_over).await.is_ok() }, if !was_over => {}
            }
        }
    }

    /// Missing output is an error only if the command ran. Otherwise the reason why it did not is the one to show.
    async fn explain_missing_output(&self, index: usize, error: allot_client::ClientError) -> anyhow::Result<()> {
        let id = self.id();
        let exit = self.client.application(&id).await.ok().and_then(|app| app.executors.get(index)?.exit.clone());
        match exit.map(Exit::from) {
            Some(Exit::Cancelled | Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_)) => Ok(()),
            Some(exit) => {
                anyhow::bail!("{id} {exit}, but not all its output could be read: {error}")
            }
            None => Err(error.into()),
        }
    }
}
