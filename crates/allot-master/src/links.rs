//! The engine's end of the workers' links: who is connected, what each is told, and when the silent ones are lost.
//!
//! The engine never waits for a worker. A link whose queue is full is dropped, and the worker gets the whole desired
//! state again when it reconnects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_core::{Effect, Goal, Outcome, WorkerId};
use allot_proto::v1;
use allot_proto::v1::link_response::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::deadlines::Deadlines;
use crate::desired::{entry, launch, orders};
use crate::rejection::Rejection;
use crate::state::State;

/// A worker that misses this many heartbeats is lost.
pub(crate) const HEARTBEATS_PER_TIMEOUT: u32 = 4;
/// In batches of messages, of which a commit makes at most one.
pub(crate) const QUEUE: usize = 1024;

/// One connection of one worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LinkId {
    pub(crate) worker: WorkerId,
    serial: u64,
}

/// What a registration says about where and when it was made.
#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    pub(crate) seat: String,
    pub(crate) attempt: u64,
}

struct Link {
    serial: u64,
    /// Dropped with the link, which is all that it says.
    open: watch::Sender<()>,
    outbox: mpsc::Sender<Vec<Message>>,
}

pub(crate) struct Links {
    timeout: Duration,
    last_serial: u64,
    open: BTreeMap<WorkerId, Link>,
    /// Of each worker's latest link, open or not.
    origins: BTreeMap<WorkerId, Origin>,
    /// Links that have yet to be welcomed.
    new: BTreeSet<WorkerId>,
    /// When each disconnected worker will be lost.
    pub(crate) deadlines: Deadlines<WorkerId>,
}

impl Links {
    /// No worker is connected, and every known one has the whole timeout to connect.
    pub(crate) fn new(state: &State, timeout: Duration, earlier: Option<&Self>) -> Self {
        let mut links = Self {
            timeout,
            last_serial: earlier.map_or(0, |links| links.last_serial),
            open: BTreeMap::new(),
            origins: earlier.map(|links| links.origins.clone()).unwrap_or_default(),
            new: BTreeSet::new(),
            deadlines: Deadlines::new(),
        };
        state.cluster.workers("").for_each(|(id, _)| links.deadlines.set(id, Some(Instant::now() + timeout)));
        links
    }

    /// A worker locks its work directory, so a later link from the same seat proves the earlier one dead, and
    /// replaces it. An earlier one can still arrive after a partition, and would report running work as gone.
    pub(crate) fn open(
        &mut self,
        worker: &WorkerId,
        origin: Origin,
        outbox: mpsc::Sender<Vec<Message>>,
    ) -> Result<LinkId, Rejection> {
        match self.origins.get(worker) {
            Some(last) if last.seat == origin.seat && origin.attempt < last.attempt => {
                return Err(Rejection::Overtaken);
            }
            Some(last) if last.seat != origin.seat && self.open.contains_key(worker) => {
                return Err(Rejection::Clone(worker.clone()));
            }
            _ => self.origins.insert(worker.clone(), origin),
        };
        self.last_serial += 1;
        self.open.insert(worker.clone(), Link { serial: self.last_serial, open: watch::Sender::new(()), outbox });
        self.new.insert(worker.clone());
        self.deadlines.set(worker, None);
        Ok(LinkId { worker: worker.clone(), serial: self.last_serial })
    }

    pub(crate) fn is_current(&self, link: &LinkId) -> bool {
        self.open.get(&link.worker).is_some_and(|open| open.serial == link.serial)
    }

    pub(crate) fn close(&mut self, worker: &WorkerId, silent_for: Duration) {
        self.open.remove(worker);
        self.deadlines.set(worker, Some(Instant::now() + self.timeout.saturating_sub(silent_for)));
    }

    /// Queues the messages if it can, and then returns a channel that closes with the link.
    pub(crate) fn send(&self, worker: &WorkerId, messages: Vec<Message>) -> Option<watch::Receiver<()>> {
        let link = self.open.get(worker)?;
        link.outbox.try_send(messages).ok().map(|()| link.open.subscribe())
    }

    /// Tells workers what a commit decided. Returns those that could not be told, whose links must be closed.
    pub(crate) fn deliver(&mut self, state: &State, generation: u64, outcome: &Outcome) -> Vec<WorkerId> {
        let desired = |complete, executors| {
            let (cluster_id, epoch) = (state.header.cluster_id.clone(), state.header.epoch);
            Message::Desired(v1::Desired { cluster_id, epoch, generation, complete, executors })
        };
        let new = std::mem::take(&mut self.new);
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (id, worker) in new.iter().filter_map(|id| Some((id, state.cluster.worker(id)?))) {
            let executors = || state.cluster.executors_on(worker);
            let all = executors().map(|(id, it)| entry(state, id, if it.is_wanted() { Goal::Run } else { Goal::Stop }));
            let welcome = v1::Welcome {
                cluster_id: state.header.cluster_id.clone(),
                epoch: state.header.epoch,
                heartbeat_interval_ms: (self.timeout / HEARTBEATS_PER_TIMEOUT).as_millis() as u64,
            };
            let batch = batches.entry(id).or_default();
            batch.extend([Message::Welcome(welcome), desired(true, all.collect())]);
            let large = executors()
                .flat_map(|(id, _)| launch(state, id).into_iter().chain(orders(state, id, 0).unwrap_or_default()));
            batch.extend(large.map(|it| desired(false, vec![it])));
        }
        for Effect { worker, executor, goal } in outcome.effects.iter().filter(|effect| !new.contains(&effect.worker)) {
            let entry = if *goal == Goal::Run { launch(state, executor) } else { Some(entry(state, executor, *goal)) };
            batches.entry(worker).or_default().extend(entry.map(|entry| desired(false, vec![entry])));
        }
        for (id, first) in &outcome.orders {
            if let Some(executor) = state.cluster.executor(id).filter(|executor| !new.contains(&executor.worker)) {
                let orders = orders(state, id, *first).unwrap_or_default().into_iter();
                batches.entry(&executor.worker).or_default().extend(orders.map(|it| desired(false, vec![it])));
            }
        }
        let is_stuck = |(worker, batch): (&WorkerId, _)| {
            (self.open.contains_key(worker) && self.send(worker, batch).is_none()).then(|| worker.clone())
        };
        batches.into_iter().filter_map(is_stuck).collect()
    }
}
