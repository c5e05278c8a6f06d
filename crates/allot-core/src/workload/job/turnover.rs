//! Whether an executor's tasks are short, going by how long it takes for as many to end as it has slots.

use std::time::Duration;

use crate::Uptime;

/// A slot whose tasks take less than this can be waited for.
pub(crate) const SHORT_TASK: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Turnover {
    round_began: Uptime,
    ended_in_round: u64,
    was_last_round_short: bool,
}

impl Turnover {
    pub(super) fn starting_at(now: Uptime) -> Self {
        Self { round_began: now, ..Self::default() }
    }

    pub(super) fn note_ends(&mut self, now: Uptime, ended: u64, slots: u32) {
        self.ended_in_round += ended;
        if self.ended_in_round >= slots.into() {
            *self = Self { was_last_round_short: self.is_round_short(now), ..Self::starting_at(now) };
        }
    }

    fn is_round_short(self, now: Uptime) -> bool {
        now.saturating_sub(self.round_began) < SHORT_TASK
    }

    pub(super) fn has_short_tasks(self, now: Uptime) -> bool {
        self.was_last_round_short && self.is_round_short(now)
    }
}
