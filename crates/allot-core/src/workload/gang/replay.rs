//! Working out a gang's record from its executors alone, for records that were stored without one.

use std::time::Duration;

use super::{Gang, ending_of};
use crate::attempt::{Cause, Executor, RunAgain};
use crate::placement::Avoid;

impl Gang {
    /// Numbers the attempts, and counts what those that are over have used up.
    pub fn replay(&mut self, executors: &mut [Executor], is_placed: bool) {
        let mut attempts = executors.chunks_exact_mut(self.size.max(1) as usize).peekable();
        while let Some(members) = attempts.next() {
            for member in members.iter_mut() {
                member.attempt = self.attempt.number();
            }
            if is_placed && attempts.peek().is_none() {
                break;
            }
            let ending = ending_of(members);
            let uses_retry = matches!(ending.cause, Cause::Exited | Cause::TimeLimit);
            let avoid = if uses_retry { Avoid::place(ending.worker, ending.grant) } else { Avoid::default() };
            self.attempt = self
                .attempt
                .followed_by(&ending, &RunAgain { is_restart: false, uses_retry, after: Duration::ZERO, avoid });
        }
        self.is_placed = is_placed;
    }
}
