//! Devices that come, go, fail or are cordoned. None of this stops anything that runs or frees anything that is held.

use super::Cluster;
use crate::ids::{ResourceName, WorkerId};
use crate::resources::Inventory;
use crate::workers::{Condition, Conditions, Worker};

impl Cluster {
    fn change_hardware(&mut self, id: &WorkerId, change: impl FnOnce(&mut Worker)) {
        self.fleet.update(id, |worker| {
            change(worker);
            worker.renew_bars();
        });
        self.queue.note_room(id);
        self.live_executors(id).iter().for_each(|executor| self.touch_job(executor));
    }

    pub(super) fn take_offer(&mut self, id: &WorkerId, inventory: Inventory) {
        if self.fleet.get(id).is_some() {
            self.recount(id, |cluster| cluster.change_hardware(id, |worker| worker.offer(inventory)));
            self.outcome.workers.insert(id.clone());
        }
    }

    /// A driver would go on sending tasks to a faulty device, so it is asked to give that executor up.
    pub(super) fn assess(&mut self, id: &WorkerId, conditions: Conditions) {
        if self.fleet.get(id).is_none_or(|worker| worker.conditions == conditions) {
            return;
        }
        self.change_hardware(id, |worker| worker.conditions = conditions);
        let worker = self.fleet.known(id);
        let is_faulty = |(name, address, _)| matches!(worker.condition_of(name, address), Some(Condition::Faulty(_)));
        let stricken = self.executors_on(worker).filter(|(_, executor)| executor.grant.devices().any(is_faulty));
        for executor in stricken.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.driven_executor_drained(&executor);
        }
    }

    pub(super) fn cordon(&mut self, id: &WorkerId, device: Option<(ResourceName, String)>, reason: Option<String>) {
        if self.fleet.get(id).is_some() {
            self.change_hardware(id, |worker| match (device, reason) {
                (None, reason) => worker.cordon = reason,
                (Some(device), Some(reason)) => drop(worker.cordons.insert(device, reason)),
                (Some(device), None) => drop(worker.cordons.remove(&device)),
            });
            self.outcome.workers.insert(id.clone());
        }
    }
}
