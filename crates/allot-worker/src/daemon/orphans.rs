//! Ends what is left of an executor whose own process was killed, so that its devices can be given out again.
//!
//! Its processes have a new parent by now. Where it had a cgroup, that says which they are. They are also known by what
//! they carry: the task's recorded identity, the rlimit marker, the inherited lock, the marker in their environment,
//! the executor's session, or descent from one that has any of these. Without a cgroup, one that has shed all that is
//! at least a *suspect*: it is not signalled, since it may be an unrelated process, but it is waited for.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::sync::mpsc;

use super::supervisor::News;
use crate::disk::executor_dir::{ALIVE, ExecutorDir};
use crate::disk::journal::History;
use crate::executor::PROGRAM_NAME;
use crate::executor::launch::environment::MARKER;
use crate::os::cgroup::Cgroup;
use crate::os::process::{Process, trees};
use crate::os::rlimit_marker::{self, RlimitMarker};

/// How long after KILL a process is said not to die.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(3);
const PIDS_SHOWN: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Merely having the file open, as a backup program might, does not count.
fn holds_lock(process: Process, lock: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
    descriptors.filter(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == lock)).any(|fd| {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", process.pid, fd.file_name().display()));
        info.is_ok_and(|info| info.contains("\nlock:"))
    })
}

pub(crate) fn is_locked(folder: &ExecutorDir) -> bool {
    match File::open(folder.live.join(ALIVE)) {
        Ok(lock) => lock.try_lock().is_err(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Those that this account has started since then, with an altered rlimit marker and below no living executor.
fn suspects(since_ticks: u64) -> BTreeSet<Process> {
    let account = rustix::process::getuid();
    let may_descend = |it: Process| {
        it.start_ticks >= since_ticks
            && rlimit_marker::of(it) == RlimitMarker::Altered
            && (account.is_root() || it.real_uid() == Some(account.as_raw()))
    };
    let found = trees(may_descend);
    if found.is_empty() {
        return found;
    }
    let accounted_for = trees(|it| it.name().is_some_and(|name| name == PROGRAM_NAME));
    &found - &accounted_for
}

/// What is known of one executor's processes.
struct Search {
    folder: ExecutorDir,
    executor: Option<Process>,
    /// When it got its work.
    since_ticks: Option<u64>,
    cgroup: Option<Cgroup>,
    /// A session's number can be given out again once the session is empty. So it is trusted only if the executor has
    /// just died, or while a process that is ours by another sign is still in it.
    trusts_session: bool,
    known: BTreeSet<Process>,
    suspects: BTreeSet<Process>,
}

impl Search {
    fn again(self) -> Self {
        let ExecutorDir { key, live, .. } = &self.folder;
        let (lock, ours) = (live.join(ALIVE), RlimitMarker::Of(rlimit_marker::number(key)));
        let members: BTreeSet<_> = self.cgroup.iter().flat_map(Cgroup::pids).filter_map(Process::find).collect();
        let marked = trees(|it| {
            self.known.contains(&it)
                || members.contains(&it)
                || rlimit_marker::of(it) == ours
                || it.has_variable(MARKER, key)
                || holds_lock(it, &lock)
        });
        let in_session = |process: Process| self.executor.is_some_and(|leader| process.is_in_session_of(leader));
        let known = match self.trusts_session || marked.iter().any(|process| in_session(*process)) {
            true => &marked | &trees(|process| marked.contains(&process) || in_session(process)),
            false => marked,
        };
        let suspects = self.since_ticks.filter(|_| known.is_empty() && self.cgroup.is_none()).map(suspects);
        Self { trusts_session: false, known, suspects: suspects.unwrap_or_default(), ..self }
    }

    fn is_over(&self) -> bool {
        self.known.is_empty()
            && self.suspects.is_empty()
            && !is_locked(&self.folder)
            && !self.cgroup.as_ref().is_some_and(Cgroup::is_populated)
    }

    fn note(&self) -> String {
        let pids = self.known.iter().chain(&self.suspects).take(PIDS_SHOWN).map(|it| it.pid.to_string());
        let pids = pids.collect::<Vec<_>>().join(", ");
        let cause = match (self.known.is_empty(), self.suspects.is_empty()) {
            (false, _) => format!("process {pids} will not die"),
            (true, false) => format!("process {pids} may be left from it; end that if it is"),
            (true, true) => "a process that this worker cannot see is left from it".into(),
        };
        format!("its executor process died, and its devices stay out of use while {cause}")
    }
}

/// Returns only when no process is left. `news` hears why that takes long.
pub(crate) async fn sweep(
    folder: &ExecutorDir,
    history: &History,
    just_died: bool,
    grace: Duration,
    news: &mpsc::Sender<News>,
) {
    let (deadline, mut pause) = (Instant::now() + grace, FIRST_PAUSE);
    let (mut asked, mut reported, mut seemed_over) = (BTreeSet::new(), String::new(), false);
    let mut search = Search {
        folder: folder.clone(),
        executor: history.executor,
        since_ticks: history.executor.map(|_| history.assigned_ticks),
        cgroup: history.cgroup.clone(),
        trusts_session: just_died,
        known: BTreeSet::from_iter(history.task),
        suspects: BTreeSet::new(),
    };
    loop {
        search = match tokio::task::spawn_blocking(|| search.again()).await {
            Ok(search) => search,
            // The worker is stopping, and the next one will look again.
            Err(_) => std::future::pending().await,
        };
        // Twice, because a process can fork and exit between two of the looks that make up one search.
        match (std::mem::replace(&mut seemed_over, search.is_over()), seemed_over) {
            (true, true) => break,
            (false, true) => continue,
            _ => {}
        }
        let now = Instant::now();
        if now >= deadline {
            if let Some(cgroup) = &search.cgroup {
                cgroup.kill();
            }
            for process in &search.known {
                process.signal(Signal::KILL);
            }
        } else {
            for process in search.known.iter().filter(|process| asked.insert(**process)) {
                process.ask_to_end();
            }
        }
        if (now >= deadline + UNKILLABLE_AFTER || !search.suspects.is_empty()) && search.note() != reported {
            reported = search.note();
            tracing::warn!("{}: {reported}", folder.key);
            let _ = news.send(News::Note(folder.key.clone(), reported.clone())).await;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
        tokio::time::sleep(if now < deadline { pause.min(deadline - now) } else { pause }).await;
        if now < deadline && Instant::now() >= deadline {
            pause = FIRST_PAUSE;
        }
    }
    if let Some(cgroup) = &search.cgroup {
        cgroup.remove();
    }
}
