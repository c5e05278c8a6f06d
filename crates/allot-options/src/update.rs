//! The options of `allot update`.

use allot_client::{parse_max_running, parse_new_time_limit};
use allot_proto::v1;
use allot_proto::v1::update::TimeLimit;
use clap::{ArgGroup, Args};

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("terms").args(["time_limit", "priority", "max_running"]).multiple(true).required(true)))]
pub struct UpdateOptions {
    /// A new limit such as 8h, counted from the start; +2h for that much more; or none
    #[arg(long, value_name = "TIME|+TIME", value_parser = parse_new_limit, allow_hyphen_values = true)]
    time_limit: Option<NewLimit>,
    /// Higher goes first in the queue
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run at most this many tasks at a time; those that run finish
    #[arg(long, value_name = "N|none", value_parser = parse_max_running, allow_negative_numbers = true)]
    max_running: Option<u32>,
}

#[derive(Debug, Clone)]
struct NewLimit {
    limit: TimeLimit,
    warnings: Vec<String>,
}

fn parse_new_limit(text: &str) -> Result<NewLimit, String> {
    let mut warnings = Vec::new();
    Ok(NewLimit { limit: parse_new_time_limit(text, &mut warnings)?, warnings })
}

impl UpdateOptions {
    pub fn update(self, warnings: &mut Vec<String>) -> v1::Update {
        warnings.extend(self.time_limit.iter().flat_map(|it| it.warnings.clone()));
        let time_limit = self.time_limit.map(|it| it.limit);
        v1::Update { time_limit, priority: self.priority, max_running: self.max_running }
    }
}
