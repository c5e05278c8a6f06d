//! The output for people. Every cell goes through [`plain`].

mod cluster;
mod lists;

use allot_client::reason;
use allot_proto::v1;
use allot_proto::words;
use allot_proto::words::{
    change, command_line, duration, executor_shape, fate, joined, needs, place, request, task_name, used, word,
};
use comfy_table::Table;

pub(crate) use self::cluster::{devices, inventory, offer, status, worker, workers};
pub(crate) use self::lists::{apps, queue};
use crate::output::console::plain;
use crate::output::summary;
use crate::output::times::{local, now_ms, span};

pub(crate) const NAME_WIDTH: usize = 40;
/// Of a job's running tasks, and of its executors.
const ROWS_SHOWN: usize = 32;

/// Columns two spaces apart, under a header if one is given.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table.add_rows((!header.is_empty()).then_some(header));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn driven_rows(driven: &v1::DrivenStatus) -> Vec<Vec<String>> {
    let target = |it: &v1::ExecutorTarget| {
        let count = it.count.map_or("as many as fit".into(), |count| format!("{count} wanted"));
        vec![format!("profile {}", it.profile_id), format!("{count}, each with {}", executor_shape(it))]
    };
    let cap = driven.max_cores.map(|cores| cores.to_string()).unwrap_or_default();
    let facts = [("most cores", cap), ("driver", driven.driver_app_id.clone()), ("driver's UI", driven.ui_url.clone())];
    let facts = facts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| vec![name.into(), text]);
    driven.targets.iter().take(ROWS_SHOWN).map(target).chain(facts).collect()
}

