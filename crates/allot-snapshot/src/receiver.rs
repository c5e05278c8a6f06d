//! Takes the contents of a snapshot's missing files into a store, and believes no hash that it has not worked out.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use allot_proto::v1::FileEntry;
use ring::digest::{Context, SHA256};
use tempfile::{NamedTempFile, TempPath};

use crate::entry::{path_of, shown};
use crate::manifest::Manifest;
use crate::store::{Durability, INCOMING, Store, StoreLock};

/// After this much, what has arrived is kept even if the transfer breaks.
const BATCH_BYTES: u64 = 32 << 20;
/// For more files than this, syncing the whole file system is quicker.
const MOST_SYNCED_SINGLY: usize = 16;

/// What is left free on the disk for the daemon's other files, or an eighth of a small one.
const SPARED_BYTES: u64 = 512 << 20;

fn check_room(store: &Store, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::statvfs(&store.folder)?;
    let [size, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    if bytes == 0 || size == 0 || free >= bytes + SPARED_BYTES.min(size / 8) {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::StorageFull, format!("only {} MiB are free", free >> 20)))
}

struct Draft {
    file: NamedTempFile,
    hash: Context,
    written: u64,
}

/// One snapshot on its way into a store. Everything here may block.
pub struct Receiver {
    store: Store,
    manifest: Manifest,
    /// The positions of the files that are still to come, the present one first.
    awaited: VecDeque<u32>,
    draft: Option<Draft>,
    /// Whole files that have yet to be synced, each with its place in the store.
    batch: Vec<(TempPath, PathBuf)>,
    batch_bytes: u64,
    _lock: StoreLock,
}

impl Receiver {
    /// Finds out what the store lacks. Fails with `StorageFull` if that would nearly fill the disk.
    pub fn new(store: Store, manifest: Manifest) -> io::Result<Self> {
        let _lock = store.lock_shared()?;
        let awaited = VecDeque::from(store.missing(&manifest));
        check_room(&store, awaited.iter().map(|position| manifest.entries()[*position as usize].size).sum())?;
        Ok(Self { store, manifest, awaited, draft: None, batch: Vec::new(), batch_bytes: 0, _lock })
    }

    /// The positions of the files whose contents are to be written, in this order.
    pub fn awaited(&self) -> Vec<u32> {
        self.awaited.iter().copied().collect()
    }

    /// Whether all of them have been.
    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    fn current(&self) -> io::Result<&FileEntry> {
        let too_much = || io::Error::new(io::ErrorKind::InvalidInput, "more was sent than the missing files have");
        Ok(&self.manifest.entries()[*self.awaited.front().ok_or_else(too_much)? as usize])
    }

    /// Fails with `InvalidData` if a file does not match its hash.
    pub fn write(&mut self, mut data: &[u8]) -> io::Result<()> {
        // Others may be writing to the same disk.
        check_room(&self.store, data.len() as u64)?;
        while !data.is_empty() {
            let size = self.current()?.size;
            let mut draft = match self.draft.take() {
                Some(draft) => draft,
                None => {
                    let file = NamedTempFile::new_in(self.store.folder.join(INCOMING))?;
                    Draft { file, hash: Context::new(&SHA256), written: 0 }
                }
            };
            let part;
            (part, data) = data.split_at((size - draft.written).min(data.len() as u64) as usize);
            draft.file.write_all(part)?;
            draft.hash.update(part);
            draft.written += part.len() as u64;
            if draft.written == size {
                self.accept(draft)?;
            } else {
                self.draft = Some(draft);
            }
        }
        Ok(())
    }

    fn accept(&mut self, draft: Draft) -> io::Result<()> {
        let entry = self.current()?;
        if draft.hash.finish().as_ref() != entry.sha256 {
            let problem = format!("{} does not match its hash", shown(path_of(&entry.path)));
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        let place = self.store.content(entry);
        self.batch.push((draft.file.into_temp_path(), place));
        self.batch_bytes += draft.written;
        self.awaited.pop_front();
        if self.batch_bytes >= BATCH_BYTES { self.keep_batch() } else { Ok(()) }
    }

    /// A file gets its name only once it is on the disk, since whatever has such a name is trusted.
    fn keep_batch(&mut self) -> io::Result<()> {
        if self.batch.len() <= MOST_SYNCED_SINGLY {
            self.batch.iter().try_for_each(|(draft, _)| self.store.sync(draft))?;
        } else if self.store.durability == Durability::Synced {
            rustix::fs::syncfs(File::open(&self.store.folder)?)?;
        }
        self.batch_bytes = 0;
        self.batch.drain(..).try_for_each(|(draft, place)| Ok(draft.persist(place)?))
    }

    /// Stores the snapshot, and returns its id.
    pub fn finish(mut self) -> io::Result<String> {
        if !self.is_complete() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the transfer ended before the last file"));
        }
        self.keep_batch()?;
        self.store.add_manifest(&self.manifest).map(|()| self.manifest.id().into())
    }
}
