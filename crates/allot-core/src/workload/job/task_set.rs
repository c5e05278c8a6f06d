//! Sets of task numbers, kept as ranges with a step, so that a million tasks cost no more than ten.

mod range;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use self::range::TaskRange;
use crate::text::quoted;

/// Task numbers. Reads and prints `1-1000`, `3,7,10-12` and `0-100:5`.
#[derive(Debug, Clone, Default, Eq)]
pub struct TaskSet {
    /// By their first task. Each ends before the next begins.
    ranges: BTreeMap<u32, TaskRange>,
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
    /// Stepped ranges that overlap are kept number by number.
    #[error("ranges with a step may hold {} tasks; count up by 1 and multiply in the command", TaskSet::MOST_STEPPED)]
    TooManySteps,
}

impl TaskSet {
    pub const MOST_STEPPED: u64 = 1_000_000;

    /// From `first` to `last`, both included.
    pub fn range(first: u32, last: u32) -> Self {
        Self::of(TaskRange::new(first, last, 1))
    }

    /// The ranges must be in order, and apart.
    fn of(ranges: impl IntoIterator<Item = TaskRange>) -> Self {
        let mut set = Self::default();
        for range in ranges {
            set.fill_gap(range);
        }
        set
    }

    /// How many tasks there are.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// How many ranges it is kept as.
    pub fn range_count(&self) -> u64 {
        self.ranges.len() as u64
    }

    /// How many ranges it would take without steps.
    pub fn unbroken_runs(&self) -> u64 {
        self.ranges.values().map(|range| if range.has_step() { range.len() } else { 1 }).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the task is among them.
    pub fn contains(&self, task: u32) -> bool {
        self.ranges_within(task..=task).next().is_some()
    }

    /// The tasks, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.ranges.values().flat_map(|range| range.tasks())
    }

    /// The set as text, unless that is longer than `bytes`.
    pub fn text_within(&self, bytes: usize) -> Option<String> {
        (self.ranges.len() <= bytes / 2 + 1).then(|| self.to_string()).filter(|text| text.len() <= bytes)
    }

    pub fn insert(&mut self, task: u32) {
        self.insert_range(TaskRange::single(task));
    }

    /// Adds all of another set's.
    pub fn add(&mut self, other: &Self) {
        for range in other.ranges.values() {
            self.insert_range(*range);
        }
    }

    /// Returns how many tasks had to be added one by one.
    fn insert_range(&mut self, range: TaskRange) -> u64 {
        if range.has_step() && self.overlapping(range.span()).next().is_some() {
            for task in range.tasks() {
                if !self.contains(task) {
                    self.insert(task);
                }
            }
            return range.len();
        }
        self.remove_span(range.span());
        self.fill_gap(range);
        0
    }

    /// Adds a range that overlaps none, and joins it to the neighbours that it continues.
    fn fill_gap(&mut self, mut range: TaskRange) {
        self.len += range.len();
        if let Some(joined) = self.ranges.range(..range.first()).next_back().and_then(|(_, it)| it.join(range)) {
            range = joined;
        }
        if let Some((&first, &next)) = self.ranges.range(range.last()..).next()
            && let Some(joined) = range.join(next)
        {
            self.ranges.remove(&first);
            range = joined;
        }
        self.ranges.insert(range.first(), range);
    }

    /// The ranges that reach into the span, although a step may pass over all of it.
    fn overlapping(&self, span: RangeInclusive<u32>) -> impl Iterator<Item = TaskRange> {
        let before = self.ranges.range(..*span.start()).next_back().filter(|(_, it)| it.last() >= *span.start());
        before.into_iter().chain(self.ranges.range(span)).map(|(_, range)| *range)
    }

    fn ranges_within(&self, span: RangeInclusive<u32>) -> impl Iterator<Item = TaskRange> {
        self.overlapping(span.clone()).filter_map(move |range| range.within(span.clone()))
    }

    /// The tasks in the span.
    pub fn within(&self, span: RangeInclusive<u32>) -> Self {
        Self::of(self.ranges_within(span))
    }

    /// The lowest task from this number on.
    pub fn first_from(&self, task: u32) -> Option<u32> {
        self.ranges_within(task..=u32::MAX).next().map(TaskRange::first)
    }

    /// Removes the tasks in the span, and returns them. No range reaches into it afterwards.
    fn remove_span(&mut self, span: RangeInclusive<u32>) -> Vec<TaskRange> {
        let mut removed = Vec::new();
        for range in self.overlapping(span.clone()).collect::<Vec<_>>() {
            let before = span.start().checked_sub(1).and_then(|end| range.within(0..=end));
            let after = span.end().checked_add(1).and_then(|start| range.within(start..=u32::MAX));
            self.ranges.remove(&range.first());
            self.ranges.extend(before.into_iter().chain(after).map(|rest| (rest.first(), rest)));
            removed.extend(range.within(span.clone()));
        }
        self.len -= removed.iter().map(|range| range.len()).sum::<u64>();
        removed
    }

    /// Removes the tasks that are in `other` too, and returns them.
    pub fn extract(&mut self, other: &Self) -> Self {
        let mut common = Vec::new();
        for theirs in other.ranges.values() {
            if !theirs.has_step() || self.ranges_within(theirs.span()).all(|ours| theirs.includes(ours)) {
                common.extend(self.remove_span(theirs.span()));
                continue;
            }
            for task in theirs.tasks() {
                if self.contains(task) {
                    common.extend(self.remove_span(task..=task));
                }
            }
        }
        Self::of(common)
    }

