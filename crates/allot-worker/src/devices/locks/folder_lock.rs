//! Claims that no deletion can undo: byte-range locks on the lock folder itself, and on the folder above it.
//!
//! A lock file can be deleted under its holder, and the next claimant would then make and lock another. The folder
//! outlasts its files, and its parent outlasts the folder. Containers may share only the folder, so both are used.
//!
//! A folder takes only shared locks. So each name has a range of offsets, each worker locks the one byte of that range
//! that stands for it, and a name is another's if any other byte is locked. The locks belong to the open folder, and so
//! last for as long as any process has inherited it.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

/// Of the 63 bits of an offset, these stand for the worker, and all but one of the others for the name.
const WORKER_BITS: u32 = 26;
const NAME_BITS: u32 = 36;

fn digest(bytes: &[u8], bits: u32) -> i64 {
    (uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, bytes).as_u64_pair().1 % (1 << bits)) as i64
}

fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

/// One worker's locks on one folder.
#[derive(Debug)]
pub(super) struct FolderLock {
    folder: File,
    /// Tells the lock folders below one parent apart.
    prefix: Vec<u8>,
    worker: i64,
}

impl FolderLock {
    /// The lock folder first, and then its parent if that may be read.
    pub(super) fn open_all(lock_dir: &Path, worker: &str) -> io::Result<Vec<Self>> {
        let worker = digest(worker.as_bytes(), WORKER_BITS);
        let open =
            |folder: &Path, prefix: &[u8]| Ok(Self { folder: File::open(folder)?, prefix: prefix.into(), worker });
        let parent = lock_dir.parent().zip(lock_dir.file_name());
        let parent = parent.and_then(|(parent, name)| open(parent, name.as_bytes()).ok());
        match open(lock_dir, b"") {
            Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => Ok(parent.into_iter().collect()),
            own => Ok([own?].into_iter().chain(parent).collect()),
        }
    }

    pub(super) fn folder(&self) -> &File {
        &self.folder
    }

    pub(super) fn into_folder(self) -> File {
        self.folder
    }

    fn start_of(&self, name: &str) -> i64 {
        digest(&[&self.prefix, b"/".as_slice(), name.as_bytes()].concat(), NAME_BITS) << WORKER_BITS
    }

    /// On a file system without such locks, the lock files have to do.
    fn set(&self, name: &str, kind: i32) {
        let _ = fcntl(&self.folder, FcntlArg::F_OFD_SETLK(&range(kind, self.start_of(name) + self.worker, 1)));
    }

    pub(super) fn lock(&self, name: &str) {
        self.set(name, libc::F_RDLCK);
    }

    pub(super) fn unlock(&self, name: &str) {
        self.set(name, libc::F_UNLCK);
    }

    pub(super) fn is_locked_by_another(&self, name: &str) -> bool {
        let start = self.start_of(name);
        let around_ours = [(start, self.worker), (start + self.worker + 1, (1 << WORKER_BITS) - self.worker - 1)];
        // A length of 0 would mean all the rest.
        around_ours.into_iter().filter(|(_, length)| *length > 0).any(|(start, length)| {
            let mut found = range(libc::F_WRLCK, start, length);
            fcntl(&self.folder, FcntlArg::F_OFD_GETLK(&mut found)).is_ok() && i32::from(found.l_type) != libc::F_UNLCK
        })
    }
}
