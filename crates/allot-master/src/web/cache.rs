//! An answer that is costly on a large cluster, shared between those who look at the same time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_core::{Worker, WorkerId};
use tokio::sync::Mutex;

use crate::engine::{Handle, walk};
use crate::rejection::Rejection;
use crate::state::State;

/// An answer serves for this many times as long as it took. So a small cluster's is always new, and however many people
/// look at a large one, it takes a twentieth of the engine's time at most.
const REUSE: u32 = 20;

/// The latest answer, and until when it serves.
pub(super) struct Cache<T>(Mutex<Option<(Arc<T>, Instant)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Send + 'static> Cache<T> {
    /// `compute` also says how much of the engine's time it took.
    async fn latest(
        &self,
        engine: &Handle,
        compute: impl Future<Output = Result<(T, Duration), Rejection>>,
    ) -> Result<Arc<T>, Rejection> {
        let mut kept = self.0.lock().await;
        engine.check()?;
        if let Some((answer, _)) = kept.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(answer.clone());
        }
        let (answer, took) = compute.await?;
        Ok(kept.insert((answer.into(), Instant::now() + took * REUSE)).0.clone())
    }

    pub(super) async fn query(&self, engine: &Handle, read: fn(&State) -> T) -> Result<Arc<T>, Rejection> {
        let timed = move |state: &State| {
            let start = Instant::now();
            Ok((read(state), start.elapsed()))
        };
        self.latest(engine, engine.query(timed)).await
    }

    pub(super) async fn walk_workers(&self, engine: &Handle, visit: Visit<T>) -> Result<Arc<T>, Rejection>
    where
        T: Default,
    {
        let timed =
            |(answer, took, visit): &mut (T, Duration, Visit<T>), state: &State, worker: (&WorkerId, &Worker)| {
                let start = Instant::now();
                visit(answer, state, worker);
                *took += start.elapsed();
            };
        let walk = walk::workers(engine, (T::default(), Duration::ZERO, visit), timed);
        self.latest(engine, async { walk.await.map(|(answer, took, _)| (answer, took)) }).await
    }
}

type Visit<T> = fn(&mut T, &State, (&WorkerId, &Worker));