    /// The lowest `count` tasks from `start` on.
    pub fn slice(&self, start: u64, count: u64) -> Self {
        let mut slice = Self::default();
        let Ok(start) = u32::try_from(start) else { return slice };
        for range in self.ranges_within(start..=u32::MAX) {
            let Some(lowest) = range.lowest(count - slice.len) else { break };
            slice.fill_gap(lowest);
        }
        slice
    }

    /// Removes the lowest `count` tasks, and returns them.
    pub(crate) fn take(&mut self, count: u64) -> Self {
        self.extract(&self.slice(0, count))
    }

    /// Also returns how many tasks are in stepped ranges that overlap others, since only those cost time and memory.
    pub fn parse_with_cost(text: &str) -> Result<(Self, u64), TaskSetError> {
        let (mut set, mut stepped, mut cost) = (Self::default(), 0, 0);
        for part in text.split(',').filter(|_| !text.trim().is_empty()) {
            let malformed = || TaskSetError::Malformed(quoted(part));
            let number =
                |text: &str| text.trim().parse::<u32>().ok().filter(|_| !text.contains('+')).ok_or_else(malformed);
            let (range, step) = part.split_once(':').filter(|(range, _)| range.contains('-')).unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            if step == 0 {
                return Err(malformed());
            }
            let range = TaskRange::new(first, last, step).ok_or_else(|| TaskSetError::Backwards(quoted(part)))?;
            if range.has_step() {
                stepped += range.len();
            }
            if stepped > Self::MOST_STEPPED {
                return Err(TaskSetError::TooManySteps);
            }
            cost += set.insert_range(range);
        }
        Ok((set, cost))
    }
}

/// The same tasks may be kept as a stepped range or one by one.
impl PartialEq for TaskSet {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && (self.ranges == other.ranges || self.iter().eq(other.iter()))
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
        Ok(Self::parse_with_cost(text)?.0)
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.ranges.values().enumerate() {
            write!(f, "{}{range}", if index == 0 { "" } else { "," })?;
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
        for (text, read) in [("1-3, 7,4", "1-4,7"), ("0-10:4", "0-8:4"), ("5,5", "5"), ("0-4294967295", "0-4294967295")]
        {
            assert_eq!(text.parse::<TaskSet>().unwrap().to_string(), read);
        }
        for text in ["-1", "1-", "1,,2", "3-1", "1-9:0", "5:2", "1..4", "+1", "4294967296", "0-4000000:2"] {
            assert!(text.parse::<TaskSet>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_stepped_range_stays_one_while_tasks_are_taken_from_it() {
        let mut tasks: TaskSet = "0-1999998:2".parse().unwrap();
        let (taken, mut rest) = (tasks.take(3), tasks.slice(1001, u64::MAX));
        assert_eq!([&taken, &tasks].map(TaskSet::to_string), ["0-4:2", "6-1999998:2"]);
        rest.add(&taken);
        assert_eq!(rest.to_string(), "0-4:2,1002-1999998:2");
    }

    /// A set of a few ranges at both ends of the numbers, and its tasks.
    fn sets() -> impl Strategy<Value = (TaskSet, BTreeSet<u32>)> {
        let range = (prop_oneof![4 => 0..30_u32, 1 => u32::MAX - 8..=u32::MAX], 0..14_u32, 1..5_usize);
        prop::collection::vec(range, 0..6).prop_map(|ranges| {
            let (mut parts, mut tasks) = (Vec::new(), BTreeSet::new());
            for (first, length, step) in ranges {
                let last = first.saturating_add(length);
                parts.push(format!("{first}-{last}:{step}"));
                tasks.extend((first..=last).step_by(step));
            }
            (parts.join(",").parse().unwrap(), tasks)
        })
    }

    fn listed<'a>(tasks: impl IntoIterator<Item = &'a u32>) -> (u64, Vec<u32>) {
        let tasks: Vec<_> = tasks.into_iter().copied().collect();
        (tasks.len() as u64, tasks)
    }

    fn content(set: &TaskSet) -> (u64, Vec<u32>) {
        (set.len(), set.iter().collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn it_behaves_as_a_plain_set((mut set, ours) in sets(), (other, theirs) in sets(), start in 0..40_u32, count in 0..20_u32) {
            prop_assert_eq!(content(&set), listed(&ours));
            prop_assert_eq!(set.to_string().parse(), Ok(set.clone()));
            prop_assert_eq!(set.contains(start), ours.contains(&start));
            prop_assert_eq!(set.first_from(start), ours.range(start..).next().copied());
            prop_assert_eq!(content(&set.within(start..=start + count)), listed(ours.range(start..=start + count)));
            prop_assert_eq!(content(&set.slice(start.into(), count.into())), listed(ours.range(start..).take(count as usize)));
            prop_assert_eq!(content(&set.extract(&other)), listed(ours.intersection(&theirs)));
            prop_assert_eq!(content(&set), listed(ours.difference(&theirs)));
            set.add(&other);
            prop_assert_eq!(content(&set), listed(ours.union(&theirs)));
        }
    }
}
