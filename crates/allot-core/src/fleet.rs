//! The known workers, indexed by shape. Every change to a worker goes through [`Fleet::update`], which keeps the
//! index true.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use crate::room::Room;
use crate::{ExecutorId, Grant, Inventory, Ledger, Request, WorkerId};

/// Whether the master can reach a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// In touch.
    Connected,
    /// Out of touch, but not yet for the whole timeout. Its work is taken to be running.
    Disconnected,
    /// Silent for the whole timeout. Its executors keep their grants until it says that they are gone.
    Lost,
}

/// One worker, as the master knows it.
#[derive(Debug, Clone)]
pub struct Worker {
    pub(crate) host: String,
    pub(crate) presence: Presence,
    pub(crate) is_draining: bool,
    pub(crate) trouble: Option<String>,
    pub(crate) ledger: Ledger,
    /// The executors that hold a grant here.
    pub(crate) executors: BTreeSet<ExecutorId>,
    /// Grants of work that the worker reports and that this cluster has no record of, by the worker's name for it.
    pub(crate) strays: BTreeMap<String, Grant>,
}

impl Worker {
    /// The host name that it gave.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether it can be reached.
    pub fn presence(&self) -> Presence {
        self.presence
    }

    /// Whether it has been taken out of service, so that it gets no new work.
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Why it cannot start executors for now, if that is so.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// What it offers and what is held.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}

/// All that placement needs to know about a worker.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub(crate) presence: Presence,
    pub(crate) is_draining: bool,
    pub(crate) is_troubled: bool,
    pub(crate) free: Room,
    pub(crate) total: Room,
}

impl Shape {
    /// Whether it takes new executors.
    pub(crate) fn is_open(&self) -> bool {
        self.is_in_service() && !self.is_troubled
    }

    /// Whether the executors that it has take new tasks.
    pub(crate) fn is_in_service(&self) -> bool {
        self.presence == Presence::Connected && !self.is_draining
    }

    /// Whether it can be given the request now.
    pub(crate) fn takes(&self, request: &Request) -> bool {
        self.is_open() && self.free.holds(request)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    workers: BTreeMap<WorkerId, (Worker, Arc<Shape>)>,
    by_shape: BTreeMap<Arc<Shape>, BTreeSet<WorkerId>>,
}

impl Fleet {
    pub(crate) fn get(&self, id: &WorkerId) -> Option<&Worker> {
        self.workers.get(id).map(|(worker, _)| worker)
    }

    pub(crate) fn shape(&self, id: &WorkerId) -> &Shape {
        &self.workers[id].1
    }

    pub(crate) fn starting_at(&self, first: &str) -> impl Iterator<Item = (&WorkerId, &Worker)> + use<'_> {
        self.workers.range::<str, _>((Included(first), Unbounded)).map(|(id, (worker, _))| (id, worker))
    }

    /// Each distinct shape with the workers that have it; no set is empty.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = (&Shape, &BTreeSet<WorkerId>)> {
        self.by_shape.iter().map(|(shape, workers)| (&**shape, workers))
    }

    pub(crate) fn shape_count(&self) -> usize {
        self.by_shape.len()
    }

    /// Adds a worker, or renews a known one and keeps what is held on it.
    pub(crate) fn enrol(&mut self, id: &WorkerId, host: String, inventory: Inventory, presence: Presence) {
        if self.workers.contains_key(id) {
            self.update(id, |worker| {
                (worker.host, worker.presence) = (host, presence);
                worker.ledger.set_inventory(inventory);
            });
        } else {
            let ledger = Ledger::new(inventory);
            self.insert(
                id,
                Worker {
                    host,
                    presence,
                    is_draining: false,
                    trouble: None,
                    ledger,
                    executors: BTreeSet::new(),
                    strays: BTreeMap::new(),
                },
            );
        }
    }

    pub(crate) fn remove(&mut self, id: &WorkerId) -> Worker {
        let (worker, shape) = self.workers.remove(id).expect("only known workers change");
        let peers = self.by_shape.get_mut(&shape).expect("every worker is indexed");
        peers.remove(id);
        if peers.is_empty() {
            self.by_shape.remove(&shape);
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
        let shape = Shape {
            presence: worker.presence,
            is_draining: worker.is_draining,
            is_troubled: worker.trouble.is_some(),
            free: worker.ledger.free(),
            total: worker.ledger.total(),
        };
        // Workers of one shape share one copy of it.
        let shape = self.by_shape.get_key_value(&shape).map_or_else(|| Arc::new(shape), |(known, _)| known.clone());
        self.by_shape.entry(shape.clone()).or_default().insert(id.clone());
        self.workers.insert(id.clone(), (worker, shape));
    }
}
