//! What workers say about their devices.

use allot_core::{Address, Condition, Conditions, Event, Inventory, ResourceName, WorkerId};
use allot_proto::{Invalid, v1};

use super::workers::note;
use crate::engine::Engine;
use crate::state::device_loads::DeviceLoads;

const WARNINGS_KEPT: usize = 16;

/// All that one worker has to say about its devices.
pub(super) struct Reports {
    conditions: Conditions,
    loads: DeviceLoads,
}

impl TryFrom<Vec<v1::DeviceReport>> for Reports {
    type Error = Invalid;

    fn try_from(wire: Vec<v1::DeviceReport>) -> Result<Self, Invalid> {
        let (mut conditions, mut loads) = (Conditions::new(), Vec::new());
        for v1::DeviceReport { resource, address, fault, occupied, load } in wire {
            let device: (ResourceName, Address) = (resource.parse()?, address.parse()?);
            let condition = note(&fault).map(Condition::Faulty).or(note(&occupied).map(Condition::Occupied));
            conditions.extend(condition.map(|condition| (device.clone(), condition)));
            loads.extend(load.map(|load| (device, load)));
        }
        Ok(Self { conditions, loads: loads.into_iter().collect() })
    }
}

impl Engine {
    pub(super) fn warn_of_swaps(&self, worker: &WorkerId, later: &Inventory) {
        let known = self.state.cluster.worker(worker).map(|it| it.ledger().inventory());
        for (name, address) in known.into_iter().flat_map(|known| known.changed_in(later)) {
            tracing::warn!("{name} {address} of worker {worker} is now another device");
        }
    }

    pub(super) fn keep_warnings(&mut self, worker: &WorkerId, warnings: &[String]) {
        self.state
            .transient
            .warnings
            .insert(worker.clone(), warnings.iter().take(WARNINGS_KEPT).filter_map(|it| note(it)).collect());
    }

    pub(super) fn assessment(&mut self, worker: WorkerId, Reports { conditions, loads }: Reports) -> Event {
        for ((name, address), condition) in &conditions {
            let before = self.state.cluster.worker(&worker).and_then(|it| it.condition_of(name, address));
            if let (Condition::Faulty(reason), true) = (condition, before != Some(condition)) {
                tracing::warn!(
                    "{name} {address} of worker {worker} is faulty: {}",
                    reason.replace(char::is_control, "?")
                );
            }
        }
        self.state.transient.loads.insert(worker.clone(), loads);
        Event::Assessed(worker, conditions)
    }

    /// The caller applies the event that this returns before anything is placed.
    pub(super) fn take_hardware(&mut self, worker: WorkerId, hardware: v1::Hardware) -> Result<Event, Invalid> {
        let reports = hardware.devices.try_into()?;
        self.keep_warnings(&worker, &hardware.warnings);
        if let Some(inventory) = hardware.inventory.map(Inventory::try_from).transpose()? {
            self.warn_of_swaps(&worker, &inventory);
            self.apply(Event::Offered(worker.clone(), inventory));
        }
        Ok(self.assessment(worker, reports))
    }
}
