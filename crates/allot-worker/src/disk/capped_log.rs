//! Logs of which only the latest part is kept.
//!
//! The oldest part is cut out of the file as a hole, so that no offset ever changes and readers resume as always. Where
//! the kept part begins is written to `NAME.start` first, and a reader looks there after each read. A reader that has
//! yet to catch up holds a shared lock, which puts the cut off for a while.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use allot_proto::start_of_last_lines;
use prost::Message;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::executor_dir::ExecutorDir;
use super::records;

/// For a reader's sake a log may grow to this many times its cap.
const OVERSHOOT: u64 = 16;
const CUTS_PER_CAP: u64 = 16;
const SEARCHED_AT_ONCE: u64 = 64 << 10;

fn start_file(name: &str) -> String {
    format!("{name}.start")
}

/// The one writer of a log in the current folder.
pub(crate) struct CappedLog {
    name: &'static str,
    file: File,
    length: u64,
    /// How much of the disk is known to be its own.
    reserved: u64,
    /// 0 for no cap.
    max_bytes: u64,
    /// Where the kept part begins, and then places between two writes at which it could.
    cuts: VecDeque<u64>,
}

impl CappedLog {
    /// Opens a file that is still empty.
    pub(crate) fn open(name: &'static str, max_bytes: u64) -> io::Result<Self> {
        Ok(Self {
            name,
            file: File::options().append(true).open(name)?,
            length: 0,
            reserved: 0,
            max_bytes,
            cuts: [0].into(),
        })
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// As much as the disk takes. On a file system that has no holes, it fails once the cap is reached.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.max_bytes > 0 {
            self.make_room(bytes.len() as u64)?;
        }
        let written = self.file.write_all(bytes);
        self.length = if written.is_ok() { self.length + bytes.len() as u64 } else { self.file.metadata()?.len() };
        written
    }

    /// All of the record or nothing, so that a full disk leaves no stump in the way of later records.
    pub(crate) fn append_record(&mut self, record: &impl Message) -> io::Result<()> {
        let before = self.length;
        self.append(&record.encode_length_delimited_to_vec()).inspect_err(|_| {
            self.length = self.file.set_len(before).map_or(self.length, |()| before);
        })
    }

    /// Makes sure that this much more can be appended, as far as the file system can promise that.
    pub(crate) fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        if self.reserved < self.length + bytes {
            match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, 2 * bytes) {
                Err(full @ (Errno::NOSPC | Errno::DQUOT)) => return Err(full.into()),
                _ => self.reserved = self.length + 2 * bytes,
            }
        }
        Ok(())
    }

    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        if self.cuts.back().is_some_and(|last| self.length - last >= self.max_bytes / CUTS_PER_CAP) {
            self.cuts.push_back(self.length);
        }
        let (old, kept) = (self.cuts[0], self.length + bytes - self.cuts[0]);
        let is_unread = || self.file.try_lock().is_ok_and(|()| self.file.unlock().is_ok());
        if kept <= self.max_bytes || (kept <= OVERSHOOT * self.max_bytes && !is_unread()) {
            return Ok(());
        }
        let count = self.cuts.iter().skip(1).take_while(|cut| self.length - **cut >= self.max_bytes / 2).count();
        let punch =
            |from, bytes| fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, from, bytes);
        // Behind the end this changes nothing, and shows whether it can be done.
        punch(self.length, 1)?;
        let start = self.cuts[count];
        if start > old {
            let mut draft = NamedTempFile::new_in(".")?;
            write!(draft, "{start}")?;
            draft.persist(start_file(self.name))?;
            self.cuts.drain(..count);
            // From 0, since only whole blocks are given back.
            punch(0, start)?;
        }
        Ok(())
    }
}

/// A place in a log.
pub(crate) struct LogCursor {
    folder: ExecutorDir,
    name: &'static str,
    file: File,
    pub(crate) offset: u64,
}

impl LogCursor {
    pub(crate) fn open(folder: &ExecutorDir, name: &'static str, offset: u64) -> io::Result<Self> {
        let file = folder.open_output(name).map_err(|error| {
            io::Error::other(format!(
                "the worker cannot open the {name} of {}: {error}; it may have been deleted for its age \
                 (spark.worker.cleanup.*) or for room (spark.allot.worker.retainedLogSize)",
                folder.key
            ))
        })?;
        Ok(Self { folder: folder.clone(), name, file, offset })
    }

    fn start(&self) -> io::Result<u64> {
        match self.folder.open_output(&start_file(self.name)) {
            Ok(file) => io::read_to_string(file)?.parse().map_err(io::Error::other),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        }
    }

    /// The part of the file that is kept.
    pub(crate) fn extent(&self) -> io::Result<Range<u64>> {
        let start = self.start()?;
        Ok(start..self.file.metadata()?.len().max(start))
    }

    /// Moves to this many bytes before the end.
    pub(crate) fn keep_to_last(&mut self, bytes: u64) -> io::Result<()> {
        self.offset = self.file.metadata()?.len().saturating_sub(bytes).max(self.start()?);
        Ok(())
    }

    /// Moves to the beginning of this many lines before the end.
    pub(crate) fn keep_to_last_lines(&mut self, mut lines: u32) -> io::Result<()> {
        let (start, end) = (self.start()?, self.file.metadata()?.len());
        self.offset = end;
        while self.offset > start {
            let from = self.offset.saturating_sub(SEARCHED_AT_ONCE).max(start);
            let piece = records::read_bytes(&self.file, from, self.offset - from)?;
            let found = start_of_last_lines(&piece, self.offset == end, &mut lines);
            self.offset = from + found.unwrap_or(0) as u64;
            if found.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Returns how many bytes were skipped, and what `read` makes of those that follow. That gets the file and an
    /// offset, and also gives the offset behind what it took.
    pub(crate) fn next<T>(&mut self, read: fn(&File, u64) -> io::Result<(T, u64)>) -> io::Result<(u64, T)> {
        let (_, from) = (self.file.try_lock_shared(), self.offset);
        self.offset = from.max(self.start()?);
        loop {
            let (taken, end) = read(&self.file, self.offset)?;
            match self.start()? {
                start if start > self.offset => self.offset = start,
                _ => return Ok((std::mem::replace(&mut self.offset, end) - from, taken)),
            }
        }
    }

    /// Its reader has caught up, and has passed everything on.
    pub(crate) fn rest(&self) {
        let _ = self.file.unlock();
    }
}
