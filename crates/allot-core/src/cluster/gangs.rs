//! Gangs: commands that are placed all at once or not at all, and that stop together.
//!
//! An attempt is as many executors in a row as the gang has members. A gang that waits holds nothing, so two can never
//! wait for each other. Rank 0 starts first, because only its worker can tell whether the gang's port is free.

use std::cmp::Reverse;

use super::lifecycle::MAX_ATTEMPTS;
use super::{Cluster, Effect, Goal};
use crate::application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost, Timestamp};
use crate::driven::Dismissal;
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::placement::best_fit;
use crate::resources::{Grant, Request};
use crate::sharing::ResourceVector;
use crate::workers::Presence;

/// What has broken up an attempt, if anything has: the rank, and what became of it. The others are only dismissed.
///
/// A loss comes first, because the others notice a dead machine and fail long before the master does.
pub(crate) fn breach(members: &[Executor]) -> Option<(usize, Exit)> {
    let ranked = || members.iter().enumerate();
    let loss = ranked().find_map(|(rank, member)| match (&member.state, member.dismissal) {
        (_, Some(Dismissal::WorkerLost)) => Some((rank, member.lost_with_its_worker())),
        (ExecutorState::Ended(exit @ Exit::Lost(_)), _) => Some((rank, exit.clone())),
        _ => None,
    });
    loss.or_else(|| {
        ranked().find_map(|(rank, member)| match (&member.state, member.dismissal) {
            (ExecutorState::Ended(exit), None) if *exit != Exit::Code(0) => Some((rank, exit.clone())),
            _ => None,
        })
    })
}

impl Application {
    /// The attempts of a gang, each in the order of its ranks.
    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = &[Executor]> {
        let size = if let Demand::Gang(_, size) = self.demand { size as usize } else { usize::MAX };
        self.executors.chunks_exact(size.max(1))
    }

    /// Whether the executor's command may be started. Only members of a gang have to wait, for rank 0.
    pub fn is_cleared_to_start(&self, index: u32) -> bool {
        let Demand::Gang(_, size) = self.demand else { return true };
        let first = &self.executors[(index - index % size) as usize].state;
        index.is_multiple_of(size) || matches!(first, ExecutorState::Running | ExecutorState::Ended(Exit::Code(0)))
    }

    fn may_gather_again(&self, cause: &Exit) -> bool {
        let count =
            |is_meant: fn(&Exit) -> bool| self.attempts().filter_map(breach).filter(|it| is_meant(&it.1)).count();
        match cause {
            _ if self.kill_requested => false,
            Exit::Cancelled => true,
            Exit::Lost(_) => {
                self.on_worker_lost == OnWorkerLost::Rerun && count(|it| matches!(it, Exit::Lost(_))) < MAX_ATTEMPTS
            }
            exit => exit.is_failure() && count(Exit::is_failure) <= self.retries as usize,
        }
    }
}

impl Cluster {
    /// As few workers as will do: the roomiest, and for the rest the tightest that holds it.
    fn place_gang(&self, request: &Request, size: u32) -> Option<Vec<(WorkerId, Grant)>> {
        let able = self.fleet.groups(request).filter(|equals| equals.availability().takes(request));
        let able: Vec<_> =
            able.map(|it| (self.fleet.known(it.first().1).ledger.times(request, size.into()), it)).collect();
        if able.iter().map(|(room, equals)| room * equals.count as u64).sum::<u64>() < size.into() {
            return None;
        }
        let mut groups: Vec<_> = able.iter().map(|(room, equals)| (*room, equals.iter().peekable())).collect();
        groups.sort_by_key(|(room, _)| Reverse(*room));
        let mut members = Vec::new();
        while let rest @ 1.. = u64::from(size) - members.len() as u64 {
            groups.retain_mut(|(_, workers)| workers.peek().is_some());
            let count = groups.first()?.0.min(rest);
            let enough = groups.iter_mut().take_while(|(room, _)| *room >= count);
            let worker = best_fit(enough.filter_map(|(_, workers)| workers.peek().copied()), request)?;
            groups.iter_mut().for_each(|(_, workers)| _ = workers.next_if(|(_, id)| **id == worker));
            let mut ledger = self.fleet.known(&worker).ledger.clone();
            for _ in 0..count {
                members.push((worker.clone(), ledger.allocate(request).ok()?));
            }
        }
        Some(members)
    }

    /// Returns whether there was room.
    pub(super) fn launch_gang(&mut self, now: Timestamp, id: &AppId, request: &Request, size: u32) -> bool {
        let Some(members) = self.place_gang(request, size) else { return false };
        let mut load = ResourceVector::default();
        members.iter().for_each(|(_, grant)| load.add(&grant.into()));
        let is_allowed = self.is_under_cap(&self.apps[id], &load);
        if is_allowed {
            self.change_with(id, |cluster, app| {
                members.into_iter().for_each(|(worker, grant)| _ = cluster.add_executor(now, app, worker, grant));
            });
        }
        is_allowed
    }

    /// If the executor is rank 0 of a gang, and has just been seen to have started, starts the others.
    pub(super) fn call_the_others(&mut self, id: &ExecutorId) {
        let app = &self.apps[&id.app];
        let Demand::Gang(_, size) = app.demand else { return };
        for index in (id.index + 1..id.index + size).filter(|_| id.index.is_multiple_of(size)) {
            let (member, executor) = (&app.executors[index as usize], ExecutorId { app: id.app.clone(), index });
            if member.state == ExecutorState::Launching && app.is_cleared_to_start(index) {
                self.outcome.effects.push(Effect { worker: member.worker.clone(), executor, goal: Goal::Run });
            }
        }
    }

    /// Stops the members if one has failed, and draws the conclusion once they are gone or out of reach.
    pub(super) fn tend_gang(&mut self, now: Timestamp, id: &AppId) {
        let app = &self.apps[id];
        let Demand::Gang(_, size) = app.demand else { return };
        if app.state == AppState::Waiting && !app.kill_requested {
            return;
        }
        self.change_with(id, |cluster, app| {
            if app.state == AppState::Waiting {
                return app.end(now, Exit::Cancelled);
            }
            let first = app.executors.len() - size as usize;
            let is_lost = |member: &Executor| cluster.fleet.availability(&member.worker).presence == Presence::Lost;
            let waits = app.on_worker_lost == OnWorkerLost::Wait && !app.kill_requested;
            let members = &mut app.executors[first..];
            for member in members.iter_mut().filter(|it| !waits && it.is_live() && is_lost(it)) {
                member.dismissal = Some(Dismissal::WorkerLost);
            }
            let cause = breach(members).map(|(_, exit)| exit);
            let are_gone = members.iter().all(|it| !it.is_live() || is_lost(it));
            let have_succeeded = members.iter().all(|it| it.state == ExecutorState::Ended(Exit::Code(0)));
            for index in
                (first..app.executors.len()).filter(|_| cause.is_some() || app.kill_requested).collect::<Vec<_>>()
            {
                if let Some(effect) = app.stop(index as u32) {
                    app.executors[index].dismissal.get_or_insert(Dismissal::Unwanted);
                    cluster.outcome.effects.push(effect);
                }
            }
            match cause {
                _ if !are_gone => {}
                Some(cause) if app.may_gather_again(&cause) => app.state = AppState::Waiting,
                Some(cause) => app.end(now, cause),
                None if app.kill_requested => app.end(now, Exit::Cancelled),
                None if have_succeeded => app.end(now, Exit::Code(0)),
                None => {}
            }
        });
    }
}
