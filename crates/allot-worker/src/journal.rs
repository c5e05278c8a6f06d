//! What an executor writes down for a worker that was away when it happened.
//!
//! It is not synced. It has to outlast processes, not the machine: after a power cut the work is reported lost.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use allot_core::Exit;
use allot_proto::executor::v1::JournalEntry;
use allot_proto::executor::v1::journal_entry::Event;
use prost::Message;

use crate::folder::JOURNAL;
use crate::processes::Process;

pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        File::options().append(true).create_new(true).open(folder.join(JOURNAL)).map(Self)
    }

    pub(crate) fn append(&mut self, event: Event) -> io::Result<()> {
        self.0.write_all(&JournalEntry { event: Some(event) }.encode_length_delimited_to_vec())
    }
}

/// A journal, summed up.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// Without this, nothing was started.
    pub(crate) boot: Option<String>,
    pub(crate) executor: Option<Process>,
    pub(crate) task: Option<Process>,
    pub(crate) exit: Option<Exit>,
    pub(crate) emptied: bool,
}

impl History {
    /// Reads up to the first entry that is not whole.
    pub(crate) fn read(folder: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(folder.join(JOURNAL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let (mut history, mut rest) = (Self::default(), bytes.as_slice());
        while let Ok(entry) = JournalEntry::decode_length_delimited(&mut rest) {
            match entry.event {
                Some(Event::Began(began)) => {
                    (history.boot, history.executor) = (Some(began.boot_id), began.executor.map(Into::into))
                }
                Some(Event::TaskStarted(task)) => history.task = Some(task.into()),
                Some(Event::TaskEnded(exit)) => history.exit = Some(exit.into()),
                Some(Event::Emptied(_)) => history.emptied = true,
                None => {}
            }
        }
        Ok(history)
    }
}
