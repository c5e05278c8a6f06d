//! The engine's end of the workers' links: who is connected, what each is told, and when the silent ones are lost.
//!
//! The engine never waits for a worker. A link whose queue is full is dropped, and the worker gets the whole desired
//! state again when it reconnects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use allot_core::{Effect, ExecutorId, Goal, Outcome, Presence, WorkerId};
use allot_proto::v1;
use allot_proto::v1::link_response::Message;
use prost::Message as _;
use tokio::sync::{mpsc, watch};

use crate::connections::desired_state::{entry, launch, live_entry, orders};
use crate::deadlines::Deadlines;
use crate::state::State;
use crate::submissions::{BlobError, BlobSource};
use allot_core::Moment;

/// A worker that misses this many heartbeats is lost.
pub(crate) const HEARTBEATS_PER_TIMEOUT: u32 = 4;
/// In batches of messages, of which a commit makes at most one.
pub(crate) const QUEUE: usize = 1024;

/// A worker acts on a whole message before it reports or listens again.
const BUNDLE_ENTRIES: usize = 16;
const BUNDLE_BYTES: usize = 64 << 10;

pub(crate) type Outbox = mpsc::Sender<Vec<Message>>;

/// One connection of one worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectionId {
    pub(crate) worker: WorkerId,
    /// The epoch, and a count within it.
    serial: (u64, u64),
}

/// How many workers are disconnected or have missed heartbeats, and how many there are. Lost ones count as neither.
#[derive(Clone, Copy)]
pub(crate) struct Silence {
    pub(crate) silent: usize,
    pub(crate) all: usize,
}

struct Link {
    serial: (u64, u64),
    /// Dropped with the link, which is all that it says.
    open: watch::Sender<()>,
    outbox: Outbox,
    /// When another worker first came with the same id.
    challenged_at: Option<Duration>,
}

pub(crate) struct WorkerConnections {
    timeout: Duration,
    kept_output_bytes: u64,
    last_serial: (u64, u64),
    open: HashMap<WorkerId, Link>,
    /// Links that have yet to be welcomed, each with the executors that it has under an earlier cluster id.
    new: BTreeMap<WorkerId, Vec<ExecutorId>>,
    /// Links that are open and have missed heartbeats.
    quiet: BTreeSet<WorkerId>,
    /// When each disconnected worker will be lost.
    pub(crate) deadlines: Deadlines<WorkerId>,
    /// The same for those that were stopped on purpose. They are not silent, and say nothing about an outage.
    pub(crate) stopped: Deadlines<WorkerId>,
}

impl WorkerConnections {
    /// No worker is connected, and every one that is not lost has the whole timeout to connect.
    pub(crate) fn new(
        state: &State,
        timeout: Duration,
        kept_output_bytes: u64,
        now: Moment,
        earlier: Option<&Self>,
    ) -> Self {
        let (mut deadlines, mut stopped) = (Deadlines::new(), Deadlines::new());
        let awaited = state.cluster.workers("").filter(|(_, worker)| worker.presence() != Presence::Lost);
        for (id, worker) in awaited {
            let list = if worker.is_stopped() { &mut stopped } else { &mut deadlines };
            list.set(id, Some(now.awake + timeout));
        }
        let last_serial = earlier.map_or((state.header.epoch, 0), |links| links.last_serial);
        Self {
            timeout,
            kept_output_bytes,
            last_serial,
            open: HashMap::new(),
            new: BTreeMap::new(),
            quiet: BTreeSet::new(),
            stopped,
            deadlines,
        }
    }

    /// Takes the place of any link that the worker has. Also returns a channel that closes with the link.
    pub(crate) fn open(
        &mut self,
        worker: &WorkerId,
        outbox: Outbox,
        inherited: Vec<ExecutorId>,
    ) -> (ConnectionId, watch::Receiver<()>) {
        self.last_serial.1 += 1;
        let (open, closed) = watch::channel(());
        self.open.insert(worker.clone(), Link { serial: self.last_serial, open, outbox, challenged_at: None });
        self.new.insert(worker.clone(), inherited);
        self.quiet.remove(worker);
        self.clear_deadline(worker);
        (ConnectionId { worker: worker.clone(), serial: self.last_serial }, closed)
    }

    /// Another worker has come with the id of one that is connected, if it is. Returns whether that has gone on for so
    /// long that the link cannot be what is left of the same machine before a power cut.
    pub(crate) fn challenge(&mut self, worker: &WorkerId, now: Duration) -> Option<bool> {
        Some(now > *self.open.get_mut(worker)?.challenged_at.get_or_insert(now) + 2 * self.timeout)
    }

    pub(crate) fn is_current(&self, link: &ConnectionId) -> bool {
        self.open.get(&link.worker).is_some_and(|open| open.serial == link.serial)
    }

    pub(crate) fn set_quiet(&mut self, link: &ConnectionId, is_quiet: bool) {
        if self.is_current(link) {
            match is_quiet {
                true => self.quiet.insert(link.worker.clone()),
                false => self.quiet.remove(&link.worker),
            };
        }
    }

    pub(crate) fn silence(&self) -> Silence {
        Silence { silent: self.deadlines.len() + self.quiet.len(), all: self.deadlines.len() + self.open.len() }
    }

