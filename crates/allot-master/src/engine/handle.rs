//! The way to the engine from other tasks, for as long as this master leads.
//!
//! Outside this folder the state can only be read. It is changed by the named calls in `operations`.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::Engine;
use crate::archive::Archive;
use crate::rejection::{Rejection, Standby};
use crate::state::State;
use crate::store::StoreError;

/// Callers wait while the inbox is full.
pub(super) const INBOX: usize = 1024;

/// Changes the state, and returns what to do once that is stored, or has been undone for this reason.
pub(super) type Operation = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;
type Answer = Box<dyn FnOnce(&mut Engine, Option<&StoreError>) + Send>;

/// Queries have a queue of their own, so that they do not wait behind a flood of changes.
#[derive(Clone)]
pub(crate) struct Inbox {
    pub(super) changes: mpsc::Sender<Operation>,
    pub(super) queries: mpsc::Sender<Operation>,
    pub(super) archive: Arc<Archive>,
}

/// What this master is at the moment.
pub(crate) enum Leadership {
    Leading(Inbox),
    Standby(Standby),
    Closed,
}

#[derive(Clone)]
pub(crate) struct Handle(watch::Receiver<Leadership>);

impl Handle {
    pub(crate) fn new(leadership: watch::Receiver<Leadership>) -> Self {
        Self(leadership)
    }

    /// Fails unless this master leads.
    pub(crate) fn check(&self) -> Result<(), Rejection> {
        self.inbox().map(drop)
    }

    pub(crate) fn archive(&self) -> Result<Arc<Archive>, Rejection> {
        Ok(self.inbox()?.archive)
    }

    /// Completes when this master's leadership has changed. Returns false if it never will again.
    pub(crate) async fn changed(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }

    /// Reads the committed state, also while nothing can be written. It may overtake changes that have not been
    /// acknowledged.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|inbox| inbox.queries, |_| (), |engine, (), _| read(&engine.state)).await
    }

    /// The same, but behind the changes that are queued.
    pub(crate) async fn query_in_order<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.after_commit(|engine| read(&engine.state)).await
    }

    /// Runs `change`, and after the commit runs `read` on its result.
    pub(super) async fn call<A: Send + 'static, B: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine) -> Result<A, Rejection> + Send + 'static,
        read: impl FnOnce(&Engine, A) -> Result<B, Rejection> + Send + 'static,
    ) -> Result<B, Rejection> {
        let after = |engine: &mut Engine, changed: Result<A, Rejection>, failure: Option<&StoreError>| match failure {
            Some(error) => Err(Rejection::NotStored(error.to_string())),
            None => read(engine, changed?),
        };
        self.ask(|inbox| inbox.changes, change, after).await
    }

    /// Runs `change`, and returns its result after the commit.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.call(change, |_, result| Ok(result)).await
    }

    /// For what sees only committed state and changes nothing that is stored.
    pub(super) async fn after_commit<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|inbox| inbox.changes, |_| (), |engine, (), _| act(engine)).await
    }

    /// The same, but it may overtake changes, as a query does.
    pub(super) async fn between_commits<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Engine) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|inbox| inbox.queries, |_| (), |engine, (), _| act(engine)).await
    }

    /// Queues a change without waiting for its commit.
    pub(super) async fn tell(&self, change: impl FnOnce(&mut Engine) + Send + 'static) {
        let operation: Operation = Box::new(|engine| {
            change(engine);
            Box::new(|_, _| {})
        });
        if let Ok(inbox) = self.inbox() {
            let _ = inbox.changes.send(operation).await;
        }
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
}
