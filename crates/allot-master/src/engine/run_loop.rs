//! The engine's thread: it takes operations in batches, commits each batch, and then answers.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::Engine;
use super::handle::{INBOX, Inbox, Leadership, Operation};
use crate::clock::{Clock, TICK};
use crate::store::StoreError;

/// The least and the most time that the changes of one batch get.
const BATCH_TIME: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
/// Keeps a store that always fails from turning the loop into a busy one.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

pub(crate) enum TermEnd {
    /// As its caller asked.
    Stopped,
    /// No worker reaches this master, and another should try.
    HandedOver,
}

/// Leads with this engine, whose clock stands at zero, until `next` says what this master is to be instead, the engine
/// hands over, or the store cannot be read.
pub(crate) async fn lead(
    leadership: &watch::Sender<Leadership>,
    engine: Engine,
    next: impl Future<Output = Leadership>,
) -> Result<TermEnd, StoreError> {
    let [(changes, for_changes), (queries, for_queries)] = [(); 2].map(|()| mpsc::channel(INBOX));
    leadership.send_replace(Leadership::Leading(Inbox { changes, queries, archive: engine.archive.clone() }));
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
) -> Result<TermEnd, StoreError> {
    let (runtime, mut clock, mut timing) = (tokio::runtime::Handle::current(), Clock::new(), BatchTiming::default());
    loop {
        engine.now = clock.read();
        let Some(first) = runtime.block_on(receive([&mut changes, &mut queries], engine.next_wait())) else {
            return Ok(TermEnd::Stopped);
        };
        // Reads need no commit, so nothing else would keep a leader that has been replaced from answering them.
        engine.store.check()?;
        engine.now = clock.read();
        let operations =
            first.into_iter().chain(for_a_while(&mut changes, timing.batch_time().max(timing.queried_for)));
        let answers: Vec<_> = operations.map(|operation| operation(&mut engine)).collect();
        let (closed_at, generation) = (Instant::now(), engine.state.generation());
        let (failure, reloaded_at) = (engine.settle().err(), Instant::now());
        if engine.state.generation() > generation {
            timing.note_commit(reloaded_at - closed_at);
        }
        if let Some(error) = &failure {
            if engine.state.transient.store_trouble.is_none() {
                tracing::error!("cannot write to the store, so recent changes are undone: {error}");
            }
            engine.reload()?;
            engine.state.transient.store_trouble = Some(error.to_string());
        }
        for answer in answers {
            answer(&mut engine, failure.as_ref());
        }
        if engine.is_handing_over {
            return Ok(TermEnd::HandedOver);
        }
        let answered_at = Instant::now();
        for query in for_a_while(&mut queries, timing.batch_time()) {
            engine.store.check()?;
            query(&mut engine)(&mut engine, None);
        }
        timing.queried_for = answered_at.elapsed();
        if failure.is_some() {
            std::thread::sleep(PAUSE_AFTER_FAILURE.max(reloaded_at.elapsed()));
        }
    }
}

/// Sizes the batches. Queries wait for the end of one, so it is short; but on a slow disk, short ones would leave the
/// engine waiting for most of its time.
#[derive(Default)]
struct BatchTiming {
    /// The least that a recent batch has taken to settle. It creeps up when none is as quick again.
    quickest: Duration,
    /// How long the last queries took. Changes may take as long, or slow queries would starve them.
    queried_for: Duration,
}

impl BatchTiming {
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
