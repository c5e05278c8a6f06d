//! Reads one executor's log into events, and decides for how long to wait for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use allot_core::Exit;
use allot_proto::v1::{Application, ExecutorState, TaskOutput};

use super::executors::{self, Kind, never_started};
use super::filter::{Selection, stage_names};
use super::lines::Lines;
use super::pages::{Page, Pages};
use super::watcher::Watcher;
use super::{Chunk, Event};
use crate::rpc::ClientError;

/// How long the output of work that has ended is waited for, when its worker or the master is away.
const PATIENCE_AFTER_END: Duration = Duration::from_secs(30);
/// A stream from a worker that has gone may stay open and silent for ever, so silence has limits too.
const SILENCE_AFTER_END: Duration = Duration::from_secs(40);
const SILENCE_AFTER_LOSS: Duration = Duration::from_secs(2);

/// What can be expected of an executor's log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outlook {
    /// The application still depends on the executor, so its log is waited for without a limit.
    Live,
    /// A Spark executor has outlasted its application, and is being stopped.
    Stopping,
    /// The log is complete, and only has to be fetched.
    Ended,
    /// The executor went with its worker. Its log is read if it can be had at once.
    Lost,
    /// The command never started, or it runs on a lost worker and no longer counts.
    Irrelevant,
}

impl Outlook {
    fn of(app: &Application, index: u32) -> Self {
        let kind = Kind::of(app);
        let Some(executor) = executors::find(app, index) else { return Self::Ended };
        let exit = executors::exit(executor);
        let is_over =
            app.exit.is_some() || index < executors::first_current(app) || (kind == Kind::Driven && exit.is_some());
        match (kind, exit) {
            _ if kind != Kind::Job && never_started(executor) => Self::Irrelevant,
            _ if !is_over => Self::Live,
            (Kind::Command | Kind::Gang, None) => Self::Irrelevant,
            (Kind::Driven, None) if !executors::is_on_lost_worker(executor) => Self::Stopping,
            (_, None | Some(Exit::Lost(_))) => Self::Lost,
            (_, Some(_)) => Self::Ended,
        }
    }
}

/// What came of reading one log.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) had_output: bool,
    /// Why part of the log is missing, if any is.
    pub(super) gap: Option<String>,
}

pub(super) struct ExecutorOutput<'a> {
    watcher: &'a Watcher,
    selection: &'a Selection,
    index: u32,
    pages: Pages,
    /// Set if the output is put into whole lines, so that it does not mix with that of others.
    lines: Option<Lines>,
    /// The attempt of the selected task that the latest output came from, in any executor.
    task_attempt: &'a AtomicU64,
    outcome: Outcome,
}

impl<'a> ExecutorOutput<'a> {
    pub(super) fn new(watcher: &'a Watcher, selection: &'a Selection, task_attempt: &'a AtomicU64, index: u32) -> Self {
        let rank = watcher.look(|app| index.checked_rem(app.gang_size).unwrap_or(0));
        let lines = match selection.kind {
            Kind::Job if selection.task.is_none() || selection.tag => {
                Some(Lines::new(selection.tag.then(|| watcher.look(stage_names))))
            }
            Kind::Gang if selection.follow && selection.executor.is_none() => {
                Some(Lines::new(selection.tag.then(|| vec![String::new()])))
            }
            Kind::Command | Kind::Gang | Kind::Job | Kind::Driven => None,
        };
        let pages = Pages::open(&watcher.client, &watcher.app_id, index, rank, selection);
        Self { watcher, selection, index, pages, lines, task_attempt, outcome: Outcome::default() }
    }

    /// Fails only if there is no use in reading the logs of other executors either.
    pub(super) async fn read(mut self) -> Result<Outcome, ClientError> {
        if self.selection.follow && self.selection.kind == Kind::Gang {
            self.wait_for_member().await;
        }
        loop {
            let page =
                if self.selection.follow { self.wait_for_page().await } else { self.pages.next(Duration::ZERO).await };
            match page {
                Ok(Some(page)) => self.pass_on(page).await,
                Ok(None) => break,
                Err(error) => {
                    self.note_failure(error).await?;
                    break;
                }
            }
        }
        let mut rest = Chunk::default();
        if let Some(lines) = &mut self.lines {
            lines.finish(&mut rest);
        }
        self.emit(rest).await;
        Ok(self.outcome)
    }

    /// A member has no log until its worker has reported it.
    async fn wait_for_member(&self) {
        let has_log = |app: &Application| {
            executors::find(app, self.index).is_some_and(|it| it.state() == ExecutorState::Running || it.exit.is_some())
        };
        self.watcher.until(|app| has_log(app) || Outlook::of(app, self.index) != Outlook::Live).await;
    }

