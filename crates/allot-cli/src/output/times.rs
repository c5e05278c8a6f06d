//! Times as people here read and write them, in this machine's time zone.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_config::parse_duration;
use allot_proto::words::moment;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub(crate) fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Such as `2026-01-31T14:00:00+01:00`, or with `Z` in UTC.
pub(crate) fn local(unix_ms: u64) -> String {
    let time = Timestamp::try_from(moment(unix_ms)).unwrap_or(Timestamp::MAX);
    let time = ZonedDateTime::new(time, TimeZone::system());
    time.strftime(if time.offset().is_zero() { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" }).to_string()
}

/// The two largest units, such as `45s`, `3m05s`, `2h30m` or `4d07h`.
pub(crate) fn span(ms: u64) -> String {
    match ms / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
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
