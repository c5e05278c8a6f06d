//! Sees the task's process tree through to its end: its stop signal or TERM, then KILL after the grace period, until
//! no child is left.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use allot_core::Exit;
use allot_proto::executor::v1::StopKind;
use futures_util::FutureExt;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::instructions::{Inbox, Instruction};
use super::stop_terms::StopTerms;
use crate::os::process::{Process, trees};

/// What a command leaves behind gets this long to finish by itself, as the `tee` in `cmd > >(tee log)` needs to.
const LINGER: Duration = Duration::from_millis(500);
/// KILL is repeated, because a process can fork between being seen and being signalled.
const FIRST_KILL_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_KILL_PAUSE: Duration = Duration::from_secs(5);
/// A container's runtime gets KILL only once the pause has grown to this, since it has the container to remove.
const RUNTIME_KILL_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    Lingering,
    /// Its main process alone has been asked to end.
    Saving,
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
    /// Whether it counts as timed out because it ended after the signal that came ahead of its limit.
    pub(crate) ended_on_warning: bool,
    /// For how long its main process ran.
    pub(crate) ran_for: Duration,
}

/// One task on its way to its end.
struct Run {
    task: Pid,
    terms: StopTerms,
    started_at: Instant,
    stage: Stage,
    /// When the stage is over, unless that is `Running`.
    deadline: Instant,
    /// How its main process has ended, if it has.
    exit: Option<Exit>,
    /// Whether it has had its stop signal ahead of its time limit.
    is_warned: bool,
    /// The limit of which it was last warned. It may be saving even if that has been extended since.
    warned_of: Option<Duration>,
    has_timed_out: bool,
    was_stopped: bool,
    sent_kill: bool,
}

impl Run {
    fn time_at(&self, since_start: Option<Duration>) -> Option<Instant> {
        self.started_at.checked_add(since_start?)
    }

    fn next_alarm(&self) -> Option<Instant> {
        match self.stage {
            Stage::Running => {
                self.time_at(self.terms.warning_time().filter(|_| !self.is_warned).or(self.terms.time_limit))
            }
            _ => Some(self.deadline),
        }
    }

    /// The processes in its container, while its runtime lives. A runtime that got a signal would pass it on a second
    /// time, or die of it.
    fn contained(&self) -> BTreeSet<Process> {
        let mut all = if self.terms.is_contained && self.exit.is_none() { descendants() } else { BTreeSet::new() };
        all.retain(|process| process.is_in_container());
        all
    }

    /// Those that a stop is meant for.
    fn processes(&self) -> BTreeSet<Process> {
        Some(self.contained()).filter(|contained| !contained.is_empty()).unwrap_or_else(descendants)
    }

    fn signal_main(&self, signal: Signal) {
        if let Some(first) = self.contained().into_iter().min_by_key(|process| (process.start_ticks, process.pid)) {
            first.signal(signal);
        } else if self.exit.is_none() {
            // Until it is reaped, no other process can have its number.
            let _ = kill_process(self.task, signal);
        }
    }

    /// A stopped process acts on it only once it is continued.
    fn send_stop_signal(&self) {
        if let Some(signal) = self.terms.signal {
            self.signal_main(signal);
            self.signal_main(Signal::CONT);
        }
    }

    /// A program that has saved its state and goes on is warned again before the new limit.
    fn set_time_limit(&mut self, limit: Option<Duration>) {
        if self.stage == Stage::Running {
            self.terms.time_limit = limit;
            self.is_warned &= self.time_at(self.terms.warning_time()).is_some_and(|time| time <= Instant::now());
        }
    }

    fn kill_all(&mut self) {
        let pause = if let Stage::Killing(pause) = self.stage { pause * 2 } else { FIRST_KILL_PAUSE };
        let spares_runtime = self.terms.is_contained && self.exit.is_none() && pause < RUNTIME_KILL_PAUSE;
        for process in if spares_runtime { self.contained() } else { descendants() } {
            process.signal(Signal::KILL);
            self.sent_kill = true;
        }
        (self.stage, self.deadline) = (Stage::Killing(pause.min(LONGEST_KILL_PAUSE)), Instant::now() + pause);
    }

    /// Returns the stop that is due, if one is.
    fn on_alarm(&mut self) -> Option<StopKind> {
        match self.stage {
            Stage::Running if self.terms.warning_time().is_some() && !self.is_warned => {
                (self.is_warned, self.warned_of) = (true, self.terms.time_limit);
                self.send_stop_signal();
                None
            }
            Stage::Running => {
                self.has_timed_out = true;
                Some(if self.is_warned { StopKind::Term } else { StopKind::Graceful })
            }
            Stage::Lingering => Some(StopKind::Term),
            Stage::Saving | Stage::Terminating | Stage::Killing(_) => {
                self.kill_all();
                None
            }
        }
    }

    /// The limit of which it has been warned, unless it has outlived that and its grace period.
    fn pending_warning(&self) -> Option<Duration> {
        self.warned_of
            .filter(|limit| self.is_warned || self.started_at.elapsed() < limit.saturating_add(self.terms.grace))
    }

    /// A program that saves its state when it is warned, and then exits with 0, has not finished its work.
    fn timed_out(&self) -> Option<Exit> {
        match self.stage {
            // It ended by itself just as its time was up.
            Stage::Running if self.has_timed_out && !self.is_warned => None,
            _ if self.has_timed_out => self.terms.time_limit.map(Exit::TimedOut),
            _ => self.pending_warning().filter(|_| !self.was_stopped).map(Exit::TimedOut),
        }
    }
}

