//! Sets of task numbers, kept as ranges so that a million tasks cost no more than ten.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rangemap::RangeInclusiveSet;

use crate::text::quoted;

/// Task numbers. Reads `1-1000`, `3,7,10-12` and `0-100:5`, and prints the first two forms.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskSet {
    ranges: RangeInclusiveSet<u32>,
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

fn size(range: &RangeInclusive<u32>) -> u64 {
    u64::from(range.end() - range.start()) + 1
}

impl TaskSet {
    const MOST_STEPPED: u64 = 1_000_000;

    /// From `first` to `last`, both included.
    pub fn range(first: u32, last: u32) -> Self {
        let mut set = Self::default();
        set.insert_range(first..=last);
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
        self.ranges.contains(&task)
    }

    /// The tasks, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.ranges.iter().flat_map(Clone::clone)
    }

    /// The set as text, unless that is longer than `bytes`.
    pub fn text_within(&self, bytes: usize) -> Option<String> {
        (self.ranges.len() <= bytes / 2 + 1).then(|| self.to_string()).filter(|text| text.len() <= bytes)
    }

    pub fn insert(&mut self, task: u32) {
        self.insert_range(task..=task);
    }

    /// Adds all of another set's.
    pub fn add(&mut self, other: &Self) {
        for range in other.ranges.iter() {
            self.insert_range(range.clone());
        }
    }

    fn insert_range(&mut self, range: RangeInclusive<u32>) {
        if !range.is_empty() {
            self.len += size(&range) - self.within(range.clone()).map(|known| size(&known)).sum::<u64>();
            self.ranges.insert(range);
        }
    }

    /// Its ranges, cut to the limits.
    fn within(&self, limits: RangeInclusive<u32>) -> impl Iterator<Item = RangeInclusive<u32>> {
        let (first, last) = (*limits.start(), *limits.end());
        self.ranges.overlapping(limits).map(move |range| first.max(*range.start())..=last.min(*range.end()))
    }

    /// Removes the tasks that are in `other` too, and returns them.
    pub fn extract(&mut self, other: &Self) -> Self {
        let mut common = Self::default();
        for range in other.ranges.iter() {
            for shared in self.within(range.clone()) {
                common.insert_range(shared);
            }
            self.ranges.remove(range.clone());
        }
        self.len -= common.len;
        common
    }

    /// The lowest `count` tasks from `start` on.
    pub(crate) fn slice(&self, start: u64, count: u64) -> Self {
        let mut slice = Self::default();
        let Ok(start) = u32::try_from(start) else { return slice };
        for range in self.within(start..=u32::MAX) {
            let Some(more) = (count - slice.len).checked_sub(1) else { break };
            let last = u64::from(*range.start()).saturating_add(more).min((*range.end()).into());
            slice.insert_range(*range.start()..=last as u32);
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
        for task in tasks {
            set.insert(task);
        }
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
                (first, last, 1) => set.insert_range(first..=last),
                (first, last, step) => {
                    stepped += u64::from((last - first) / step) + 1;
                    if stepped > Self::MOST_STEPPED {
                        return Err(TaskSetError::TooManySteps);
                    }
                    for task in (first..=last).step_by(step as usize) {
                        set.insert(task);
                    }
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.ranges.iter().enumerate() {
            let (first, last) = (range.start(), range.end());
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
