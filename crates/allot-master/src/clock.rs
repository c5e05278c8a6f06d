//! The engine's time, which it is told and never reads.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use allot_core::{Moment, Timestamp};

/// While anything has a deadline the clock is read at least this often. A gap of twice as much is the master's own
/// absence, and does not count against anyone.
pub(crate) const TICK: Duration = Duration::from_millis(500);

pub(crate) fn wall() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

/// With a `strftime` pattern.
pub(crate) fn format_utc(time: Timestamp, pattern: &str) -> String {
    let time = i64::try_from(time.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.unwrap_or(jiff::Timestamp::MAX).strftime(pattern).to_string()
}

pub(crate) struct Clock {
    read_at: Instant,
    awake: Duration,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { read_at: Instant::now(), awake: Duration::ZERO }
    }

    pub(crate) fn read(&mut self) -> Moment {
        let before = std::mem::replace(&mut self.read_at, Instant::now());
        self.awake += (self.read_at - before).min(2 * TICK);
        Moment { wall: wall(), awake: self.awake }
    }
}
