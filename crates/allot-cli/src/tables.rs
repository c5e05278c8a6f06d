//! The output for people. Every cell goes through [`plain`].

mod cluster;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_core::{Grant, Holding, Request, ResourceProfile, Share};
use allot_proto::v1;
use comfy_table::Table;

pub(crate) use self::cluster::{devices, inventory, offer, status, worker, workers};
use crate::following::reason;
use crate::json::word;
use crate::summary;
use crate::terminal::plain;

const NAME_WIDTH: usize = 40;
/// Of a job's running tasks, and of its executors.
const ROWS_SHOWN: usize = 32;

/// Columns two spaces apart, under a header if one is given.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table.add_rows((!header.is_empty()).then_some(header));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(crate) fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Some(parts.into_iter().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()).unwrap_or("-".into())
}

pub(crate) fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

/// The resources of a grant, such as `gpu 0,1` or `gpu 2 (0.25)`.
pub(crate) fn holdings(grant: &Grant) -> String {
    joined(grant.resources.iter().map(|(name, holding)| match holding {
        Holding::Quantity(count) => format!("{count} {name}"),
        Holding::Devices(shares) => {
            let one = |(address, share): (&_, &Share)| {
                if *share == Share::WHOLE { format!("{address}") } else { format!("{address} ({share})") }
            };
            format!("{name} {}", shares.iter().map(one).collect::<Vec<_>>().join(","))
        }
    }))
}

fn needs(stage: &v1::StageStatus) -> String {
    joined(stage.profile.clone().and_then(|it| ResourceProfile::try_from(it).ok()).map(|it| it.task().to_string()))
}

fn executor_shape(target: &v1::ExecutorTarget) -> String {
    let wire = target.request.clone().unwrap_or_default();
    let text = joined(Request::try_from(wire.clone()).ok().map(|it| it.to_string()));
    if wire.cores == 0 { text.replacen("1 core", "all free cores", 1) } else { text }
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

fn request(app: &v1::Application) -> String {
    if let Some(first) = app.driven.as_ref().and_then(|driven| driven.targets.first()) {
        return format!("executors of {}", executor_shape(first));
    }
    match app.job.as_ref().map(|job| job.stages.as_slice()) {
        Some([only]) => format!("{} a task", needs(only)),
        Some(stages) => format!("{} stages", stages.len()),
        None => {
            let each = joined(app.request.clone().and_then(|it| Request::try_from(it).ok()).map(|it| it.to_string()));
            if app.gang_size > 0 { format!("{} members of {each}", app.gang_size) } else { each }
        }
    }
}

fn moment(unix_ms: u64) -> SystemTime {
    // The formatter ends with the year 9999.
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(253_402_300_799_000))
}

/// For how long it has waited, has run, or ran.
fn elapsed(app: &v1::Application) -> String {
    let end = app.ended_unix_ms.map_or_else(SystemTime::now, moment);
    let seconds =
        end.duration_since(moment(app.started_unix_ms.unwrap_or(app.submitted_unix_ms))).unwrap_or_default().as_secs();
    clock(seconds)
}

pub(crate) fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub(crate) fn apps(apps: &[v1::Application]) -> String {
    let row = |app: &v1::Application| {
        let name = shortened(&app.name, NAME_WIDTH);
        vec![
            app.id.clone(),
            name,
            app.state().word(),
            elapsed(app),
            app.user.clone(),
            request(app),
            reason(app).summary,
        ]
    };
    table(&["ID", "NAME", "STATE", "TIME", "USER", "REQUEST", "DETAIL"], apps.iter().map(row))
}

/// How one of several executors ended, or why it is going.
fn fate(app: &v1::Application, executor: &v1::Executor) -> String {
    let exit = executor
        .exit
        .clone()
        .filter(|_| app.driven.is_some() || app.executors.len() > 1)
        .map(|exit| allot_core::Exit::from(exit).to_string());
    let fate = match executor.dismissal() {
        v1::Dismissal::Unspecified => exit,
        v1::Dismissal::Unwanted if app.gang_size > 0 => Some("stopped with the gang".into()),
        v1::Dismissal::Unwanted => Some("no longer needed".into()),
        v1::Dismissal::WorkerLost => Some("its worker was lost".into()),
        v1::Dismissal::Drain => Some("its worker was drained, or a device was faulty".into()),
    };
    let rank = executor.index.checked_rem(app.gang_size).map(|rank| format!(", as rank {rank}")).unwrap_or_default();
    rank + &fate.map(|fate| format!(" ({fate})")).unwrap_or_default()
}

