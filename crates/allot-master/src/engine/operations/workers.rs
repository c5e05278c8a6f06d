//! What workers say, turned into events for the cluster.

use std::time::Duration;

use allot_core::Readiness;
use allot_core::{Event, Observation, Phase, Registration, WorkerId};
use allot_proto::Invalid;
use allot_proto::v1::{self, link_request::Message};
use tokio::sync::watch;

use super::device_reports::Reports;
use crate::auth::caller::Caller;
use crate::auth::rules::WORKERS;
use crate::connections::workers::{ConnectionId, Outbox};
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::state::Origin;
use crate::state::identity::hash;

const MAX_HOST_BYTES: usize = 253;
const MAX_NOTE_CHARS: usize = 500;

/// As much of a worker's words as is kept, if there are any.
pub(super) fn note(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.chars().take(MAX_NOTE_CHARS).collect())
}

impl Engine {
    fn observation(&mut self, worker: &WorkerId, observed: v1::ObservedExecutor) -> Result<Observation, Invalid> {
        let name = observed.name.ok_or(Invalid::missing("name"))?;
        let executor = (&name).try_into()?;
        let foreign = name.cluster_id != self.state.cluster_id_of(&executor);
        match note(&observed.note) {
            _ if foreign || self.state.cluster.executor(&executor).is_none_or(|it| it.worker != *worker) => {}
            None => drop(self.state.transient.notes.remove(&executor)),
            Some(note) => drop(self.state.transient.notes.insert(executor.clone(), note)),
        }
        Ok(Observation {
            executor,
            foreign,
            grant: observed.grant.unwrap_or_default().try_into()?,
            phase: observed.exit.map_or(Phase::Running, |exit| Phase::Ended(exit.into())),
            results_bytes: observed.results_bytes,
            needed_kill: observed.needed_kill,
            used: observed.used.map(Into::into),
            has_no_output: observed.has_no_output,
        })
    }

    /// None unless that is news.
    fn readied(&self, worker: &WorkerId, observed: &v1::ObservedExecutor) -> Option<Event> {
        let name = observed.name.as_ref().filter(|_| observed.exit.is_none())?;
        let (id, preparing) = (name.try_into().ok()?, note(&observed.preparing).map(Into::into));
        let readiness = Readiness { preparing, is_ready: observed.ready };
        let is_news = self.state.cluster.executor(&id)?.readiness != readiness
            && name.cluster_id == self.state.cluster_id_of(&id);
        is_news.then(|| Event::Readied(worker.clone(), id, readiness))
    }

