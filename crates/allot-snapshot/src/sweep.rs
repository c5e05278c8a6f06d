//! Keeps a store within its size, by deleting the snapshots that have gone unused for longest.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use crate::manifest::{Manifest, content_name};
use crate::store::{FILES, INCOMING, MANIFESTS, Store};

/// What even the smallest file takes on a disk.
const BLOCK_BYTES: u64 = 4096;
/// A snapshot that has just arrived is about to be used.
const YOUNG: Duration = Duration::from_secs(60);
/// For how long those who use the store are waited for.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

/// What a store keeps.
#[derive(Debug, Clone)]
pub struct Retention {
    /// How much it may take.
    pub max_bytes: u64,
    /// For how long a snapshot is kept after its last use.
    pub max_age: Duration,
    /// The ids of those that stay whatever the limits say.
    pub pinned: HashSet<String>,
}

/// The files that are to stay, with what each takes.
#[derive(Default)]
struct Kept {
    files: HashMap<String, u64>,
    bytes: u64,
}

impl Kept {
    /// Adds the snapshot's files, unless the total would then be above `limit`.
    fn add(&mut self, manifest: &Manifest, limit: u64) -> bool {
        let files = manifest.contents().map(|(_, entry)| (content_name(entry), entry.size.max(BLOCK_BYTES)));
        let new: HashMap<_, _> = files.filter(|(name, _)| !self.files.contains_key(name)).collect();
        let bytes = self.bytes + new.values().sum::<u64>() + (manifest.encoded().len() as u64).max(BLOCK_BYTES);
        if bytes <= limit {
            self.files.extend(new);
            self.bytes = bytes;
        }
        bytes <= limit
    }
}

fn age(last_use: SystemTime) -> Duration {
    last_use.elapsed().unwrap_or_default()
}

impl Store {
    /// How much it takes now.
    pub fn usage(&self) -> io::Result<u64> {
        let mut bytes = 0;
        for entry in fs::read_dir(self.folder.join(FILES))?.flatten() {
            let size = entry.file_name().to_str().and_then(|name| name.rsplit_once('-')?.1.parse().ok());
            bytes += size.unwrap_or(0).max(BLOCK_BYTES);
        }
        for part in [MANIFESTS, INCOMING] {
            let files = fs::read_dir(self.folder.join(part))?.flatten().flat_map(|entry| entry.metadata());
            bytes += files.map(|file| file.len().max(BLOCK_BYTES)).sum::<u64>();
        }
        Ok(bytes)
    }

    /// How much more it would take with this snapshot.
    pub fn growth(&self, manifest: &Manifest) -> u64 {
        if self.has(manifest.id()) {
            return 0;
        }
        let sizes = self.missing(manifest).into_iter().map(|position| manifest.entries()[position as usize].size);
        sizes.chain([manifest.encoded().len() as u64]).map(|size| size.max(BLOCK_BYTES)).sum()
    }

    /// Deletes the snapshots that are too old, if there are any. Returns whether there were.
    pub fn expire(&self, retention: &Retention) -> io::Result<bool> {
        let has_expired = |(last_use, id): &(SystemTime, String)| {
            age(*last_use) > retention.max_age && !retention.pinned.contains(id)
        };
        if self.list()?.iter().any(has_expired) { self.sweep(retention, None) } else { Ok(false) }
    }

    /// Deletes snapshots until a quarter of the room is free with `coming` in it, so that this is seldom needed. Returns
    /// false if others have kept the store in use.
    pub fn sweep(&self, retention: &Retention, coming: Option<&Manifest>) -> io::Result<bool> {
        let deadline = Instant::now() + PATIENCE;
        let _lock = loop {
            match self.try_lock_exclusive()? {
                Some(lock) => break lock,
                None if Instant::now() < deadline => std::thread::sleep(PAUSE),
                None => return Ok(false),
            }
        };
        let is_needed = |(last_use, id): &(SystemTime, String)| retention.pinned.contains(id) || age(*last_use) < YOUNG;
        let (needed, others): (Vec<_>, Vec<_>) = self.list()?.into_iter().partition(is_needed);
        let mut kept = Kept::default();
        if let Some(manifest) = coming {
            kept.add(manifest, u64::MAX);
        }
        for (_, id) in needed {
            kept.add(&self.manifest(&id)?, u64::MAX);
        }
        let mut has_room = true;
        for (last_use, id) in others {
            let fits = |manifest: Manifest| kept.add(&manifest, retention.max_bytes / 4 * 3);
            has_room = has_room && age(last_use) <= retention.max_age && self.manifest(&id).is_ok_and(fits);
            if !has_room {
                fs::remove_file(self.manifest_path(&id)?)?;
            }
        }
        // No manifest may outlast its files.
        self.sync(&self.folder.join(MANIFESTS))?;
        for part in [FILES, INCOMING] {
            for entry in fs::read_dir(self.folder.join(part))?.flatten() {
                if entry.file_name().to_str().is_none_or(|name| !kept.files.contains_key(name)) {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::v1::{FileEntry, FileKind};
    use ring::digest::{SHA256, digest};

    use super::*;
    use crate::{Durability, Receiver};

    const SIZE: usize = 100_000;

    /// A snapshot with a file full of each of these bytes, which was last used that many hours ago.
    fn add(store: &Store, bytes: &[u8], hours: u64) -> Manifest {
        let entry = |byte: &u8| FileEntry {
            path: vec![*byte],
            kind: FileKind::File.into(),
            size: SIZE as u64,
            sha256: digest(&SHA256, &[*byte; SIZE]).as_ref().into(),
            ..Default::default()
        };
        let manifest = || Manifest::new(bytes.iter().map(entry).collect()).unwrap();
        let mut receiver = Receiver::new(store.clone(), manifest()).unwrap();
        for position in receiver.awaited() {
            receiver.write(&[bytes[position as usize]; SIZE]).unwrap();
        }
        let file = fs::File::open(store.manifest_path(&receiver.finish().unwrap()).unwrap()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
        manifest()
    }

    fn is_whole(store: &Store, manifest: &Manifest) -> bool {
        store.has(manifest.id()) && store.missing(manifest).is_empty()
    }

    #[test]
    fn the_longest_unused_go_first_unless_they_are_pinned() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path().into(), Durability::UntilReboot);
        let all = [add(&store, b"a", 9), add(&store, b"bc", 5), add(&store, b"cd", 2)];
        let pinned = [all[0].id().into()].into();
        store.sweep(&Retention { max_bytes: 5 * SIZE as u64, max_age: Duration::MAX, pinned }, None).unwrap();
        assert_eq!(all.each_ref().map(|manifest| is_whole(&store, manifest)), [true, false, true]);
        assert_eq!(store.usage().unwrap(), 3 * SIZE as u64 + 2 * BLOCK_BYTES);
    }

    #[test]
    fn a_snapshot_expires_unless_it_is_pinned() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path().into(), Durability::UntilReboot);
        let all = [add(&store, b"a", 9), add(&store, b"b", 9), add(&store, b"c", 2)];
        let pinned = [all[0].id().into()].into();
        store.expire(&Retention { max_bytes: u64::MAX, max_age: Duration::from_secs(3 * 3600), pinned }).unwrap();
        assert_eq!(all.each_ref().map(|manifest| is_whole(&store, manifest)), [true, false, true]);
        store
            .expire(&Retention { max_bytes: u64::MAX, max_age: Duration::from_secs(3 * 3600), pinned: [].into() })
            .unwrap();
        assert!(!store.has(all[0].id()), "a standby's pin is no use of it");
    }
}
