//! Finding and signalling processes. A process is known by its number *and* its start time, and is signalled through
//! a pidfd, so a signal never reaches an unrelated process that has been given the same number.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use allot_proto::executor::v1;
use procfs::process::{Stat, Status};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use super::proc_file;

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

/// Where in its memory this process has its arguments.
pub(crate) fn own_arguments() -> Option<std::ops::Range<u64>> {
    let stat: Stat = proc_file::read("self", "stat")?;
    Some(stat.arg_start?..stat.arg_end?)
}

fn stat(pid: i32) -> Option<Stat> {
    proc_file::read(pid, "stat")
}

/// A main thread that has exited shows as a zombie while the other threads run on.
fn is_dead(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads == 1
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        stat(pid).map(|stat| Self { pid, start_ticks: stat.starttime })
    }

    /// Whether it is in the session that `leader` began, or in a later one with the same number.
    pub(crate) fn is_in_session_of(self, leader: Self) -> bool {
        self.start_ticks >= leader.start_ticks && stat(self.pid).is_some_and(|stat| stat.session == leader.pid)
    }

    /// Its program's name, as the kernel has cut it.
    pub(crate) fn name(self) -> Option<String> {
        stat(self.pid).map(|stat| stat.comm)
    }

    /// Whether it has one of the files open through which a GPU is used. False if that may not be looked at.
    pub(crate) fn has_gpu_open(self) -> bool {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        let mut targets =
            files.filter_map(|file| std::fs::read_link(file.path()).ok()?.into_os_string().into_string().ok());
        targets.any(|target| target.contains("/dev/nvidia") || target.ends_with("/dev/kfd"))
    }

    /// Whether it has another root directory than this process. False if that may not be looked at.
    pub(crate) fn is_in_container(self) -> bool {
        let root = |path: String| std::fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
        root(format!("/proc/{}/root", self.pid)).is_some_and(|theirs| Some(theirs) != root("/".into()))
    }

    pub(crate) fn real_uid(self) -> Option<u32> {
        proc_file::read::<Status>(self.pid, "status").map(|status| status.ruid)
    }

    /// Whether it was started with this variable.
    pub(crate) fn has_variable(self, name: &str, value: &str) -> bool {
        let environment = procfs::process::Process::new(self.pid).and_then(|process| process.environ());
        environment.is_ok_and(|all| all.get(std::ffi::OsStr::new(name)).is_some_and(|found| found == value))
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

/// Whether this process has numbers for processes that are not the machine's, as in a container.
pub(crate) fn is_in_pid_namespace() -> bool {
    /// The kernel gives the first namespace this fixed number.
    const FIRST_NAMESPACE: u64 = 0xEFFF_FFFC;
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != FIRST_NAMESPACE)
}

/// Whether the process descends from this one.
pub(crate) fn is_descendant(pid: i32) -> bool {
    let mut ancestors = std::iter::successors(Some(pid), |pid| stat(*pid).map(|stat| stat.ppid)).skip(1);
    ancestors.any(|ancestor| ancestor as u32 == std::process::id())
}

pub(super) fn all_stats() -> impl Iterator<Item = Stat> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter_map(stat)
}

/// The living processes for which `is_root` holds, with all their descendants, less the caller.
pub(crate) fn trees(is_root: impl Fn(Process) -> bool) -> BTreeSet<Process> {
    let (mut children, mut pending) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for stat in all_stats().filter(|stat| !is_dead(stat)) {
        let process = Process { pid: stat.pid, start_ticks: stat.starttime };
        children.entry(stat.ppid).or_default().push(process);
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

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_found_whatever_bytes_its_name_has() {
        let script = r"printf 'a) Z 1:\377\n(' >/proc/$$/comm; echo; read line";
        let mut shell = Command::new("sh");
        let mut child = shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let found = trees(|process| process.pid as u32 == child.id());
        let facts: Vec<_> = found.iter().map(|process| (process.name(), process.real_uid())).collect();
        child.wait().unwrap();
        assert_eq!(facts, [(Some("a) Z 1:\u{fffd}\n(".into()), Some(rustix::process::getuid().as_raw()))]);
    }
}
