//! Whether the processes of a terminal session compute, as a training run in the background or in tmux does.

use std::cell::Cell;
use std::time::Duration;

/// A session that uses less than this share of one core is quiet. A monitor such as `top` stays below it.
const BUSY_SHARE: f64 = 0.1;

#[derive(Default)]
pub(crate) struct Activity {
    cpu_time: Cell<Duration>,
    quiet_for: Cell<Duration>,
}

impl Activity {
    /// Takes the session's total CPU time after another `step`. Returns for how long it has been quiet.
    pub(crate) fn note(&self, step: Duration, cpu_time: Duration) -> Duration {
        let is_busy = cpu_time.saturating_sub(self.cpu_time.replace(cpu_time)) > step.mul_f64(BUSY_SHARE);
        self.quiet_for.set(if is_busy { Duration::ZERO } else { self.quiet_for.get() + step });
        self.quiet_for.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_time_begins_anew_after_each_busy_step() {
        let activity = Activity::default();
        let quiet =
            [0, 1, 11, 11, 12].map(|cpu| activity.note(Duration::from_secs(15), Duration::from_secs(cpu)).as_secs());
        assert_eq!(quiet, [15, 30, 0, 15, 30]);
    }
}
