//! The options of `allot update`.

use allot_proto::v1;
use allot_proto::v1::update::TimeLimit;
use clap::{ArgGroup, Args};

use crate::times::Span;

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
enum NewLimit {
    /// A length of 0 is no limit.
    Whole(Span),
    More(Span),
}

fn parse_new_limit(text: &str) -> Result<NewLimit, String> {
    match text.strip_prefix('+') {
        Some(more) => more.parse().map(NewLimit::More),
        None if text == "none" => Ok(NewLimit::Whole(Span::default())),
        None => text.parse().map(NewLimit::Whole),
    }
}

fn parse_max_running(text: &str) -> Result<u32, &'static str> {
    let most = if text == "none" { Some(u32::MAX) } else { text.parse().ok() };
    most.filter(|most| *most > 0).ok_or("write a number from 1, or none")
}

impl UpdateOptions {
    pub fn update(self, warnings: &mut Vec<String>) -> v1::Update {
        let time_limit = self.time_limit.map(|limit| match limit {
            NewLimit::Whole(span) => TimeLimit::TimeLimitMs(span.ms(warnings)),
            NewLimit::More(span) => TimeLimit::ExtraTimeMs(span.ms(warnings)),
        });
        v1::Update { time_limit, priority: self.priority, max_running: self.max_running }
    }
}
