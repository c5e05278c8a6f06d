//! The output of a job's tasks, gathered from all its executors.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use allot_client::{Client, ClientError};
use allot_core::quoted;
use allot_proto::v1::{Application, Executor, ExecutorState, ReadLogsResponse, ReadTaskLogsRequest, TaskOutput};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, watch};

use crate::exit::Usage;
use crate::following::{self, PATIENCE_AFTER_END};
use crate::lines::Lines;
use crate::output::console;

const LAST_LOOK: Duration = Duration::from_secs(1);

/// Which output is wanted, and how.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Selection {
    pub(crate) stage: Option<u32>,
    pub(crate) task: Option<u32>,
    pub(crate) tag: bool,
}

impl Selection {
    pub(crate) fn new(app: &Application, stage: Option<&str>, task: Option<u32>, tag: bool) -> Result<Self, Usage> {
        let names = stage_names(app);
        let listed = || names.iter().take(20).map(String::as_str).collect::<Vec<_>>().join(", ");
        let stage = match stage {
            None if task.is_some() && names.len() > 1 => {
                return Err(Usage(format!("{} has several stages; add --stage with one of: {}", app.id, listed())));
            }
            None => None,
            Some(_) if names.iter().all(String::is_empty) => {
                return Err(Usage(format!("{} has no stages; leave --stage out", app.id)));
            }
            Some(name) => Some(names.iter().position(|it| it == name).ok_or_else(|| {
                Usage(format!("{} has no stage {}; its stages are: {}", app.id, quoted(name), listed()))
            })? as u32),
        };
        if app.driven.is_some() && (tag || task.is_some()) {
            return Err(Usage(format!("the tasks of {} are known only to its driver; choose with --executor", app.id)));
        } else if app.gang_size > 0 && task >= Some(app.gang_size) {
            return Err(Usage(format!(
                "the ranks of {} go from 0 to {}; choose one of those",
                app.id,
                app.gang_size - 1
            )));
        } else if app.job.is_none() && app.gang_size == 0 && (tag || task.is_some_and(|task| task > 0)) {
            return Err(Usage(format!("{} is a single command, which is task 0; leave --task and --tag out", app.id)));
        }
        Ok(Self { stage, task, tag })
    }
}

fn stage_names(app: &Application) -> Vec<String> {
    app.job.iter().flat_map(|job| &job.stages).map(|stage| stage.name.clone()).collect()
}

fn executor_count(app: &Application) -> u32 {
    app.executors.last().map_or(0, |executor| executor.index + 1)
}

fn executor(app: &Application, index: u32) -> Option<&Executor> {
    app.executors.get(index.checked_sub(app.executors.first()?.index)? as usize)
}

/// Reads a job's output and prints it, or else collects it.
pub(crate) struct TaskLogs<'a> {
    client: &'a Client,
    selection: Selection,
    /// Held while anything is written, so that stdout and stderr do not cut into each other's lines.
    collected: Mutex<Option<ReadLogsResponse>>,
    /// How often the one task that is shown had failed before the attempt that was shown last.
    attempt: Cell<Option<u32>>,
    /// What could not be read.
    gaps: RefCell<Vec<String>>,
}

impl<'a> TaskLogs<'a> {
    pub(crate) fn new(client: &'a Client, selection: Selection, collects: bool) -> Self {
        let collected = Mutex::new(collects.then(Default::default));
        Self { client, selection, collected, attempt: Cell::new(None), gaps: RefCell::default() }
    }

    /// Reads what there is now.
    pub(crate) async fn read(&self, app: &Application) -> anyhow::Result<()> {
        let (_sender, updates) = watch::channel(app.clone());
        for index in 0..executor_count(app) {
            self.read_executor(index, false, updates.clone()).await?;
        }
        Ok(())
    }

    /// Reads until the job has ended.
    pub(crate) async fn follow(&self, mut updates: watch::Receiver<Application>) -> anyhow::Result<()> {
        let (mut readers, mut count) = (FuturesUnordered::new(), 0);
        loop {
            let (known, has_ended) = {
                let app = updates.borrow_and_update();
                (executor_count(&app), app.exit.is_some())
            };
            readers.extend((count..known).map(|index| self.read_executor(index, true, updates.clone())));
            count = count.max(known);
            tokio::select! {
                Some(read) = readers.next() => read?,
                changed = updates.changed(), if !has_ended => changed?,
                else => return Ok(()),
            }
        }
    }

