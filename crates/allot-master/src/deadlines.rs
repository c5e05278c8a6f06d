//! When each of many things that have gone silent is given up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// At most one deadline for each key, kept in both orders. Times are [`crate::clock::Moment::awake`].
pub(crate) struct Deadlines<K> {
    by_key: BTreeMap<K, Duration>,
    by_time: BTreeSet<(Duration, K)>,
}

impl<K: Ord + Clone> Deadlines<K> {
    pub(crate) fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn has(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn set(&mut self, key: &K, deadline: Option<Duration>) {
        if let Some(old) = self.by_key.remove(key) {
            self.by_time.remove(&(old, key.clone()));
        }
        if let Some(deadline) = deadline {
            self.by_key.insert(key.clone(), deadline);
            self.by_time.insert((deadline, key.clone()));
        }
    }

    pub(crate) fn set_all(&mut self, deadline: Duration) {
        for old in self.by_key.values_mut() {
            *old = deadline;
        }
        self.by_time = self.by_key.keys().map(|key| (deadline, key.clone())).collect();
    }

    pub(crate) fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn take_overdue(&mut self, now: Duration) -> Vec<K> {
        let overdue: Vec<_> = self.by_time.iter().take_while(|it| it.0 <= now).map(|it| it.1.clone()).collect();
        for key in &overdue {
            self.set(key, None);
        }
        overdue
    }
}
