//! What workers say about their devices, and operators' cordons.

use allot_core::{Address, Condition, Conditions, Device, Event, Inventory, ResourceName, WorkerId, attribute, quoted};
use allot_proto::{Invalid, v1};

use super::Engine;
use super::worker_reports::note;
use crate::rejection::Rejection;
use crate::state::device_loads::DeviceLoads;

const MAX_REASON_BYTES: usize = 500;
const WARNINGS_KEPT: usize = 8;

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
        self.state.loads.insert(worker.clone(), loads);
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

    /// Cordons what the request names, or lifts that. Returns the worker, and the device if one is named.
    pub(crate) fn cordon(
        &mut self,
        v1::CordonRequest { worker, resource, address, reason }: v1::CordonRequest,
        is_lifted: bool,
    ) -> Result<(WorkerId, Option<(ResourceName, Address)>), Rejection> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(Rejection::Invalid(format!("the reason is over {MAX_REASON_BYTES} bytes; shorten it")));
        }
        let id = self.state.find_worker(&worker)?;
        let known = self.state.cluster.worker(&id).expect("it was just found");
        let new_reason = |old: Option<&str>| match old.filter(|_| reason.is_empty()) {
            _ if is_lifted => None,
            old => Some(old.unwrap_or(&reason).to_owned()),
        };
        if resource.is_empty() && address.is_empty() {
            self.apply(Event::Cordoned(id.clone(), None, new_reason(known.cordon())));
            if is_lifted {
                self.apply(Event::Draining(id.clone(), false));
            }
            return Ok((id, None));
        }
        let devices = || known.ledger().inventory().devices().filter(|(name, _)| name.as_str() == resource);
        let itself =
            devices().find(|(_, it)| it.identities().contains(&address)).map(|(name, it)| (name, it, it.identity()));
        let as_card = |(name, it): (_, _)| {
            let is_named = [attribute::PARENT, attribute::CARD]
                .iter()
                .any(|key| Device::text(it, key).is_some_and(|it| it == address));
            Some((name, it, it.text(attribute::PARENT).filter(|_| is_named)?.into_owned()))
        };
        let (name, device, identity) = (itself.or_else(|| devices().find_map(as_card)))
            .ok_or_else(|| Rejection::NoSuchDevice(id.clone(), quoted(&format!("{resource}:{address}"))))?;
        let (name, at, reason) = (name.clone(), device.address.clone(), new_reason(known.cordon_of(name, device)));
        if identity == device.identity() {
            // It may have been cordoned by its address, before it had a better name.
            self.apply(Event::Cordoned(id.clone(), Some((name.clone(), at.to_string())), None));
        }
        self.apply(Event::Cordoned(id.clone(), Some((name.clone(), identity)), reason));
        Ok((id, Some((name, at))))
    }
}
