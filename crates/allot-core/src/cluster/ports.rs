//! Which TCP ports new executors get.

use std::collections::BTreeSet;

use super::Cluster;
use crate::workload::Purpose;
use crate::{AppId, Executor};

/// A prime, by which neighbouring milliseconds give distant ports.
const SCATTER: usize = 7919;

/// How many ports an executor must have, and how many it could use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PortNeed {
    pub(crate) least: usize,
    pub(crate) most: usize,
}

impl PortNeed {
    pub(crate) fn exactly(count: usize) -> Self {
        Self { least: count, most: count }
    }
}

impl Cluster {
    /// Ports are handed out in rotation, so that one which has just been closed, or on which a stranger listens, does
    /// not come up again soon. Where the range has run out, an executor gets port 0 and its worker hands it back.
    pub(super) fn grant_ports(&mut self, id: &AppId, executors: &mut [Executor], purpose: &Purpose) {
        let (first, size) = (*self.policy.ports.start(), self.policy.ports.len());
        // Two clusters on one machine, or two runs of a master, begin at different places.
        let mut position = self.next_port.unwrap_or(self.now.wall.0 as usize % size * SCATTER);
        let mut granted = BTreeSet::new();
        for (rank, executor) in executors.iter_mut().enumerate() {
            let need = self.apps[id].port_need(rank, purpose);
            let (ledger, ports) = (&self.workers.known(&executor.worker).ledger, &mut executor.grant.ports);
            for _ in 0..size {
                if ports.len() == need.most {
                    break;
                }
                position = (position + 1) % size;
                let port = first + position as u16;
                if !ledger.holds_port(port) && granted.insert((executor.worker.clone(), port)) {
                    ports.push(port);
                }
            }
            ports.resize(ports.len().max(need.least), 0);
        }
        self.next_port = Some(position);
    }
}
