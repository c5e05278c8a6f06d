//! The engine without its thread and its sockets, for `allot-sim`. No part of this is kept from release to release.

use std::time::Duration;

use allot_config::{HistorySettings, MasterSettings};
use allot_core::{AppId, Application, Cluster, Event, Moment, WorkerId};
use allot_proto::v1::{self, link_request, link_response};
use tokio::sync::mpsc;

use super::operations;
use crate::StoreError;
use crate::archive::Archives;
use crate::auth::caller::Caller;
pub use crate::connections::workers::ConnectionId as LinkId;
use crate::connections::workers::QUEUE;
use crate::engine::operations::Accepted;
use crate::engine::{ArchiveNews, Engine, EngineSettings};
pub use crate::store::etcd::log::{Kv, Log, Sizes, leader_key};
pub use crate::store::etcd::wire::{Compare, KeyValue, Operation, Put, Range, Txn};
pub use crate::store::{Change, Records, Store, StoreHealth};
use crate::submissions::NewSubmission;

/// What the engine sends to one worker. It closes when the engine drops the link.
pub type Downlink = mpsc::Receiver<Vec<link_response::Message>>;

/// An archive in memory, which all masters share as if they copied it at once.
pub struct SharedArchive(Archives);

impl SharedArchive {
    pub fn new(settings: &MasterSettings) -> Self {
        Self(Archives::new(HistorySettings { folder: None, ..settings.history.clone() }))
    }
}

/// An engine. Each call stands for the one that a service makes.
pub struct Leader(Engine);

impl Leader {
    pub fn start(
        store: Box<dyn Store>,
        archive: &SharedArchive,
        settings: &MasterSettings,
        now: Moment,
    ) -> Result<Self, StoreError> {
        Engine::start(store, EngineSettings { archives: archive.0.clone(), ..settings.into() }, now).map(Self)
    }

    pub fn set_time(&mut self, now: Moment) {
        self.0.now = now;
    }

    pub fn register(&mut self, register: v1::Register) -> Option<(LinkId, Downlink)> {
        let (outbox, downlink) = mpsc::channel(QUEUE);
        let (link, _open) = self.0.register(register, outbox).ok()?;
        Some((link, downlink))
    }

    pub fn hear(&mut self, link: &LinkId, message: link_request::Message) {
        self.0.report(link, message);
    }

    pub fn hang_up(&mut self, link: &LinkId, silent_for: Duration) {
        self.0.disconnect(link, silent_for);
    }

    pub fn submit(&mut self, request: v1::SubmitRequest) -> Result<u64, String> {
        request
            .try_into()
            .and_then(|mut new: NewSubmission| {
                new.submission.is_priority_granted = true;
                let after = new.submission.after.clone();
                self.0.accept(&Caller::anyone(), new, &after)
            })
            .map(|(Accepted::Stored(number) | Accepted::KeyArchived(number, _))| number)
            .map_err(|it| it.to_string())
    }

    /// Archives what is due, after a commit. The engine may not get to hear of that.
    pub fn archive(&mut self, is_heard: bool) -> Result<(), String> {
        let due = self.0.next_for_archive().map_err(|error| error.to_string())?;
        self.0.archive.add(due.additions).map_err(|error| error.to_string())?;
        if is_heard {
            self.0.take_archive_news(ArchiveNews { archived: due.sent, ..Default::default() });
        }
        Ok(())
    }

    pub fn archived(&self, number: u64) -> Result<Option<Application>, String> {
        Ok(self.0.archive.application(number).map_err(|error| error.to_string())?.map(|archived| archived.app))
    }

    /// Returns whether the application was changed.
    pub fn change(&mut self, id: &AppId, action: v1::change_request::Action) -> bool {
        let change = operations::Change::new(Caller::anyone(), action, String::new());
        change.and_then(|change| self.0.change(&change, id)).is_ok_and(|done| done.is_some())
    }

    pub fn set_team(&mut self, request: v1::SetTeamRequest) -> Result<(), String> {
        self.0.state.set_team(self.0.now, request).map_err(|rejection| rejection.to_string())
    }

    pub fn apply(&mut self, event: Event) {
        self.0.apply(event);
    }

    pub fn forget(&mut self, worker: &WorkerId) -> bool {
        self.0.forget(worker, true).is_ok()
    }

    pub fn settle(&mut self) -> Result<(), StoreError> {
        self.0.settle()
    }

    pub fn reload(&mut self) -> Result<(), StoreError> {
        self.0.reload()
    }

    pub fn next_wait(&self) -> Option<Duration> {
        self.0.next_wait()
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.state.cluster
    }
}