pub(crate) struct ProcessTree {
    /// The worker's own, for what a task leaves behind and for a machine that shuts down.
    grace: Duration,
    child_ended: unix::Signal,
    terminated: unix::Signal,
    asked: BTreeSet<Process>,
    /// How a task ends that is cut short by TERM to this process, if not as its main process does.
    pub(crate) when_terminated: Option<Exit>,
    /// Whether HUP goes with TERM, which an interactive shell ignores.
    pub(crate) hangs_up: bool,
}

pub(super) fn descendants() -> BTreeSet<Process> {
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
        let (child_ended, terminated) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        Ok(Self { grace, child_ended, terminated, asked: BTreeSet::new(), when_terminated: None, hangs_up: false })
    }

    /// Sends TERM once to each process.
    fn ask_all_to_end(&mut self, run: &Run) {
        for process in run.processes().into_iter().filter(|process| self.asked.insert(*process)) {
            process.ask_to_end();
            if self.hangs_up {
                process.signal(Signal::HUP);
            }
        }
    }

    /// A later stop can only hasten an earlier one.
    fn begin_stop(&mut self, run: &mut Run, kind: StopKind, grace: Duration) {
        let (deadline, is_graceful) = (Instant::now() + grace, kind != StopKind::Term && run.terms.signal.is_some());
        match run.stage {
            Stage::Running if is_graceful && kind == StopKind::TimeLimit => {
                // It was promised until its time limit for saving, and may be doing that already.
                let promised = run.time_at(run.pending_warning()).unwrap_or_else(|| {
                    run.send_stop_signal();
                    Instant::now() + run.terms.lead
                });
                (run.stage, run.deadline) = (Stage::Saving, deadline.max(promised));
            }
            Stage::Running if is_graceful => {
                run.send_stop_signal();
                (run.stage, run.deadline) = (Stage::Saving, deadline);
            }
            Stage::Running | Stage::Lingering => {
                self.ask_all_to_end(run);
                (run.stage, run.deadline) = (Stage::Terminating, deadline);
            }
            Stage::Saving if is_graceful => {}
            Stage::Saving | Stage::Terminating => {
                if run.stage == Stage::Saving {
                    self.ask_all_to_end(run);
                }
                (run.stage, run.deadline) = (Stage::Terminating, run.deadline.min(deadline));
            }
            Stage::Killing(_) => {}
        }
    }

    /// Returns how the task's main process ended, once every other process has ended too.
    pub(crate) async fn run_to_end(
        &mut self,
        task: Pid,
        instructions: &Inbox<Instruction>,
        terms: StopTerms,
        mut main_ended: impl FnMut(&Exit),
    ) -> Ending {
        self.asked.clear();
        let started_at = Instant::now();
        let mut run = Run {
            task,
            terms,
            started_at,
            stage: Stage::Running,
            deadline: started_at,
            exit: None,
            is_warned: false,
            warned_of: None,
            has_timed_out: false,
            was_stopped: false,
            sent_kill: false,
        };
        let (mut is_terminated, mut ran_for) = (false, Duration::ZERO);
        loop {
            let (mut stop, mut grace, alarm) = (None, terms.grace, run.next_alarm());
            tokio::select! {
                _ = self.child_ended.recv() => {}
                _ = self.terminated.recv() => {
                    is_terminated |= run.stage == Stage::Running;
                    (stop, grace) = (Some(StopKind::Term), self.grace);
                }
                instruction = instructions.next() => match instruction {
                    Instruction::Stop(kind) => stop = Some(kind),
                    Instruction::Signal(number) => {
                        if let Some(signal) = Signal::from_named_raw(number) {
                            run.signal_main(signal);
                        }
                    }
                    Instruction::TimeLimit(limit) => run.set_time_limit(limit),
                },
                Some(()) = async { sleep_until(alarm?).await; Some(()) } => stop = run.on_alarm(),
            }
            let had_exit = run.exit.is_some();
            let is_empty = reap(Some(task), &mut run.exit);
            if let Some(exit) = run.exit.clone().filter(|_| !had_exit) {
                let exit = match (run.timed_out(), &self.when_terminated) {
                    (Some(timed_out), _) if !is_terminated => timed_out,
                    (_, Some(lost)) if is_terminated => lost.clone(),
                    // A shutdown signals all processes together, so the task may be the first to react.
                    (_, Some(lost))
                        if run.stage == Stage::Running && self.terminated.recv().now_or_never().is_some() =>
                    {
                        lost.clone()
                    }
                    _ => exit,
                };
                ran_for = started_at.elapsed();
                main_ended(run.exit.insert(exit));
            }
            run.was_stopped |= stop.is_some() && run.exit.is_none() && !run.has_timed_out;
            match (run.stage, stop, &run.exit) {
                (_, _, exit) if is_empty => {
                    let exit = exit.clone().expect("the task is a child, and no child is left");
                    let needed_kill = run.sent_kill && (run.was_stopped || matches!(exit, Exit::TimedOut(_)));
                    let ended_on_warning = matches!(exit, Exit::TimedOut(_)) && !run.has_timed_out;
                    return Ending { exit, was_stopped: run.was_stopped, needed_kill, ended_on_warning, ran_for };
                }
                (Stage::Running, None, Some(_)) => {
                    (run.stage, run.deadline) = (Stage::Lingering, Instant::now() + LINGER)
                }
                // While the task lives, what it starts after TERM is its cleaning up. After that it is a leftover.
                (Stage::Terminating, _, Some(_)) => self.ask_all_to_end(&run),
                (Stage::Saving, _, Some(_)) => self.begin_stop(&mut run, StopKind::Term, grace),
                (_, Some(_), Some(_)) => self.begin_stop(&mut run, StopKind::Term, self.grace),
                (_, Some(kind), None) => self.begin_stop(&mut run, kind, grace),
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