    pub(crate) fn close(&mut self, worker: &WorkerId, lost_at: Duration) {
        self.open.remove(worker);
        self.quiet.remove(worker);
        self.deadlines.set(worker, Some(lost_at));
    }

    pub(crate) fn close_stopped(&mut self, worker: &WorkerId, now: Duration) {
        self.open.remove(worker);
        self.quiet.remove(worker);
        self.stopped.set(worker, Some(now + self.timeout));
    }

    pub(crate) fn clear_deadline(&mut self, worker: &WorkerId) {
        self.deadlines.set(worker, None);
        self.stopped.set(worker, None);
    }

    /// Queues the messages if it can, and then returns a channel that closes with the link.
    pub(crate) fn send(&self, worker: &WorkerId, messages: Vec<Message>) -> Option<watch::Receiver<()>> {
        let link = self.open.get(worker)?;
        link.outbox.try_send(messages).ok().map(|()| link.open.subscribe())
    }

    /// Tells workers what a commit decided. Returns those that could not be told, whose links must be closed.
    pub(crate) fn deliver(
        &mut self,
        state: &State,
        outcome: &Outcome,
        blobs: &mut dyn BlobSource,
    ) -> Result<Vec<WorkerId>, BlobError> {
        let desired = |complete, executors| {
            let (cluster_id, epoch) = (state.header.cluster_id.clone(), state.header.epoch);
            Message::Desired(v1::Desired { cluster_id, epoch, generation: state.generation(), complete, executors })
        };
        let new = std::mem::take(&mut self.new);
        // For each worker, the messages that begin its link, and then the entries that follow.
        let mut batches = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (id, worker) in new.keys().filter_map(|id| Some((id, state.cluster.worker(id)?))) {
            let executors = || state.cluster.executors_on(worker);
            let all = executors().map(|(id, it)| live_entry(state, id, it));
            let welcome = v1::Welcome {
                cluster_id: state.header.cluster_id.clone(),
                epoch: state.header.epoch,
                generation: state.generation(),
                heartbeat_interval_ms: (self.timeout / HEARTBEATS_PER_TIMEOUT).as_millis() as u64,
                kept_output_bytes: self.kept_output_bytes,
            };
            // A worker leaves alone what has another cluster id and is not listed.
            let spent = new[id].iter().filter(|it| executors().all(|(live, _)| live != *it));
            let all = all.chain(spent.map(|it| entry(state, it, Goal::Forget)));
            let mut large = Vec::new();
            for (id, _) in executors() {
                large.extend(launch(state, id, blobs)?);
                large.extend(orders(state, id, 0, blobs)?);
            }
            batches.insert(id, (vec![Message::Welcome(welcome), desired(true, all.collect())], large));
        }
        for Effect { worker, executor, goal } in outcome.effects.iter().filter(|it| !new.contains_key(&it.worker)) {
            let entry =
                if *goal == Goal::Run { launch(state, executor, blobs)? } else { Some(entry(state, executor, *goal)) };
            batches.entry(worker).or_default().1.extend(entry);
        }
        for id in &outcome.amended {
            if let Some(executor) =
                state.cluster.executor(id).filter(|it| it.is_live() && !new.contains_key(&it.worker))
            {
                batches.entry(&executor.worker).or_default().1.push(live_entry(state, id, executor));
            }
        }
        for (id, first) in &outcome.orders {
            if let Some(executor) = state.cluster.executor(id).filter(|executor| !new.contains_key(&executor.worker)) {
                batches.entry(&executor.worker).or_default().1.extend(orders(state, id, *first, blobs)?);
            }
        }
        let is_stuck = |(worker, (mut batch, entries)): (&WorkerId, (Vec<_>, _))| {
            batch.extend(bundles(entries).map(|bundle| desired(false, bundle)));
            (self.open.contains_key(worker) && self.send(worker, batch).is_none()).then(|| worker.clone())
        };
        Ok(batches.into_iter().filter_map(is_stuck).collect())
    }
}

/// The entries, in as few messages as keeps each small.
fn bundles(entries: Vec<v1::DesiredExecutor>) -> impl Iterator<Item = Vec<v1::DesiredExecutor>> {
    let mut entries = entries.into_iter().peekable();
    std::iter::from_fn(move || {
        let (mut bundle, mut bytes) = (Vec::with_capacity(entries.len().min(BUNDLE_ENTRIES)), 0);
        while let Some(entry) = entries.next_if(|entry| {
            bytes += entry.encoded_len();
            bundle.is_empty() || (bytes <= BUNDLE_BYTES && bundle.len() < BUNDLE_ENTRIES)
        }) {
            bundle.push(entry);
        }
        (!bundle.is_empty()).then_some(bundle)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bundles_keep_the_order_and_stay_small_and_a_large_entry_goes_alone() {
        let sizes = [vec![1; 20], vec![BUNDLE_BYTES * 2], vec![BUNDLE_BYTES / 3; 3]].concat();
        let entry = |(index, size)| v1::DesiredExecutor { index, app_id: "x".repeat(size), ..Default::default() };
        let entries: Vec<_> = (0..).zip(sizes).map(entry).collect();
        let bundles: Vec<_> = bundles(entries.clone()).collect();
        assert_eq!(bundles.iter().map(Vec::len).collect::<Vec<_>>(), [16, 4, 1, 2, 1]);
        assert!(bundles.concat() == entries);
    }
}
