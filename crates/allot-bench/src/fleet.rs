//! Many simulated workers on one thread, and the checks on what they are told.

mod call;
mod link;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use allot_config::Masters;
use allot_proto::v1::ExecutorName;
use anyhow::{Context, bail};
use tokio::sync::Notify;

use self::link::Dialer;
use self::worker::Worker;

const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Tally {
    linked: Cell<usize>,
    broken_links: Cell<usize>,
    launched: RefCell<HashSet<(String, u32)>>,
    /// How many more executors are to end, each when another is launched.
    to_end: Cell<usize>,
    /// By each executor that ends from now on.
    printed_bytes: Cell<usize>,
    kept_outputs: Cell<usize>,
    failure: RefCell<Option<String>>,
    changed: Notify,
}

impl Tally {
    fn fail(&self, failure: String) {
        self.failure.borrow_mut().get_or_insert(failure);
        self.changed.notify_one();
    }

    fn note_link(&self, is_open: bool) {
        self.linked.set(if is_open { self.linked.get() + 1 } else { self.linked.get() - 1 });
        self.broken_links.set(self.broken_links.get() + usize::from(!is_open));
        self.changed.notify_one();
    }

    fn note_kept_output(&self) {
        self.kept_outputs.set(self.kept_outputs.get() + 1);
        self.changed.notify_one();
    }

    fn note_launch(&self, name: &ExecutorName) {
        if !self.launched.borrow_mut().insert((name.app_id.clone(), name.index)) {
            self.fail(format!("{} was launched twice", name.app_id));
        }
        self.changed.notify_one();
    }
}

/// Its workers run for as long as the thread's set of tasks.
#[derive(Clone)]
pub(crate) struct Fleet {
    workers: Rc<[RefCell<Worker>]>,
    tally: Rc<Tally>,
    dialer: Rc<Dialer>,
}

impl Fleet {
    /// All connect at the same moment. Returns when all are registered.
    pub(crate) async fn gather(masters: Masters, count: usize) -> anyhow::Result<Self> {
        let tally = Rc::new(Tally::default());
        let workers = (0..count).map(|it| Worker::new(it, tally.clone()).into()).collect();
        let fleet = Self { workers, tally, dialer: Dialer::new(masters).await?.into() };
        for number in 0..count {
            tokio::task::spawn_local(worker::stay_linked(fleet.clone(), number));
        }
        fleet.until_linked(count).await?;
        Ok(fleet)
    }

    async fn until(&self, what: &str, is_so: impl Fn() -> bool) -> anyhow::Result<()> {
        let wait = async {
            loop {
                match self.tally.failure.take() {
                    Some(failure) => bail!(failure),
                    None if is_so() => return Ok(()),
                    None => self.tally.changed.notified().await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.with_context(|| format!("gave up waiting for {what}"))?
    }

    pub(crate) async fn until_linked(&self, count: usize) -> anyhow::Result<()> {
        self.until("the links", || self.tally.linked.get() == count).await
    }

    pub(crate) async fn until_launched(&self, count: usize) -> anyhow::Result<()> {
        self.until("launches", || self.launched() >= count).await
    }

    /// The executors that end from now on have printed this much, which their workers send to the history.
    pub(crate) fn print(&self, bytes: usize) {
        self.tally.printed_bytes.set(bytes);
    }

    pub(crate) async fn until_outputs_kept(&self, count: usize) -> anyhow::Result<()> {
        self.until("the output to be kept", || self.tally.kept_outputs.get() >= count).await
    }

    pub(crate) fn launched(&self) -> usize {
        self.tally.launched.borrow().len()
    }

    pub(crate) fn broken_links(&self) -> usize {
        self.tally.broken_links.get()
    }

    /// Ends an executor on a worker that is chosen at random.
    pub(crate) fn end_one(&self) {
        let first = fastrand::usize(..self.workers.len());
        let mut workers = self.workers[first..].iter().chain(&self.workers[..first]);
        if let Some(worker) = workers.find(|it| it.borrow().is_busy()) {
            worker.borrow_mut().end_one();
        }
    }

    fn make_room(&self) {
        if let Some(rest) = self.tally.to_end.get().checked_sub(1) {
            self.tally.to_end.set(rest);
            self.end_one();
        }
    }

    /// Ends so many executors, and returns when as many have been launched. `at_once` ends await a launch at a time.
    pub(crate) async fn turn_over(&self, count: usize, at_once: usize) -> anyhow::Result<()> {
        let before = self.launched();
        self.tally.to_end.set(count);
        for _ in 0..at_once {
            self.make_room();
        }
        self.until_launched(before + count).await
    }
}
