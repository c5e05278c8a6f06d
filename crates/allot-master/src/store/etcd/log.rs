//! The store of several masters: a log in etcd. `proto/allot/store/v1/log.proto` describes the format.
//!
//! etcd limits a transaction to 128 operations and 1.5 MiB, so a commit is one entry, cut into parts. Now and then an
//! entry is a snapshot, and those before it are deleted. Blobs are kept beside the entries, so that no snapshot repeats
//! them and no secret stays behind in an old entry.
//!
//! Every write is *fenced*: it takes effect only while the leader's key is the very one that this master made. Within a
//! term no key is written with two values, and none is used again once deleted. So a write may be repeated, and one that lands late does no harm. A write
//! whose fate stays unknown ends the term, and the next leader reads the log only once the fence has shut it out.

use std::collections::BTreeSet;

use allot_proto::store::v1::{LogChange, LogEntry, LogPart};
use prost::Message;

use crate::store::etcd::wire::{Compare, KeyValue, Operation, Txn};
use crate::store::{BLOB, Change, Records, Store, StoreError, StoreHealth, as_changes};

/// Format 1 has no blobs, and its records are converted as they are read.
const FORMAT_VERSION: u32 = 2;
/// etcd's limit is 128.
const OPERATIONS_PER_TXN: usize = 100;

