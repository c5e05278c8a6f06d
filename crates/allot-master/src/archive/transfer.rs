//! Reading an archive in batches, for another master or for a backup.
//!
//! Every archive gets each origin's rows in their order. So one number for each origin says all that it has had.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::store::v1::archive_item::Kind;
use allot_proto::store::v1::{ArchiveBatch, ArchiveItem, OutputRecord};
use rusqlite::Connection;

use super::read::checked;
use super::{Archive, ArchiveError};

/// A batch ends with the row that takes it to this size.
const BATCH_BYTES: usize = 2 << 20;

/// By origin, the sequence number up to which an archive has had everything.
pub(crate) type Marks = BTreeMap<i64, i64>;

fn marks(connection: &Connection) -> rusqlite::Result<Marks> {
    connection.prepare_cached("SELECT * FROM marks")?.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}

/// Fills the batch from its `after` on, and lowers its `until` if not all fits.
fn fill(connection: &Connection, batch: &mut ArchiveBatch) -> Result<(), ArchiveError> {
    let mut query = connection.prepare_cached(
        "SELECT checksum, record, sequence, number, NULL, NULL FROM applications WHERE origin = ?1 AND sequence BETWEEN ?2 AND ?3
         UNION ALL
         SELECT checksum, output, sequence, number, executor, stored FROM outputs WHERE origin = ?1 AND sequence BETWEEN ?2 AND ?3
         ORDER BY sequence",
    )?;
    let mut blobs =
        connection.prepare_cached("SELECT digest, data FROM blob_uses JOIN blobs USING (digest) WHERE number = ?")?;
    let mut rows = query.query((batch.origin, batch.after.saturating_add(1), batch.until))?;
    let (mut digests, mut bytes) = (BTreeSet::<[u8; 32]>::new(), 0);
    while let Some(row) = rows.next()? {
        let (sequence, number): (i64, i64) = (row.get(2)?, row.get(3)?);
        // A damaged row would otherwise hold up all that follow.
        let left_out = |error: &_| tracing::warn!("application {number} is left out of a copy of the history: {error}");
        let Ok(value) = checked(row)?.inspect_err(left_out) else { continue };
        bytes += value.len();
        let kind = if let Some(executor) = row.get(4)? {
            let stored_unix_ms = row.get::<_, i64>(5)?.unsigned_abs();
            Kind::Output(OutputRecord { number: number.unsigned_abs(), executor, stored_unix_ms, output: value })
        } else {
            let mut blobs = blobs.query([number])?;
            while let Some(blob) = blobs.next()? {
                if digests.insert(blob.get(0)?) {
                    let data: Vec<u8> = blob.get(1)?;
                    bytes += data.len();
                    batch.blobs.push(data);
                }
            }
            Kind::Application(value)
        };
        batch.items.push(ArchiveItem { sequence, kind: Some(kind) });
        if bytes >= BATCH_BYTES {
            batch.until = sequence;
            break;
        }
    }
    Ok(())
}

impl Archive {
    pub(crate) fn marks(&self) -> Result<Marks, ArchiveError> {
        Ok(marks(&self.reader.lock())?)
    }

    /// Something that an archive with these marks lacks, if there is anything. What this master is writing comes first.
    pub(crate) fn export(&self, theirs: &Marks) -> Result<Option<ArchiveBatch>, ArchiveError> {
        let reader = self.reader.lock();
        let stretch = |(origin, until)| {
            let after = theirs.get(&origin).copied().unwrap_or(0);
            (after < until).then(|| ArchiveBatch { origin, after, until, ..Default::default() })
        };
        let next = marks(&reader)?.into_iter().filter_map(stretch).max_by_key(|batch| batch.origin == self.origin);
        next.map(|mut batch| fill(&reader, &mut batch).map(|()| batch)).transpose()
    }
}