    fn has_all_recorded_output(&self, app: &Application) -> bool {
        executors::find(app, self.index).is_some_and(|executor| self.pages.has_reached(executor.output_bytes))
    }

    async fn wait_for_page(&mut self) -> Result<Option<Page>, ClientError> {
        let index = self.index;
        loop {
            let outlook = self.watcher.look(|app| Outlook::of(app, index));
            let (patience, silence) = match outlook {
                Outlook::Irrelevant => return Ok(None),
                Outlook::Live => (Duration::MAX, Duration::MAX),
                Outlook::Stopping => (PATIENCE_AFTER_END, Duration::MAX),
                Outlook::Ended if self.watcher.look(|app| self.has_all_recorded_output(app)) => {
                    (Duration::ZERO, SILENCE_AFTER_END)
                }
                Outlook::Ended => (PATIENCE_AFTER_END, SILENCE_AFTER_END),
                Outlook::Lost => (Duration::ZERO, SILENCE_AFTER_LOSS),
            };
            tokio::select! {
                biased;
                page = self.pages.next(patience) => return page,
                () = self.watcher.until(|app| Outlook::of(app, index) != outlook) => {}
                () = tokio::time::sleep(silence) => {
                    return Err(ClientError::Interrupted(format!("the worker of executor {index} does not answer")));
                }
            }
        }
    }

    async fn pass_on(&mut self, page: Page) {
        let index = self.index;
        let is_job = self.selection.kind == Kind::Job;
        if page.is_from_history && ((is_job && page.is_incomplete) || !page.skipped.is_empty()) {
            let part = if is_job {
                "the end of what the first failed tasks wrote, and nothing of the others"
            } else {
                "its end"
            };
            self.outcome.gap = Some(format!(
                "the worker of executor {index} is away or has deleted the log, and the history has only {part}"
            ));
        }
        for skipped in page.skipped {
            if let Some(stream) = skipped.stream {
                let notice = format!("{} bytes of {stream} are no longer kept", skipped.bytes);
                self.watcher.emit(Event::Notice(notice)).await;
            }
            self.outcome.gap.get_or_insert_with(|| {
                format!(
                    "the log of executor {index} outgrew spark.allot.worker.maxLogSize; raise that, or use --output"
                )
            });
        }
        if page.is_incomplete && self.outcome.gap.is_none() {
            self.outcome.gap =
                Some(format!("the worker of executor {index} could not store it; free some space there"));
        }
        let mut chunk = Chunk::default();
        for mut output in page.output {
            self.outcome.had_output = true;
            if let Some(notice) = self.next_task_attempt(&output) {
                self.emit(std::mem::take(&mut chunk)).await;
                self.watcher.emit(Event::Notice(notice)).await;
            }
            match &mut self.lines {
                Some(lines) => lines.add(output, &mut chunk),
                None if output.is_stderr => chunk.stderr.append(&mut output.data),
                None => chunk.stdout.append(&mut output.data),
            }
        }
        self.emit(chunk).await;
    }

    /// A notice, if one task is selected and this output begins another attempt of it.
    fn next_task_attempt(&self, output: &TaskOutput) -> Option<String> {
        let task = self.selection.task?;
        let attempt = u64::from(output.failures) + 1;
        let is_next = self.task_attempt.swap(attempt, Ordering::Relaxed) != attempt;
        is_next.then(|| format!("attempt {attempt} of task {task}:"))
    }

    async fn emit(&self, chunk: Chunk) {
        if chunk != Chunk::default() {
            self.watcher.emit(Event::Output(chunk)).await;
        }
    }

    /// Records a gap, unless the application's present state shows that nothing of worth is missing.
    async fn note_failure(&mut self, error: ClientError) -> Result<(), ClientError> {
        let Selection { kind, follow, .. } = *self.selection;
        let app = self.watcher.client.application(&self.watcher.app_id).await.ok();
        let exit = app.as_ref().and_then(|app| executors::exit(executors::find(app, self.index)?));
        let is_nothing_missing = match exit {
            // A task that still runs may have written more than is on record.
            _ if kind == Kind::Job => {
                app.is_some_and(|app| (app.exit.is_some() || exit.is_some()) && self.has_all_recorded_output(&app))
            }
            Some(Exit::Cancelled | Exit::NotStarted(_)) => true,
            // The follower is told of this ending, which matters more.
            Some(Exit::Failed(_) | Exit::Lost(_)) => follow,
            _ => false,
        };
        match error {
            ClientError::Denied(_) => return Err(error),
            _ if is_nothing_missing => {}
            _ if follow && kind == Kind::Command && exit.is_none() => return Err(error),
            ClientError::Interrupted(cause) if !follow => {
                self.outcome.gap = Some(format!("{cause}; try again when it is back"));
            }
            _ => self.outcome.gap = Some(error.to_string()),
        }
        Ok(())
    }
}
