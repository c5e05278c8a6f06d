//! An executor's process, its files, and the processes of its work.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use allot_core::{Exit, Grant};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{Began, SlotResult, call};
use allot_proto::v1::{self, Command, ExecutorName};
use allot_worker::simulation::{History, TaskDispatcher};
use fastrand::Rng;

use super::Machine;
use crate::bad_machine::Defect;
use crate::judge::{Judge, RunId, RunResult, Start};
use crate::users::{FOR_EVER, IN_A_GANG, STEADY};
use crate::world::Verdict;

/// A task with all its descendants.
pub(crate) struct Process {
    pub(crate) grant: Grant,
    run: RunId,
    ends_at: u64,
    exit: Exit,
    was_stopped: bool,
}

/// What an executor finds on its machine.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) now: u64,
    pub(super) boots: u32,
    pub(super) defect: Option<Defect>,
}

impl Process {
    fn new(
        Conditions { now, defect, .. }: Conditions,
        rng: &mut Rng,
        command: &Command,
        grant: Grant,
        run: RunId,
    ) -> Self {
        let (takes, fails) = match command.argv[0].as_str() {
            _ if defect == Some(Defect::FailsAtOnce) => (0, true),
            FOR_EVER => (u64::MAX, false),
            STEADY => (rng.u64(300..900), false),
            _ => {
                let longest = [10, 100, 1500][rng.usize(..3)];
                (rng.u64(..longest), rng.u32(..12) == 0)
            }
        };
        Self { grant, run, ends_at: now.saturating_add(takes), exit: Exit::Code(fails.into()), was_stopped: false }
    }

    /// It takes its time.
    fn stop(&mut self, now: u64, rng: &mut Rng) {
        let ends_at = now + rng.u64(..300);
        if !self.was_stopped && ends_at < self.ends_at {
            (self.ends_at, self.exit, self.was_stopped) = (ends_at, Exit::Signal(15), true);
        }
    }
}

enum Body {
    Starting(Option<Box<Command>>),
    Single(Option<Exit>),
    Tasks(Box<TaskDispatcher>),
    Gone,
}

pub(crate) struct Executor {
    pub(crate) name: ExecutorName,
    pub(crate) grant: Grant,
    attempt: u32,
    body: Body,
    journal: Vec<Event>,
    pub(crate) results: Vec<v1::TaskReport>,
    /// By task.
    pub(crate) processes: BTreeMap<u32, Process>,
    /// What the worker has yet to pass on. A stop overtakes the rest.
    calls: (VecDeque<call::Kind>, bool),
}

fn note_kept(journal: &mut Vec<Event>) -> impl FnOnce(&Grant) -> io::Result<()> {
    |kept| {
        journal.push(Event::Kept(kept.into()));
        Ok(())
    }
}

impl Executor {
    pub(super) fn new(name: ExecutorName, grant: Grant, command: Option<Command>, attempt: u32) -> Self {
        let (body, calls) = (Body::Starting(command.map(Box::new)), Default::default());
        Self { name, grant, attempt, body, journal: Vec::new(), results: Vec::new(), processes: BTreeMap::new(), calls }
    }

    pub(super) fn is_alive(&self) -> bool {
        !matches!(self.body, Body::Gone) || !self.processes.is_empty()
    }

    pub(super) fn history(&self) -> History {
        let mut history = History::default();
        for event in self.journal.iter() {
            history.add(event.clone());
        }
        history
    }

    pub(super) fn tell(&mut self, call: call::Kind) {
        match call {
            call::Kind::Order(_) | call::Kind::Retire(_) => self.calls.0.push_back(call),
            call::Kind::Stop(_) => self.calls.1 = true,
            _ => {}
        }
    }

    pub(super) fn lose_calls(&mut self) {
        self.calls = Default::default();
    }

    /// Its files are not synced, so each loses any part of its end.
    pub(super) fn lose_power(&mut self, rng: &mut Rng, judge: &mut Judge) {
        judge.note_loss(&self.name.app_id, self.name.index);
        for process in std::mem::take(&mut self.processes).values() {
            judge.end(&process.run, RunResult::Interrupted);
        }
        self.body = Body::Gone;
        if rng.bool() {
            judge.note_lost_files(&self.name);
            self.journal.truncate(rng.usize(..=self.journal.len()));
            self.results.truncate(rng.usize(..=self.results.len()));
        }
    }

    /// Its work goes on until someone ends it.
    pub(super) fn kill(&mut self, judge: &mut Judge) {
        judge.note_crash(&self.name);
        for process in self.processes.values_mut() {
            (process.ends_at, process.was_stopped) = (u64::MAX, false);
        }
        self.body = Body::Gone;
    }

    /// What the slot process leaves is killed, and may take a while to die.
    pub(super) fn kill_slot_process(&mut self, judge: &mut Judge) {
        if let (Body::Tasks(dispatcher), Some((task, process))) = (&mut self.body, self.processes.iter().next()) {
            judge.end(&process.run, RunResult::Interrupted);
            judge.note_crash(&self.name);
            dispatcher.lose_slot(*task, std::time::Duration::ZERO);
        }
    }

    fn finish(&mut self, exit: Exit) {
        self.journal.extend([Event::TaskEnded(exit.into()), Event::Emptied(true)]);
        self.body = Body::Gone;
    }

