//! Workers in order of how well they suit a request, kept for the requests that are made often.
//!
//! A fragmented cluster has nearly as many groups as workers, so looking at each group is a look at them all. A ranking
//! costs that once. After it, only the workers that have changed since are scored again.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt::Debug;
use std::sync::Mutex;

use crate::ids::WorkerId;
use crate::workers::{Availability, WorkerIndex};

/// With those that have only been asked for.
const MOST_RANKINGS: usize = 64;

/// What workers are ranked by.
pub(crate) trait Measure: Ord + Clone + Debug {
    /// Lower is better.
    type Score: Ord + Clone + Debug;

    /// Whether the first of some equivalent workers can stand for the rest.
    fn is_same_for_equals(&self) -> bool;

    /// None for a worker that will not do.
    fn score(&self, availability: &Availability) -> Option<Self::Score>;
}

pub(crate) type Ranked<M> = BTreeMap<<M as Measure>::Score, BTreeSet<WorkerId>>;

/// The workers that have changed lately, oldest first.
#[derive(Debug, Default)]
pub(super) struct Changes {
    latest: VecDeque<WorkerId>,
    /// How many there have ever been.
    count: u64,
}

impl Changes {
    pub(super) fn note(&mut self, worker: &WorkerId, kept: usize) {
        self.latest.push_back(worker.clone());
        self.latest.drain(..self.latest.len().saturating_sub(kept));
        self.count += 1;
    }

    fn since(&self, count: u64) -> Option<impl ExactSizeIterator<Item = &WorkerId>> {
        Some(self.latest.range(self.latest.len().checked_sub((self.count - count).try_into().ok()?)?..))
    }
}

#[derive(Debug)]
struct Ranking<M: Measure> {
    ranked: Ranked<M>,
    scores: HashMap<WorkerId, M::Score>,
    /// How many changes it has taken in, once it has been made.
    seen: Option<u64>,
    /// How many workers have been looked at without it since then.
    forgone: usize,
    last_use: u64,
}

impl<M: Measure> Ranking<M> {
    fn new() -> Self {
        Self { ranked: BTreeMap::new(), scores: HashMap::new(), seen: None, forgone: 0, last_use: 0 }
    }

    fn set(&mut self, worker: &WorkerId, score: Option<M::Score>) {
        if let Some(old) = self.scores.remove(worker)
            && self.ranked.get_mut(&old).is_some_and(|tied| tied.remove(worker) && tied.is_empty())
        {
            self.ranked.remove(&old);
        }
        if let Some(score) = score {
            self.ranked.entry(score.clone()).or_default().insert(worker.clone());
            self.scores.insert(worker.clone(), score);
        }
    }
}

/// Behind a lock only so that placement can take the workers as read-only.
#[derive(Debug)]
pub(crate) struct Rankings<M: Measure>(Mutex<(u64, BTreeMap<M, Ranking<M>>)>);

impl<M: Measure> Default for Rankings<M> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<M: Measure> Rankings<M> {
    /// Reads the ranking, unless the caller is better off looking at `otherwise` workers itself. That is so until such
    /// looks have cost as much as bringing the ranking up to date would.
    pub(crate) fn read<T>(
        &self,
        workers: &WorkerIndex,
        (measure, otherwise): (&M, usize),
        read: impl FnOnce(&Ranked<M>) -> T,
    ) -> Option<T> {
        let (uses, all) = &mut *self.0.lock().expect("a panic is the end of the cluster");
        if !all.contains_key(measure) {
            // Requests that come only once must not push out all that have been made, nor the other way round.
            let made = all.values().filter(|it| it.seen.is_some()).count();
            let surplus = all.values().filter(|it| it.seen.is_some() == (made > MOST_RANKINGS * 3 / 4));
            let oldest = surplus.map(|it| it.last_use).min().filter(|_| all.len() == MOST_RANKINGS);
            all.retain(|_, ranking| Some(ranking.last_use) != oldest);
            all.insert(measure.clone(), Ranking::new());
        }
        let (ranking, by_equals) = (all.get_mut(measure)?, measure.is_same_for_equals());
        *uses += 1;
        (ranking.last_use, ranking.forgone) = (*uses, ranking.forgone.saturating_add(otherwise));
        let whole = workers.group_count(!by_equals);
        let changed = ranking.seen.and_then(|seen| workers.changes.since(seen)).filter(|it| it.len() <= whole);
        if ranking.forgone <= changed.as_ref().map_or(whole, ExactSizeIterator::len) {
            return None;
        } else if let Some(changed) = changed {
            for id in changed {
                let entry = workers.workers.get(id).filter(|entry| entry.is_first || !by_equals);
                ranking.set(id, entry.and_then(|entry| measure.score(&entry.availability)));
            }
        } else {
            *ranking = Ranking { last_use: *uses, ..Ranking::new() };
            for (availability, id) in workers.split(!by_equals).map(|equals| equals.first()) {
                ranking.set(id, measure.score(availability));
            }
        }
        (ranking.seen, ranking.forgone) = (Some(workers.changes.count), 0);
        Some(read(&ranking.ranked))
    }
}
