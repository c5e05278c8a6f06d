//! Whom the kernel kills when the machine runs out of memory.
//!
//! It picks the process with the highest score: its thousandths of the machine's memory, plus an adjustment that it
//! inherits. With an adjustment of 1000 less the thousandths that are reserved, a score is 1000 plus what the process
//! uses beyond the reservation. Whoever is furthest over goes first, and the daemons last. A negative adjustment would
//! spare work at the cost of the machine's own services, whenever a task is over only by the sum of its processes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use allot_core::Mib;

const MOST: u64 = 1000;

/// The adjustment for the tasks of one command.
pub(crate) struct OomScore {
    /// This process's file, what it has in it, and what a task is to inherit.
    change: Option<(File, String, String)>,
}

impl OomScore {
    /// Without the machine's memory, nothing is adjusted.
    pub(crate) fn new(reserved: Mib, machine_mib: u64) -> Self {
        if machine_mib == 0 {
            return Self { change: None };
        }
        let tasks = MOST.saturating_sub(u64::from(reserved.0) * MOST / machine_mib).max(1);
        let open = || {
            let (mut file, mut own) =
                (File::options().read(true).write(true).open("/proc/self/oom_score_adj")?, String::new());
            file.read_to_string(&mut own).map(|_| (file, own, tasks.to_string()))
        };
        Self { change: open().ok() }
    }

    /// Where the kernel refuses, the task has the worker's own.
    pub(crate) fn around<T>(&self, start: impl FnOnce() -> T) -> T {
        let Some((file, own, tasks)) = &self.change else { return start() };
        let _ = file.write_at(tasks.as_bytes(), 0);
        let started = start();
        let _ = file.write_at(own.as_bytes(), 0);
        started
    }
}

/// How many processes the kernel has killed for want of memory since the boot.
pub(crate) fn kill_count() -> Option<i64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}
