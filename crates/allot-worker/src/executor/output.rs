//! Keeps a single command's stdout and stderr in their files.

use std::fs::File;
use std::io::{self, Write};

use allot_proto::executor::v1::Progress;
use tokio::sync::watch;

use super::pipes::Stream;
use crate::folder::{INCOMPLETE, STDERR, STDOUT};

pub(super) struct Output<'a> {
    stdout: File,
    stderr: File,
    progress: &'a watch::Sender<Progress>,
}

impl<'a> Output<'a> {
    pub(super) fn open(progress: &'a watch::Sender<Progress>) -> io::Result<Self> {
        let open = |name| File::options().append(true).open(name);
        Ok(Self { stdout: open(STDOUT)?, stderr: open(STDERR)?, progress })
    }

    /// On a full disk the output is dropped and the task goes on, and readers are told.
    pub(super) fn store(&self, stream: Stream, bytes: &[u8]) {
        let mut file = if stream == Stream::Stdout { &self.stdout } else { &self.stderr };
        match file.write_all(bytes) {
            Ok(()) => self.progress.send_modify(|progress| progress.output_bytes += bytes.len() as u64),
            Err(_) => drop(File::create(INCOMPLETE)),
        }
    }

    /// Adds a line of our own to the task's stderr.
    pub(super) fn remark(&self, text: &str) {
        self.store(Stream::Stderr, format!("allot: {text}\n").as_bytes());
    }
}
