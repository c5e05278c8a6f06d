//! A master's process: it stands by or leads, and takes what has arrived in batches.

use std::time::Duration;

use allot_core::{Moment, Timestamp};
use allot_master::StoreError;
use allot_master::simulation::Leader;
use allot_proto::v1::link_request::Message as Up;

use crate::world::{CALM, Verdict, WORKER_TIMEOUT, World};

#[derive(Default)]
pub(crate) struct Master {
    pub(crate) down_until: u64,
    pub(crate) paused_until: u64,
    pub(crate) cut_off_until: u64,
    pub(crate) no_store_until: u64,
    pub(crate) leader: Option<Leader>,
    fence: i64,
    /// When its engine has something to do although nothing arrives.
    due_at: Option<u64>,
}

impl World {
    /// Each master's time of day is a little off.
    fn moment(&self, master: usize) -> Moment {
        Moment {
            wall: Timestamp(1_700_000_000_000 + self.now + 700 * master as u64),
            awake: Duration::from_millis(self.now),
        }
    }

    pub(crate) fn is_passable(&self, id: u64) -> bool {
        let connection = &self.connections[&id];
        let (master, worker) = (&self.masters[connection.master], &self.workers[connection.worker]);
        self.now >= connection.stalled_until.max(master.cut_off_until).max(worker.cut_off_until)
    }

    fn step_down(&mut self, master: usize) {
        self.trace(format_args!("master {master} steps down"));
        self.masters[master].leader = None;
        self.judge.leader.take_if(|leader| *leader == master);
        // A registration that has yet to arrive may find the master leading again.
        for it in self.connections.values_mut().filter(|it| it.master == master) {
            it.flush();
        }
    }

    pub(crate) fn crash_master(&mut self, master: usize, until: u64) {
        self.step_down(master);
        self.masters[master].down_until = until;
        for connection in self.connections.values_mut().filter(|it| it.master == master) {
            connection.down.truncate(self.rng.usize(..=connection.down.len()));
            connection.master_has_left = true;
        }
    }

    fn fail(&mut self, master: usize, error: &StoreError) -> Verdict {
        self.trace(format_args!("master {master} cannot commit: {error}"));
        if matches!(error, StoreError::Damaged(..) | StoreError::TooNew(_)) {
            return Err(format!("the store does not open: {error}"));
        } else if self.store.take_crash(master) {
            self.crash_master(master, self.now + self.rng.clone().u64(..500));
            return Ok(());
        }
        match self.masters[master].leader.as_mut().map(Leader::reload) {
            Some(Err(error @ StoreError::Damaged(..))) => return Err(format!("the store does not open: {error}")),
            Some(Ok(())) => {
                self.count("reloads");
                for it in self.connections.values_mut() {
                    it.flush();
                }
            }
            _ => self.step_down(master),
        }
        Ok(())
    }

    fn take_over(&mut self, master: usize) -> Verdict<bool> {
        let Some((store, fence)) = self.store.seize(self.now, master) else { return Ok(false) };
        match Leader::start(store, &self.archive, &self.settings, self.moment(master)) {
            Ok(leader) => {
                self.trace(format_args!("master {master} leads"));
                self.count("terms");
                let own = &mut self.masters[master];
                (own.leader, own.fence, own.due_at, self.judge.leader) = (Some(leader), fence, Some(0), Some(master));
                self.check_records()?;
            }
            Err(error) => self.fail(master, &error)?,
        }
        Ok(true)
    }

    /// Gives the engine some of what has come on one connection. Returns whether there was anything.
    fn listen(&mut self, leader: &mut Leader, id: u64) -> bool {
        let (is_passable, mut has_news) = (self.is_passable(id), false);
        for _ in 0..if is_passable { self.rng.u32(..6) } else { 0 } {
            let Some(message) = self.connections.get_mut(&id).and_then(|it| it.next_up()) else { break };
            self.trace(format_args!("master {} hears on {id}: {message:?}", self.connections[&id].master));
            let connection = self.connections.get_mut(&id).expect("it was just read");
            has_news = true;
            match (&connection.link, message) {
                (Some((link, _)), message) => leader.hear(link, message),
                (None, Up::Register(register)) => {
                    connection.link = leader.register(register);
                    if connection.link.is_none() {
                        connection.master_has_left = true;
                        self.count("registrations refused");
                        return true;
                    }
                }
                (None, _) => {}
            }
        }
        let connection = self.connections.get_mut(&id).expect("the caller found it");
        let has_ended = connection.is_reset || (connection.worker_has_left && connection.up.is_empty());
        if is_passable && !has_ended && self.now >= self.workers[connection.worker].paused_until {
            connection.heard_at.0 = self.now;
        }
        let silent_for = self.now - connection.heard_at.0;
        if let Some((link, _)) =
            connection.link.as_ref().filter(|_| (is_passable && has_ended) || silent_for > WORKER_TIMEOUT)
        {
            leader.hang_up(link, Duration::from_millis(silent_for));
            (connection.master_has_left, has_news) = (true, true);
        }
        connection.master_has_left |= is_passable && has_ended;
        has_news
    }

    pub(crate) fn step_master(&mut self, master: usize) -> Verdict<bool> {
        let Master { down_until, paused_until, no_store_until, fence, due_at, .. } = self.masters[master];
        if self.now < down_until.max(paused_until) {
            return Ok(false);
        }
        // When time runs fast, the leader has still had its turns to renew.
        if let Some(leader) = self.judge.leader.filter(|_| self.now > CALM) {
            self.store.renew(self.now, leader, self.masters[leader].fence);
        }
        self.connections.retain(|_, it| !(it.master_has_left && it.worker_has_left));
        self.store.prepare(self.now, master, self.now < no_store_until, self.rng.u32(..40) == 0);
        let open = self.connections.iter().filter(|(_, it)| it.master == master && !it.master_has_left);
        let open: Vec<_> = open.map(|(id, _)| *id).collect();
        let Some(mut leader) = self.masters[master].leader.take() else {
            for id in open.into_iter().filter(|id| self.is_passable(*id)).collect::<Vec<_>>() {
                self.connections.entry(id).and_modify(|it| it.master_has_left = true);
            }
            return self.take_over(master);
        };
        // One that has been replaced goes on for a good while before it notices.
        if !self.store.renew(self.now, master, fence) && self.rng.u32(..60) == 0 {
            drop(leader);
            self.step_down(master);
            return Ok(true);
        }
        leader.set_time(self.moment(master));
        let heard = open.iter().filter(|id| self.listen(&mut leader, **id)).count();
        let asked = self.ask(&mut leader);
        if heard == 0 && asked.is_empty() && due_at.is_none_or(|due_at| self.now < due_at) {
            self.masters[master].leader = Some(leader);
            return Ok(false);
        }
        let settled = leader.settle();
        if settled.is_ok() && self.rng.u32(..10) == 0 {
            leader.archive(self.rng.u32(..4) > 0)?;
        }
        let due_at = leader.next_wait().map(|wait| self.now + wait.as_millis() as u64).filter(|_| settled.is_ok());
        (self.masters[master].leader, self.masters[master].due_at) =
            (Some(leader), due_at.or(settled.is_err().then_some(0)));
        // Whatever the engine has said goes out, whether or not its commit went through.
        for it in self.connections.values_mut() {
            it.flush();
        }
        match settled {
            Ok(()) => self.answer(master, asked)?,
            Err(error) => self.fail(master, &error)?,
        }
        self.check_records().map(|()| true)
    }
}
