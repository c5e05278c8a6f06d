//! Reading an archive in batches, for another master or for a backup.

use std::collections::BTreeSet;

use allot_proto::store::v1::{ArchiveBatch, ArchiveCursor, OutputRecord};
use rusqlite::{Connection, OptionalExtension};

use super::read::checked;
use super::write::add_batch;
use super::{Archive, ArchiveError};

/// A batch ends with the record that takes it to this size, or after this many rows of each kind.
const BATCH_BYTES: usize = 2 << 20;
const BATCH_ROWS: u32 = 2000;

/// How far two archives have been copied to each other.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    /// In the other one.
    pub(crate) read: ArchiveCursor,
    /// In this one.
    pub(crate) sent: ArchiveCursor,
}

/// A damaged record is left out, or it would hold up all that follow.
fn whole(record: Result<Vec<u8>, ArchiveError>, number: i64) -> Option<Vec<u8>> {
    record
        .inspect_err(|error| tracing::warn!("application {number} is left out of a copy of the history: {error}"))
        .ok()
}

struct Export<'a> {
    connection: &'a Connection,
    receiver: Option<i64>,
    cursor: ArchiveCursor,
    batch: ArchiveBatch,
    bytes: usize,
}

impl Export<'_> {
    fn add_applications(&mut self) -> Result<(), ArchiveError> {
        let mut query = self.connection.prepare_cached(
            "SELECT checksum, record, position, source, number FROM applications WHERE position > ? ORDER BY position LIMIT ?",
        )?;
        let mut blobs = self
            .connection
            .prepare_cached("SELECT digest, data FROM blob_uses JOIN blobs USING (digest) WHERE number = ?")?;
        let (mut rows, mut digests) =
            (query.query((self.cursor.applications, BATCH_ROWS))?, BTreeSet::<[u8; 32]>::new());
        while self.bytes < BATCH_BYTES
            && let Some(row) = rows.next()?
        {
            let (source, number) = (row.get(3)?, row.get(4)?);
            self.cursor.applications = row.get(2)?;
            if self.receiver == Some(source) {
                continue;
            }
            let Some(record) = whole(checked(row)?, number) else { continue };
            self.bytes += record.len();
            self.batch.applications.push(record);
            let mut blobs = blobs.query([number])?;
            while let Some(blob) = blobs.next()? {
                if digests.insert(blob.get(0)?) {
                    let data: Vec<u8> = blob.get(1)?;
                    self.bytes += data.len();
                    self.batch.blobs.push(data);
                }
            }
        }
        Ok(())
    }

    fn add_outputs(&mut self) -> Result<(), ArchiveError> {
        let mut query = self.connection.prepare_cached(
            "SELECT checksum, output, position, source, number, executor, stored FROM outputs
             WHERE position > ? ORDER BY position LIMIT ?",
        )?;
        let mut rows = query.query((self.cursor.outputs, BATCH_ROWS))?;
        while self.bytes < BATCH_BYTES
            && let Some(row) = rows.next()?
        {
            let (source, number, executor, stored): (i64, i64, u32, i64) =
                (row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?);
            self.cursor.outputs = row.get(2)?;
            if self.receiver == Some(source) {
                continue;
            }
            let Some(output) = whole(checked(row)?, number) else { continue };
            self.bytes += output.len();
            let (number, stored_unix_ms) = (number.unsigned_abs(), stored.unsigned_abs());
            self.batch.outputs.push(OutputRecord { number, executor, stored_unix_ms, output });
        }
        Ok(())
    }
}

impl Archive {
    /// The next batch, and the cursor behind it, which stays the same only at the end. What came from the archive
    /// `receiver` is left out.
    pub(crate) fn export(
        &self,
        cursor: ArchiveCursor,
        receiver: Option<i64>,
    ) -> Result<(ArchiveBatch, ArchiveCursor), ArchiveError> {
        let mut export =
            Export { connection: &self.reader.lock(), receiver, cursor, batch: Default::default(), bytes: 0 };
        export.add_applications()?;
        export.add_outputs()?;
        Ok((export.batch, export.cursor))
    }

    pub(crate) fn progress_with(&self, peer: i64) -> Result<Progress, ArchiveError> {
        let progress = self.reader.lock().query_row("SELECT * FROM peers WHERE id = ?", [peer], |row| {
            let cursor = |first| {
                Ok::<_, rusqlite::Error>(ArchiveCursor { applications: row.get(first)?, outputs: row.get(first + 1)? })
            };
            Ok(Progress { read: cursor(1)?, sent: cursor(3)? })
        });
        Ok(progress.optional()?.unwrap_or_default())
    }

    /// Adds what has been read from another archive, and notes how far that has come.
    pub(crate) fn import(
        &self,
        peer: i64,
        batch: ArchiveBatch,
        Progress { read, sent }: Progress,
    ) -> Result<(), ArchiveError> {
        let mut writer = self.writer.lock();
        let transaction = writer.transaction()?;
        add_batch(&transaction, peer, batch)?;
        let columns = (peer, read.applications, read.outputs, sent.applications, sent.outputs);
        transaction.execute("REPLACE INTO peers VALUES (?, ?, ?, ?, ?)", columns)?;
        Ok(transaction.commit()?)
    }
}
