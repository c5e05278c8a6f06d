//! A worker as it is stored.

use allot_core::{Event, Moment, Presence, Timestamp, WorkerId};
use allot_proto::store::v1::{CordonRecord, WorkerRecord};
use allot_proto::v1::WorkerAddresses;

use super::convert::{Damage, Stored, required};
use crate::state::{Origin, State};

/// None if it has been forgotten.
pub(super) fn to_record(state: &State, id: &WorkerId) -> Option<WorkerRecord> {
    let worker = state.cluster.worker(id)?;
    let Origin { seat, attempt, key_hash, addresses } = state.origins.get(id).cloned().unwrap_or_default();
    let cordons = worker.cordons().iter().map(|((resource, identity), reason)| CordonRecord {
        resource: resource.to_string(),
        identity: identity.clone(),
        reason: reason.clone(),
    });
    Some(WorkerRecord {
        id: id.to_string(),
        host: worker.host().into(),
        inventory: Some(worker.ledger().inventory().to_record()),
        lost: worker.presence() == Presence::Lost,
        lost_unix_ms: worker.lost_at().unwrap_or_default().0,
        draining: worker.is_draining(),
        cordon: worker.cordon().map(Into::into),
        cordons: cordons.collect(),
        seat,
        attempt,
        key_hash,
        stopped: worker.is_stopped(),
        configured_address: addresses.configured,
        source_address: addresses.source,
        master_address: addresses.master,
        changes: state.worker_changes.get(id).cloned().unwrap_or_default(),
    })
}

pub(super) fn restore(state: &mut State, record: WorkerRecord) -> Result<(), Damage> {
    let WorkerRecord { id, host, inventory, lost, draining, seat, attempt, cordon, cordons, key_hash, stopped, .. } =
        record;
    let addresses = WorkerAddresses {
        configured: record.configured_address,
        source: record.source_address,
        master: record.master_address,
    };
    let id = id.parse()?;
    let lost_at = lost.then_some(Timestamp(record.lost_unix_ms));
    state.cluster.restore_worker(&id, host, required("inventory", inventory)?, lost_at);
    state.origins.insert(id.clone(), Origin { seat, attempt, key_hash, addresses });
    if !record.changes.is_empty() {
        state.worker_changes.insert(id.clone(), record.changes);
    }
    let mut apply = |event| state.cluster.apply(Moment::default(), event);
    for CordonRecord { resource, identity, reason } in cordons {
        apply(Event::Cordoned(id.clone(), Some((resource.parse()?, identity)), Some(reason)));
    }
    if cordon.is_some() {
        apply(Event::Cordoned(id.clone(), None, cordon));
    }
    if stopped {
        apply(Event::Stopped(id.clone()));
    }
    apply(Event::Draining(id, draining));
    Ok(())
}
