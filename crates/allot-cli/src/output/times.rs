//! Times as people here read them, in this machine's time zone.

use std::time::UNIX_EPOCH;

use allot_proto::words::moment;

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
