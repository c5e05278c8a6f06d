//! `allot rerun`: runs again those tasks of a job that did not succeed.

use std::time::Duration;

use allot_proto::v1::RerunRequest;
use clap::{Args, value_parser};

use super::global_options::GlobalOptions;
use super::work_options::{FollowOptions, parse_time_limit};
use crate::attach::{NewWork, StatusForm};

#[derive(Debug, Args)]
pub(super) struct RerunArgs {
    /// The application's id, or the number at its end
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Give each task this many retries [default: as before]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Give each task this time limit [default: as before]
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Stop once this many tasks have failed for good [default: as before]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_negative_numbers = true)]
    stop_after: Option<u64>,
    #[command(flatten)]
    follow: FollowOptions,
}

pub(super) async fn rerun(args: RerunArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    let request = RerunRequest {
        app_id: args.id,
        retries: args.retries,
        time_limit_ms: args.time_limit.map(|limit| limit.as_millis() as u64),
        stop_after: args.stop_after,
        ..Default::default()
    };
    args.follow.send(&global.connect().await?, NewWork::Rerun(request), StatusForm::SuccessOrFailure).await
}
