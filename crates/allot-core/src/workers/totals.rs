//! The sums over all workers, kept up with each change so that asking for them costs nothing.

use std::collections::BTreeMap;

use crate::ids::ResourceName;
use crate::resources::Usage;
use crate::workers::{Presence, Worker};

/// Workers by presence, and what those that are connected have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Totals {
    /// How many there are of each.
    pub workers: BTreeMap<Presence, u64>,
    /// In cores.
    pub cores: Usage,
    /// In MiB.
    pub memory: Usage,
    /// As in [`crate::Ledger::usage`], each with the number of workers that offer it.
    pub resources: BTreeMap<ResourceName, (Usage, u64)>,
    /// Devices that are not given out, by the word of [`Worker::remark_on`].
    pub unavailable: BTreeMap<&'static str, u64>,
}

impl Usage {
    /// Wraps, so that taking away undoes adding whatever the sizes are.
    fn add(&mut self, times: i8, total: u128, used: u128) {
        let sum = |sum: u128, part: u128| sum.wrapping_add(part.wrapping_mul(times as u128));
        (self.total, self.used) = (sum(self.total, total), sum(self.used, used));
    }
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, times: i8) {
    let count = counts.get(&key).unwrap_or(&0).wrapping_add_signed(times.into());
    _ = if count > 0 { counts.insert(key, count) } else { counts.remove(&key) };
}

impl Totals {
    /// Counts the worker in with 1, and out with -1.
    pub(super) fn add(&mut self, worker: &Worker, times: i8) {
        count(&mut self.workers, worker.presence, times);
        if worker.presence != Presence::Connected {
            return;
        }
        let (ledger, inventory) = (&worker.ledger, worker.ledger.inventory());
        self.cores.add(times, inventory.cores.into(), ledger.used_cores().into());
        self.memory.add(times, inventory.memory.0.into(), ledger.used_memory_mib().into());
        for (name, Usage { total, used }) in ledger.usage() {
            let (usage, workers) = self.resources.entry(name.clone()).or_default();
            usage.add(times, total, used);
            *workers = workers.wrapping_add_signed(times.into());
            if *workers == 0 {
                self.resources.remove(name);
            }
        }
        if worker.has_remarks() {
            let remarks = inventory.devices().filter_map(|(name, device)| worker.remark_on(name, device));
            for (word, _) in remarks {
                count(&mut self.unavailable, word, times);
            }
        }
    }
}
