//! Spreads work on many files over the machine's cores.

use std::io;
use std::sync::Mutex;

const MOST_THREADS: usize = 8;

/// Does `work` for each item, on this thread and on as many others as can be had. A thread stops at its first error.
pub fn in_parallel<T>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let items = Mutex::new(items);
    let take_turns = || std::iter::from_fn(|| items.lock().ok()?.next()).try_for_each(&work);
    let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    std::thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..count).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, take_turns)).collect();
        take_turns().and(helpers.into_iter().try_for_each(|thread| thread.join().expect("the work does not panic")))
    })
}
