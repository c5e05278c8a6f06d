//! The options of `allot rerun`, which say what is to differ from the earlier run.

use std::str::FromStr;

use allot_client::{BadInput, Output};
use allot_proto::v1::RerunRequest;
use clap::{Args, value_parser};

use crate::resources::ResourceOptions;
use crate::times::Span;
use crate::work::WorkOptions;

#[derive(Debug, Args)]
pub struct RerunOptions {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Run a failed task again up to N times
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Stop a task after this long
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    time_limit: Option<Span>,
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
    work: WorkOptions,
    #[command(flatten)]
    resources: ResourceOptions,
}

impl RerunOptions {
    pub fn request(self, warnings: &mut Vec<String>) -> Result<RerunRequest, BadInput> {
        let mut request = RerunRequest {
            app_id: self.id,
            retries: self.retries,
            time_limit_ms: self.time_limit.map(|limit| limit.ms(warnings)),
            gang_size: self.gang,
            max_running: self.max_running,
            resources: self.resources.changes()?,
            ..self.work.rerun_request(warnings)?
        };
        request.command.get_or_insert_default().output = self.output.and_then(Into::into);
        Ok(request)
    }
}
