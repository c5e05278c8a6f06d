//! How much one user's snapshots take, without a count of their files for each new one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

/// Room for a snapshot, for as long as it is on its way.
pub(crate) struct Reservation {
    _bytes: Arc<u64>,
}

#[derive(Default)]
pub(super) struct Usage {
    /// The last count, and all that has been reserved since. None before the first.
    at_most: Option<u64>,
    /// By the snapshot's id.
    coming: HashMap<String, Weak<u64>>,
}

impl Usage {
    /// `stored` is a fresh count of the store. Without one, None means that it has to be counted.
    pub(super) fn reserve(&mut self, stored: Option<u64>, id: &str, growth: u64, limit: u64) -> Option<Reservation> {
        self.coming.retain(|_, bytes| bytes.strong_count() > 0);
        if let Some(stored) = stored {
            self.at_most = Some(stored + self.coming.values().filter_map(Weak::upgrade).map(|it| *it).sum::<u64>());
        }
        if let Some(bytes) = self.coming.get(id).and_then(Weak::upgrade) {
            return Some(Reservation { _bytes: bytes });
        }
        self.at_most = Some(self.at_most.map(|bytes| bytes + growth).filter(|bytes| growth == 0 || *bytes <= limit)?);
        let bytes = Arc::new(growth);
        self.coming.insert(id.into(), Arc::downgrade(&bytes));
        Some(Reservation { _bytes: bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::Usage;

    #[test]
    fn a_snapshot_counts_once_and_only_while_it_is_on_its_way() {
        let mut usage = Usage::default();
        let twice = [usage.reserve(Some(10), "a", 60, 100).unwrap(), usage.reserve(None, "a", 60, 100).unwrap()];
        assert!(usage.reserve(Some(10), "b", 60, 100).is_none());
        drop(twice);
        assert!(usage.reserve(Some(10), "b", 60, 100).is_some());
    }
}
