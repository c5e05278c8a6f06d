//! Keeps a single command's stdout and stderr in their files.

use std::cell::RefCell;
use std::fs::File;
use std::io;

use allot_proto::executor::v1::Progress;
use tokio::sync::watch;

use super::pipes::Stream;
use crate::disk::capped_log::CappedLog;
use crate::disk::executor_dir::{INCOMPLETE, STDERR, STDOUT};

pub(crate) struct Output<'a> {
    stdout: RefCell<CappedLog>,
    stderr: RefCell<CappedLog>,
    progress: &'a watch::Sender<Progress>,
}

impl<'a> Output<'a> {
    pub(crate) fn open(progress: &'a watch::Sender<Progress>, max_bytes: u64) -> io::Result<Self> {
        let open = |name| CappedLog::open(name, max_bytes).map(RefCell::new);
        Ok(Self { stdout: open(STDOUT)?, stderr: open(STDERR)?, progress })
    }

    /// On a full disk the output is dropped and the task goes on, and readers are told.
    pub(crate) fn store(&self, stream: Stream, bytes: &[u8]) {
        match if stream == Stream::Stdout { &self.stdout } else { &self.stderr }.borrow_mut().append(bytes) {
            Ok(()) => self.progress.send_modify(|progress| progress.output_bytes += bytes.len() as u64),
            Err(_) => drop(File::create(INCOMPLETE)),
        }
    }

    /// Adds a line of our own to the task's stderr.
    pub(crate) fn remark(&self, text: &str) {
        self.store(Stream::Stderr, format!("allot: {text}\n").as_bytes());
    }
}
