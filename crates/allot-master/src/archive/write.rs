//! Adding to the archive.

use std::collections::BTreeMap;

use allot_core::Application;
use allot_proto::store::v1::archive_item::Kind;
use allot_proto::store::v1::{ArchiveBatch, ArchiveItem, OutputRecord};
use rusqlite::{Connection, OptionalExtension, params};

use super::{Archive, ArchiveError, key_hash, signed, state_code};
use crate::state::entry::{Archived, is_spent};
use crate::store::records::archived;
use crate::submissions::Digest;

type Blobs = BTreeMap<Digest, Vec<u8>>;

/// What a master adds to its archive itself.
#[derive(Default)]
pub(crate) struct Additions {
    pub(crate) items: Vec<Kind>,
    pub(crate) blobs: Vec<Vec<u8>>,
}

/// A row's origin and its sequence number.
type Source = (i64, i64);

fn add_application(
    connection: &Connection,
    (origin, sequence): Source,
    record: &[u8],
    blobs: &Blobs,
) -> Result<(), ArchiveError> {
    let Archived { app, submission, .. } =
        archived::decode(record).map_err(|damage| ArchiveError::Damaged(damage.to_string()))?;
    let (number, ended) = (signed(app.id.number()), signed(app.ended_at.unwrap_or(app.submitted_at).0));
    let columns = params![
        number,
        origin,
        sequence,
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
    let insert = "INSERT INTO applications VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    if connection.prepare_cached(insert)?.execute(columns)? == 0 || is_spent(&app, submission.is_never_rerun()) {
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

fn add_output(connection: &Connection, (origin, sequence): Source, record: &OutputRecord) -> rusqlite::Result<()> {
    let OutputRecord { number, executor, stored_unix_ms, output } = record;
    let columns =
        (signed(*number), executor, origin, sequence, signed(*stored_unix_ms), crc32fast::hash(output), output);
    let mut insert =
        connection.prepare_cached("INSERT INTO outputs VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING")?;
    insert.execute(columns).map(drop)
}

fn mark(connection: &Connection, origin: i64) -> rusqlite::Result<i64> {
    let mut query = connection.prepare_cached("SELECT sequence FROM marks WHERE origin = ?")?;
    Ok(query.query_row([origin], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn add_batch(writer: &mut Connection, batch: ArchiveBatch) -> Result<(), ArchiveError> {
    let (transaction, ArchiveBatch { origin, after, until, items, blobs }) = (writer.transaction()?, batch);
    let mark = mark(&transaction, origin)?;
    if !(after..until).contains(&mark) {
        return Ok(());
    }
    let blobs: Blobs = blobs.into_iter().map(|blob| (Digest::of(&blob), blob)).collect();
    for ArchiveItem { sequence, kind } in items.into_iter().filter(|item| item.sequence > mark) {
        match kind.ok_or_else(|| ArchiveError::Damaged("it is of a kind that this release does not know".into()))? {
            Kind::Application(record) => add_application(&transaction, (origin, sequence), &record, &blobs)?,
            Kind::Output(record) => add_output(&transaction, (origin, sequence), &record)?,
        }
    }
    transaction.prepare_cached("REPLACE INTO marks VALUES (?, ?)")?.execute((origin, until))?;
    Ok(transaction.commit()?)
}

impl Archive {
    /// Returns once all of it would survive a power cut. What the archive has already stays as it is.
    pub(crate) fn add(&self, Additions { items, blobs }: Additions) -> Result<(), ArchiveError> {
        if items.is_empty() {
            return Ok(());
        }
        let mut writer = self.writer.lock();
        let after = mark(&writer, self.origin)?;
        let items: Vec<_> =
            (after + 1..).zip(items).map(|(sequence, kind)| ArchiveItem { sequence, kind: Some(kind) }).collect();
        add_batch(
            &mut writer,
            ArchiveBatch { origin: self.origin, after, until: after + items.len() as i64, items, blobs },
        )
    }

    /// The same for a batch from another archive. One that does not continue what this one has is passed over.
    pub(crate) fn import(&self, batch: ArchiveBatch) -> Result<(), ArchiveError> {
        add_batch(&mut self.writer.lock(), batch)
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
            let (number, executors) = (signed(app.id.number()), app.executor_count());
            transaction.prepare_cached("DELETE FROM applications WHERE number = ?")?.execute([number])?;
            transaction
                .prepare_cached("DELETE FROM outputs WHERE number = ? AND executor >= ?")?
                .execute((number, executors))?;
        }
        Ok(transaction.commit()?)
    }
}
