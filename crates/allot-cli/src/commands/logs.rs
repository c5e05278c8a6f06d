//! `allot logs`.

use allot_client::{Client, ClientError};
use allot_proto::v1::{Application, ReadLogsRequest, ReadLogsResponse};
use serde_json::json;

use crate::args::LogsArgs;
use crate::executor_logs;
use crate::exit::Usage;
use crate::following::{self, Following};
use crate::output::console;
use crate::task_logs::{Selection, TaskLogs};

/// What was collected instead of printed, and an error if part of the output is missing.
type Read = (Option<ReadLogsResponse>, anyhow::Result<()>);

async fn read_command(client: &Client, app: &Application, collects: bool) -> anyhow::Result<Read> {
    let (mut collected, mut is_incomplete) = (collects.then(ReadLogsResponse::default), false);
    let mut reader = client.logs(ReadLogsRequest { app_id: app.id.clone(), ..Default::default() });
    let advise = |error| match error {
        ClientError::Interrupted(cause) => anyhow::anyhow!("{cause}; try again when it is back"),
        error => error.into(),
    };
    while let Some(chunk) = reader.next(std::time::Duration::ZERO).await.map_err(advise)? {
        is_incomplete |= chunk.incomplete;
        following::collect_or_show(&mut collected, chunk).await?;
    }
    Ok((collected, if is_incomplete { Err(following::incomplete(app)) } else { Ok(()) }))
}

pub(crate) async fn logs(client: &Client, args: &LogsArgs) -> anyhow::Result<()> {
    let (app, json) = (client.application(&args.app.id).await?, args.app.format.json);
    let selection = Selection::new(&app, args.stage.as_deref(), args.task, args.tag)?;
    let stages = (0..).zip(app.job.iter().flat_map(|job| &job.stages));
    for (_, stage) in stages.filter(|(index, _)| selection.stage.is_none_or(|wanted| wanted == *index)) {
        let of = if stage.name.is_empty() { &app.id } else { &stage.name };
        match stage.output.as_deref() {
            Some("none") => console::say(format_args!("the output of {of} is discarded")),
            Some(path) => console::say(format_args!("the output of {of} goes to {path}")),
            None => {}
        }
    }
    let is_gang_at_rest = app.gang_size > 0 && !args.follow;
    if app.gang_size > 0 && args.tag && (is_gang_at_rest || args.task.or(args.executor).is_some()) {
        return Err(Usage("for a gang, --tag goes with -f and all members; leave it out".into()).into());
    }
    let latest = app.executors.last().and_then(|last| Some(last.index - last.index.checked_rem(app.gang_size)?));
    let executor = args.executor.or(args.task.filter(|_| app.gang_size > 0).map(|rank| latest.unwrap_or(0) + rank));
    let by_executor = app.driven.is_some() || executor.is_some() || is_gang_at_rest;
    if by_executor && app.job.is_some() {
        return Err(Usage(format!("{} is a job; choose with --stage and --task instead of --executor", app.id)).into());
    } else if args.follow && !by_executor {
        return Following::new(client, app).with_output(selection).await.map(drop);
    }
    let (collected, result) = if by_executor {
        let mut collected = json.then(Default::default);
        let result = executor_logs::read(client, &app, executor, args.follow, &mut collected).await;
        (collected, result)
    } else if app.job.is_some() && !app.executors.is_empty() {
        let logs = TaskLogs::new(client, selection, json);
        logs.read(&app).await?;
        logs.finish(&app)
    } else if following::never_started(&app, app.executors.len().saturating_sub(1)) {
        console::say(format_args!("{} has no output: {}", app.id, following::reason(&app)));
        (json.then(Default::default), Ok(()))
    } else {
        read_command(client, &app, json).await?
    };
    if let Some(all) = collected {
        let [stdout, stderr] = [&all.stdout, &all.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        console::print_json(&json!({"stdout": stdout, "stderr": stderr}))?;
    }
    result
}
