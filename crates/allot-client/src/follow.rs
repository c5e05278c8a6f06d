//! Following an application: one stream of its output and of notices about it, for every kind of work.
//!
//! A task of the stream's own watches the application and reads the logs. So a slow consumer delays only the output,
//! and [`Following::updates`] stays current.

mod application_output;
mod executor_output;
mod executors;
mod exit_status;
mod filter;
mod gang_stages;
mod lines;
mod notices;
mod pages;
mod watcher;

use allot_core::Explanation;
use allot_proto::v1::Application;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::application_output::ApplicationOutput;
pub use self::executors::never_started;
pub use self::exit_status::{OWN_FAILURE, exit_status};
pub use self::filter::{OutputFilter, OutputPosition};
pub use self::notices::waiting_notice;
use self::watcher::Watcher;
use crate::bad_input::BadInput;
use crate::rpc::{Client, ClientError};

/// One item of a [`Following`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The next output. That of tasks, members or executors which run side by side comes in the order of its arrival.
    Output(Chunk),
    /// Names the executor whose output comes next, where several are read in turn.
    Heading(String),
    /// Something that the user should know, such as what the application waits for or why it starts again.
    Notice(String),
    /// Something that went wrong and does not change the result.
    Warning(String),
}

/// Bytes of output; either part may be empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chunk {
    /// What went to stdout.
    pub stdout: Vec<u8>,
    /// What went to stderr.
    pub stderr: Vec<u8>,
}

/// Why a [`Following`] has ended early or is incomplete.
#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    /// The master cannot be asked. The application may still run.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// All the output that could be read has been given, but some is missing.
    #[error("{0}")]
    MissingOutput(String),
}

/// What an application is doing or waiting for.
pub fn reason(app: &Application) -> Explanation {
    app.reason.clone().unwrap_or_default().into()
}

/// A stream of [`Event`]s about one application. Dropping it leaves the application running.
pub struct Following {
    events: mpsc::Receiver<Result<Event, FollowError>>,
    latest: watch::Sender<Application>,
    /// Dropping the set ends the task.
    _task: JoinSet<()>,
}

impl Following {
    fn start<F>(client: &Client, app: Application, produce: impl FnOnce(Watcher) -> F) -> Self
    where
        F: Future<Output = Result<(), FollowError>> + Send + 'static,
    {
        let (sender, events) = mpsc::channel(1);
        let latest = watch::Sender::new(app);
        let producing = produce(Watcher::new(client.clone(), latest.clone(), sender.clone()));
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Err(error) = producing.await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { events, latest, _task: task }
    }

    /// The next event, or none at the end. A call that is dropped half-way loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, FollowError> {
        self.events.recv().await.transpose()
    }

    /// The application as it last stood.
    pub fn application(&self) -> Application {
        self.latest.borrow().clone()
    }

    /// The application's states as they change.
    pub fn updates(&self) -> watch::Receiver<Application> {
        self.latest.subscribe()
    }
}

impl Client {
    /// Follows an application until it has ended, with notices and no output.
    pub fn follow(&self, app: Application) -> Following {
        Following::start(self, app, |watcher| async move { Ok(watcher.watch_to_the_end().await?) })
    }

    /// Follows an application until it has ended and all its output has been read. If the filter names one executor
    /// or one member of a gang, the stream ends with that one.
    pub fn follow_with_output(&self, app: Application, filter: &OutputFilter) -> Result<Following, BadInput> {
        let selection = filter.resolve(&app, true)?;
        Ok(Following::start(self, app, |watcher| ApplicationOutput::new(watcher, selection).follow()))
    }

    /// Reads the output that an application has written so far.
    pub fn read_output(&self, app: Application, filter: &OutputFilter) -> Result<Following, BadInput> {
        let selection = filter.resolve(&app, false)?;
        Ok(Following::start(self, app, |watcher| ApplicationOutput::new(watcher, selection).read()))
    }
}
