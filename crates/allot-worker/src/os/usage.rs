//! What processes have used of the CPU and of memory.

use std::collections::BTreeMap;

use allot_core::{Mib, Used};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use procfs::process::{SmapsRollup, Stat};

use super::proc_file;
use super::process::{self, Process};

/// What the children that this process has reaped have used, with theirs. The peak is that of the largest single process.
pub(crate) fn of_reaped_children() -> Option<Used> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    let cpu_ms = (usage.user_time() + usage.system_time()).num_milliseconds().try_into().ok()?;
    Some(Used { cpu_ms, peak_memory: Mib((usage.max_rss() / 1024).try_into().ok()?), ..Used::default() })
}

/// All processes of the machine, as of about one moment.
pub(crate) struct ProcessTable {
    stats: BTreeMap<i32, Stat>,
    children: BTreeMap<i32, Vec<i32>>,
}

impl ProcessTable {
    pub(crate) fn read() -> Self {
        let stats: BTreeMap<_, _> = process::all_stats().map(|stat| (stat.pid, stat)).collect();
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for stat in stats.values() {
            children.entry(stat.ppid).or_default().push(stat.pid);
        }
        Self { stats, children }
    }

    pub(crate) fn has(&self, process: Process) -> bool {
        self.stats.get(&process.pid).is_some_and(|stat| stat.starttime == process.start_ticks)
    }

    pub(crate) fn children(&self, pid: i32) -> &[i32] {
        self.children.get(&pid).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn descendants(&self, pid: i32) -> Vec<i32> {
        let (mut found, mut next) = (self.children(pid).to_vec(), 0);
        // Numbers that were used again while the table was read could form a circle.
        while let Some(&pid) = found.get(next).filter(|_| found.len() <= self.stats.len()) {
            found.extend(self.children(pid));
            next += 1;
        }
        found
    }

    /// The CPU time of the process's descendants, both those that live and those that have been reaped.
    pub(crate) fn cpu_ms_below(&self, pid: i32) -> u64 {
        let reaped = |stat: &Stat| (stat.cutime + stat.cstime).unsigned_abs();
        let living = self.descendants(pid).into_iter().map(|pid| &self.stats[&pid]);
        let ticks = living.map(|stat| stat.utime + stat.stime + reaped(stat)).sum::<u64>();
        (ticks + self.stats.get(&pid).map_or(0, reaped)) * 1000 / rustix::param::clock_ticks_per_second()
    }

    /// Their resident memory, in which a page counts once for each process that has it.
    pub(crate) fn resident_bytes(&self, pids: &[i32]) -> u64 {
        pids.iter().map(|pid| self.stats[pid].rss).sum::<u64>() * rustix::param::page_size() as u64
    }

    /// The same with each shared page divided among its processes. The kernel has to go through all pages for that.
    pub(crate) fn proportional_bytes(&self, pids: &[i32]) -> u64 {
        let proportional = |pid: &i32| {
            let rollup: SmapsRollup = proc_file::read(pid, "smaps_rollup")?;
            rollup.memory_map_rollup.iter().next()?.extension.map.get("Pss").copied()
        };
        pids.iter().filter_map(proportional).sum()
    }
}
