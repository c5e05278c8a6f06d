//! Lengths of time, and moments in this machine's time zone, as people write them.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use allot_client::parse_time_limit;
use allot_config::parse_duration;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// A length of time such as `90s` or `1h 30m`, with what is to be said about the way it was written.
#[derive(Debug, Clone, Default)]
pub struct Span {
    duration: Duration,
    warnings: Vec<String>,
}

impl Span {
    pub fn duration(&self, warnings: &mut Vec<String>) -> Duration {
        warnings.extend_from_slice(&self.warnings);
        self.duration
    }

    pub(crate) fn ms(&self, warnings: &mut Vec<String>) -> u64 {
        self.duration(warnings).as_millis() as u64
    }

    pub(crate) fn is_shorter_than(&self, other: Duration) -> bool {
        self.duration < other
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self { duration, warnings: Vec::new() }
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut warnings = Vec::new();
        Ok(Self { duration: parse_time_limit(text, &mut warnings)?, warnings })
    }
}

fn unix_ms(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

fn in_zone(time: DateTime) -> Option<ZonedDateTime> {
    TimeZone::system().to_zoned_datetime(time).ok()
}

/// In milliseconds since 1970.
pub(crate) fn parse_time(text: &str) -> Result<u64, String> {
    let ago = |time: Duration| Timestamp::try_from(SystemTime::now().checked_sub(time)?).ok();
    // A bare number could as well be a year.
    let time = (parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic)))
        .map(|time| ago(time).unwrap_or(Timestamp::UNIX_EPOCH))
        .or_else(|| text.parse().ok())
        .or_else(|| Some(in_zone(text.parse().ok().filter(|_| text.contains('-'))?)?.timestamp()))
        .ok_or("write a date such as 2026-01-31, a time such as 2026-01-31T14:00, or one such as 12h or 30d ago")?;
    Ok(unix_ms(time))
}

/// The same, but a date stands for the end of that day.
pub(crate) fn parse_end(text: &str) -> Result<u64, String> {
    let next_day = Date::strptime("%Y-%m-%d", text).and_then(Date::tomorrow).ok();
    next_day.and_then(|day| in_zone(day.into())).map_or_else(|| parse_time(text), |end| Ok(unix_ms(end.timestamp())))
}