    /// A worker locks its work directory, so a later link from the same seat proves the earlier one dead, and
    /// replaces it. An earlier one can still arrive after a partition, and would report running work as gone.
    fn check_origin(&mut self, worker: &WorkerId, origin: &Origin) -> Result<(), Rejection> {
        match self.state.origins.get(worker) {
            Some(last) if last.key_hash != origin.key_hash => Err(Rejection::WrongWorkerKey(worker.clone())),
            Some(last) if last.seat == origin.seat && origin.attempt < last.attempt => Err(Rejection::Overtaken),
            Some(last) if last.seat != origin.seat => match self.workers.challenge(worker, self.now.awake) {
                Some(is_certain) => Err(Rejection::Clone { id: worker.clone(), is_certain }),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    pub(in crate::engine) fn register(
        &mut self,
        register: v1::Register,
        outbox: Outbox,
    ) -> Result<(ConnectionId, watch::Receiver<()>), Rejection> {
        let header = &self.state.header;
        let addresses = register.addresses.unwrap_or_default();
        let hosts = [&register.host, &addresses.configured, &addresses.source, &addresses.master];
        if hosts.iter().any(|host| host.len() > MAX_HOST_BYTES || host.contains(char::is_control)) {
            return Err(Rejection::Invalid("`host` or one of `addresses` is not a host name".into()));
        } else if register.cluster_id == header.cluster_id && self.state.is_behind(register.epoch, register.generation)
        {
            return Err(Rejection::StaleStore);
        }
        let key_hash = hash(&register.key);
        let (worker, origin) = (
            register.worker_id.parse()?,
            Origin { seat: register.seat, attempt: register.attempt, key_hash, addresses },
        );
        let inventory = register.inventory.ok_or(Invalid::missing("inventory"))?.try_into()?;
        let reports = Reports::try_from(register.devices)?;
        self.check_origin(&worker, &origin)?;
        let readied: Vec<_> = register.executors.iter().filter_map(|it| self.readied(&worker, it)).collect();
        let executors: Vec<_> =
            register.executors.into_iter().map(|it| self.observation(&worker, it)).collect::<Result<_, _>>()?;
        self.warn_of_swaps(&worker, &inventory);
        self.keep_warnings(&worker, &register.warnings);
        self.state.origins.insert(worker.clone(), origin);
        let inherited = executors.iter().filter(|it| !it.foreign && self.state.inherited_id(&it.executor).is_some());
        let (link, open) = self.workers.open(&worker, outbox, inherited.map(|it| it.executor.clone()).collect());
        self.apply(Event::Registered(Registration { worker, host: register.host, inventory, executors }));
        for event in readied {
            self.apply(event);
        }
        self.apply(Event::Troubled(link.worker.clone(), note(&register.trouble)));
        let assessed = self.assessment(link.worker.clone(), reports);
        self.apply(assessed);
        Ok((link, open))
    }

    /// A message that makes no sense ends the link, and the next begins with the worker's whole state.
    pub(in crate::engine) fn report(&mut self, link: &ConnectionId, message: Message) {
        if !self.workers.is_current(link) {
            return;
        }
        let worker = link.worker.clone();
        let event = match message {
            Message::Observed(it) => {
                if let Some(event) = self.readied(&worker, &it) {
                    self.apply(event);
                }
                self.observation(&link.worker, it).map(|it| Event::Observed(worker, it))
            }
            Message::Tasks(tasks) => task_report(worker, tasks),
            Message::Trouble(text) => Ok(Event::Troubled(worker, note(&text))),
            Message::Hardware(hardware) => self.take_hardware(worker, hardware),
            Message::Stopping(_) => {
                tracing::info!("worker {worker} was stopped");
                self.workers.close_stopped(&worker, self.now.awake);
                Ok(Event::Stopped(worker))
            }
            Message::Register(_) | Message::Heartbeat(_) => return,
        };
        match event {
            Ok(event) => self.apply(event),
            Err(error) => {
                tracing::warn!("worker {} sent a bad report: {error}", link.worker);
                self.disconnect(link, Duration::ZERO);
            }
        }
    }

    pub(in crate::engine) fn disconnect(&mut self, link: &ConnectionId, silent_for: Duration) {
        if self.workers.is_current(link) {
            self.close_connection(&link.worker, silent_for);
        }
    }
}

impl Handle {
    /// Returns once the registration is stored, with a channel that closes when the engine drops the link.
    pub(crate) async fn register(
        &self,
        caller: Caller,
        register: v1::Register,
        outbox: Outbox,
    ) -> Result<(ConnectionId, watch::Receiver<()>), Rejection> {
        caller.require(WORKERS, "Link")?;
        let (link, open) = self.commit(|engine| engine.register(register, outbox)).await?;
        tracing::info!("worker {} registered, as {caller}", link.worker);
        Ok((link, open))
    }

    pub(crate) async fn report(&self, link: ConnectionId, message: Message) {
        self.tell(move |engine| engine.report(&link, message)).await;
    }

    /// A quiet worker is still connected, but has missed heartbeats.
    pub(crate) async fn set_quiet(&self, link: ConnectionId, is_quiet: bool) {
        self.tell(move |engine| engine.workers.set_quiet(&link, is_quiet)).await;
    }

    pub(crate) async fn disconnect(&self, link: ConnectionId, silent_for: Duration) {
        self.tell(move |engine| engine.disconnect(&link, silent_for)).await;
    }
}

fn task_report(worker: WorkerId, tasks: v1::ReportedTasks) -> Result<Event, Invalid> {
    let executor = tasks.name.as_ref().ok_or(Invalid::missing("name"))?.try_into()?;
    Ok(Event::Reported(worker, executor, tasks.report.unwrap_or_default().try_into()?))
}