pub(crate) fn app(app: &v1::Application) -> String {
    let row = |name: &str, text: String| vec![name.to_owned(), text];
    let time = |name, unix_ms: Option<u64>| {
        unix_ms.map(|it| row(name, humantime::format_rfc3339_seconds(moment(it)).to_string()))
    };
    let reason = reason(app);
    let mut rows = vec![row("id", app.id.clone()), row("name", app.name.clone()), row("state", app.state().word())];
    rows.extend([reason.summary].into_iter().chain(reason.details).map(|line| row("", line)));
    rows.extend(
        (!app.argv.is_empty())
            .then(|| row("command", shlex::try_join(app.argv.iter().map(String::as_str)).unwrap_or_default())),
    );
    rows.extend((!app.user.is_empty()).then(|| row("user", app.user.clone())));
    rows.extend((app.priority != 0).then(|| row("priority", app.priority.to_string())));
    rows.extend((app.gang_size > 0).then(|| row("gang", app.gang_size.to_string())));
    rows.extend((!app.directory.is_empty()).then(|| row("directory", app.directory.clone())));
    rows.extend(app.driven.as_ref().map_or_else(|| vec![row("request", request(app))], driven_rows));
    if let Some([only]) = app.job.as_ref().map(|job| job.stages.as_slice()) {
        rows.extend((only.time_limit_ms > 0).then(|| {
            row("time limit", humantime::format_duration(Duration::from_millis(only.time_limit_ms)).to_string())
        }));
        rows.extend(only.output.clone().map(|output| row("output", output)));
    }
    rows.extend(time("submitted", Some(app.submitted_unix_ms)));
    rows.extend(time("started", app.started_unix_ms));
    rows.extend(time("ended", app.ended_unix_ms));
    let more = |count: usize| {
        (count > ROWS_SHOWN).then(|| row("", format!("and {} more; --json lists them", count - ROWS_SHOWN)))
    };
    // The executors that a job no longer has are many, and of little interest.
    let keeps_ended = app.job.is_none() && (app.driven.is_none() || app.executors.len() <= ROWS_SHOWN);
    let is_shown = |it: &&v1::Executor| keeps_ended || it.state() != v1::ExecutorState::Ended;
    for executor in app.executors.iter().filter(is_shown).take(ROWS_SHOWN) {
        let (state, place) =
            (word(executor.state().as_str_name()), summary::place(&executor.worker_id, executor.grant.as_ref()));
        rows.push(row(&format!("executor {}", executor.index), format!("{state} on {place}{}", fate(app, executor))));
    }
    rows.extend(more(app.executors.iter().filter(is_shown).count()));
    let Some(job) = &app.job else { return table(&[], rows) };
    for task in job.running.iter().take(ROWS_SHOWN) {
        let place = summary::place(&task.worker_id, task.grant.as_ref());
        rows.push(row(&summary::task_name(&task.stage, task.task), format!("running on {place}")));
    }
    rows.extend(more(app.tasks.unwrap_or_default().running as usize));
    let failures: Vec<_> = summary::failures(app, usize::MAX).iter().map(|line| plain(line)).collect();
    let parts = [table(&[], rows), stages(job), failures.join("\n")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn stages(job: &v1::JobStatus) -> String {
    let is_array = job.stages.iter().all(|stage| stage.name.is_empty());
    let row = |stage: &v1::StageStatus| {
        let v1::TaskCounts { total, finished, failed, running, retried } = stage.tasks.unwrap_or_default();
        let head =
            [stage.name.clone(), word(stage.state().as_str_name()), needs(stage)].into_iter().filter(|_| !is_array);
        head.chain([total, finished, failed, running, retried].map(|count| count.to_string())).collect()
    };
    let header = ["STAGE", "STATE", "A TASK NEEDS", "TASKS", "FINISHED", "FAILED", "RUNNING", "RETRIES"];
    table(&header[if is_array { 3 } else { 0 }..], job.stages.iter().map(row))
}
