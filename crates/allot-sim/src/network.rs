//! A link between a worker and a master. As over TCP, messages keep their order. They may be late by any time, come
//! twice, or be lost with the connection, and each end learns of that by itself.

use std::collections::VecDeque;

use allot_master::simulation::{Downlink, LinkId};
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;

pub(crate) struct Connection {
    pub(crate) worker: usize,
    pub(crate) master: usize,
    pub(crate) up: VecDeque<Up>,
    pub(crate) down: VecDeque<Down>,
    pub(crate) stalled_until: u64,
    /// How many of the next messages come twice.
    pub(crate) repeats: u32,
    pub(crate) is_reset: bool,
    pub(crate) worker_has_left: bool,
    pub(crate) master_has_left: bool,
    /// Set once the master has the registration.
    pub(crate) link: Option<(LinkId, Downlink)>,
    /// When a heartbeat last reached the master, and the worker.
    pub(crate) heard_at: (u64, u64),
}

fn take<T: Clone>(queue: &mut VecDeque<T>, repeats: &mut u32) -> Option<T> {
    let comes_again = *repeats % 2 == 1;
    let message = if comes_again { queue.front().cloned() } else { queue.pop_front() }?;
    *repeats = repeats.saturating_sub(1);
    Some(message)
}

impl Connection {
    pub(crate) fn new(now: u64, worker: usize, master: usize, first: Up) -> Self {
        Self {
            worker,
            master,
            up: [first].into(),
            down: VecDeque::new(),
            stalled_until: 0,
            repeats: 0,
            is_reset: false,
            worker_has_left: false,
            master_has_left: false,
            link: None,
            heard_at: (now, now),
        }
    }

    pub(crate) fn reset(&mut self) {
        self.is_reset = true;
    }

    pub(crate) fn next_up(&mut self) -> Option<Up> {
        take(&mut self.up, &mut self.repeats).filter(|_| !self.is_reset)
    }

    pub(crate) fn next_down(&mut self) -> Option<Down> {
        take(&mut self.down, &mut self.repeats).filter(|_| !self.is_reset)
    }

    /// Sends what the engine has queued, and closes if the engine has.
    pub(crate) fn flush(&mut self) {
        if let Some((_, downlink)) = &mut self.link {
            self.down.extend(std::iter::from_fn(|| downlink.try_recv().ok()).flatten());
            self.master_has_left |= downlink.is_closed();
        }
    }
}
