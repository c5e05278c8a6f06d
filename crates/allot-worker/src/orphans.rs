//! Ends what is left of an executor whose own process was killed, so that its devices can be given out again.
//!
//! Its processes have a new parent by now, so they are known by what they carry: the task's recorded identity, the
//! inherited lock, the marker in their environment, the executor's session, or descent from one that has any of these.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::executor::MARKER;
use crate::folder::{ALIVE, Folder};
use crate::journal::History;
use crate::processes::{Process, trees};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

fn has_marker(process: Process, marker: &str) -> bool {
    let environment = fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|variable| variable == marker.as_bytes())
}

/// Merely having the file open, as a backup program might, does not count.
fn holds_lock(process: Process, lock: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
    descriptors.filter(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == lock)).any(|fd| {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", process.pid, fd.file_name().display()));
        info.is_ok_and(|info| info.contains("\nlock:"))
    })
}

pub(crate) fn is_locked(folder: &Folder) -> bool {
    match File::open(folder.live.join(ALIVE)) {
        Ok(lock) => lock.try_lock().is_err(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Returns only when no process is left. One that will not die keeps its devices out of use.
///
/// A session's number can be given out again once the session is empty. So it is trusted only if the executor
/// `just_died`, or while a process that is ours by another sign is still in it.
pub(crate) async fn sweep(folder: &Folder, history: &History, just_died: bool, grace: Duration) {
    let (deadline, mut pause, mut warned) = (Instant::now() + grace, FIRST_PAUSE, false);
    let (mut known, mut asked) = (BTreeSet::from_iter(history.task), BTreeSet::new());
    let (leader, mut trusts_session) = (history.executor, just_died);
    loop {
        let (marker, lock) = (format!("{MARKER}={}", folder.key), folder.live.join(ALIVE));
        let search = move || {
            let in_session = |process: Process| leader.is_some_and(|leader| process.is_in_session_of(leader));
            let marked = trees(|it| known.contains(&it) || has_marker(it, &marker) || holds_lock(it, &lock));
            match trusts_session || marked.iter().any(|process| in_session(*process)) {
                true => trees(|process| marked.contains(&process) || in_session(process)),
                false => marked,
            }
        };
        trusts_session = false;
        known = match tokio::task::spawn_blocking(search).await {
            Ok(found) => found,
            // The worker is stopping, and the next one will look again.
            Err(_) => std::future::pending().await,
        };
        if known.is_empty() && !is_locked(folder) {
            return;
        }
        let now = Instant::now();
        for process in &known {
            if now >= deadline {
                process.signal(Signal::KILL);
            } else if asked.insert(*process) {
                process.ask_to_end();
            }
        }
        if now >= deadline + 5 * LONGEST_PAUSE && !std::mem::replace(&mut warned, true) {
            let pids: Vec<_> = known.iter().map(|process| process.pid).collect();
            tracing::warn!("processes of {} will not die (visible: {pids:?}); its devices stay out of use", folder.key);
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
        tokio::time::sleep(if now < deadline { pause.min(deadline - now) } else { pause }).await;
        if now < deadline && Instant::now() >= deadline {
            pause = FIRST_PAUSE;
        }
    }
}
