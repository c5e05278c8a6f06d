//! `allot rerun`: runs a command or a gang again, or those tasks of a job that did not succeed.

use std::str::FromStr;
use std::time::Duration;

use allot_client::Output;
use allot_proto::v1::RerunRequest;
use clap::{Args, value_parser};

use super::global_options::GlobalOptions;
use super::resource_options::ResourceOptions;
use super::work_options::{WorkOptions, parse_time_limit};
use crate::attach::{NewWork, StatusForm, stdin};

#[derive(Debug, Args)]
#[command(after_help = "What is not given stays as it was, whatever default is shown here.")]
#[command(mut_arg("local", |arg| arg.hide(true)), mut_arg("fake", |arg| arg.hide(true)))]
pub(super) struct RerunArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Run a failed task again up to N times
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Stop a task after this long
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Start N copies together or not at all
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), allow_negative_numbers = true)]
    gang: Option<u32>,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_running: Option<u32>,
    /// Discard the output, or write it to files such as out/{id}.log
    #[arg(long, value_name = "none|PATTERN", value_parser = Output::from_str)]
    output: Option<Output>,
    #[command(flatten)]
    options: WorkOptions,
    #[command(flatten)]
    resources: ResourceOptions,
}

pub(super) async fn rerun(args: RerunArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    let mut request = RerunRequest {
        app_id: args.id,
        retries: args.retries,
        time_limit_ms: args.time_limit.map(|limit| limit.as_millis() as u64),
        gang_size: args.gang,
        max_running: args.max_running,
        resources: args.resources.changes()?,
        ..args.options.rerun_request()?
    };
    let command = request.command.get_or_insert_default();
    command.output = args.output.and_then(Into::into);
    command.open_stdin = !args.options.follow.detach && stdin::is_present();
    args.options.follow.send(&global.connect().await?, NewWork::Rerun(request.into()), StatusForm::ByKind).await
}
