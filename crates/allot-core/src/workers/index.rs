//! The known workers, indexed by availability. Every change to a worker goes through [`WorkerIndex::update`], which keeps the
//! index true.
//!
//! Workers that differ only in particulars, such as host names and UUIDs, are *equivalent*. Placement and explanations look
//! at one of them for all, unless a request names a particular.

use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::rankings::Changes;
use crate::ids::{ExecutorId, WorkerId};
use crate::resources::{Capacity, Inventory, Ledger, Mib, Request, Supply};
use crate::workers::{Presence, Totals, Worker};

/// All that placement needs to know about a worker.
#[derive(Debug)]
pub(crate) struct Availability {
    pub(crate) presence: Presence,
    /// Whether it is draining or cordoned.
    pub(crate) is_closed: bool,
    pub(crate) is_troubled: bool,
    /// Whether it is reserved for someone else than the one whose turn it is.
    pub(crate) is_reserved: bool,
    pub(crate) free: Capacity,
    pub(crate) total: Arc<Capacity>,
}

impl Availability {
    fn of(worker: &Worker) -> Arc<Self> {
        Arc::new(Self {
            presence: worker.presence,
            is_closed: worker.is_draining || worker.cordon.is_some(),
            is_troubled: worker.trouble.is_some(),
            is_reserved: worker.is_reserved,
            free: worker.ledger.free(),
            total: worker.ledger.total().clone(),
        })
    }

    /// Whether it takes new executors of anyone.
    pub(crate) fn is_in_service(&self) -> bool {
        self.presence == Presence::Connected && !self.is_closed && !self.is_troubled
    }

    /// Whether it takes those of the one whose turn it is.
    pub(crate) fn is_open(&self) -> bool {
        self.is_in_service() && !self.is_reserved
    }

    /// Whether it can be given the request now.
    pub(crate) fn takes(&self, request: &Request) -> bool {
        self.is_open() && self.free.fits(request)
    }
}

/// What equivalent workers have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    standing: (Presence, [bool; 5]),
    free: (u32, Mib),
    outline: Vec<(usize, u64)>,
    class: u64,
}

/// The workers whose inventories differ in particulars only.
#[derive(Debug)]
struct Class {
    number: u64,
    members: usize,
    /// That of any of them, with nothing held.
    ledger: Ledger,
}

#[derive(Debug)]
pub(super) struct Entry {
    worker: Worker,
    pub(super) availability: Arc<Availability>,
    class: u64,
    /// Whether it has the lowest id among the workers that are equivalent to it.
    pub(super) is_first: bool,
}

impl Entry {
    fn key(&self) -> Key {
        let Availability { presence, is_closed, is_troubled, is_reserved, free, .. } = &*self.availability;
        Key {
            standing: (
                *presence,
                [*is_closed, self.worker.is_draining, self.worker.is_stopped, *is_troubled, *is_reserved],
            ),
            free: (free.cores, free.memory),
            class: self.class,
            outline: free.resources.values().flat_map(Supply::outline).collect(),
        }
    }
}

/// Some workers, at least one, that are all the same to a request.
#[derive(Debug, Clone)]
pub(crate) struct EquivalentWorkers<'a> {
    from: btree_map::Iter<'a, WorkerId, Arc<Availability>>,
    pub(crate) count: usize,
}

impl<'a> EquivalentWorkers<'a> {
    /// Lowest id first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'a Availability, &'a WorkerId)> + use<'a> {
        self.from.clone().take(self.count).map(|(id, availability)| (&**availability, id))
    }

    pub(crate) fn first(&self) -> (&'a Availability, &'a WorkerId) {
        self.iter().next().expect("no group is empty")
    }

    pub(crate) fn availability(&self) -> &'a Availability {
        self.first().0
    }
}

#[derive(Debug, Default)]
pub(crate) struct WorkerIndex {
    /// Never gone through in its own order.
    pub(super) workers: HashMap<WorkerId, Box<Entry>>,
    ids: BTreeSet<WorkerId>,
    equals: BTreeMap<Key, BTreeMap<WorkerId, Arc<Availability>>>,
    classes: BTreeMap<Arc<str>, Class>,
    classes_made: u64,
    pub(super) changes: Changes,
    pub(crate) totals: Totals,
}

impl WorkerIndex {
    pub(crate) fn get(&self, id: &WorkerId) -> Option<&Worker> {
        self.workers.get(id).map(|entry| &entry.worker)
    }

    /// A worker that something is held on, or that placement has chosen.
    pub(crate) fn known(&self, id: &WorkerId) -> &Worker {
        &self.workers[id].worker
    }

    /// The index does not depend on these.
    pub(crate) fn executors_mut(&mut self, id: &WorkerId) -> &mut BTreeSet<ExecutorId> {
        &mut self.workers.get_mut(id).expect("only known workers change").worker.executors
    }

    pub(crate) fn availability(&self, id: &WorkerId) -> &Availability {
        &self.workers[id].availability
    }