/// What the log needs of etcd.
pub trait Kv: Send {
    /// The keys from `first` up to but without `end`, in order and as of one moment.
    fn range(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError>;

    /// The same, but the values may be left empty.
    fn keys(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError>;

    /// Returns whether the comparisons held. After an error it may have taken effect, or may yet.
    fn txn(&mut self, txn: Txn) -> Result<bool, StoreError>;

    /// Fails if the lease may have run out.
    fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// The last transaction has deleted keys, which take their room until etcd drops its old revisions.
    fn note_deletion(&mut self) {}

    fn health(&self) -> StoreHealth {
        StoreHealth::default()
    }

    /// Brings that up to date.
    fn measure(&mut self) {}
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

/// The bounds of the keys that begin with the path and a slash.
fn within(path: &str) -> [String; 2] {
    // The character after the slash.
    [format!("{path}/"), format!("{path}0")]
}

fn join_blob(key: &str, parts: &[KeyValue]) -> Result<Vec<u8>, StoreError> {
    let mut blob = Vec::new();
    for part in parts {
        let part = LogPart::decode(&*part.value).map_err(|error| StoreError::Damaged(key.into(), error.to_string()))?;
        blob.extend(part.data);
    }
    Ok(blob)
}

/// One term's use of the log.
pub struct Log<K> {
    kv: K,
    prefix: String,
    /// The revision at which this master made the leader's key.
    fence: i64,
    sizes: Sizes,
    /// The value of a blob is the number of the entry that added it.
    records: Records,
    next: u64,
    /// The last whole entry.
    latest: Option<u64>,
    snapshot_bytes: usize,
    /// Entries since the snapshot, and their bytes.
    tail: (usize, usize),
    /// About what a snapshot would take now.
    record_bytes: usize,
    /// Whether the log has entries of format 1, which hold secrets.
    has_old_entries: bool,
    /// The blobs that no record names, because a commit was cut short.
    orphans: BTreeSet<String>,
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
            record_bytes: 0,
            has_old_entries: false,
            orphans: BTreeSet::new(),
            failure: None,
        }
    }

    fn key(&self, entry: u64, part: usize) -> String {
        format!("{}/log/{entry:016x}/{part:08x}", self.prefix)
    }

    /// What the keys of all blobs begin with. It comes after the entries.
    fn blob_folder(&self) -> String {
        format!("{}/log/x/", self.prefix)
    }

    /// What the keys of a blob's parts begin with, less a slash.
    fn blob_path(&self, key: &str, entry: &[u8]) -> String {
        format!("{}{}/{key}", self.blob_folder(), String::from_utf8_lossy(entry))
    }

    /// In order, and in as few transactions as etcd's limits allow.
    fn write(&mut self, operations: Vec<Operation>) -> Result<(), StoreError> {
        let mut operations = operations.into_iter().peekable();
        while let Some(first) = operations.next() {
            let (mut bytes, mut success) = (first.encoded_len(), vec![first]);
            while let Some(next) = operations.next_if(|next| {
                success.len() < OPERATIONS_PER_TXN && bytes + next.encoded_len() <= self.sizes.part_bytes
            }) {
                bytes += next.encoded_len();
                success.push(next);
            }
            let compare = vec![Compare::created_at(&leader_key(&self.prefix), self.fence)];
            let failure = match self.kv.txn(Txn { compare, success }) {
                Ok(true) => continue,
                Ok(false) => "its lease ran out, so another master may lead".into(),
                Err(error) => error.to_string(),
            };
            return Err(StoreError::Deposed(self.failure.insert(failure).clone()));
        }
        Ok(())
    }

    /// `key` gives that of each part.
    fn put_in_parts(&self, data: &[u8], previous: Option<u64>, key: impl Fn(usize) -> String) -> Vec<Operation> {
        let count = data.len().div_ceil(self.sizes.part_bytes);
        let put = |(index, data): (usize, &[u8])| {
            let part = LogPart { format: FORMAT_VERSION, previous, is_last: index + 1 == count, data: data.into() };
            Operation::put(&key(index), part.encode_to_vec(), 0)
        };
        data.chunks(self.sizes.part_bytes).enumerate().map(put).collect()
    }

    /// The blobs that are there although no record names them. Fails if one that is named is not there.
    fn find_orphans(&self, blob_parts: &[KeyValue]) -> Result<BTreeSet<String>, StoreError> {
        let path = |part: &KeyValue| Some(String::from_utf8_lossy(&part.key).rsplit_once('/')?.0.to_owned());
        let mut paths: BTreeSet<_> = blob_parts.iter().filter_map(path).collect();
        for (key, entry) in self.records.iter().filter(|(key, _)| key.starts_with(BLOB)) {
            if !paths.remove(&self.blob_path(key, entry)) {
                return Err(StoreError::Damaged(key.clone(), "it is missing".into()));
            }
        }
        Ok(paths)
    }

    /// The records as of one moment, although a leader may be writing. Blobs have no value.
    pub(crate) fn read_records(&mut self) -> Result<Records, StoreError> {
        let parts = self.kv.range(&format!("{}/log/", self.prefix), &self.blob_folder())?;
        self.replay(parts)?;
        let value = |key: &str, value: &Vec<u8>| if key.starts_with(BLOB) { Vec::new() } else { value.clone() };
        Ok(self.records.iter().map(|(key, it)| (key.clone(), value(key, it))).collect())
    }

    /// The same with the blobs.
    pub(crate) fn read_with_blobs(&mut self) -> Result<Records, StoreError> {
        let [first, end] = within(&format!("{}/log", self.prefix));
        let mut parts = self.kv.range(&first, &end)?;
        let position = |parts: &[KeyValue], key: &str| parts.partition_point(|part| *part.key < *key.as_bytes());
        let blob_parts = parts.split_off(position(&parts, &self.blob_folder()));
        self.replay(parts)?;
        self.find_orphans(&blob_parts)?;
        let mut records = std::mem::take(&mut self.records);
        for (key, value) in records.iter_mut().filter(|(key, _)| key.starts_with(BLOB)) {
            let [first, end] = within(&self.blob_path(key, value)).map(|bound| position(&blob_parts, &bound));
            *value = join_blob(key, &blob_parts[first..end])?;
        }
        Ok(records)
    }

    /// Makes the records from the parts of all entries.
    fn replay(&mut self, parts: Vec<KeyValue>) -> Result<(), StoreError> {
        let mut entries = self.join_entries(parts)?;
        self.next = entries.last().map_or(0, |entry| entry.number.saturating_add(1));
        self.has_old_entries = entries.iter().any(|entry| entry.whole.format < FORMAT_VERSION);
        let snapshot = entries.iter().rposition(|entry| entry.whole.is_last && entry.whole.previous.is_none());
        // Without one, there can only be what the first masters left of their attempts to write it.
        if snapshot.is_none() && entries.first().is_some_and(|entry| entry.number > 0 || entry.parts == 0) {
            return Err(StoreError::Damaged(self.key(entries[0].number, 0), "the log has no snapshot".into()));
        }
        (self.records, self.record_bytes, self.latest) = (Records::new(), 0, None);
        for Entry { number, whole, .. } in entries.drain(snapshot.unwrap_or(0)..).filter(|it| it.whole.is_last) {
            let damaged = |problem: String| StoreError::Damaged(self.key(number, 0), problem);
            if whole.previous != self.latest {
                return Err(damaged("the entry before it is missing".into()));
            }
            let entry = LogEntry::decode(&*whole.data).map_err(|error| damaged(error.to_string()))?;
            self.apply(entry.changes.into_iter().map(|change| (change.key, change.value)));
            self.note(number, whole.previous.is_none(), whole.data.len());
        }
        Ok(())
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (key, value) in changes {
            let bytes = |value: Option<&Vec<u8>>| value.map_or(0, |value| key.len() + value.len());
            self.record_bytes = self.record_bytes + bytes(value.as_ref()) - bytes(self.records.get(&key));
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
    }

    /// A conversion that filled etcd halfway through would leave a store that neither release can use.
    fn check_room_to_convert(&mut self, operations: &[Operation]) -> Result<(), StoreError> {
        self.kv.measure();
        let bytes: u64 = operations.iter().map(|operation| operation.encoded_len() as u64).sum();
        match self.kv.health().space {
            // etcd's own pages take some more.
            Some(space) if space.needed_bytes + bytes + bytes / 4 > space.quota_bytes => {
                Err(StoreError::NoRoomToConvert(space.to_string(), bytes.div_ceil(1 << 20)))
            }
            _ => Ok(()),
        }
    }

    fn prove_lead(&mut self) -> Result<(), StoreError> {
        self.write(vec![Operation::delete(&self.blob_folder(), "")])
    }

    fn is_snapshot_due(&self) -> bool {
        let (entries, bytes) = self.sizes.between_snapshots;
        self.has_old_entries || self.tail.0 >= entries || self.tail.1 >= 2 * self.snapshot_bytes + bytes
    }

    fn note(&mut self, number: u64, is_snapshot: bool, bytes: usize) {
        self.latest = Some(number);
        match is_snapshot {
            true => (self.snapshot_bytes, self.tail) = (bytes, (0, 0)),
            false => self.tail = (self.tail.0 + 1, self.tail.1 + bytes),
        }
    }

    /// Every entry of which there is a part. One with a gap in it is not whole.
    fn join_entries(&self, parts: Vec<KeyValue>) -> Result<Vec<Entry>, StoreError> {
        let (first, mut entries) = (format!("{}/log/", self.prefix), Vec::<Entry>::new());
        for KeyValue { key, value, .. } in parts {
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
        let records = self.read_records()?;
        let [first, end] = within(self.blob_folder().trim_end_matches('/'));
        let blob_parts = self.kv.keys(&first, &end)?;
        // If a later leader has deleted a blob in between, the store is not damaged.
        self.orphans = self.find_orphans(&blob_parts).or_else(|error| self.prove_lead().and(Err(error)))?;
        Ok(records)
    }

    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(entry) = self.records.get(key) else { return Ok(None) };
        let [first, end] = within(&self.blob_path(key, entry));
        join_blob(key, &self.kv.range(&first, &end)?).map(Some)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.check()?;
        let (number, mut operations, mut logged) = (self.next, Vec::new(), Vec::new());
        let mut unused_blobs = std::mem::take(&mut self.orphans);
        for (key, value) in changes {
            match (value, self.records.get(key)) {
                _ if !key.starts_with(BLOB) => logged.push((key.clone(), value.clone())),
                (Some(blob), None) => {
                    let entry = format!("{number:016x}").into_bytes();
                    let path = self.blob_path(key, &entry);
                    operations.extend(self.put_in_parts(blob, None, |part| format!("{path}/{part:08x}")));
                    // An earlier leader may have been cut short in the very same commit.
                    unused_blobs.remove(&path);
                    logged.push((key.clone(), Some(entry)));
                }
                (None, Some(entry)) => {
                    unused_blobs.insert(self.blob_path(key, entry));
                    logged.push((key.clone(), None));
                }
                (Some(_), Some(_)) | (None, None) => {}
            }
        }
        self.apply(logged.iter().cloned());
        let previous = self.latest.filter(|_| !self.is_snapshot_due());
        let logged = if previous.is_some() { logged } else { as_changes(self.records.clone()) };
        let changes = logged.into_iter().map(|(key, value)| LogChange { key, value }).collect();
        let data = LogEntry { changes }.encode_to_vec();
        operations.extend(self.put_in_parts(&data, previous, |part| self.key(number, part)));
        operations
            .extend(unused_blobs.iter().map(|path| within(path)).map(|[first, end]| Operation::delete(&first, &end)));
        if self.has_old_entries {
            self.check_room_to_convert(&operations)?;
        }
        let replaces_entries = previous.is_none() && number > 0;
        if replaces_entries {
            operations.push(Operation::delete(&self.key(0, 0), &self.key(number, 0)));
        }
        self.write(operations)?;
        self.next += 1;
        self.has_old_entries = false;
        self.note(number, previous.is_none(), data.len());
        if replaces_entries || !unused_blobs.is_empty() {
            self.kv.note_deletion();
        }
        Ok(())
    }

    fn health(&self) -> StoreHealth {
        let mut health = self.kv.health();
        if let Some(space) = &mut health.space {
            // The entries may grow to twice the snapshot, and the next one is written before they are deleted.
            let most = 4 * self.record_bytes + self.sizes.between_snapshots.1;
            space.needed_bytes += most.saturating_sub(self.snapshot_bytes + self.tail.1) as u64;
        }
        health
    }

    fn check(&self) -> Result<(), StoreError> {
        self.failure.clone().map_or_else(|| self.kv.check(), |failure| Err(StoreError::Deposed(failure)))
    }
}
