//! The conversion between a value and its stored message.

use std::collections::BTreeMap;

/// What is wrong with a record.
pub(crate) type Damage = Box<dyn std::error::Error>;

/// A value that is stored as one message.
pub(super) trait Stored: Sized {
    type Record;

    fn to_record(&self) -> Self::Record;

    fn from_record(record: Self::Record) -> Result<Self, Damage>;
}

/// Reads a field that is always written.
pub(super) fn required<T: Stored>(field: &str, record: Option<T::Record>) -> Result<T, Damage> {
    T::from_record(record.ok_or_else(|| format!("`{field}` is missing"))?)
}

pub(super) fn optional<T: Stored>(record: Option<T::Record>) -> Result<Option<T>, Damage> {
    record.map(T::from_record).transpose()
}

pub(super) fn list<T: Stored, C: FromIterator<T>>(records: Vec<T::Record>) -> Result<C, Damage> {
    records.into_iter().map(T::from_record).collect()
}

impl<K: Ord + Clone, T: Stored> Stored for BTreeMap<K, T> {
    type Record = BTreeMap<K, T::Record>;

    fn to_record(&self) -> Self::Record {
        self.iter().map(|(key, value)| (key.clone(), value.to_record())).collect()
    }

    fn from_record(record: Self::Record) -> Result<Self, Damage> {
        record.into_iter().map(|(key, value)| Ok((key, T::from_record(value)?))).collect()
    }
}