    pub(crate) fn starting_at(&self, first: &str) -> impl Iterator<Item = (&WorkerId, &Worker)> + use<'_> {
        self.ids.range::<str, _>((Included(first), Unbounded)).map(|id| (id, self.known(id)))
    }

    /// Every worker, in groups that are the same to this request.
    pub(crate) fn groups(&self, request: &Request) -> impl Iterator<Item = EquivalentWorkers<'_>> + use<'_> {
        self.split(request.criteria.is_particular())
    }

    pub(super) fn split(&self, singly: bool) -> impl Iterator<Item = EquivalentWorkers<'_>> {
        self.equals.values().flat_map(move |members| {
            let (groups, count) = if singly { (members.len(), 1) } else { (1, members.len()) };
            let mut rest = members.iter();
            (0..groups).map(move |_| {
                let from = rest.clone();
                rest.next();
                EquivalentWorkers { from, count }
            })
        })
    }

    pub(crate) fn presence(&self, id: &WorkerId) -> Presence {
        self.known(id).presence
    }

    pub(crate) fn has_lost(&self) -> bool {
        self.totals.workers.get(&Presence::Lost).is_some_and(|count| *count > 0)
    }

    pub(crate) fn group_count(&self, singly: bool) -> usize {
        if singly { self.workers.len() } else { self.equals.len() }
    }

    /// Whether any worker would hold the request when idle.
    pub(crate) fn could_fit(&self, request: &Request) -> bool {
        match request.criteria.is_particular() {
            true => self.groups(request).any(|equals| equals.availability().total.fits(request)),
            false => self.classes.values().any(|class| class.ledger.total().fits(request)),
        }
    }

    /// Adds a worker, or renews a known one and keeps what is held on it.
    pub(crate) fn register(&mut self, id: &WorkerId, host: String, inventory: Inventory, presence: Presence) {
        let renew = |worker: &mut Worker| {
            (worker.host, worker.presence, worker.is_stopped) = (host, presence, false);
            worker.offer(inventory);
        };
        if self.workers.contains_key(id) {
            return self.update(id, renew);
        }
        let mut worker = Worker::new();
        renew(&mut worker);
        let class = self.join_class(&mut worker.ledger);
        self.ids.insert(id.clone());
        self.put(id.clone(), Entry { availability: Availability::of(&worker), worker, class, is_first: false }.into());
    }

    pub(crate) fn remove(&mut self, id: &WorkerId) {
        let (_, entry) = self.take(id);
        self.leave_class(entry.worker.ledger.class());
        self.changes.note(id, self.ids.len());
        self.ids.remove(id);
    }

    pub(crate) fn update<T>(&mut self, id: &WorkerId, change: impl FnOnce(&mut Worker) -> T) -> T {
        let (id, mut entry) = self.take(id);
        let class = entry.worker.ledger.class().clone();
        let result = change(&mut entry.worker);
        if !Arc::ptr_eq(&class, entry.worker.ledger.class()) {
            entry.class = self.join_class(&mut entry.worker.ledger);
            self.leave_class(&class);
        }
        entry.availability = Availability::of(&entry.worker);
        self.put(id, entry);
        result
    }

    fn join_class(&mut self, ledger: &mut Ledger) -> u64 {
        let class = self.classes.entry(ledger.class().clone()).and_modify(|class| ledger.share_with(&class.ledger));
        let class = class.or_insert_with(|| {
            self.classes_made += 1;
            Class { number: self.classes_made, members: 0, ledger: ledger.emptied() }
        });
        class.members += 1;
        class.number
    }

    fn leave_class(&mut self, name: &str) {
        let class = self.classes.get_mut(name).expect("every worker is of a class");
        class.members -= 1;
        if class.members == 0 {
            self.classes.remove(name);
        }
    }

    fn take(&mut self, id: &WorkerId) -> (WorkerId, Box<Entry>) {
        let (id, entry) = self.workers.remove_entry(id).expect("only known workers change");
        let btree_map::Entry::Occupied(mut equals) = self.equals.entry(entry.key()) else {
            unreachable!("every worker is indexed")
        };
        equals.get_mut().remove(&id);
        match equals.get().keys().next().cloned() {
            Some(next) if entry.is_first => self.set_first(&next, true),
            Some(_) => {}
            None => drop(equals.remove()),
        }
        self.totals.add(&entry.worker, -1);
        (id, entry)
    }

    fn put(&mut self, id: WorkerId, mut entry: Box<Entry>) {
        let equals = self.equals.entry(entry.key()).or_default();
        let first = equals.keys().next().cloned();
        equals.insert(id.clone(), entry.availability.clone());
        entry.is_first = first.as_ref().is_none_or(|first| id < *first);
        if let Some(former) = first.filter(|_| entry.is_first) {
            self.set_first(&former, false);
        }
        self.totals.add(&entry.worker, 1);
        self.changes.note(&id, self.ids.len());
        self.workers.insert(id, entry);
    }

    fn set_first(&mut self, id: &WorkerId, is_first: bool) {
        self.workers.get_mut(id).expect("only known workers are indexed").is_first = is_first;
        self.changes.note(id, self.ids.len());
    }
}