    /// What was collected, and an error if part of the output is missing.
    pub(crate) fn finish(self, app: &Application) -> (Option<ReadLogsResponse>, anyhow::Result<()>) {
        let gaps = self.gaps.into_inner();
        if let Some(task) = self.selection.task.filter(|_| self.attempt.get().is_none() && gaps.is_empty()) {
            console::say(format_args!("{} has kept no output of task {task}: it wrote none, or has not run", app.id));
        }
        let result = match gaps.as_slice() {
            [] => Ok(()),
            [only] => Err(anyhow::anyhow!("part of the output of {} is missing: {only}", app.id)),
            [first, rest @ ..] => {
                Err(anyhow::anyhow!("part of the output of {} is missing: {first} (and {} more)", app.id, rest.len()))
            }
        };
        (self.collected.into_inner(), result)
    }

    async fn read_executor(
        &self,
        index: u32,
        follow: bool,
        mut updates: watch::Receiver<Application>,
    ) -> anyhow::Result<()> {
        let Selection { stage, task, tag } = self.selection;
        let (app_id, mut lines) = {
            let app = updates.borrow();
            (app.id.clone(), Lines::new(tag.then(|| stage_names(&app))))
        };
        let request = ReadTaskLogsRequest { app_id, executor_index: index, offset: 0, follow, stage, task };
        let (mut reader, mut offset, mut has_skipped) = (self.client.task_logs(request), 0, false);
        loop {
            let (was_over, is_live, is_behind) = {
                let app = updates.borrow_and_update();
                let executor = executor(&app, index);
                let is_live = executor.is_some_and(|it| it.state() != ExecutorState::Ended);
                (app.exit.is_some(), is_live, executor.is_none_or(|it| offset < it.output_bytes))
            };
            let patience = match (follow, was_over) {
                (true, false) => Duration::MAX,
                (true, true) if is_behind && !is_live => PATIENCE_AFTER_END,
                _ => Duration::ZERO,
            };
            let ending = async { updates.wait_for(|app| app.exit.is_some()).await.is_ok() };
            let page = tokio::select! {
                page = reader.next(patience) => page,
                _ = ending, if follow && !was_over => continue,
                // Its worker is lost, and a stream from there may stay open and silent for ever.
                () = tokio::time::sleep(LAST_LOOK), if follow && was_over && is_live => {
                    Err(ClientError::Interrupted(format!("the worker of executor {index} is lost")))
                }
            };
            match page {
                Ok(Some(page)) if page.incomplete && has_skipped => {}
                Ok(Some(page)) if page.incomplete => {
                    let gap = format!("the worker of executor {index} could not store it; free some space there");
                    self.gaps.borrow_mut().push(gap);
                }
                Ok(Some(page)) => {
                    if page.skipped > 0 && !std::mem::replace(&mut has_skipped, true) {
                        self.gaps.borrow_mut().push(format!(
                            "the log of executor {index} outgrew spark.allot.worker.maxLogSize; raise that, or use --output"
                        ));
                    }
                    offset = page.next_offset;
                    self.show(page.output, &mut lines).await?;
                }
                Ok(None) => break,
                Err(error) => {
                    let id = updates.borrow().id.clone();
                    self.note_gap(&id, index, offset, error).await;
                    break;
                }
            }
        }
        let mut rest = ReadLogsResponse::default();
        lines.finish(&mut rest);
        self.put(rest).await
    }

    /// Nothing is missing if all has been read that belongs to a result, as from an executor that never ran.
    async fn note_gap(&self, id: &str, index: u32, offset: u64, error: ClientError) {
        let app = self.client.application(id).await.ok();
        // A task that is still running may have written more.
        let is_final = |app: &Application, it: &Executor| app.exit.is_some() || it.state() == ExecutorState::Ended;
        if !app
            .is_some_and(|app| executor(&app, index).is_some_and(|it| is_final(&app, it) && it.output_bytes <= offset))
        {
            self.gaps.borrow_mut().push(error.to_string());
        }
    }

    /// One task's bytes are passed on as they are.
    async fn show(&self, outputs: Vec<TaskOutput>, lines: &mut Lines) -> anyhow::Result<()> {
        let mut chunk = ReadLogsResponse::default();
        for mut output in outputs {
            if let Some(task) = self.selection.task
                && self.attempt.replace(Some(output.failures)).unwrap_or(0) != output.failures
            {
                self.put(std::mem::take(&mut chunk)).await?;
                console::say(format_args!("attempt {} of task {task}:", u64::from(output.failures) + 1));
            }
            match (self.selection.task.is_none() || self.selection.tag, output.is_stderr) {
                (true, _) => lines.add(output, &mut chunk),
                (false, true) => chunk.stderr.append(&mut output.data),
                (false, false) => chunk.stdout.append(&mut output.data),
            }
        }
        self.put(chunk).await
    }

    async fn put(&self, chunk: ReadLogsResponse) -> anyhow::Result<()> {
        following::collect_or_show(&mut *self.collected.lock().await, chunk).await
    }
}
