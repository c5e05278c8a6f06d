//! Sees the task's process tree through to its end: TERM, then KILL after the grace period, until no child is left.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use allot_core::Exit;

use futures_util::FutureExt;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, wait};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::os::process::{Process, trees};
use crate::os::signals;

/// What a command leaves behind gets this long to finish by itself, as the `tee` in `cmd > >(tee log)` needs to.
const LINGER: Duration = Duration::from_millis(500);
/// KILL is repeated, because a process can fork between being seen and being signalled.
const FIRST_KILL_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_KILL_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    Lingering,
    Terminating,
    Killing(Duration),
}

/// How a task ended.
pub(crate) struct Ending {
    pub(crate) exit: Exit,
    /// Whether its main process was still there when a stop was asked for.
    pub(crate) was_stopped: bool,
    /// Whether a stop or the time limit had to send KILL. What a task leaves behind when it ends by itself does not
    /// count.
    pub(crate) needed_kill: bool,
    /// For how long its main process ran.
    pub(crate) ran_for: Duration,
}

pub(crate) struct ProcessTree {
    grace: Duration,
    child_ended: unix::Signal,
    terminated: unix::Signal,
    asked: BTreeSet<Process>,
    /// How a task ends that is cut short by TERM to this process, if not as its main process does.
    pub(crate) when_terminated: Option<Exit>,
    /// Whether HUP goes with TERM, which an interactive shell ignores.
    pub(crate) hangs_up: bool,
}

fn descendants() -> BTreeSet<Process> {
    trees(|process| process.pid as u32 == std::process::id())
}

/// Sends KILL to every descendant that is not, or is not below, one of those to spare.
pub(crate) fn kill_all_but(is_spared: impl Fn(Process) -> bool) {
    // In this order, so that what a spared process starts in between is not taken for a stray.
    let (all, spared) = (descendants(), trees(is_spared));
    for process in all.difference(&spared) {
        process.signal(Signal::KILL);
    }
}

impl ProcessTree {
    /// Must come before the task starts, or its end could be missed.
    pub(crate) fn new(grace: Duration) -> io::Result<Self> {
        signals::reset_for_children()?;
        let (child_ended, terminated) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        Ok(Self { grace, child_ended, terminated, asked: BTreeSet::new(), when_terminated: None, hangs_up: false })
    }

    /// Sends TERM once to each process.
    fn ask_all_to_end(&mut self) {
        for process in descendants().into_iter().filter(|process| self.asked.insert(*process)) {
            process.ask_to_end();
            if self.hangs_up {
                process.signal(Signal::HUP);
            }
        }
    }

    /// Returns how the task's main process ended, once every other process has ended too.
    pub(crate) async fn run_to_end(
        &mut self,
        task: Pid,
        stop: &Notify,
        limit: Option<Duration>,
        mut main_ended: impl FnMut(&Exit),
    ) -> Ending {
        self.asked.clear();
        let (overdue_at, mut timed_out, mut was_stopped) =
            (limit.and_then(|it| Instant::now().checked_add(it)), None, false);
        let (mut exit, mut stage, mut deadline) = (None, Stage::Running, Instant::now());
        let mut is_terminated = false;
        let (started_at, mut ran_for, mut sent_kill) = (Instant::now(), Duration::ZERO, false);
        loop {
            let mut stopping = false;
            tokio::select! {
                _ = self.child_ended.recv() => {}
                _ = self.terminated.recv() => (stopping, is_terminated) = (true, is_terminated || stage == Stage::Running),
                () = stop.notified() => stopping = true,
                Some(()) = async { sleep_until(overdue_at?).await; Some(()) }, if stage == Stage::Running => {
                    (stopping, timed_out) = (true, limit);
                }
                () = sleep_until(deadline), if stage != Stage::Running => match stage {
                    Stage::Running | Stage::Lingering => stopping = true,
                    Stage::Terminating | Stage::Killing(_) => {
                        for process in descendants() {
                            process.signal(Signal::KILL);
                            sent_kill = true;
                        }
                        let pause = if let Stage::Killing(pause) = stage { pause * 2 } else { FIRST_KILL_PAUSE };
                        (stage, deadline) = (Stage::Killing(pause.min(LONGEST_KILL_PAUSE)), Instant::now() + pause);
                    }
                },
            }
            let had_exit = exit.is_some();
            let is_empty = reap(Some(task), &mut exit);
            if let Some(exit) = exit.as_mut().filter(|_| !had_exit) {
                if let Some(limit) = timed_out.filter(|_| stage != Stage::Running) {
                    *exit = Exit::TimedOut(limit);
                } else if let Some(lost) = &self.when_terminated
                    // A shutdown signals all processes together, so the task may be the first to react.
                    && (is_terminated || (stage == Stage::Running && self.terminated.recv().now_or_never().is_some()))
                {
                    *exit = lost.clone();
                }
                ran_for = started_at.elapsed();
                main_ended(exit);
            }
            was_stopped |= stopping && exit.is_none() && timed_out.is_none();
            match stage {
                _ if is_empty => {
                    let exit = exit.expect("the task is a child, and no child is left");
                    let needed_kill = sent_kill && (was_stopped || matches!(exit, Exit::TimedOut(_)));
                    return Ending { exit, was_stopped, needed_kill, ran_for };
                }
                Stage::Running | Stage::Lingering if stopping => {
                    self.ask_all_to_end();
                    (stage, deadline) = (Stage::Terminating, Instant::now() + self.grace);
                }
                Stage::Running if exit.is_some() => (stage, deadline) = (Stage::Lingering, Instant::now() + LINGER),
                // While the task lives, what it starts after TERM is its cleaning up. After that it is a leftover.
                Stage::Terminating if exit.is_some() => self.ask_all_to_end(),
                _ => {}
            }
        }
    }

    /// Collects children as they end, until this process is sent TERM. Safe to cancel.
    pub(crate) async fn reap_until_terminated(&mut self) {
        loop {
            tokio::select! {
                _ = self.child_ended.recv() => { reap(None, &mut None); }
                _ = self.terminated.recv() => return,
            }
        }
    }

    /// Waits for children that are about to exit, and kills what has not after a while. Returns when none is left.
    pub(crate) async fn clear(&mut self) {
        let mut pause = LINGER;
        while !reap(None, &mut None) {
            if tokio::time::timeout(pause, self.child_ended.recv()).await.is_err() {
                kill_all_but(|_| false);
                pause = (pause * 2).min(LONGEST_KILL_PAUSE);
            }
        }
    }
}

/// Collects every child that has ended. Returns whether none is left.
fn reap(task: Option<Pid>, exit: &mut Option<Exit>) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            // Once the task has been reaped, a later child may have its number.
            Ok(Some((pid, status))) if Some(pid) == task && exit.is_none() => {
                *exit = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return false,
            Err(error) => return error == Errno::CHILD,
        }
    }
}
