//! The engine's thread, and the way in to it for as long as this master leads.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::{Clock, TICK};
use crate::engine::Engine;
use crate::rejection::{Rejection, Standby};
use crate::store::StoreError;

/// Callers wait while the inbox is full. This is also the largest batch.
const INBOX: usize = 1024;
/// Keeps a store that always fails from turning the loop into a busy one.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Changes the state, and returns what to do once that is stored, or has been undone for this reason.
type Job = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;
type Answer = Box<dyn FnOnce(&mut Engine, Option<&StoreError>) + Send>;

/// What this master is at the moment.
pub(crate) enum Post {
    Leading(mpsc::Sender<Job>),
    Standby(Standby),
    Closed,
}

#[derive(Clone)]
pub(crate) struct Handle(pub(crate) watch::Receiver<Post>);

impl Handle {
    pub(crate) fn check(&self) -> Result<(), Rejection> {
        self.inbox().map(drop)
    }

    fn inbox(&self) -> Result<mpsc::Sender<Job>, Rejection> {
        match &*self.0.borrow() {
            Post::Leading(inbox) => Ok(inbox.clone()),
            Post::Standby(standby) => Err(Rejection::Standby(standby.clone())),
            Post::Closed => Err(Rejection::Interrupted),
        }
    }

    async fn ask<A: Send + 'static, B: Send + 'static>(
        &self,
        before: impl FnOnce(&mut Engine) -> A + Send + 'static,
        after: impl FnOnce(&mut Engine, A, Option<&StoreError>) -> Result<B, Rejection> + Send + 'static,
    ) -> Result<B, Rejection> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |engine| {
            let result = before(engine);
            Box::new(move |engine, failure| drop(reply.send(after(engine, result, failure))))
        });
        let _ = self.inbox()?.send(job).await;
        // A term that ends takes its unanswered jobs along.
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
        self.ask(change, after).await
    }

    /// Reads stored state, also while nothing can be written.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|_| (), |engine, (), _| read(engine)).await
    }

    /// Queues a change without waiting for its commit.
    pub(crate) async fn tell(&self, change: impl FnOnce(&mut Engine) + Send + 'static) {
        let job: Job = Box::new(|engine| {
            change(engine);
            Box::new(|_, _| {})
        });
        if let Ok(inbox) = self.inbox() {
            let _ = inbox.send(job).await;
        }
    }
}

/// Leads with this engine, whose clock stands at zero, until `next` gives another post or the store cannot be read.
pub(crate) async fn lead(
    post: &watch::Sender<Post>,
    engine: Engine,
    next: impl Future<Output = Post>,
) -> Result<(), StoreError> {
    let (sender, inbox) = mpsc::channel(INBOX);
    post.send_replace(Post::Leading(sender));
    let mut running = tokio::task::spawn_blocking(|| run(engine, inbox));
    let ended = tokio::select! {
        ended = &mut running => ended,
        next = next => {
            post.send_replace(next);
            running.await
        }
    };
    ended.expect("the engine does not panic")
}

/// Blocks on the store, so it needs a thread of its own inside a runtime.
fn run(mut engine: Engine, mut inbox: mpsc::Receiver<Job>) -> Result<(), StoreError> {
    let runtime = tokio::runtime::Handle::current();
    let (mut clock, mut jobs) = (Clock::new(), Vec::new());
    loop {
        engine.now = clock.read();
        if !runtime.block_on(receive(&mut inbox, &mut jobs, engine.next_wait())) {
            return Ok(());
        }
        // Reads need no commit, so nothing else would keep a leader that has been replaced from answering them.
        engine.store.check()?;
        engine.now = clock.read();
        let answers: Vec<_> = jobs.drain(..).map(|job| job(&mut engine)).collect();
        let (failure, reloaded_at) = (engine.settle().err(), Instant::now());
        if let Some(error) = &failure {
            if engine.state.store_trouble.is_none() {
                tracing::error!("cannot write to the store, so recent changes are undone: {error}");
            }
            engine.reload()?;
            engine.state.store_trouble = Some(error.to_string());
        }
        answers.into_iter().for_each(|answer| answer(&mut engine, failure.as_ref()));
        if failure.is_some() {
            std::thread::sleep(PAUSE_AFTER_FAILURE.max(reloaded_at.elapsed()));
        }
    }
}

/// Waits until there is something to do. Returns false when it is time to stop.
async fn receive(inbox: &mut mpsc::Receiver<Job>, jobs: &mut Vec<Job>, wait: Option<Duration>) -> bool {
    tokio::select! {
        biased;
        received = inbox.recv_many(jobs, INBOX) => received > 0,
        () = std::future::ready(()), if wait == Some(Duration::ZERO) => true,
        Some(()) = async { tokio::time::sleep(wait?.min(TICK)).await; Some(()) } => true,
    }
}

#[cfg(test)]
mod tests;
