//! `allot logs`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use allot_client::{Chunk, Client, OutputFilter};
use allot_proto::v1::Application;
use clap::Args;
use serde::Serialize;

use super::applications::OneApp;
use crate::attach::events::{self, Closed};
use crate::output::console;

#[derive(Debug, Args)]
pub(super) struct LogsArgs {
    #[command(flatten)]
    app: OneApp,
    /// Go on until it has ended
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    /// Only this task, byte for byte
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    task: Option<u32>,
    /// Only this stage of a job
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Only this executor, as `allot show` numbers them from 0; not for a job
    #[arg(long, value_name = "N", conflicts_with_all = ["task", "stage", "tag"])]
    executor: Option<u32>,
    /// Only this attempt, from 1 [default: the latest of a command, and otherwise all]
    #[arg(long, value_name = "N", conflicts_with_all = ["executor", "follow"], value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Begin this many lines before the end of what each executor has written to stdout and to stderr
    #[arg(long, short = 'n', value_name = "N", allow_negative_numbers = true)]
    tail: Option<u32>,
    /// Begin each line with the number of its task
    #[arg(long)]
    tag: bool,
}

#[derive(Serialize)]
struct LogsJson<'a> {
    stdout: Cow<'a, str>,
    stderr: Cow<'a, str>,
}

fn place_of(app: &Application, output: &str) -> String {
    let path = Path::new(&app.directory).join(output);
    let root = app.snapshot.as_ref().filter(|_| Path::new(output).is_relative()).map(|it| OsStr::from_bytes(&it.root));
    match root.and_then(|root| path.strip_prefix(root).ok()) {
        Some(within) => format!("{} in its copy of the snapshot, which `allot cp` reads", within.display()),
        None => path.display().to_string(),
    }
}

/// Says so where the output of a job's stage is not kept for us to read.
fn say_where_output_goes(app: &Application, only_stage: Option<&str>) {
    let stages = app.stages().iter();
    for stage in stages.filter(|stage| only_stage.is_none_or(|name| name == stage.name)) {
        let of = if stage.name.is_empty() { &app.id } else { &stage.name };
        match stage.output.as_deref() {
            Some("none") => console::say(format_args!("the output of {of} is discarded")),
            Some(path) if app.snapshot.is_some() => {
                console::say(format_args!("the output of {of} goes to {}", place_of(app, path)))
            }
            Some(path) => console::say(format_args!("the output of {of} goes to {path}")),
            None => {}
        }
    }
}

pub(super) async fn logs(client: &Client, args: LogsArgs) -> anyhow::Result<()> {
    let LogsArgs { app: OneApp { id, format }, follow, task, stage, executor, attempt, tail, tag } = args;
    let filter = OutputFilter { stage, task, executor, tag, attempt, tail, from: None };
    let app = client.application(&id).await?;
    let following = if follow { client.follow_with_output(app, &filter)? } else { client.read_output(app, &filter)? };
    let app = following.application();
    say_where_output_goes(&app, filter.stage.as_deref());
    // Printing nothing and succeeding would say that the command has written nothing.
    if let Some(output) = app.output.as_deref().filter(|_| app.job.is_none()) {
        let place =
            if output == "none" { "is discarded".into() } else { format!("goes to {}", place_of(&app, output)) };
        anyhow::ensure!(follow, "the output of {} {place}, so none is kept to be read", app.id);
        console::say(format_args!("the output of {} {place}", app.id));
    }
    if !format.json {
        return match events::show(following).await {
            Err(error) if !error.is::<Closed>() => Err(error),
            _ => Ok(()),
        };
    }
    // What could be read is printed even if some could not.
    let mut all = Chunk::default();
    let result = events::collect(following, &mut all).await;
    console::print_json(&LogsJson {
        stdout: String::from_utf8_lossy(&all.stdout),
        stderr: String::from_utf8_lossy(&all.stderr),
    })?;
    result
}
