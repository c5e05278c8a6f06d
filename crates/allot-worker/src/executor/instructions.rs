//! What a running task is told from outside. It waits here until the task's supervision takes it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use allot_proto::executor::v1::{ExecCall, StopKind};
use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Instruction {
    Stop(StopKind),
    /// For its main process.
    Signal(i32),
    /// Counted from its start.
    TimeLimit(Option<Duration>),
}

impl Instruction {
    pub(crate) const TERM: Self = Self::Stop(StopKind::Term);

    /// A kind that this release does not know is TERM.
    pub(crate) fn stop(kind: i32) -> Self {
        match StopKind::try_from(kind) {
            Ok(StopKind::Unspecified) | Err(_) => Self::TERM,
            Ok(kind) => Self::Stop(kind),
        }
    }

    /// 0 is none.
    pub(crate) fn time_limit(ms: u64) -> Self {
        Self::TimeLimit((ms > 0).then(|| Duration::from_millis(ms)))
    }
}

/// A queue within one thread, for one reader at a time. Only a user's calls fill it.
pub(crate) struct Inbox<T> {
    items: RefCell<VecDeque<T>>,
    added: Notify,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { items: RefCell::default(), added: Notify::new() }
    }
}

impl<T> Inbox<T> {
    pub(crate) fn add(&self, item: T) {
        self.items.borrow_mut().push_back(item);
        self.added.notify_one();
    }

    /// Safe to cancel.
    pub(crate) async fn next(&self) -> T {
        loop {
            if let Some(item) = self.items.borrow_mut().pop_front() {
                return item;
            }
            self.added.notified().await;
        }
    }
}

impl Inbox<Instruction> {
    /// Completes once there is a stop in it, and takes nothing out.
    pub(crate) async fn has_stop(&self) {
        while !self.items.borrow().iter().any(|item| matches!(item, Instruction::Stop(_))) {
            self.added.notified().await;
        }
    }
}

/// All that one task is told.
#[derive(Default)]
pub(crate) struct Inboxes {
    pub(crate) instructions: Inbox<Instruction>,
    pub(crate) execs: Inbox<ExecCall>,
}
