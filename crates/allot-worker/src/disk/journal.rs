//! What an executor writes down for a worker that was away when it happened.
//!
//! It is not synced. It has to outlast processes, not the machine: after a power cut the work is reported lost.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use allot_core::{Exit, Used};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{Began, JournalEntry};
use prost::Message;

use super::executor_dir::JOURNAL;
use crate::os::cgroup::Cgroup;
use crate::os::machine;
use crate::os::process::Process;

pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).open(folder.join(JOURNAL)).map(Self)
    }

    pub(crate) fn append(&mut self, event: Event) -> io::Result<()> {
        self.0.write_all(&JournalEntry { event: Some(event) }.encode_length_delimited_to_vec())
    }

    /// For what the worker is told as well. A journal that cannot be written then matters only if the worker is away.
    pub(crate) fn note(&mut self, event: Event) {
        let _ = self.append(event);
    }

    /// Notes that no process is left. This exit takes the place of any that was noted before.
    pub(crate) fn note_end(&mut self, end: &ExecutorEnd) {
        if end.needed_kill {
            self.note(Event::NeededKill(true));
        }
        if let Some(used) = end.used {
            self.note(Event::Used(used.into()));
        }
        self.note(Event::TaskEnded(end.exit.clone().into()));
        self.note(Event::Emptied(true));
    }
}

/// How an executor ended.
#[derive(Debug, Clone)]
pub struct ExecutorEnd {
    pub exit: Exit,
    /// Whether a stop had to send KILL after the grace period.
    pub needed_kill: bool,
    pub used: Option<Used>,
    /// Whether its logs are known to be empty.
    pub has_no_output: bool,
}

impl From<Exit> for ExecutorEnd {
    fn from(exit: Exit) -> Self {
        Self { exit, needed_kill: false, used: None, has_no_output: false }
    }
}

/// A journal, summed up.
#[derive(Debug, Default)]
pub struct History {
    /// Without this, nothing was started.
    pub boot: Option<String>,
    pub(crate) executor: Option<Process>,
    /// Nothing of its work is older than this.
    pub(crate) assigned_ticks: u64,
    pub(crate) task: Option<Process>,
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) exit: Option<Exit>,
    /// What it holds, if that is less than it began with.
    pub kept: Option<allot_proto::v1::Grant>,
    pub(crate) needed_kill: bool,
    used: Option<Used>,
    emptied: bool,
}

impl History {
    /// How the executor ended, if the journal alone proves that no process of it is left.
    pub fn result(&self, boot_id: &str) -> Option<Exit> {
        if self.boot.as_ref().is_some_and(|boot| boot != boot_id) {
            // A shutdown sends TERM to everything, so dying of a signal then says nothing about the command.
            let exit = self.exit.clone().filter(|exit| !matches!(exit, Exit::Signal(_)));
            return exit.or(Some(Exit::Lost("its machine was restarted".into())));
        }
        self.exit.clone().filter(|_| self.emptied)
    }

    /// The same for this boot, with all that the master is told of it.
    pub(crate) fn end(&self) -> Option<ExecutorEnd> {
        let exit = self.result(&machine::boot_id())?;
        Some(ExecutorEnd { needed_kill: self.needed_kill, used: self.used, ..exit.into() })
    }

    /// Takes in the next entry.
    pub fn add(&mut self, event: Event) {
        match event {
            Event::Began(Began { boot_id, executor, cgroup, assigned_ticks }) => {
                self.assigned_ticks = assigned_ticks;
                (self.boot, self.executor, self.cgroup) = (Some(boot_id), executor.map(Into::into), Cgroup::at(&cgroup))
            }
            Event::TaskStarted(task) => self.task = Some(task.into()),
            Event::TaskEnded(exit) => self.exit = Some(exit.into()),
            Event::Kept(grant) => self.kept = Some(grant),
            Event::Emptied(_) => self.emptied = true,
            Event::NeededKill(_) => self.needed_kill = true,
            Event::Used(used) => self.used = Some(used.into()),
        }
    }

    /// Reads up to the first entry that is not whole.
    pub(crate) fn read(folder: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(folder.join(JOURNAL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let (mut history, mut rest) = (Self::default(), bytes.as_slice());
        while let Ok(entry) = JournalEntry::decode_length_delimited(&mut rest) {
            if let Some(event) = entry.event {
                history.add(event);
            }
        }
        Ok(history)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::os::machine::boot_id;

    fn result(boot_id: String, exit: Option<Exit>, emptied: bool) -> Option<Exit> {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path()).unwrap();
        let events = [
            Some(Event::Began(Began { boot_id, ..Began::default() })),
            exit.map(|it| Event::TaskEnded(it.into())),
            emptied.then_some(Event::Emptied(true)),
        ];
        for event in events.into_iter().flatten() {
            journal.append(event).unwrap();
        }
        journal.0.write_all(b"\x7fa torn entry").unwrap();
        History::read(folder.path()).unwrap().result(&crate::os::machine::boot_id())
    }

    proptest! {
        /// Whatever follows a journal, or replaces its end, costs nothing that was whole before it.
        #[test]
        fn fuzz_a_damaged_journal_keeps_its_whole_entries(cut in 0..60_usize, noise in vec(any::<u8>(), 0..60)) {
            let began = Event::Began(Began { boot_id: "boot".into(), ..Began::default() });
            let events = [began, Event::TaskEnded(Exit::Code(3).into()), Event::Emptied(true)];
            let entries = events.map(|event| JournalEntry { event: Some(event) }.encode_length_delimited_to_vec());
            let (whole, folder) = (entries.concat(), tempfile::tempdir().unwrap());
            let read = |bytes: &[u8]| {
                std::fs::write(folder.path().join(JOURNAL), bytes).unwrap();
                History::read(folder.path()).unwrap()
            };
            let kept = &whole[..cut.min(whole.len())];
            assert_eq!(read(kept).result("boot"), (kept == whole).then_some(Exit::Code(3)));
            let damaged = read(&[kept, &noise].concat());
            assert!(damaged.boot.is_some() || kept.len() < entries[0].len());
            assert!(damaged.exit.is_some() || kept.len() < entries[0].len() + entries[1].len());
        }
    }

    #[test]
    fn a_result_needs_an_empty_tree_or_a_reboot() {
        let lost = Some(Exit::Lost("its machine was restarted".into()));
        assert_eq!(result(boot_id(), Some(Exit::Code(3)), true), Some(Exit::Code(3)));
        assert_eq!(result(boot_id(), Some(Exit::Code(3)), false), None);
        assert_eq!(result("earlier".into(), Some(Exit::Code(3)), false), Some(Exit::Code(3)));
        assert_eq!(result("earlier".into(), Some(Exit::Signal(15)), true), lost);
        assert_eq!(result("earlier".into(), None, false), lost);
    }
}
