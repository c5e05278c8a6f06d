//! Finding and signalling processes. A process is known by its number *and* its start time, and is signalled through
//! a pidfd, so a signal never reaches an unrelated process that has been given the same number.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::executor::v1;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) start_ticks: u64,
}

impl From<v1::Process> for Process {
    fn from(v1::Process { pid, start_ticks }: v1::Process) -> Self {
        Self { pid, start_ticks }
    }
}

impl From<Process> for v1::Process {
    fn from(Process { pid, start_ticks }: Process) -> Self {
        Self { pid, start_ticks }
    }
}

/// The time by the clock of [`Process::start_ticks`].
pub(crate) fn ticks_now() -> u64 {
    let (now, rate) = (clock_gettime(ClockId::Boottime), rustix::param::clock_ticks_per_second());
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}

struct Stat {
    process: Process,
    session: i32,
    parent: i32,
    is_dead: bool,
}

/// Gives the fields of a `stat` file, from the third on, by their numbers in proc(5).
fn fields<'a>(bytes: &'a [u8]) -> Option<impl Fn(usize) -> Option<&'a str>> {
    // The name, in parentheses, may hold any bytes at all.
    let after_name = str::from_utf8(bytes.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<_> = after_name.split_whitespace().collect();
    Some(move |number: usize| fields.get(number - 3).copied())
}

/// Where in its memory this process has its arguments.
pub(crate) fn own_arguments() -> Option<std::ops::Range<u64>> {
    let bytes = std::fs::read("/proc/self/stat").ok()?;
    let field = fields(&bytes)?;
    Some(field(48)?.parse().ok()?..field(49)?.parse().ok()?)
}

fn stat(pid: i32) -> Option<Stat> {
    let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let field = fields(&bytes)?;
    Some(Stat {
        process: Process { pid, start_ticks: field(22)?.parse().ok()? },
        parent: field(4)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        // A main thread that has exited shows as a zombie while the other threads run on.
        is_dead: matches!(field(3)?, "Z" | "X") && field(20)? == "1",
    })
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        stat(pid).map(|stat| stat.process)
    }

    /// Whether it is in the session that `leader` began, or in a later one with the same number.
    pub(crate) fn is_in_session_of(self, leader: Self) -> bool {
        self.start_ticks >= leader.start_ticks && stat(self.pid).is_some_and(|stat| stat.session == leader.pid)
    }

    /// The first word of a field in its `status` file.
    pub(crate) fn status(self, field: &str) -> Option<String> {
        let status = std::fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next()?.into());
        String::from_utf8_lossy(&status).lines().find_map(value)
    }

    /// Does nothing if the process has gone or is not ours to signal.
    pub(crate) fn signal(self, signal: Signal) {
        let Some(pid) = Pid::from_raw(self.pid) else { return };
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if Self::find(self.pid) == Some(self) {
            let _ = match handle {
                Ok(handle) => pidfd_send_signal(handle, signal),
                Err(Errno::SRCH) => Ok(()),
                // Before Linux 5.3 there are no pidfds, and the check above has to do.
                Err(_) => kill_process(pid, signal),
            };
        }
    }

    /// A stopped process acts on TERM only once it is continued.
    pub(crate) fn ask_to_end(self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }
}

/// The living processes for which `is_root` holds, with all their descendants, less the caller.
pub(crate) fn trees(is_root: impl Fn(Process) -> bool) -> BTreeSet<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let living = entries.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?)).filter(|it| !it.is_dead);
    let (mut children, mut pending) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for Stat { process, parent, .. } in living {
        children.entry(parent).or_default().push(process);
        pending.extend(is_root(process).then_some(process));
    }
    let mut found = BTreeSet::new();
    while let Some(process) = pending.pop() {
        pending.extend(children.remove(&process.pid).unwrap_or_default());
        found.insert(process);
    }
    found.retain(|process| process.pid as u32 != std::process::id());
    found
}
