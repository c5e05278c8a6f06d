//! Adding to the archive.

use std::collections::BTreeMap;

use allot_core::Application;
use allot_proto::store::v1::ArchiveBatch;
use rusqlite::{Connection, params};

use super::{Archive, ArchiveError, key_hash, signed, state_code};
use crate::state::entry::Archived;
use crate::store::records::{archived, is_spent};
use crate::submissions::Digest;

type Blobs = BTreeMap<Digest, Vec<u8>>;

fn add_application(connection: &Connection, source: i64, record: &[u8], blobs: &Blobs) -> Result<(), ArchiveError> {
    let Archived { app, submission, .. } =
        archived::decode(record).map_err(|damage| ArchiveError::Damaged(damage.to_string()))?;
    let (number, ended) = (signed(app.id.number()), signed(app.ended_at.unwrap_or(app.submitted_at).0));
    let columns = params![
        source,
        number,
        app.id.as_str(),
        &*app.spec.user,
        submission.display_name(),
        state_code(app.state),
        signed(app.submitted_at.0),
        ended,
        submission.key().map(|key| key_hash(&key)),
        crc32fast::hash(record),
        record,
    ];
    let insert = "INSERT INTO applications VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    if connection.prepare_cached(insert)?.execute(columns)? == 0 || is_spent(&app) {
        return Ok(());
    }
    for (digest, blob) in submission.digests().filter_map(|digest| blobs.get_key_value(digest)) {
        connection.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?.execute((digest.0, blob))?;
        connection
            .prepare_cached("INSERT OR IGNORE INTO blob_uses VALUES (?, ?, ?)")?
            .execute((number, digest.0, ended))?;
    }
    Ok(())
}

pub(super) fn add_batch(connection: &Connection, source: i64, batch: ArchiveBatch) -> Result<(), ArchiveError> {
    let blobs: Blobs = batch.blobs.into_iter().map(|blob| (Digest::of(&blob), blob)).collect();
    for record in &batch.applications {
        add_application(connection, source, record, &blobs)?;
    }
    for it in &batch.outputs {
        let columns = (
            source,
            signed(it.number),
            it.executor,
            signed(it.stored_unix_ms),
            crc32fast::hash(&it.output),
            &it.output,
        );
        connection
            .prepare_cached("INSERT INTO outputs VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING")?
            .execute(columns)?;
    }
    Ok(())
}

impl Archive {
    /// Returns once all of it would survive a power cut. What the archive has already stays as it is.
    pub(crate) fn add(&self, source: i64, batch: ArchiveBatch) -> Result<(), ArchiveError> {
        if batch == ArchiveBatch::default() {
            return Ok(());
        }
        let mut writer = self.writer.lock();
        let transaction = writer.transaction()?;
        add_batch(&transaction, source, batch)?;
        Ok(transaction.commit()?)
    }

    /// Whether more output may be added. It must not take the last of a disk that the store is on too.
    pub(crate) fn has_room_for_output(&self) -> bool {
        self.disk().is_none_or(|(size, free)| free >= (size / 8).min(256 << 20))
    }

    /// A backup reads the archive after the store. This drops what happened in between, which the store does not know.
    pub(crate) fn roll_back_to<'a>(
        &self,
        stored: impl Iterator<Item = &'a Application>,
        next_number: u64,
    ) -> Result<(), ArchiveError> {
        let mut writer = self.writer.lock();
        let transaction = writer.transaction()?;
        transaction.execute("DELETE FROM applications WHERE number >= ?", [signed(next_number)])?;
        transaction.execute("DELETE FROM outputs WHERE number >= ?", [signed(next_number)])?;
        for app in stored.filter(|app| !app.state.has_ended()) {
            let (number, executors) = (signed(app.id.number()), app.executors.len() as u32);
            transaction.prepare_cached("DELETE FROM applications WHERE number = ?")?.execute([number])?;
            transaction
                .prepare_cached("DELETE FROM outputs WHERE number = ? AND executor >= ?")?
                .execute((number, executors))?;
        }
        Ok(transaction.commit()?)
    }
}
