//! The store of several masters: a log in etcd. `proto/allot/store/v1/log.proto` describes the format.
//!
//! etcd limits a transaction to 128 operations and 1.5 MiB, so a commit is one entry, cut into parts. Now and then an
//! entry is a snapshot, and those before it are deleted.
//!
//! Every write is *fenced*: it takes effect only while the leader's key is the very one that this master made. Within a
//! term no key is written with two values, so a write may be repeated, and one that lands late does no harm. A write
//! whose fate stays unknown ends the term, and the next leader reads the log only once the fence has shut it out.

use allot_proto::store::v1::{LogChange, LogEntry, LogPart};
use prost::Message;

use crate::store::etcd::wire::{Compare, KeyValue, Operation, Txn};
use crate::store::{Change, Records, Store, StoreError};

/// Format 1 differs only in the revision of its records, which are converted as they are read.
const FORMAT_VERSION: u32 = 2;

/// What the log needs of etcd.
pub trait Kv: Send {
    /// The keys from `first` up to but without `end`, in order and as of one moment.
    fn range(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError>;

    /// Returns whether the comparisons held. After an error it may have taken effect, or may yet.
    fn txn(&mut self, txn: Txn) -> Result<bool, StoreError>;

    /// Fails if the lease may have run out.
    fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Much has just been deleted.
    fn tidy(&mut self) {}
}

/// When entries are cut up and snapshots are taken.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// The most data in one part.
    pub part_bytes: usize,
    /// A snapshot is due after this many entries, or once they take twice its own size and this much more.
    pub between_snapshots: (usize, usize),
}

impl Default for Sizes {
    fn default() -> Self {
        Self { part_bytes: 1 << 20, between_snapshots: (10_000, 4 << 20) }
    }
}

/// The key that the leader holds under its lease.
pub fn leader_key(prefix: &str) -> String {
    format!("{prefix}/leader")
}

/// One term's use of the log.
pub struct Log<K> {
    kv: K,
    prefix: String,
    /// The revision at which this master made the leader's key.
    fence: i64,
    sizes: Sizes,
    records: Records,
    next: u64,
    /// The last whole entry.
    latest: Option<u64>,
    snapshot_bytes: usize,
    /// Entries since the snapshot, and their bytes.
    tail: (usize, usize),
    /// Why the term is over.
    failure: Option<String>,
}

/// An entry as it is being read.
struct Entry {
    number: u64,
    parts: u64,
    whole: LogPart,
}

impl<K: Kv> Log<K> {
    /// It must be loaded before its first commit.
    pub fn new(kv: K, prefix: &str, fence: i64, sizes: Sizes) -> Self {
        let (prefix, records) = (prefix.into(), Records::new());
        Self {
            kv,
            prefix,
            fence,
            sizes,
            records,
            next: 0,
            latest: None,
            snapshot_bytes: 0,
            tail: (0, 0),
            failure: None,
        }
    }

    fn key(&self, entry: u64, part: usize) -> String {
        format!("{}/log/{entry:016x}/{part:08x}", self.prefix)
    }

