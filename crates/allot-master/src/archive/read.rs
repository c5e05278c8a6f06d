//! Reading single records of the archive.

use allot_core::{AppId, AppState};
use allot_proto::v1::KeptOutput;
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Row};

use super::{Archive, ArchiveError, ENDED_STATES, key_hash, signed, state_code};
use crate::state::ended::ArchiveTotals;
use crate::state::entry::Archived;
use crate::store::records::archived;
use crate::submissions::{Blob, BlobError, BlobSource, Digest};

/// The value in the row's second column, if its checksum in the first is right.
pub(super) fn checked(row: &Row<'_>) -> rusqlite::Result<Result<Vec<u8>, ArchiveError>> {
    let (checksum, value): (u32, Vec<u8>) = (row.get(0)?, row.get(1)?);
    let is_whole = crc32fast::hash(&value) == checksum;
    Ok(if is_whole { Ok(value) } else { Err(ArchiveError::Damaged("its checksum is wrong".into())) })
}

pub(super) fn count(connection: &Connection, query: &str) -> rusqlite::Result<u64> {
    connection.prepare_cached(query)?.query_row([], |row| row.get(0)).map(i64::unsigned_abs)
}

/// Of the pages that are in use. Free ones are used again before the file grows.
pub(super) fn used_bytes(connection: &Connection) -> rusqlite::Result<u64> {
    let pragma = |name| count(connection, name);
    Ok((pragma("PRAGMA page_count")? - pragma("PRAGMA freelist_count")?) * pragma("PRAGMA page_size")?)
}

impl Archive {
    pub(crate) fn application(&self, number: u64) -> Result<Option<Archived>, ArchiveError> {
        let record =
            (self.reader.lock().prepare_cached("SELECT checksum, record FROM applications WHERE number = ?")?)
                .query_row([signed(number)], checked)
                .optional()?;
        let decode = |record: Vec<u8>| archived::decode(&record).map_err(|it| ArchiveError::Damaged(it.to_string()));
        record.map(|record| decode(record?)).transpose()
    }

    pub(crate) fn output(&self, number: u64, executor: u32) -> Result<Option<KeptOutput>, ArchiveError> {
        let output = (self
            .reader
            .lock()
            .prepare_cached("SELECT checksum, output FROM outputs WHERE number = ? AND executor = ?")?)
        .query_row((signed(number), executor), checked)
        .optional()?;
        let decode = |output: Vec<u8>| KeptOutput::decode(&*output).map_err(|it| ArchiveError::Damaged(it.to_string()));
        output.map(|output| decode(output?)).transpose()
    }

    /// A point lookup.
    pub(crate) fn has(&self, number: u64) -> Result<bool, ArchiveError> {
        Ok(self
            .lookups
            .lock()
            .prepare_cached("SELECT 1 FROM applications WHERE number = ?")?
            .exists([signed(number)])?)
    }

    /// A point lookup of the latest application with this [key](crate::submissions::Submission::key).
    pub(crate) fn number_with_key(&self, key: &str) -> Result<Option<u64>, ArchiveError> {
        let lookups = self.lookups.lock();
        let mut query = lookups.prepare_cached("SELECT max(number) FROM applications WHERE key_hash = ?")?;
        Ok(query.query_row([key_hash(key)], |row| row.get::<_, Option<i64>>(0))?.map(i64::unsigned_abs))
    }

    /// A point lookup of an application's id and final state.
    pub(crate) fn ending(&self, number: u64) -> Result<Option<(AppId, AppState)>, ArchiveError> {
        let lookups = self.lookups.lock();
        let mut query = lookups.prepare_cached("SELECT id, state FROM applications WHERE number = ?")?;
        let row: Option<(String, i32)> = query.query_row([signed(number)], |row| row.try_into()).optional()?;
        let state = |code| ENDED_STATES.into_iter().find(|state| state_code(*state) == code);
        Ok(row.and_then(|(id, code)| Some((AppId::new(number, &id), state(code)?))))
    }

    /// The highest number among the user's applications of this name.
    pub(crate) fn latest_named(&self, user: &str, name: &str) -> Result<Option<u64>, ArchiveError> {
        let reader = self.reader.lock();
        let mut query = reader
            .prepare_cached("SELECT max(number) FROM applications INDEXED BY by_name WHERE name = ? AND user = ?")?;
        Ok(query.query_row([name, user], |row| row.get::<_, Option<i64>>(0))?.map(i64::unsigned_abs))
    }

    /// A point lookup of the number after the highest that it has.
    pub(crate) fn next_number(&self) -> Result<u64, ArchiveError> {
        Ok(count(&self.lookups.lock(), "SELECT coalesce(max(number) + 1, 0) FROM applications")?)
    }

    /// A point lookup.
    pub(crate) fn totals(&self) -> Result<ArchiveTotals, ArchiveError> {
        let lookups = self.lookups.lock();
        let mut totals = ArchiveTotals { bytes: used_bytes(&lookups)?, ..Default::default() };
        for state in ENDED_STATES {
            let mut query = lookups.prepare_cached("SELECT count FROM counts WHERE state = ?")?;
            let count = query.query_row([state_code(state)], |row| row.get(0)).optional()?;
            totals.applications.insert(state, count.map_or(0, i64::unsigned_abs));
        }
        Ok(totals)
    }
}

impl BlobSource for &Archive {
    fn read(&mut self, digest: &Digest) -> Result<Blob, BlobError> {
        let query = "SELECT data FROM blobs WHERE digest = ?";
        match self.reader.lock().query_row(query, [digest.0], |row| row.get::<_, Vec<u8>>(0)).optional() {
            Ok(Some(data)) if Digest::of(&data) == *digest => Ok(data.into()),
            Ok(_) => Err(BlobError::Missing(*digest)),
            Err(error) => Err(BlobError::Unreadable(error.to_string())),
        }
    }
}
