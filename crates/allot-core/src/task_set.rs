//! Sets of task numbers, kept as ranges so that a million tasks cost no more than ten.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::text::quoted;

/// Task numbers. Reads `1-1000`, `3,7,10-12` and `0-100:5`, and prints the first two forms.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskSet {
    /// First to last, both included. No two ranges touch.
    ranges: BTreeMap<u32, u32>,
    len: u64,
}

/// Text that is not a set of tasks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TaskSetError {
    /// This part is in no form that we read.
    #[error("{0} is not a task number below 2^32 or a range; write as in 1-1000, 3,7,10-12 or 0-100:5")]
    Malformed(String),
    /// This range ends before it begins.
    #[error("{0} ends before it begins; put the smaller number first")]
    Backwards(String),
    /// Stepped ranges are kept number by number.
    #[error("ranges with a step may hold {} tasks; count up by 1 and multiply in the command", TaskSet::MOST_STEPPED)]
    TooManySteps,
}

impl TaskSet {
    const MOST_STEPPED: u64 = 1_000_000;

    /// From `first` to `last`, both included.
    pub fn range(first: u32, last: u32) -> Self {
        let mut set = Self::default();
        set.insert_range(first, last);
        set
    }

    /// How many tasks there are.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the task is among them.
    pub fn contains(&self, task: u32) -> bool {
        self.ranges.range(..=task).next_back().is_some_and(|(_, last)| task <= *last)
    }

    /// The tasks, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.ranges.iter().flat_map(|(first, last)| *first..=*last)
    }

    /// The set as text, unless that is longer than `bytes`.
    pub fn text_within(&self, bytes: usize) -> Option<String> {
        (self.ranges.len() <= bytes / 2 + 1).then(|| self.to_string()).filter(|text| text.len() <= bytes)
    }

    /// Adds one task.
    pub fn insert(&mut self, task: u32) {
        self.insert_range(task, task);
    }

    /// Adds all of another set's.
    pub fn add(&mut self, other: &Self) {
        other.ranges.iter().for_each(|(first, last)| self.insert_range(*first, *last));
    }

    fn insert_range(&mut self, mut first: u32, mut last: u32) {
        if first > last {
            return;
        }
        while let Some((&from, &to)) = self.ranges.range(..=last.saturating_add(1)).next_back()
            && to.saturating_add(1) >= first
        {
            self.ranges.remove(&from);
            self.len -= u64::from(to - from) + 1;
            (first, last) = (first.min(from), last.max(to));
        }
        self.ranges.insert(first, last);
        self.len += u64::from(last - first) + 1;
    }

    /// Removes the tasks that are in `other` too, and returns them.
    pub fn extract(&mut self, other: &Self) -> Self {
        let mut common = Self::default();
        for (&first, &last) in &other.ranges {
            while let Some((&from, &to)) = self.ranges.range(..=last).next_back()
                && to >= first
            {
                self.ranges.remove(&from);
                self.len -= u64::from(to - from) + 1;
                common.insert_range(from.max(first), to.min(last));
                if from < first {
                    self.insert_range(from, first - 1);
                }
                if to > last {
                    self.insert_range(last + 1, to);
                }
            }
        }
        common
    }

    /// The lowest `count` tasks from `start` on.
    pub(crate) fn slice(&self, start: u64, count: u64) -> Self {
        let (Ok(start), mut slice) = (u32::try_from(start), Self::default()) else { return Self::default() };
        let begin = self.ranges.range(..=start).next_back().map_or(start, |(first, _)| *first);
        for (first, last) in self.ranges.range(begin..) {
            let Some(more) = (count - slice.len).checked_sub(1) else { break };
            let first = start.max(*first);
            slice.insert_range(first, u64::from(first).saturating_add(more).min((*last).into()) as u32);
        }
        slice
    }

    /// Removes the lowest `count` tasks, and returns them.
    pub(crate) fn take(&mut self, count: u64) -> Self {
        self.extract(&self.slice(0, count))
    }
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(tasks: I) -> Self {
        let mut set = Self::default();
        tasks.into_iter().for_each(|task| set.insert(task));
        set
    }
}

/// Empty text is the empty set. A task that is named twice counts once.
impl FromStr for TaskSet {
    type Err = TaskSetError;

    fn from_str(text: &str) -> Result<Self, TaskSetError> {
        let (mut set, mut stepped) = (Self::default(), 0);
        for part in text.split(',').filter(|_| !text.trim().is_empty()) {
            let malformed = || TaskSetError::Malformed(quoted(part));
            let number =
                |text: &str| text.trim().parse::<u32>().ok().filter(|_| !text.contains('+')).ok_or_else(malformed);
            let (range, step) = part.split_once(':').filter(|(range, _)| range.contains('-')).unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first)?, number(last)?, number(step)?) {
                (_, _, 0) => return Err(malformed()),
                (first, last, _) if first > last => return Err(TaskSetError::Backwards(quoted(part))),
                (first, last, 1) => set.insert_range(first, last),
                (first, last, step) => {
                    stepped += u64::from((last - first) / step) + 1;
                    if stepped > Self::MOST_STEPPED {
                        return Err(TaskSetError::TooManySteps);
                    }
                    (first..=last).step_by(step as usize).for_each(|task| set.insert(task));
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.ranges.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_lists_and_steps_are_read() {
        for (text, read) in [("1-3, 7,4", "1-4,7"), ("0-10:4", "0,4,8"), ("5,5", "5"), ("0-4294967295", "0-4294967295")]
        {
            assert_eq!(text.parse::<TaskSet>().unwrap().to_string(), read);
        }
        for text in ["-1", "1-", "1,,2", "3-1", "1-9:0", "5:2", "1..4", "+1", "4294967296", "0-4000000:2"] {
            assert!(text.parse::<TaskSet>().is_err(), "{text}");
        }
    }

    fn numbers() -> impl Strategy<Value = BTreeSet<u32>> {
        prop::collection::btree_set(prop_oneof![0..24_u32, u32::MAX - 4..=u32::MAX], 0..20)
    }

    proptest! {
        #[test]
        fn it_behaves_as_a_plain_set(ours in numbers(), theirs in numbers(), start in 0..24_u32, count in 0..20_usize) {
            let set = |tasks: &mut dyn Iterator<Item = &u32>| tasks.copied().collect::<TaskSet>();
            let (mut rest, other) = (set(&mut ours.iter()), set(&mut theirs.iter()));
            prop_assert_eq!(rest.to_string().parse(), Ok(rest.clone()));
            prop_assert_eq!(rest.slice(start.into(), count as u64), set(&mut ours.range(start..).take(count)));
            prop_assert_eq!(rest.extract(&other), set(&mut ours.intersection(&theirs)));
            prop_assert!(rest.iter().eq(ours.difference(&theirs).copied()));
            rest.add(&other);
            prop_assert_eq!(rest.len() as usize, ours.union(&theirs).count());
        }
    }
}
