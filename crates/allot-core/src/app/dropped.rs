//! A server's record keeps only its latest attempts. An executor keeps its index, which is then no longer its position.

use super::{Application, Consumption};
use crate::{Executor, Restart, Timestamp};

const ATTEMPTS_KEPT: usize = 20;

/// What is left of the attempts that are no longer on record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DroppedAttempts {
    pub executors: u32,
    pub consumption: Consumption,
}

impl Application {
    /// The index of the first executor on record.
    pub fn first_index(&self) -> u32 {
        self.dropped.as_ref().map_or(0, |dropped| dropped.executors)
    }

    /// How many executors it has had, which is the index of the next.
    pub fn executor_count(&self) -> u32 {
        self.first_index() + self.executors.len() as u32
    }

    /// Where the executor with this index is in `executors`.
    pub fn position(&self, index: u32) -> Option<u32> {
        index.checked_sub(self.first_index()).filter(|_| index < self.executor_count())
    }

    pub fn executor(&self, index: u32) -> Option<&Executor> {
        Some(&self.executors[self.position(index)? as usize])
    }

    pub(crate) fn executor_mut(&mut self, index: u32) -> Option<&mut Executor> {
        let position = self.position(index)?;
        Some(&mut self.executors[position as usize])
    }

    /// The executors on record, each with its index.
    pub fn indexed_executors(&self) -> impl Iterator<Item = (u32, &Executor)> {
        (self.first_index()..).zip(&self.executors)
    }

    /// All that it has held and used, in attempts on record or not.
    pub fn total_consumption(&self, now: Timestamp) -> Consumption {
        let mut total = self.consumption(&(Timestamp(0)..Timestamp(u64::MAX)), now);
        if let Some(dropped) = &self.dropped {
            total.add(&dropped.consumption);
        }
        total
    }

    /// Makes room for another attempt. What is dropped comes back as an application of its own, for the books.
    pub(crate) fn drop_old_attempts(&mut self, now: Timestamp) -> Option<Self> {
        let gang = self.gang().filter(|_| self.spec.restart != Restart::Never)?;
        let excess = gang.attempts(&self.executors).len().saturating_sub(ATTEMPTS_KEPT - 1);
        let is_over = |members: &&[Executor]| !members.iter().any(Executor::is_live);
        let count = gang.attempts(&self.executors).take(excess).take_while(is_over).count() * gang.size as usize;
        if count == 0 {
            return None;
        }
        let executors = self.executors.drain(..count).collect();
        let past = Self { executors, ..Self::new(self.id.clone(), self.spec.clone(), self.submitted_at) };
        let dropped = self.dropped.get_or_insert_default();
        dropped.executors += count as u32;
        dropped.consumption.add(&past.total_consumption(now));
        Some(past)
    }
}
