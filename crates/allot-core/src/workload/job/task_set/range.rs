//! One range of task numbers, with a step.

use std::fmt;
use std::ops::RangeInclusive;

/// It is never empty, `last` is one of its tasks, and a single task has the step 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TaskRange {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskRange {
    /// Up to `limit` at most. None if that is below `first`.
    pub(super) fn new(first: u32, limit: u32, step: u32) -> Option<Self> {
        let last = limit - limit.checked_sub(first)? % step;
        Some(Self { first, last, step: if first == last { 1 } else { step } })
    }

    pub(super) fn single(task: u32) -> Self {
        Self { first: task, last: task, step: 1 }
    }

    pub(super) fn first(self) -> u32 {
        self.first
    }

    pub(super) fn last(self) -> u32 {
        self.last
    }

    pub(super) fn span(self) -> RangeInclusive<u32> {
        self.first..=self.last
    }

    pub(super) fn has_step(self) -> bool {
        self.step > 1
    }

    pub(super) fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    pub(super) fn tasks(self) -> impl DoubleEndedIterator<Item = u32> {
        (0..=(self.last - self.first) / self.step).map(move |index| self.first + index * self.step)
    }

    /// Whether it has every task of a range within its span.
    pub(super) fn includes(self, other: Self) -> bool {
        (other.first - self.first).is_multiple_of(self.step)
            && (other.len() == 1 || other.step.is_multiple_of(self.step))
    }

    pub(super) fn within(self, span: RangeInclusive<u32>) -> Option<Self> {
        let skipped = span.start().saturating_sub(self.first).checked_next_multiple_of(self.step)?;
        Self::new(self.first.checked_add(skipped)?, self.last.min(*span.end()), self.step)
    }

    pub(super) fn lowest(self, count: u64) -> Option<Self> {
        let further = count.min(self.len()).checked_sub(1)? as u32;
        Self::new(self.first, self.first + further * self.step, self.step)
    }

    /// Both as one, if `next` continues this one.
    pub(super) fn join(self, next: Self) -> Option<Self> {
        let is_continued = self.step == next.step && self.last.checked_add(self.step) == Some(next.first);
        is_continued.then_some(Self { last: next.last, ..self })
    }
}

impl fmt::Display for TaskRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, last, .. } if first == last => write!(f, "{first}"),
            Self { first, last, step: 1 } => write!(f, "{first}-{last}"),
            Self { first, last, step } => write!(f, "{first}-{last}:{step}"),
        }
    }
}
