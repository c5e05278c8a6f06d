//! The engine's thread, and the way in to it for as long as this master leads.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::{Clock, TICK};
use crate::engine::Engine;
use crate::rejection::{Rejection, Standby};
use crate::state::State;
use crate::store::StoreError;

/// Callers wait while the inbox is full.
const INBOX: usize = 1024;
/// The least and the most time that the changes of one batch get.
const BATCH_TIME: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
/// Keeps a store that always fails from turning the loop into a busy one.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Changes the state, and returns what to do once that is stored, or has been undone for this reason.
type Operation = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;
type Answer = Box<dyn FnOnce(&mut Engine, Option<&StoreError>) + Send>;

/// Queries have a queue of their own, so that they do not wait behind a flood of changes.
#[derive(Clone)]
pub(crate) struct Inbox {
    changes: mpsc::Sender<Operation>,
    queries: mpsc::Sender<Operation>,
}

/// What this master is at the moment.
pub(crate) enum Leadership {
    Leading(Inbox),
    Standby(Standby),
    Closed,
}

#[derive(Clone)]
pub(crate) struct Handle(pub(crate) watch::Receiver<Leadership>);

impl Handle {
    pub(crate) fn check(&self) -> Result<(), Rejection> {
        self.inbox().map(drop)
    }

    fn inbox(&self) -> Result<Inbox, Rejection> {
        match &*self.0.borrow() {
            Leadership::Leading(inbox) => Ok(inbox.clone()),
            Leadership::Standby(standby) => Err(Rejection::Standby(standby.clone())),
            Leadership::Closed => Err(Rejection::Interrupted),
        }
    }

    async fn ask<A: Send + 'static, B: Send + 'static>(
        &self,
        queue: fn(Inbox) -> mpsc::Sender<Operation>,
        before: impl FnOnce(&mut Engine) -> A + Send + 'static,
        after: impl FnOnce(&mut Engine, A, Option<&StoreError>) -> Result<B, Rejection> + Send + 'static,
    ) -> Result<B, Rejection> {
        let (reply, answer) = oneshot::channel();
        let operation: Operation = Box::new(move |engine| {
            let result = before(engine);
            Box::new(move |engine, failure| drop(reply.send(after(engine, result, failure))))
        });
        let _ = queue(self.inbox()?).send(operation).await;
        // A term that ends takes its unanswered operations along.
        answer.await.unwrap_or_else(|_| Err(self.check().err().unwrap_or(Rejection::Standby(Standby::deposed()))))
    }

    /// Runs `change`, and after the commit runs `read` on its result.
    pub(crate) async fn call<A: Send + 'static, B: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine) -> Result<A, Rejection> + Send + 'static,
        read: impl FnOnce(&mut Engine, A) -> Result<B, Rejection> + Send + 'static,
    ) -> Result<B, Rejection> {
        let after = |engine: &mut Engine, changed: Result<A, Rejection>, failure: Option<&StoreError>| match failure {
            Some(error) => Err(Rejection::NotStored(error.to_string())),
            None => read(engine, changed?),
        };
        self.ask(|inbox| inbox.changes, change, after).await
    }

    /// Reads stored state, also while nothing can be written.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|inbox| inbox.changes, |_| (), |engine, (), _| read(engine)).await
    }

    /// The same, but it may overtake changes that have not been acknowledged.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|inbox| inbox.queries, |_| (), |engine, (), _| read(&engine.state)).await
    }

    /// Queues a change without waiting for its commit.
    pub(crate) async fn tell(&self, change: impl FnOnce(&mut Engine) + Send + 'static) {
        let operation: Operation = Box::new(|engine| {
            change(engine);
            Box::new(|_, _| {})
        });
        if let Ok(inbox) = self.inbox() {
            let _ = inbox.changes.send(operation).await;
        }
    }
}