pub(crate) fn app(app: &v1::Application) -> String {
    let row = |name: &str, text: String| vec![name.to_owned(), text];
    let time = |name, unix_ms: Option<u64>| unix_ms.map(|it| row(name, local(it)));
    let reason = reason(app);
    let mut rows = vec![row("id", app.id.clone()), row("name", app.name.clone()), row("state", words::state(app))];
    rows.extend([reason.summary].into_iter().chain(reason.details).map(|line| row("", line)));
    rows.extend((!app.argv.is_empty()).then(|| row("command", command_line(&app.argv))));
    rows.extend((!app.user.is_empty()).then(|| row("user", app.user.clone())));
    rows.extend((!app.team.is_empty()).then(|| row("team", app.team.clone())));
    rows.extend(app.preemptible.then(|| row("preemptible", "yes".into())));
    rows.extend((app.priority != 0).then(|| row("priority", app.priority.to_string())));
    rows.extend((app.gang_size > 0).then(|| row("gang", app.gang_size.to_string())));
    rows.extend((!app.directory.is_empty()).then(|| row("directory", app.directory.clone())));
    rows.extend(app.snapshot.as_ref().map(|snapshot| row("snapshot", words::snapshot(snapshot))));
    rows.extend((!app.image.is_empty()).then(|| row("image", app.image.clone())));
    rows.extend(app.driven.as_ref().map_or_else(|| vec![row("request", request(app))], driven_rows));
    if app.time_limit_ms > 0 {
        let left = app.deadline_unix_ms.map(|end| format!(" ({} left)", span(end.saturating_sub(now_ms()))));
        rows.push(row("time limit", duration(app.time_limit_ms) + &left.unwrap_or_default()));
    }
    let ports = if app.ports.is_empty() { app.port_names.join(", ") } else { words::ports(&app.ports) };
    rows.extend((!ports.is_empty()).then(|| row("ports", ports)));
    rows.extend(
        app.ready.filter(|_| app.exit.is_none()).map(|ready| row("ready", if ready { "yes" } else { "no" }.into())),
    );
    rows.extend(app.restarts.then(|| row("restarts", "whenever it ends".into())));
    rows.extend(app.output.clone().map(|output| row("output", output)));
    rows.extend((!app.job_app_id.is_empty()).then(|| row("stage of", app.job_app_id.clone())));
    rows.extend(time("submitted", Some(app.submitted_unix_ms)));
    rows.extend(time("started", app.started_unix_ms));
    rows.extend(time("ended", app.ended_unix_ms));
    let titles = std::iter::once("used").chain(std::iter::repeat(""));
    rows.extend(titles.zip(used(app)).map(|(title, line)| row(title, line)));
    let titles = std::iter::once("changes").chain(std::iter::repeat(""));
    rows.extend(
        titles.zip(&app.changes).map(|(title, it)| row(title, format!("{} {}", local(it.unix_ms), change(it)))),
    );
    let more = |count: usize| {
        (count > ROWS_SHOWN).then(|| row("", format!("and {} more; --json lists them", count - ROWS_SHOWN)))
    };
    // The executors that a job no longer has are many, and of little interest.
    let keeps_ended = app.job.is_none() && (app.driven.is_none() || app.executors.len() <= ROWS_SHOWN);
    let is_shown = |it: &&v1::Executor| keeps_ended || it.state() != v1::ExecutorState::Ended;
    for executor in app.executors.iter().filter(is_shown).take(ROWS_SHOWN) {
        let (state, place) =
            (word(executor.state().as_str_name()), place(&executor.worker_id, executor.grant.as_ref()));
        rows.push(row(&format!("executor {}", executor.index), format!("{state} on {place}{}", fate(app, executor))));
    }
    rows.extend(more(app.executors.iter().filter(is_shown).count()));
    let Some(job) = &app.job else { return table(&[], rows) };
    for task in job.running.iter().take(ROWS_SHOWN) {
        let place = place(&task.worker_id, task.grant.as_ref());
        rows.push(row(&task_name(&task.stage, task.task), format!("running on {place}")));
    }
    rows.extend(more(app.tasks.unwrap_or_default().running as usize));
    let failures: Vec<_> = summary::failures(app, usize::MAX).iter().map(|line| plain(line)).collect();
    let parts = [table(&[], rows), stages(job), stage_commands(job), failures.join("\n")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// An array's one command is among its other facts.
fn stage_commands(job: &v1::JobStatus) -> String {
    if job.stages.len() == 1 && job.stages[0].gang_size == 0 || job.stages.iter().all(|stage| stage.argv.is_empty()) {
        return String::new();
    }
    let row = |stage: &v1::StageStatus| {
        let limit = (stage.time_limit_ms > 0).then(|| format!("time limit {}", duration(stage.time_limit_ms)));
        let output = stage.output.as_ref().map(|output| format!("output {output}"));
        let image = (!stage.image.is_empty()).then(|| format!("image {}", stage.image));
        let gang = (!stage.gang_app_id.is_empty()).then(|| format!("runs as {}", stage.gang_app_id));
        vec![stage.name.clone(), command_line(&stage.argv), joined([image, limit, output, gang].into_iter().flatten())]
    };
    table(&["STAGE", "COMMAND", "NOTE"], job.stages.iter().map(row))
}

fn stages(job: &v1::JobStatus) -> String {
    let is_array = job.stages.iter().all(|stage| stage.name.is_empty());
    let has_killed = job.stages.iter().any(|stage| stage.tasks.unwrap_or_default().killed > 0);
    let row = |stage: &v1::StageStatus| {
        let v1::TaskCounts { total, finished, failed, running, retried, killed } = stage.tasks.unwrap_or_default();
        let head =
            [stage.name.clone(), word(stage.state().as_str_name()), needs(stage)].into_iter().filter(|_| !is_array);
        head.chain(
            [total, finished, failed, running, retried]
                .into_iter()
                .chain(has_killed.then_some(killed))
                .map(|count| count.to_string()),
        )
        .collect()
    };
    let header = ["STAGE", "STATE", "A TASK NEEDS", "TASKS", "FINISHED", "FAILED", "RUNNING", "RETRIES", "KILLED"];
    table(&header[if is_array { 3 } else { 0 }..header.len() - usize::from(!has_killed)], job.stages.iter().map(row))
}
