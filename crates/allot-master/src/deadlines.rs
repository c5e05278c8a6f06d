//! When each of many things that have gone silent is given up.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// At most one deadline for each key, kept in both orders.
pub(crate) struct Deadlines<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K: Ord + Clone> Deadlines<K> {
    pub(crate) fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }

    pub(crate) fn has(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn set(&mut self, key: &K, deadline: Option<Instant>) {
        if let Some(old) = self.by_key.remove(key) {
            self.by_time.remove(&(old, key.clone()));
        }
        if let Some(deadline) = deadline {
            self.by_key.insert(key.clone(), deadline);
            self.by_time.insert((deadline, key.clone()));
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn pop_overdue(&mut self) -> Option<K> {
        let (_, key) = self.by_time.first().filter(|(deadline, _)| *deadline <= Instant::now())?.clone();
        self.set(&key, None);
        Some(key)
    }
}