/// Leads with this engine, whose clock stands at zero, until `next` gives another leadership or the store cannot be read.
pub(crate) async fn lead(
    leadership: &watch::Sender<Leadership>,
    engine: Engine,
    next: impl Future<Output = Leadership>,
) -> Result<(), StoreError> {
    let [(changes, for_changes), (queries, for_queries)] = [(); 2].map(|()| mpsc::channel(INBOX));
    leadership.send_replace(Leadership::Leading(Inbox { changes, queries }));
    let mut running = tokio::task::spawn_blocking(|| run(engine, for_changes, for_queries));
    let ended = tokio::select! {
        ended = &mut running => ended,
        next = next => {
            leadership.send_replace(next);
            running.await
        }
    };
    ended.expect("the engine does not panic")
}

/// Blocks on the store, so it needs a thread of its own inside a runtime.
fn run(
    mut engine: Engine,
    mut changes: mpsc::Receiver<Operation>,
    mut queries: mpsc::Receiver<Operation>,
) -> Result<(), StoreError> {
    let (runtime, mut clock, mut pace) = (tokio::runtime::Handle::current(), Clock::new(), Pace::default());
    loop {
        engine.now = clock.read();
        let Some(first) = runtime.block_on(receive([&mut changes, &mut queries], engine.next_wait())) else {
            return Ok(());
        };
        // Reads need no commit, so nothing else would keep a leader that has been replaced from answering them.
        engine.store.check()?;
        engine.now = clock.read();
        let operations = first.into_iter().chain(for_a_while(&mut changes, pace.batch_time().max(pace.queried_for)));
        let answers: Vec<_> = operations.map(|operation| operation(&mut engine)).collect();
        let (closed_at, generation) = (Instant::now(), engine.state.generation());
        let (failure, reloaded_at) = (engine.settle().err(), Instant::now());
        if engine.state.generation() > generation {
            pace.note_commit(reloaded_at - closed_at);
        }
        if let Some(error) = &failure {
            if engine.state.store_trouble.is_none() {
                tracing::error!("cannot write to the store, so recent changes are undone: {error}");
            }
            engine.reload()?;
            engine.state.store_trouble = Some(error.to_string());
        }
        answers.into_iter().for_each(|answer| answer(&mut engine, failure.as_ref()));
        let answered_at = Instant::now();
        for query in for_a_while(&mut queries, pace.batch_time()) {
            engine.store.check()?;
            query(&mut engine)(&mut engine, None);
        }
        pace.queried_for = answered_at.elapsed();
        if failure.is_some() {
            std::thread::sleep(PAUSE_AFTER_FAILURE.max(reloaded_at.elapsed()));
        }
    }
}

/// Sizes the batches. Queries wait for the end of one, so it is short; but on a slow disk, short ones would leave the
/// engine waiting for most of its time.
#[derive(Default)]
struct Pace {
    /// The least that a recent batch has taken to settle. It creeps up when none is as quick again.
    quickest: Duration,
    /// How long the last queries took. Changes may take as long, or slow queries would starve them.
    queried_for: Duration,
}

impl Pace {
    fn note_commit(&mut self, took: Duration) {
        self.quickest = if self.quickest.is_zero() { took } else { took.min(self.quickest + self.quickest / 256) };
    }

    fn batch_time(&self) -> Duration {
        self.quickest.clamp(BATCH_TIME.0, BATCH_TIME.1)
    }
}

/// The operations that are waiting, until the time is up.
fn for_a_while(queue: &mut mpsc::Receiver<Operation>, time: Duration) -> impl Iterator<Item = Operation> {
    let end = Instant::now() + time;
    std::iter::from_fn(move || (Instant::now() < end).then(|| queue.try_recv().ok()).flatten())
}

/// Waits until there is something to do, which may be an operation. Returns none when it is time to stop.
async fn receive(
    [changes, queries]: [&mut mpsc::Receiver<Operation>; 2],
    wait: Option<Duration>,
) -> Option<Option<Operation>> {
    tokio::select! {
        biased;
        operation = changes.recv() => operation.map(Some),
        Some(operation) = queries.recv() => Some(Some(operation)),
        () = std::future::ready(()), if wait == Some(Duration::ZERO) => Some(None),
        Some(()) = async { tokio::time::sleep(wait?.min(TICK)).await; Some(()) } => Some(None),
    }
}

#[cfg(test)]
mod tests;
