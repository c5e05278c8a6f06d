//! How an application has ended, in words, with the tasks that failed.

use std::io::{self, IsTerminal};

use allot_client::reason;
use allot_core::{Exit, quoted};
use allot_proto::v1::{self, Application, FailedTask};
use allot_proto::words::{place, shortened, task_name};

use super::console;

const FAILURES_SHOWN: usize = 5;
const STDERR_LINES_SHOWN: usize = 5;
const LINE_CHARS: usize = 200;

fn cut(text: &str) -> String {
    shortened(text, LINE_CHARS)
}

fn failure(failed: &FailedTask) -> Vec<String> {
    let last = failed.last.clone().unwrap_or_default();
    let entry = failed.entry.as_ref().map(|entry| format!(" ({})", quoted(entry))).unwrap_or_default();
    let attempts = if failed.attempts > 1 { format!(", in attempt {}", failed.attempts) } else { String::new() };
    let how = match Exit::from(last.exit.unwrap_or_default()) {
        // These name the worker themselves.
        exit @ (Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_)) => exit.to_string(),
        exit => format!("{exit} on {}", place(&failed.worker_id, last.grant.as_ref())),
    };
    // Of a line that was drawn again and again, as a terminal would show it.
    let lines = last.stderr.lines().filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
    let mut tail: Vec<_> =
        lines.rev().take(STDERR_LINES_SHOWN).map(|line| format!("  | {}", cut(&line.replace('\t', "    ")))).collect();
    tail.push(format!("{}{entry}: {how}{attempts}", task_name(&failed.stage, last.task)));
    tail.reverse();
    tail
}

/// The first `count` failures with the end of their stderr, and the numbers of all.
pub(crate) fn failures(app: &Application, count: usize) -> Vec<String> {
    let Some(job) = &app.job else { return Vec::new() };
    let mut shown: Vec<_> = job.failures.iter().take(count).collect();
    shown.sort_by_key(|it| (&it.stage, it.last.as_ref().map(|last| last.task)));
    let mut lines: Vec<_> = shown.iter().copied().flat_map(failure).collect();
    if app.tasks.unwrap_or_default().failed > shown.len() as u64 {
        for stage in
            job.stages.iter().filter(|stage| stage.tasks.unwrap_or_default().failed > 0 && stage.gang_size == 0)
        {
            let numbers = stage.failed_tasks.as_deref().map_or("too many to list".into(), cut);
            let of = if stage.name.is_empty() { String::new() } else { format!(" of {}", stage.name) };
            lines.push(format!("all failed tasks{of}: {numbers}"));
        }
    }
    lines
}

/// Points at a device on which every failure on record happened, while other tasks succeeded.
fn suspect(app: &Application) -> Option<String> {
    let failures = &app.job.as_ref()?.failures;
    let held = |it: &FailedTask| it.last.as_ref()?.grant.clone().filter(|grant| !grant.resources.is_empty());
    let (first, tasks) = (failures.first().filter(|_| failures.len() >= 3)?, app.tasks?);
    let is_alike = |it: &FailedTask| it.worker_id == first.worker_id && held(it) == held(first);
    let place = place(&first.worker_id, Some(&held(first)?));
    (tasks.finished > 0 && tasks.retried == 0 && failures.iter().all(is_alike))
        .then(|| format!("the first {} failures were all on {place}; --retries 1 tries another device", failures.len()))
}

/// What is said when a job has ended and not all its tasks have succeeded.
fn failed_job(app: &Application, is_private: bool) -> String {
    let mut lines = vec![format!("{}: {}", app.id, reason(app))];
    lines.extend(failures(app, FAILURES_SHOWN));
    lines.extend(suspect(app));
    let stages = app.stages();
    let skipped: Vec<_> = stages
        .iter()
        .filter(|it| it.state() == v1::StageState::Skipped && !it.name.is_empty())
        .map(|it| it.name.as_str())
        .collect();
    lines.extend((!skipped.is_empty()).then(|| format!("stages that were skipped: {}", cut(&skipped.join(", ")))));
    match stages {
        _ if !is_private => lines.push(format!("to run the tasks that did not succeed again: allot rerun {}", app.id)),
        [only] if only.name.is_empty() => {
            let numbers = only.unfinished_tasks.iter();
            lines.extend(
                numbers.map(|numbers| format!("to run the tasks that did not succeed again, use --array {numbers}")),
            );
        }
        _ => {}
    }
    lines.join("\n  ")
}

/// Whether it has failed in a way of which [`say_ending`] says nothing.
pub(crate) fn is_silent_failure(app: &Application) -> bool {
    let is_command = app.job.is_none() && app.gang_size == 0;
    is_command
        && app.state() == v1::ApplicationState::Failed
        && matches!(Exit::from(app.exit.clone().unwrap_or_default()), Exit::Code(_))
}

/// Says how the application has ended, unless its command's own status tells it all. A private cluster is gone by the
/// time that the user reads this.
pub(crate) fn say_ending(app: &Application, is_private: bool) {
    let exit = Exit::from(app.exit.clone().unwrap_or_default());
    if app.job.is_some() && exit != Exit::Code(0) {
        console::say(failed_job(app, is_private));
    } else if app.state() == v1::ApplicationState::Killed
        || (app.job.is_some() && io::stderr().is_terminal())
        || (app.gang_size > 0 && exit != Exit::Code(0))
        || !matches!(exit, Exit::Code(_))
    {
        console::say(format_args!("{}: {}", app.id, reason(app)));
    }
}
