//! Goes over the workers or the applications in the engine in short queries, so that no listing holds the engine up for long.
//!
//! The cluster may change between two of them. Whatever is there throughout is seen exactly once.

use std::time::{Duration, Instant};

use allot_core::{Application, Worker, WorkerId};

use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::state::State;

const SLICE: Duration = Duration::from_millis(2);

/// Visits items until the time is up, and returns the first that is left.
pub(super) fn for_a_slice<T>(items: impl Iterator<Item = T>, mut visit: impl FnMut(T)) -> Option<T> {
    let start = Instant::now();
    for (count, item) in items.enumerate() {
        if count > 0 && start.elapsed() > SLICE {
            return Some(item);
        }
        visit(item);
    }
    None
}

/// `slice` begins at a place, and returns where to go on.
pub(super) async fn in_slices<T: Send + 'static, Place: Default + Send + 'static>(
    engine: &Handle,
    mut found: T,
    slice: impl Fn(&mut T, &State, Place) -> Option<Place> + Copy + Send + 'static,
) -> Result<T, Rejection> {
    let mut next = Some(Place::default());
    while let Some(place) = next {
        (next, found) = engine.query(move |state| Ok((slice(&mut found, state, place), found))).await?;
    }
    Ok(found)
}

pub(crate) async fn workers<T: Send + 'static>(
    engine: &Handle,
    found: T,
    visit: fn(&mut T, &State, (&WorkerId, &Worker)),
) -> Result<T, Rejection> {
    in_slices(engine, found, move |found, state, first: String| {
        for_a_slice(state.cluster.workers(&first), |it| visit(found, state, it)).map(|(id, _)| id.to_string())
    })
    .await
}

pub(crate) async fn applications<T: Send + 'static>(
    engine: &Handle,
    found: T,
    visit: fn(&mut T, &State, &Application),
) -> Result<T, Rejection> {
    in_slices(engine, found, move |found, state, first: u64| {
        for_a_slice(state.cluster.applications(first), |app| visit(found, state, app)).map(|app| app.id.number())
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_ends_when_its_time_is_up_and_says_where_to_go_on() {
        let mut seen = Vec::new();
        let next = for_a_slice(0..1000, |item| {
            seen.push(item);
            std::thread::sleep(if item == 0 { 2 * SLICE } else { Duration::ZERO });
        });
        assert_eq!((next, seen), (Some(1), vec![0]));
        assert_eq!(for_a_slice(0..1, drop), None);
    }
}
