//! An exclusive `flock` that ends when it is dropped.

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Deref;

/// Closing a file is not enough to release its lock. A child that another thread is starting has a copy of every
/// descriptor until it calls `exec`, and the lock lasts as long as any copy does.
#[derive(Debug)]
pub struct LockFile(File);

impl LockFile {
    /// Fails at once if the file is locked already.
    pub fn try_lock(file: File) -> Result<Self, TryLockError> {
        file.try_lock().map(|()| Self(file))
    }

    /// Waits until nobody else holds the lock.
    pub fn lock(file: File) -> io::Result<Self> {
        file.lock().map(|()| Self(file))
    }
}

impl Deref for LockFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
