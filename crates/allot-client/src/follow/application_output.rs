//! An application's output: which executors' logs are read, in which order, and what a gap in them means.

use std::sync::atomic::AtomicU64;

use allot_proto::v1::{Application, ApplicationState};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::executor_output::{ExecutorOutput, Outcome};
use super::executors::{self, Kind, never_started};
use super::filter::Selection;
use super::notices::restart_notice;
use super::watcher::Watcher;
use super::{Event, FollowError, gang_stages, reason};
use crate::rpc::ClientError;

pub(super) struct ApplicationOutput {
    watcher: Watcher,
    selection: Selection,
    /// The attempt of the selected task that the latest output came from.
    task_attempt: AtomicU64,
}

impl ApplicationOutput {
    pub(super) fn new(watcher: Watcher, selection: Selection) -> Self {
        Self { watcher, selection, task_attempt: AtomicU64::new(1) }
    }

    /// Reads what there is now, executor by executor.
    pub(super) async fn read(self) -> Result<(), FollowError> {
        let app = self.watcher.look(Application::clone);
        let indices = self.executors_with_output(&app);
        if indices.is_empty() && gang_stages::selected(&app, &self.selection).is_empty() {
            let why = match self.selection.executor.and_then(|index| executors::exit(executors::find(&app, index)?)) {
                Some(exit) => exit.to_string(),
                None => reason(&app).to_string(),
            };
            self.watcher.emit(Event::Notice(format!("{} has no output: {why}", app.id))).await;
            return Ok(());
        }
        let shown = app.attempts.iter().find(|attempt| Some(&attempt.first_executor) == indices.last());
        if let Some(attempt) = shown
            .filter(|it| self.selection.kind == Kind::Command && self.selection.executor.is_none() && it.number > 1)
        {
            let notice = format!(
                "this is the output of attempt {}, the latest; `--attempt N` shows an earlier one",
                attempt.number
            );
            self.watcher.emit(Event::Notice(notice)).await;
        }
        let mut outcomes = Vec::new();
        for index in indices {
            if let Some(heading) = self.heading(&app, index) {
                self.watcher.emit(Event::Heading(heading)).await;
            }
            outcomes.push(self.read_executor(index).await?);
        }
        gang_stages::pass_on_all(&self.watcher, &self.selection).await?;
        self.conclude(outcomes).await
    }

    /// Reads the output as it is written.
    pub(super) async fn follow(self) -> Result<(), FollowError> {
        let watching = self.watcher.watch_to_the_end();
        let outcomes = match (self.selection.executor, self.selection.kind) {
            (Some(index), _) => tokio::select! {
                outcome = self.read_executor(index) => vec![outcome?],
                Err(error) = watching => return Err(error.into()),
            },
            (None, Kind::Command) => tokio::try_join!(watching, self.follow_in_turn())?.1,
            (None, Kind::Gang | Kind::Job | Kind::Driven) => {
                let gangs = gang_stages::pass_on_all(&self.watcher, &self.selection);
                tokio::try_join!(watching, self.follow_side_by_side(), gangs)?.1
            }
        };
        self.conclude(outcomes).await
    }

    async fn read_executor(&self, index: u32) -> Result<Outcome, ClientError> {
        ExecutorOutput::new(&self.watcher, &self.selection, &self.task_attempt, index).read().await
    }

    fn executors_with_output(&self, app: &Application) -> Vec<u32> {
        let mut started = app.executors.iter().filter(|it| !never_started(it)).map(|executor| executor.index);
        match (self.selection.executor, self.selection.kind) {
            (Some(index), _) if executors::find(app, index).is_some_and(never_started) => Vec::new(),
            (Some(index), _) => vec![index],
            (None, Kind::Command) => started.next_back().into_iter().collect(),
            (None, Kind::Gang | Kind::Driven) => {
                let is_wanted = |index: &u32| {
                    self.selection.first_member.is_none_or(|first| (first..first + app.gang_size).contains(index))
                };
                started.filter(is_wanted).collect()
            }
            (None, Kind::Job) => (0..executors::count(app)).collect(),
        }
    }

    fn heading(&self, app: &Application, index: u32) -> Option<String> {
        let worker = &executors::find(app, index)?.worker_id;
        match (self.selection.executor, self.selection.kind) {
            (None, Kind::Gang) => Some(format!("executor {index} (rank {}) on {worker}:", index % app.gang_size)),
            (None, Kind::Driven) => Some(format!("executor {index} on {worker}:")),
            (Some(_), _) | (None, Kind::Command | Kind::Job) => None,
        }
    }

    /// Waits for the executor with this index. Returns false if the application ends without it.
    async fn wait_for_executor(&self, index: u32) -> bool {
        self.watcher.until(|app| executors::count(app) > index || app.exit.is_some()).await;
        self.watcher.look(executors::count) > index
    }

    /// Follows a command from its current executor on, and says between two executors why it starts again.
    async fn follow_in_turn(&self) -> Result<Vec<Outcome>, ClientError> {
        let first = self.watcher.look(executors::first_current);
        let mut outcomes = Vec::new();
        let mut index = first;
        while self.wait_for_executor(index).await {
            let notice = |app: &Application| {
                Some(restart_notice(executors::find(app, index - 1)?, executors::find(app, index)?))
            };
            if index > first
                && let Some(notice) = self.watcher.look(notice)
            {
                self.watcher.emit(Event::Notice(notice)).await;
            }
            outcomes.push(self.read_executor(index).await?);
            index += 1;
        }
        Ok(outcomes)
    }

    async fn follow_side_by_side(&self) -> Result<Vec<Outcome>, ClientError> {
        let mut readers = FuturesUnordered::new();
        let mut outcomes = Vec::new();
        // Of a job's executors, even those that are no longer listed have output that belongs to its result.
        let mut next = match self.selection.kind {
            Kind::Job => 0,
            _ => self.watcher.look(|app| app.executors.first().map_or(0, |first| first.index)),
        };
        loop {
            tokio::select! {
                Some(outcome) = readers.next() => outcomes.push(outcome?),
                true = self.wait_for_executor(next) => {
                    readers.push(self.read_executor(next));
                    next += 1;
                }
                else => return Ok(outcomes),
            }
        }
    }

    async fn conclude(&self, outcomes: Vec<Outcome>) -> Result<(), FollowError> {
        let Selection { kind, follow, task, executor, .. } = self.selection;
        let id = &self.watcher.app_id;
        let gaps: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.gap.as_ref()).collect();
        let Some((first, others)) = gaps.split_first() else {
            let is_gang = self.watcher.look(|app| !gang_stages::selected(app, &self.selection).is_empty());
            if let Some(task) = task.filter(|_| !is_gang && !outcomes.iter().any(|outcome| outcome.had_output)) {
                let notice = format!("{id} has kept no output of task {task}: it wrote none, or has not run");
                self.watcher.emit(Event::Notice(notice)).await;
            }
            return Ok(());
        };
        let ending = self.watcher.look(|app| app.exit.is_some().then(|| format!(" ({})", reason(app).summary)));
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        let problem = format!("{id}{} is missing part of its output: {first}{more}", ending.unwrap_or_default());
        let has_finished = self.watcher.look(|app| app.state() == ApplicationState::Finished);
        // That a gang or a job has failed matters more to its follower.
        if follow && executor.is_none() && matches!(kind, Kind::Gang | Kind::Job) && !has_finished {
            self.watcher.emit(Event::Warning(problem)).await;
            return Ok(());
        }
        Err(FollowError::MissingOutput(problem))
    }
}
