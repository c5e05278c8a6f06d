//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(20);
/// Short, because a master that has restarted can schedule nothing until its workers are back.
const LONGEST: Duration = Duration::from_millis(500);

/// Pauses that double, each shortened at random so that a thousand workers do not return in step.
#[derive(Debug, Clone, Default)]
pub struct Backoff {
    last: Duration,
}

impl Backoff {
    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        self.last = (self.last * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.last.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
