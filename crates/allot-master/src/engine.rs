//! The one owner of the master's state, and its loop: take a batch of jobs, apply them, schedule, commit once, and
//! only then tell workers, watchers and callers.
//!
//! So nobody outside ever hears of something that a restart could undo. If a commit fails, what is in memory is
//! thrown away and loaded again from the store.

use std::time::Duration;

use allot_core::{Directions, Event, Exit, Policy, Presence, WorkerId};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::drivers::Drivers;
use crate::links::Links;
use crate::records;
use crate::rejection::Rejection;
use crate::state::{State, now};
use crate::store::{Store, StoreError};
use crate::watchers::Watchers;

/// Callers wait while the inbox is full. This is also the largest batch.
const INBOX: usize = 1024;
/// Placements tried between two looks at the inbox.
const SCHEDULING_BUDGET: usize = 2048;
/// Keeps a store that always fails from turning the loop into a busy one.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Changes the state, and returns what to do once that is stored, or is known not to be.
type Job = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<&mut Engine, &StoreError>) + Send>;

/// The way in to the engine, which stops when the last handle is dropped or one asks it to.
#[derive(Clone)]
pub(crate) struct Handle(mpsc::Sender<Job>);

impl Handle {
    /// Runs `change`, and after the commit runs `read` on its result.
    pub(crate) async fn call<A: Send + 'static, B: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine) -> Result<A, Rejection> + Send + 'static,
        read: impl FnOnce(&mut Engine, A) -> Result<B, Rejection> + Send + 'static,
    ) -> Result<B, Rejection> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |engine| {
            let changed = change(engine);
            Box::new(move |stored| {
                let stored = stored.map_err(|error| Rejection::NotStored(error.to_string()));
                let _ = reply.send(stored.and_then(|engine| read(engine, changed?)));
            })
        });
        self.0.send(job).await.map_err(|_| Rejection::Interrupted)?;
        answer.await.map_err(|_| Rejection::Interrupted)?
    }

    /// Reads stored state.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.call(|_| Ok(()), |engine, ()| read(engine)).await
    }

    /// Queues a change without waiting for its commit.
    pub(crate) async fn tell(&self, change: impl FnOnce(&mut Engine) + Send + 'static) {
        let job: Job = Box::new(|engine| {
            change(engine);
            Box::new(|_| {})
        });
        let _ = self.0.send(job).await;
    }

    pub(crate) async fn stop(&self) {
        self.tell(|engine| engine.inbox.close()).await;
    }
}

pub(crate) struct Engine {
    pub(crate) state: State,
    pub(crate) links: Links,
    pub(crate) drivers: Drivers,
    pub(crate) watchers: Watchers,
    inbox: mpsc::Receiver<Job>,
    store: Box<dyn Store>,
    policy: Policy,
    worker_timeout: Duration,
    generation: u64,
}

impl Engine {
    /// Loads the store and begins a new epoch.
    pub(crate) fn start(
        mut store: Box<dyn Store>,
        policy: Policy,
        worker_timeout: Duration,
        driver_timeout: Duration,
    ) -> Result<(Self, Handle), StoreError> {
        let mut state = records::restore(store.load()?, policy.clone())?;
        state.header.epoch += 1;
        store.commit(&[records::header(&state)])?;
        let (sender, inbox) = mpsc::channel(INBOX);
        let (links, watchers) = (Links::new(&state, worker_timeout, None), Watchers::default());
        let drivers = Drivers::new(&state, driver_timeout);
        Ok((
            Self { state, links, drivers, watchers, inbox, store, policy, worker_timeout, generation: 0 },
            Handle(sender),
        ))
    }

    /// Blocks on the store, so it needs a thread of its own inside a runtime. Fails if the store cannot be read.
    pub(crate) fn run(mut self) -> Result<(), StoreError> {
        let runtime = tokio::runtime::Handle::current();
        let (mut jobs, mut settled) = (Vec::new(), false);
        while runtime.block_on(self.receive(&mut jobs, settled)) {
            let answers: Vec<_> = jobs.drain(..).map(|job| job(&mut self)).collect();
            self.lose_overdue_workers();
            self.give_up_on_overdue_drivers();
            settled = self.state.cluster.schedule(now(), SCHEDULING_BUDGET);
            match self.commit_then_act() {
                Ok(()) => answers.into_iter().for_each(|answer| answer(Ok(&mut self))),
                Err(error) => {
                    tracing::error!("cannot write to the store, so recent changes are undone: {error}");
                    answers.into_iter().for_each(|answer| answer(Err(&error)));
                    self.reload()?;
                }
            }
        }
        self.watchers.interrupt();
        Ok(())
    }

    /// Waits until there is something to do. Returns false when it is time to stop.
    async fn receive(&mut self, jobs: &mut Vec<Job>, settled: bool) -> bool {
        let alarm = self.state.cluster.next_alarm().map(|time| Duration::from_millis(time.0.saturating_sub(now().0)));
        let deadline =
            [self.links.deadlines.next(), self.drivers.deadlines.next(), alarm.map(|wait| Instant::now() + wait)];
        let deadline = deadline.into_iter().flatten().min();
        tokio::select! {
            biased;
            received = self.inbox.recv_many(jobs, INBOX) => received > 0,
            () = std::future::ready(()), if !settled => true,
            Some(()) = async { tokio::time::sleep_until(deadline?).await; Some(()) } => true,
        }
    }

    pub(crate) fn apply(&mut self, event: Event) {
        self.state.cluster.apply(now(), event);
    }

    pub(crate) fn disconnect(&mut self, worker: &WorkerId, silent_for: Duration) {
        tracing::info!("worker {worker} disconnected");
        self.links.close(worker, silent_for);
        self.apply(Event::Disconnected(worker.clone()));
    }

    fn lose_overdue_workers(&mut self) {
        while let Some(worker) = self.links.deadlines.pop_overdue() {
            if self.state.cluster.worker(&worker).is_some_and(|it| it.presence() != Presence::Lost) {
                tracing::warn!("worker {worker} is lost: silent for {:?}", self.worker_timeout);
                self.apply(Event::Lost(worker));
            }
        }
    }

    fn give_up_on_overdue_drivers(&mut self) {
        while let Some(app) = self.drivers.deadlines.pop_overdue() {
            let silence = humantime::format_duration(self.drivers.timeout);
            let reason = format!("its driver was not heard from for {silence} (spark.allot.master.driverTimeout)");
            self.apply(Event::Directed(app, Directions { end: Some(Exit::Lost(reason)), ..Directions::default() }));
        }
    }

    fn commit_then_act(&mut self) -> Result<(), StoreError> {
        let outcome = self.state.cluster.take_outcome();
        let changes = records::changes(&mut self.state, &outcome);
        if !changes.is_empty() {
            self.store.commit(&changes)?;
            self.generation += 1;
        }
        let stuck = self.links.deliver(&self.state, self.generation, &outcome);
        self.watchers.publish(&self.state, &outcome);
        self.drivers.publish(&self.state, &outcome);
        // Being connected is not stored, so this may wait for the next commit.
        stuck.iter().for_each(|worker| self.disconnect(worker, Duration::ZERO));
        Ok(())
    }

    /// Every link is dropped too, so that workers say again whatever was undone.
    fn reload(&mut self) -> Result<(), StoreError> {
        std::thread::sleep(PAUSE_AFTER_FAILURE);
        self.state = records::restore(self.store.load()?, self.policy.clone())?;
        self.links = Links::new(&self.state, self.worker_timeout, Some(&self.links));
        self.drivers = Drivers::new(&self.state, self.drivers.timeout);
        self.watchers.interrupt();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
