//! The arguments that `ps` shows. A spare does not know its work when it starts, so it writes over them later.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::PROGRAM_NAME;
use crate::os::process;

pub(crate) struct Title {
    memory: File,
    /// All after the program's name.
    place: Range<u64>,
}

impl Title {
    pub(crate) fn find() -> Option<Self> {
        let all = process::own_arguments()?;
        let memory = File::options().write(true).open("/proc/self/mem").ok()?;
        Some(Self { memory, place: all.start + PROGRAM_NAME.len() as u64 + 1..all.end })
    }

    /// As much as there is room for. The last byte stays zero.
    pub(crate) fn set(self, text: &str) {
        let room = self.place.end.saturating_sub(self.place.start + 1) as usize;
        let bytes: Vec<u8> = text.bytes().chain(std::iter::repeat(0)).take(room).collect();
        let _ = self.memory.write_all_at(&bytes, self.place.start);
    }
}
