//! A worker's process: it dials masters, and carries messages between its table and the link.

use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;
use allot_proto::v1::{Register, Stopping};
use allot_worker::simulation::{ExecutorTable, SeenEpoch};

use crate::network::Connection;
use crate::world::{Verdict, WORKER_TIMEOUT, World};

#[derive(Default)]
pub(crate) struct Worker {
    pub(crate) down_until: u64,
    pub(crate) paused_until: u64,
    pub(crate) cut_off_until: u64,
    pub(crate) disk_full_until: u64,
    pub(crate) table: Option<ExecutorTable>,
    /// Its connection, and whether the master has welcomed it there.
    link: Option<(u64, bool)>,
    /// Kept on its disk.
    obeyed: SeenEpoch,
}

impl World {
    fn leave_link(&mut self, worker: usize) {
        if let Some(connection) = self.workers[worker].link.take().and_then(|(id, _)| self.connections.get_mut(&id)) {
            connection.worker_has_left = true;
            if self.rng.bool() {
                connection.up.truncate(self.rng.usize(..=connection.up.len()));
            }
        }
    }

    pub(crate) fn crash_worker(&mut self, worker: usize, until: u64) {
        self.leave_link(worker);
        let own = &mut self.workers[worker];
        (own.table, own.down_until) = (None, until.max(own.down_until));
        self.machines[worker].lose_worker();
    }

    /// It reports what it knows and says that it stops, if it has a master to say that to.
    pub(crate) fn stop_worker(&mut self, worker: usize, until: u64) {
        if let Some((id, true)) = self.workers[worker].link
            && let Some(connection) = self.connections.get_mut(&id)
        {
            connection.up.push_back(Up::Stopping(Stopping {}));
        }
        self.crash_worker(worker, until);
    }

    /// What a machine sent before it went down does not outlast its start.
    pub(crate) fn reboot(&mut self, worker: usize, until: u64) {
        self.crash_worker(worker, until);
        for connection in self.connections.values_mut().filter(|it| it.worker == worker) {
            connection.reset();
        }
        self.machines[worker].reboot(&mut self.rng, &mut self.judge);
    }

    fn dial(&mut self, worker: usize, table: &mut ExecutorTable) {
        let master = self.rng.usize(..self.masters.len());
        if self.now < self.masters[master].down_until {
            return;
        }
        let SeenEpoch { cluster_id, epoch, generation } = self.workers[worker].obeyed.clone();
        self.count("dials");
        let (id, machine) = (self.tally["dials"], &self.machines[worker]);
        let register = Register {
            addresses: None,
            key: String::new(),
            worker_id: machine.id.to_string(),
            host: machine.id.to_string(),
            seat: machine.boot_id(),
            inventory: Some(table.inventory().into()),
            executors: table.begin_link(machine),
            attempt: id,
            generation,
            trouble: table.trouble().into(),
            devices: machine.reports.clone(),
            warnings: Vec::new(),
            cluster_id,
            epoch,
        };
        self.connections.insert(id, Connection::new(self.now, worker, master, Up::Register(register)));
        self.workers[worker].link = Some((id, false));
    }

    /// Returns what there is to send, or none if the link is over.
    fn read_link(&mut self, worker: usize, table: &mut ExecutorTable, id: u64) -> Option<(Vec<Up>, bool)> {
        let (is_passable, mut reports, mut has_news) = (self.is_passable(id), Vec::new(), false);
        for _ in 0..if is_passable { self.rng.u32(..6) } else { 0 } {
            let Some(message) = self.connections.get_mut(&id)?.next_down() else { break };
            self.trace(format_args!("worker {worker} hears on {id}: {message:?}"));
            has_news = true;
            let own = &mut self.workers[worker];
            match message {
                Down::Welcome(welcome) => {
                    own.obeyed.accept(&welcome.cluster_id, welcome.epoch, welcome.generation).ok()?;
                    own.link = Some((id, true));
                }
                Down::Desired(desired) => {
                    own.obeyed.accept(&desired.cluster_id, desired.epoch, desired.generation).ok()?;
                    reports.append(&mut table.reconcile(&mut self.machines[worker], desired));
                }
                Down::Heartbeat(_) | Down::RelayTicket(_) | Down::Uncordoned(_) | Down::Signal(_) => {}
            }
        }
        let connection = self.connections.get_mut(&id)?;
        let has_ended = connection.is_reset || (connection.master_has_left && connection.down.is_empty());
        if is_passable && self.now >= self.masters[connection.master].paused_until {
            connection.heard_at.1 = self.now;
        }
        let is_over = (is_passable && has_ended) || self.now - connection.heard_at.1 > WORKER_TIMEOUT / 2;
        (!is_over).then_some((reports, has_news))
    }

    pub(crate) fn step_worker(&mut self, worker: usize) -> Verdict<bool> {
        let Worker { down_until, paused_until, link, .. } = self.workers[worker];
        if self.now < down_until.max(paused_until) {
            return Ok(false);
        }
        let mut table = self.workers[worker].table.take().unwrap_or_else(|| self.machines[worker].recover());
        let mut has_news = true;
        self.machines[worker].is_full = self.now < self.workers[worker].disk_full_until;
        match link.map(|(id, _)| (id, self.read_link(worker, &mut table, id))) {
            None => {
                self.machines[worker].supervise(self.now, &mut table, &mut self.rng);
                self.dial(worker, &mut table);
            }
            Some((_, None)) => self.leave_link(worker),
            Some((id, Some((mut reports, heard)))) => {
                if self.workers[worker].link == Some((id, true)) {
                    reports.append(&mut self.machines[worker].supervise(self.now, &mut table, &mut self.rng));
                }
                has_news = heard || !reports.is_empty();
                self.judge.check_reports(&reports, &self.machines[worker])?;
                self.connections.entry(id).and_modify(|it| it.up.extend(reports));
            }
        }
        self.workers[worker].table = Some(table);
        Ok(has_news)
    }
}
