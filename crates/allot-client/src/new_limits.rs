//! The new limits of an update, as people write them.

use allot_proto::v1::update::TimeLimit;

use crate::parse_time_limit;

/// Reads a limit such as `8h`, `+2h` for that much more, or `none`.
pub fn parse_new_time_limit(text: &str, warnings: &mut Vec<String>) -> Result<TimeLimit, String> {
    let mut ms = |text| parse_time_limit(text, warnings).map(|limit| limit.as_millis() as u64);
    match text.strip_prefix('+') {
        Some(more) => ms(more).map(TimeLimit::ExtraTimeMs),
        None if text == "none" => Ok(TimeLimit::TimeLimitMs(0)),
        None => ms(text).map(TimeLimit::TimeLimitMs),
    }
}

/// Reads how many tasks may run at a time, or `none`.
pub fn parse_max_running(text: &str) -> Result<u32, &'static str> {
    let most = if text == "none" { Some(u32::MAX) } else { text.parse().ok() };
    most.filter(|most| *most > 0).ok_or("write a number from 1, or none")
}