    fn write(&mut self, operation: Operation) -> Result<(), StoreError> {
        let compare = vec![Compare::created_at(&leader_key(&self.prefix), self.fence)];
        let failure = match self.kv.txn(Txn { compare, success: vec![operation] }) {
            Ok(true) => return Ok(()),
            Ok(false) => "its lease ran out, so another master may lead".into(),
            Err(error) => error.to_string(),
        };
        Err(StoreError::Deposed(self.failure.insert(failure).clone()))
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (key, value) in changes {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
    }

    fn note(&mut self, number: u64, is_snapshot: bool, bytes: usize) {
        self.latest = Some(number);
        match is_snapshot {
            true => (self.snapshot_bytes, self.tail) = (bytes, (0, 0)),
            false => self.tail = (self.tail.0 + 1, self.tail.1 + bytes),
        }
    }

    /// Every entry of which there is a part. One with a gap in it is not whole.
    fn read_entries(&mut self) -> Result<Vec<Entry>, StoreError> {
        let (first, mut entries) = (format!("{}/log/", self.prefix), Vec::<Entry>::new());
        // The character after the slash.
        for KeyValue { key, value, .. } in self.kv.range(&first, &format!("{}/log0", self.prefix))? {
            let key = String::from_utf8_lossy(&key);
            let damaged = |problem: String| StoreError::Damaged(key.to_string(), problem);
            let mut part = LogPart::decode(&*value).map_err(|error| damaged(error.to_string()))?;
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let place = key.strip_prefix(&first).and_then(|rest| rest.split_once('/'));
            let (number, index) = match (part.format, place.and_then(|(entry, part)| hex(entry).zip(hex(part)))) {
                (1..=FORMAT_VERSION, Some(place)) => place,
                (0..=FORMAT_VERSION, _) => return Err(damaged("Allot did not write it".into())),
                (later, _) => return Err(StoreError::TooNew(later)),
            };
            match entries.last_mut().filter(|entry| entry.number == number) {
                Some(entry) if entry.parts == index => {
                    entry.whole.data.append(&mut part.data);
                    (entry.parts, entry.whole.is_last) = (index + 1, part.is_last);
                }
                Some(_) => {}
                None if index == 0 => entries.push(Entry { number, parts: 1, whole: part }),
                None => entries.push(Entry { number, parts: 0, whole: LogPart { is_last: false, ..part } }),
            }
        }
        Ok(entries)
    }
}

impl<K: Kv> Store for Log<K> {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.check()?;
        let mut entries = self.read_entries()?;
        self.next = entries.last().map_or(0, |entry| entry.number.saturating_add(1));
        let snapshot = entries.iter().rposition(|entry| entry.whole.is_last && entry.whole.previous.is_none());
        // Without one, there can only be what the first masters left of their attempts to write it.
        if snapshot.is_none() && entries.first().is_some_and(|entry| entry.number > 0 || entry.parts == 0) {
            return Err(StoreError::Damaged(self.key(entries[0].number, 0), "the log has no snapshot".into()));
        }
        (self.records, self.latest) = (Records::new(), None);
        for Entry { number, whole, .. } in entries.drain(snapshot.unwrap_or(0)..).filter(|it| it.whole.is_last) {
            let damaged = |problem: String| StoreError::Damaged(self.key(number, 0), problem);
            if whole.previous != self.latest {
                return Err(damaged("the entry before it is missing".into()));
            }
            let entry = LogEntry::decode(&*whole.data).map_err(|error| damaged(error.to_string()))?;
            self.apply(entry.changes.into_iter().map(|change| (change.key, change.value)));
            self.note(number, whole.previous.is_none(), whole.data.len());
        }
        Ok(self.records.clone())
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.check()?;
        self.apply(changes.iter().cloned());
        let (entries, bytes) = self.sizes.between_snapshots;
        let previous = self.latest.filter(|_| self.tail.0 < entries && self.tail.1 < 2 * self.snapshot_bytes + bytes);
        let changes =
            if previous.is_some() { changes.to_vec() } else { crate::store::as_changes(self.records.clone()) };
        let changes = changes.into_iter().map(|(key, value)| LogChange { key, value }).collect();
        let (data, number) = (LogEntry { changes }.encode_to_vec(), self.next);
        let count = data.len().div_ceil(self.sizes.part_bytes);
        for (index, data) in data.chunks(self.sizes.part_bytes).enumerate() {
            let part = LogPart { format: FORMAT_VERSION, previous, is_last: index + 1 == count, data: data.into() };
            self.write(Operation::put(&self.key(number, index), part.encode_to_vec(), 0))?;
        }
        self.next += 1;
        self.note(number, previous.is_none(), data.len());
        if previous.is_none() && number > 0 {
            self.write(Operation::delete(&self.key(0, 0), &self.key(number, 0)))?;
            self.kv.tidy();
        }
        Ok(())
    }

    fn check(&self) -> Result<(), StoreError> {
        self.failure.clone().map_or_else(|| self.kv.check(), |failure| Err(StoreError::Deposed(failure)))
    }
}
