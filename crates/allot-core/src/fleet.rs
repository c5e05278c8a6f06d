//! The known workers, indexed by shape. Every change to a worker goes through [`Fleet::update`], which keeps the
//! index true.
//!
//! Workers that differ only in particulars, such as host names and UUIDs, are *peers*. Placement and explanations look
//! at one of them for all, unless a request names a particular.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use crate::room::Room;
use crate::supply::Supply;
use crate::{Constraint, ExecutorId, Inventory, Mib, Presence, Request, Worker, WorkerId};

/// All that placement needs to know about a worker.
#[derive(Debug)]
pub(crate) struct Shape {
    pub(crate) presence: Presence,
    /// Whether it is draining or cordoned.
    pub(crate) is_closed: bool,
    pub(crate) is_troubled: bool,
    /// Whether it is held for someone else than the one whose turn it is.
    pub(crate) is_held: bool,
    pub(crate) free: Room,
    pub(crate) total: Room,
}

impl Shape {
    /// Whether it takes new executors of anyone.
    pub(crate) fn is_in_service(&self) -> bool {
        self.presence == Presence::Connected && !self.is_closed && !self.is_troubled
    }

    /// Whether it takes those of the one whose turn it is.
    pub(crate) fn is_open(&self) -> bool {
        self.is_in_service() && !self.is_held
    }

    /// Whether it can be given the request now.
    pub(crate) fn takes(&self, request: &Request) -> bool {
        self.is_open() && self.free.holds(request)
    }
}

/// What peers have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    standing: (Presence, [bool; 4]),
    free: (u32, Mib, Vec<Vec<(usize, u64)>>),
    class: Arc<str>,
}

impl Key {
    fn of(worker: &Worker, Shape { presence, is_closed, is_troubled, free, .. }: &Shape) -> Self {
        Self {
            standing: (*presence, [*is_closed, worker.is_draining, *is_troubled, worker.is_held]),
            free: (free.cores, free.memory, free.resources.values().map(Supply::outline).collect()),
            class: worker.ledger.class().clone(),
        }
    }
}

/// Some workers, at least one, that are all the same to a request.
#[derive(Debug, Clone)]
pub(crate) struct Peers<'a> {
    from: btree_map::Iter<'a, WorkerId, Arc<Shape>>,
    pub(crate) count: usize,
}

impl<'a> Peers<'a> {
    /// Lowest id first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'a Shape, &'a WorkerId)> + use<'a> {
        self.from.clone().take(self.count).map(|(id, shape)| (&**shape, id))
    }

    pub(crate) fn first(&self) -> (&'a Shape, &'a WorkerId) {
        self.iter().next().expect("no group is empty")
    }

    pub(crate) fn shape(&self) -> &'a Shape {
        self.first().0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    workers: BTreeMap<WorkerId, (Worker, Arc<Shape>)>,
    peers: BTreeMap<Key, BTreeMap<WorkerId, Arc<Shape>>>,
}

impl Fleet {
    pub(crate) fn get(&self, id: &WorkerId) -> Option<&Worker> {
        self.workers.get(id).map(|(worker, _)| worker)
    }

    /// A worker that something is held on, or that placement has chosen.
    pub(crate) fn known(&self, id: &WorkerId) -> &Worker {
        &self.workers[id].0
    }

    /// The index does not depend on these.
    pub(crate) fn executors_mut(&mut self, id: &WorkerId) -> &mut BTreeSet<ExecutorId> {
        &mut self.workers.get_mut(id).expect("only known workers change").0.executors
    }

    pub(crate) fn shape(&self, id: &WorkerId) -> &Shape {
        &self.workers[id].1
    }

    pub(crate) fn starting_at(&self, first: &str) -> impl Iterator<Item = (&WorkerId, &Worker)> + use<'_> {
        self.workers.range::<str, _>((Included(first), Unbounded)).map(|(id, (worker, _))| (id, worker))
    }

    /// Every worker, in groups that are the same to this request.
    pub(crate) fn groups(&self, request: &Request) -> impl Iterator<Item = Peers<'_>> + use<'_> {
        let is_particular = request.criteria.constraints.iter().any(Constraint::is_particular);
        self.peers.values().flat_map(move |members| {
            let (groups, count) = if is_particular { (members.len(), 1) } else { (1, members.len()) };
            let mut rest = members.iter();
            (0..groups).map(move |_| {
                let from = rest.clone();
                rest.next();
                Peers { from, count }
            })
        })
    }

    pub(crate) fn shape_count(&self) -> usize {
        self.peers.len()
    }

    /// Adds a worker, or renews a known one and keeps what is held on it.
    pub(crate) fn enrol(&mut self, id: &WorkerId, host: String, inventory: Inventory, presence: Presence) {
        let mut worker = if self.workers.contains_key(id) { self.remove(id) } else { Worker::new() };
        (worker.host, worker.presence) = (host, presence);
        worker.offer(inventory);
        self.insert(id, worker);
    }

    pub(crate) fn remove(&mut self, id: &WorkerId) -> Worker {
        let (worker, shape) = self.workers.remove(id).expect("only known workers change");
        let key = Key::of(&worker, &shape);
        let peers = self.peers.get_mut(&key).expect("every worker is indexed");
        peers.remove(id);
        if peers.is_empty() {
            self.peers.remove(&key);
        }
        worker
    }

    pub(crate) fn update<T>(&mut self, id: &WorkerId, change: impl FnOnce(&mut Worker) -> T) -> T {
        let mut worker = self.remove(id);
        let result = change(&mut worker);
        self.insert(id, worker);
        result
    }

    fn insert(&mut self, id: &WorkerId, worker: Worker) {
        let shape = Arc::new(Shape {
            presence: worker.presence,
            is_closed: worker.is_draining || worker.cordon.is_some(),
            is_troubled: worker.trouble.is_some(),
            is_held: worker.is_held,
            free: worker.ledger.free(),
            total: worker.ledger.total(),
        });
        self.peers.entry(Key::of(&worker, &shape)).or_default().insert(id.clone(), shape.clone());
        self.workers.insert(id.clone(), (worker, shape));
    }
}
