//! What the site's fence script is run for, and what follows when it succeeds.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{Cause, Event, Executor, ExecutorId, Presence, WorkerId};

use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::state::{Origin, State};

#[derive(PartialEq)]
pub(crate) struct FenceTarget {
    pub(crate) host: String,
    /// Of its latest registration. If it has come back since, what the script found is out of date.
    origin: Origin,
}

/// A worker that was stopped on purpose is not fenced: its machine is known to be well, and its work to be running.
fn target(state: &State, id: &WorkerId) -> Option<FenceTarget> {
    let worker = state.cluster.worker(id).filter(|it| it.presence() == Presence::Lost && !it.is_stopped())?;
    // Nobody waits for work that has ended or has been given up.
    let is_awaited = |(id, executor): &(&ExecutorId, &Executor)| {
        let app = state.cluster.application(id.app.number());
        executor.cause != Some(Cause::Superseded) && app.is_some_and(|it| !it.state.has_ended())
    };
    state.cluster.executors_on(worker).find(is_awaited)?;
    Some(FenceTarget { host: worker.host().into(), origin: state.origins.get(id)?.clone() })
}

impl Handle {
    /// The lost workers whose work is awaited, unless another worker on the same host shows that the machine is on.
    pub(crate) async fn fence_targets(&self) -> Result<BTreeMap<WorkerId, FenceTarget>, Rejection> {
        self.query(|state| {
            if !state.cluster.totals().workers.contains_key(&Presence::Lost) {
                return Ok(BTreeMap::new());
            }
            let with = |presence| state.cluster.workers("").filter(move |(_, worker)| worker.presence() == presence);
            let live_hosts: BTreeSet<_> = with(Presence::Connected).map(|(_, worker)| worker.host()).collect();
            let lost = with(Presence::Lost).filter(|(_, worker)| !live_hosts.contains(worker.host()));
            Ok(lost.filter_map(|(id, _)| Some((id.clone(), target(state, id)?))).collect())
        })
        .await
    }

    /// The script has said that the worker's machine is off.
    pub(crate) async fn fenced(&self, worker: WorkerId, fenced: FenceTarget) {
        self.tell(move |engine| {
            if target(&engine.state, &worker) == Some(fenced) {
                tracing::warn!("the fence script says that the machine of worker {worker} is off, so its work is gone");
                engine.apply(Event::Fenced(worker));
            }
        })
        .await;
    }
}
