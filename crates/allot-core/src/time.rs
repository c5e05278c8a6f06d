//! The two clocks. The caller reads them; the core is only told.

use std::time::Duration;

/// Milliseconds since the Unix epoch. It is for records and for people, and may jump either way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Nothing if the clock has been set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn after(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// For how long this master has been able to act. It never falls, so every timer uses it, and it is never stored.
pub type Uptime = Duration;

/// One reading of both clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Moment {
    pub wall: Timestamp,
    pub awake: Uptime,
}

/// `first`, doubled this many times, up to `longest`.
pub(crate) fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(longest)
}
