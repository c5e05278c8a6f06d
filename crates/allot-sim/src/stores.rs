//! What masters write to: a model of etcd for several, and a plain table for one. Any write can be made to fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use allot_master::StoreError;
use allot_master::simulation::{Change, KeyValue, Kv, Log, Records, Sizes, Store, Txn, leader_key};

use crate::world::Tally;

const PREFIX: &str = "/allot";
const LEASE: u64 = 400;
/// So small that most commits have several parts, and snapshots are common.
const SIZES: Sizes = Sizes { part_bytes: 600, between_snapshots: (40, 1 << 20) };

/// What becomes of a write that its master hears no more of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Lost,
    Applied,
    Late,
}

/// One master's way to the store.
#[derive(Default)]
struct Line {
    is_cut: bool,
    /// After so many more writes one fails, and the master may crash with it.
    doom: Option<(u32, Fate, bool)>,
    has_crashed: bool,
}

#[derive(Default)]
struct State {
    keys: BTreeMap<String, Vec<u8>>,
    revision: i64,
    /// The revision that made the leader's key, and when its lease ends.
    leader: Option<(i64, u64)>,
    /// Writes that are still on their way.
    late: Vec<Txn>,
    lines: Vec<Line>,
    tally: Tally,
}

impl State {
    fn apply(&mut self, txn: Txn) -> bool {
        let created = |key: &str| self.leader.filter(|_| key == leader_key(PREFIX)).map_or(0, |(revision, _)| revision);
        if !txn.compare.iter().all(|compare| compare.create_revision == Some(created(&compare.key))) {
            return false;
        }
        for operation in txn.success {
            self.keys.extend(operation.put.map(|put| (put.key, put.value)));
            if let Some(range) = operation.delete {
                self.keys.retain(|key, _| !(&range.first..&range.end).contains(&key));
                let what = if range.first.contains("/x/") { "blobs deleted" } else { "snapshots" };
                *self.tally.entry(what).or_default() += 1;
            }
        }
        true
    }

    /// None if the write goes through.
    fn fate(&mut self, master: usize) -> Option<Fate> {
        let line = &mut self.lines[master];
        match &mut line.doom {
            _ if line.is_cut => Some(Fate::Lost),
            Some((0, fate, crashes)) => {
                let fate = *fate;
                (line.has_crashed, line.doom) = (*crashes, None);
                Some(fate)
            }
            Some((writes, ..)) => {
                *writes -= 1;
                None
            }
            None => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub(crate) fn new(masters: usize) -> Self {
        Self(Arc::new(Mutex::new(State { lines: (0..masters).map(|_| Line::default()).collect(), ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the history")
    }

    pub(crate) fn doom(&self, master: usize, writes: u32, fate: Fate, crashes: bool) {
        self.state().lines[master].doom = Some((writes, fate, crashes));
    }

    pub(crate) fn take_crash(&self, master: usize) -> bool {
        std::mem::take(&mut self.state().lines[master].has_crashed)
    }

    /// Lets the lease run out if it is due, and perhaps a late write arrive.
    pub(crate) fn prepare(&self, now: u64, master: usize, is_cut: bool, lands_one: bool) {
        let mut state = self.state();
        state.lines[master].is_cut = is_cut;
        state.leader.take_if(|(_, until)| *until <= now);
        if let Some(txn) = state.late.pop_if(|_| lands_one) {
            let what = if state.apply(txn) { "late writes applied" } else { "late writes fenced" };
            *state.tally.entry(what).or_default() += 1;
        }
    }

    /// The store for a master that is to lead, with its fence.
    pub(crate) fn seize(&self, now: u64, master: usize) -> Option<(Box<dyn Store>, i64)> {
        let (mut state, access) = (self.state(), Access { shared: self.clone(), master });
        if state.lines.len() == 1 {
            return Some((Box::new(access), 0));
        } else if state.leader.is_some() || state.lines[master].is_cut {
            return None;
        }
        state.revision += 1;
        state.leader = Some((state.revision, now + LEASE));
        Some((Box::new(Log::new(access, PREFIX, state.revision, SIZES)), state.revision))
    }

    /// Returns whether the master has reason to think that it leads.
    pub(crate) fn renew(&self, now: u64, master: usize, fence: i64) -> bool {
        let mut state = self.state();
        let is_held = !state.lines[master].is_cut && state.leader.is_some_and(|(revision, _)| revision == fence);
        if is_held {
            state.leader = Some((fence, now + LEASE));
        }
        is_held || state.lines.len() == 1
    }

    pub(crate) fn tally(&self) -> Tally {
        self.state().tally.clone()
    }
}

/// It never says that its lease has run out, as if the master's clock had stopped: only the fence protects the log.
struct Access {
    shared: Shared,
    master: usize,
}

fn failure() -> StoreError {
    StoreError::Database("no answer".into())
}

impl Kv for Access {
    fn range(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError> {
        let pair = |(key, value): (&String, &Vec<u8>)| KeyValue { key: key.clone().into(), value: value.clone() };
        Ok(self.shared.state().keys.range(first.to_owned()..end.to_owned()).map(pair).collect())
    }

    fn keys(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError> {
        self.range(first, end)
    }

    fn txn(&mut self, txn: Txn) -> Result<bool, StoreError> {
        let mut state = self.shared.state();
        match state.fate(self.master) {
            None => {
                // Now and then a write is answered only at its second try, and the first is still on its way.
                let is_second_try = state.keys.len().is_multiple_of(16);
                state.late.extend(is_second_try.then(|| txn.clone()));
                return Ok(state.apply(txn));
            }
            Some(Fate::Lost) => {}
            Some(Fate::Applied) => _ = state.apply(txn),
            Some(Fate::Late) => state.late.push(txn),
        }
        Err(failure())
    }
}

impl Store for Access {
    fn load(&mut self) -> Result<Records, StoreError> {
        Ok(self.shared.state().keys.clone())
    }

    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.shared.state().keys.get(key).cloned())
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let mut state = self.shared.state();
        let fate = state.fate(self.master);
        for (key, value) in changes.iter().filter(|_| fate.is_none_or(|fate| fate == Fate::Applied)).cloned() {
            match value {
                Some(value) => state.keys.insert(key, value),
                None => state.keys.remove(&key),
            };
        }
        fate.map_or(Ok(()), |_| Err(failure()))
    }
}
