//! What workers say about their devices, and operators' cordons.

use std::collections::BTreeMap;

use allot_core::{Address, Condition, Conditions, Device, Event, Inventory, ResourceName, WorkerId, quoted};
use allot_proto::{Invalid, v1};

use super::Engine;
use super::hearing::note;
use crate::rejection::Rejection;

const MAX_REASON_BYTES: usize = 500;
const PROCESSES_KEPT: usize = 64;

/// All that one worker has to say about its devices.
#[derive(Default)]
pub(super) struct Reports {
    conditions: Conditions,
    loads: BTreeMap<(ResourceName, Address), v1::DeviceLoad>,
}

impl TryFrom<Vec<v1::DeviceReport>> for Reports {
    type Error = Invalid;

    fn try_from(wire: Vec<v1::DeviceReport>) -> Result<Self, Invalid> {
        let mut reports = Self::default();
        for v1::DeviceReport { resource, address, fault, occupied, load } in wire {
            let device: (ResourceName, Address) = (resource.parse()?, address.parse()?);
            let condition = note(&fault).map(Condition::Faulty).or(note(&occupied).map(Condition::Occupied));
            reports.conditions.extend(condition.map(|condition| (device.clone(), condition)));
            if let Some(mut load) = load {
                load.processes.truncate(PROCESSES_KEPT);
                reports.loads.insert(device, load);
            }
        }
        Ok(reports)
    }
}

impl Engine {
    pub(super) fn warn_of_swaps(&self, worker: &WorkerId, later: &Inventory) {
        let known = self.state.cluster.worker(worker).map(|it| it.ledger().inventory());
        for (name, address) in known.into_iter().flat_map(|known| known.changed_in(later)) {
            tracing::warn!("{name} {address} of worker {worker} is now another device");
        }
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
        self.state.loads.insert(worker.clone(), loads);
        Event::Assessed(worker, conditions)
    }

    /// The caller applies the event that this returns before anything is placed.
    pub(super) fn take_hardware(&mut self, worker: WorkerId, hardware: v1::Hardware) -> Result<Event, Invalid> {
        let reports = hardware.devices.try_into()?;
        if let Some(inventory) = hardware.inventory.map(Inventory::try_from).transpose()? {
            self.warn_of_swaps(&worker, &inventory);
            self.apply(Event::Offered(worker.clone(), inventory));
        }
        Ok(self.assessment(worker, reports))
    }

    /// Cordons what the request names, or lifts that. Returns the worker, and the device if one is named.
    pub(crate) fn cordon(
        &mut self,
        v1::CordonRequest { worker, resource, address, reason }: v1::CordonRequest,
        is_lifted: bool,
    ) -> Result<(WorkerId, Option<(ResourceName, Address)>), Rejection> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(Rejection::Invalid(format!("the reason is over {MAX_REASON_BYTES} bytes; shorten it")));
        }
        let (id, reason) = (self.state.find_worker(&worker)?, (!is_lifted).then_some(reason));
        if resource.is_empty() && address.is_empty() {
            if is_lifted {
                self.apply(Event::Draining(id.clone(), false));
            }
            self.apply(Event::Cordoned(id.clone(), None, reason));
            return Ok((id, None));
        }
        let is_named =
            |(name, it): &(&ResourceName, &Device)| name.as_str() == resource && it.identities().contains(&address);
        let found = self.state.cluster.worker(&id).and_then(|it| it.ledger().inventory().devices().find(is_named));
        let (name, device) = found
            .map(|(name, device)| (name.clone(), device.clone()))
            .ok_or_else(|| Rejection::NoSuchDevice(id.clone(), quoted(&format!("{resource}:{address}"))))?;
        // It may have been cordoned by its address, before it had a better name.
        for identity in device.identities() {
            let reason = reason.clone().filter(|_| identity == device.identity());
            self.apply(Event::Cordoned(id.clone(), Some((name.clone(), identity)), reason));
        }
        Ok((id, Some((name, device.address))))
    }
}
