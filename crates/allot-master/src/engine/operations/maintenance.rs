//! What administrators do with workers and devices.

use allot_core::{Address, Device, Event, Presence, ResourceName, WorkerId, attribute, quoted};
use allot_proto::store::v1::ChangeRecord;
use allot_proto::v1;

use crate::auth::caller::Caller;
use crate::auth::rules::ADMINS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::views;

const MAX_REASON_BYTES: usize = 500;
const CHANGES_KEPT: usize = 10;

impl Engine {
    fn view_worker(&self, id: &WorkerId) -> Option<v1::Worker> {
        self.state.cluster.worker(id).map(|worker| views::worker(&self.state, id, worker))
    }

    /// What of a worker administrators can change.
    fn service_state(&self, id: &WorkerId) -> Option<impl PartialEq + use<>> {
        let worker = self.state.cluster.worker(id)?;
        Some((worker.is_draining(), worker.cordon().map(str::to_owned), worker.cordons().clone()))
    }

    /// It is stored with the change itself, so there must be one.
    fn record_worker_change(&mut self, id: &WorkerId, caller: &Caller, action: String, reason: String) {
        let changes = self.state.worker_changes.entry(id.clone()).or_default();
        changes.drain(..(changes.len() + 1).saturating_sub(CHANGES_KEPT));
        changes.push(ChangeRecord { unix_ms: self.now.wall.0, user: caller.token.user.clone(), action, reason });
    }

    /// Cordons what the request names, or lifts that. Returns the worker, and the device if one is named.
    fn set_cordon(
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
        if is_lifted {
            let device = v1::DeviceName { resource, address: at.to_string() };
            self.workers.send(&id, vec![v1::link_response::Message::Uncordoned(device)]);
        }
        Ok((id, Some((name, at))))
    }

    pub(in crate::engine) fn forget(&mut self, worker: &WorkerId, force: bool) -> Result<(), Rejection> {
        match self.state.cluster.worker(worker).map(|it| (it.presence(), self.state.cluster.executors_on(it).count())) {
            Some((Presence::Connected, _)) => return Err(Rejection::StillConnected(worker.clone())),
            Some((Presence::Disconnected, 1..)) if !force => return Err(Rejection::NotLost(worker.clone())),
            _ => {}
        }
        self.workers.clear_deadline(worker);
        self.state.origins.remove(worker);
        self.state.worker_changes.remove(worker);
        self.state.transient.loads.remove(worker);
        self.state.transient.warnings.remove(worker);
        self.apply(Event::Forgotten(worker.clone()));
        Ok(())
    }
}

impl Handle {
    /// `worker` is an id, or a host name that only one worker has.
    pub(crate) async fn drain(&self, caller: Caller, worker: String) -> Result<Option<v1::Worker>, Rejection> {
        caller.require(ADMINS, "Drain")?;
        let by = caller.clone();
        let drain = move |engine: &mut Engine| {
            let id = engine.state.find_worker(&worker)?;
            let before = engine.service_state(&id);
            engine.apply(Event::Draining(id.clone(), true));
            if engine.service_state(&id) != before {
                engine.record_worker_change(&id, &by, "drained it".into(), String::new());
            }
            Ok(id)
        };
        let show = move |engine: &Engine, id| {
            tracing::info!("{caller} drained worker {id}");
            Ok(engine.view_worker(&id))
        };
        self.call(drain, show).await
    }

    pub(crate) async fn cordon(
        &self,
        caller: Caller,
        request: v1::CordonRequest,
    ) -> Result<v1::CordonResponse, Rejection> {
        caller.require(ADMINS, "Cordon")?;
        self.set_cordon(caller, request, false).await
    }

    pub(crate) async fn uncordon(
        &self,
        caller: Caller,
        v1::UncordonRequest { worker, resource, address }: v1::UncordonRequest,
    ) -> Result<v1::UncordonResponse, Rejection> {
        caller.require(ADMINS, "Uncordon")?;
        let request = v1::CordonRequest { worker, resource, address, reason: String::new() };
        let v1::CordonResponse { worker, device } = self.set_cordon(caller, request, true).await?;
        Ok(v1::UncordonResponse { worker, device })
    }

    async fn set_cordon(
        &self,
        caller: Caller,
        request: v1::CordonRequest,
        is_lifted: bool,
    ) -> Result<v1::CordonResponse, Rejection> {
        let (by, verb) = (caller.clone(), if is_lifted { "uncordoned" } else { "cordoned" });
        let change = move |engine: &mut Engine| {
            let (before, reason) =
                (engine.service_state(&engine.state.find_worker(&request.worker)?), request.reason.clone());
            let (id, at) = engine.set_cordon(request, is_lifted)?;
            if engine.service_state(&id) != before {
                let what = at.as_ref().map_or("it".into(), |(name, address)| format!("{name} {address}"));
                engine.record_worker_change(&id, &by, format!("{verb} {what}"), reason);
            }
            Ok((id, at))
        };
        let show = move |Engine { state, .. }: &Engine, (id, at): (WorkerId, Option<(ResourceName, Address)>)| {
            let what = at.as_ref().map(|(name, address)| format!("{name} {address} of ")).unwrap_or_default();
            tracing::info!("{caller} {verb} {what}worker {id}");
            let worker = state.cluster.worker(&id).ok_or_else(|| Rejection::NoSuchWorker(id.to_string()))?;
            let device = at.as_ref().and_then(|(name, at)| Some((name, worker.ledger().inventory().device(name, at)?)));
            let device = device.map(|device| views::device(state, (&id, worker), device));
            Ok(v1::CordonResponse { worker: Some(views::worker(state, &id, worker)), device })
        };
        self.call(change, show).await
    }

    /// Returns the worker as it last stood.
    pub(crate) async fn forget(
        &self,
        caller: Caller,
        request: v1::ForgetRequest,
    ) -> Result<Option<v1::Worker>, Rejection> {
        caller.require(ADMINS, "Forget")?;
        let forget = move |engine: &mut Engine| {
            let id = engine.state.find_worker(&request.worker)?;
            let worker = engine.view_worker(&id);
            engine.forget(&id, request.force)?;
            Ok((id, worker))
        };
        let (id, worker) = self.commit(forget).await?;
        tracing::info!("{caller} forgot worker {id}");
        Ok(worker)
    }
}
