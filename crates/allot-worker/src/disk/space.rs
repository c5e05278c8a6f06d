//! How much room the work directory's file system has.

use std::io;
use std::path::Path;

pub(crate) struct Space {
    pub(crate) total_bytes: u64,
    free_bytes: u64,
    is_out_of_files: bool,
}

impl Space {
    /// None if the file system does not say.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(Self {
            total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
            is_out_of_files: disk.f_files > 0 && disk.f_favail < 32,
        })
    }

    /// Whether old logs should go, well before work is turned away.
    pub(crate) fn is_short(&self) -> bool {
        self.is_out_of_files || self.free_bytes < (self.total_bytes / 4).min(1 << 30)
    }

    /// Whether old copies of snapshots should go, so that new work has room for its results.
    pub(crate) fn is_getting_short(&self) -> bool {
        self.free_bytes < (self.total_bytes / 10).min(20 << 30)
    }

    /// Fails if work that started now would soon lose its output.
    pub(crate) fn check(path: &Path) -> io::Result<()> {
        let Some(space) = Self::of(path) else { return Ok(()) };
        let needed_bytes = (space.total_bytes / 16).min(32 << 20);
        let lack = if space.is_out_of_files {
            "it can take no more files".into()
        } else if space.free_bytes < needed_bytes {
            format!("less than {} MiB are free", needed_bytes.div_ceil(1 << 20))
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::StorageFull, format!("its disk is full ({lack})")))
    }
}