    /// How it ended, once a supervisor can tell. What a killed one has left is swept up first.
    pub(super) fn investigate(&mut self, now: u64, boots: u32, rng: &mut Rng) -> Option<Exit> {
        if !matches!(self.body, Body::Gone) {
            return None;
        }
        for process in self.processes.values_mut() {
            process.stop(now, rng);
        }
        if !self.is_alive() && self.history().result(&boots.to_string()).is_none() {
            self.finish(Exit::Failed("its executor process died".into()));
        }
        self.history().result(&boots.to_string())
    }

    fn begin(&mut self, conditions: Conditions, rng: &mut Rng, judge: &mut Judge) -> Verdict {
        let Body::Starting(command) = std::mem::replace(&mut self.body, Body::Single(None)) else { return Ok(()) };
        self.journal.push(Event::Began(Began { boot_id: conditions.boots.to_string(), ..Began::default() }));
        let Some(command) = command else {
            self.body = Body::Tasks(Box::new(TaskDispatcher::new("w", self.grant.clone(), Machine::inventory(0))));
            return Ok(());
        };
        if conditions.defect == Some(Defect::CannotStart) {
            self.body = Body::Single(Some(Exit::NotStarted("no such program".into())));
            return Ok(());
        } else if command.argv == [IN_A_GANG] {
            judge.gather(&self.name, command.gang.as_ref().ok_or("a member is not told of its gang")?)?;
        }
        let (task, gang_size) = match &command.gang {
            Some(member) => (member.rank, member.size),
            None => (if command.argv == [FOR_EVER] { self.name.index } else { 0 }, 1),
        };
        let run = judge.start(&self.name, Start { task: (0, task), attempt: self.attempt, gang_size })?;
        self.processes.insert(0, Process::new(conditions, rng, &command, self.grant.clone(), run));
        Ok(())
    }

    pub(super) fn step(&mut self, conditions: Conditions, rng: &mut Rng, judge: &mut Judge) -> Verdict<bool> {
        let now = conditions.now;
        if matches!(self.body, Body::Starting(_)) {
            return self.begin(conditions, rng, judge).map(|()| true);
        }
        let due = self.processes.iter().find(|(_, process)| process.ends_at <= now).map(|(task, _)| *task);
        let ended = due.and_then(|task| self.processes.remove_entry(&task));
        if let Some((_, process)) = &ended {
            judge.end(
                &process.run,
                match process.exit {
                    Exit::Code(0) => RunResult::Succeeded,
                    Exit::Code(_) => RunResult::Failed,
                    _ => RunResult::Interrupted,
                },
            );
        }
        let stops = !matches!(self.body, Body::Gone) && rng.bool() && std::mem::take(&mut self.calls.1);
        if stops {
            self.processes.values().try_for_each(|process| judge.stop(&process.run))?;
            for process in self.processes.values_mut() {
                process.stop(now, rng);
            }
        }
        let order = self.calls.0.pop_front();
        let (has_news, written) = (ended.is_some() || stops || order.is_some(), self.results.len());
        let result = match &mut self.body {
            Body::Starting(_) | Body::Gone => None,
            Body::Single(exit) => {
                *exit = exit.take().or(ended.map(|(_, process)| process.exit));
                exit.clone()
            }
            Body::Tasks(dispatcher) => {
                match order {
                    Some(call::Kind::Order(order)) => dispatcher.apply_order(order, note_kept(&mut self.journal)),
                    Some(_) => dispatcher.retire(),
                    None => {}
                }
                for task in dispatcher.take_killed() {
                    if let Some(process) = self.processes.get_mut(&task) {
                        judge.stop(&process.run)?;
                        process.stop(now, rng);
                    }
                }
                if stops {
                    dispatcher.stop(Exit::Code(0));
                }
                if let Some((task, Process { exit, was_stopped, .. })) = ended {
                    dispatcher
                        .conclude(task, SlotResult { exit: Some(exit.into()), was_stopped, ..SlotResult::default() });
                }
                while let Some(next) = dispatcher.next_task() {
                    let grant = next.grant.unwrap_or_default().try_into().map_err(|_| "a task has a bad grant")?;
                    if conditions.defect == Some(Defect::CannotStart) {
                        let exit = Some(Exit::NotStarted("no such program".into()).into());
                        dispatcher
                            .conclude(next.task, SlotResult { exit, affects_all_tasks: true, ..SlotResult::default() });
                        continue;
                    }
                    let (stage, command) =
                        (dispatcher.stage().stage, dispatcher.stage().command.clone().unwrap_or_default());
                    let run = judge
                        .start(&self.name, Start { task: (stage, next.task), attempt: next.attempt, gang_size: 1 })?;
                    if self.processes.insert(next.task, Process::new(conditions, rng, &command, grant, run)).is_some() {
                        return Err(format!("task {} runs twice at once in {:?}", next.task, self.name));
                    }
                }
                dispatcher.release_idle(note_kept(&mut self.journal));
                dispatcher.write_report(0, |news| {
                    self.results.push(news.into());
                    Ok(())
                });
                dispatcher.result()
            }
        };
        let result = result.filter(|_| self.processes.is_empty());
        let has_news = has_news || result.is_some() || written < self.results.len();
        if let Some(exit) = result {
            self.finish(exit);
        }
        Ok(has_news)
    }
}
