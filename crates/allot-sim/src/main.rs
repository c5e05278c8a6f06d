//! A cluster in one thread. The engine, the log on etcd, the workers' executor tables and the executors' task dispatchers are the real ones.
//! Time, the network, etcd, disks and processes are models, and a seed decides all that they do.

mod bad_machine;
mod changes;
mod flood;
mod judge;
mod machine;
mod masters;
mod network;
mod reclaim;
mod stores;
mod teams;
mod users;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use clap::Parser;

use crate::world::{Tally, World};

/// Runs one history for each seed, and stops at the first that breaks a promise.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Print what happens
    #[arg(long)]
    trace: bool,
}

/// Uses every core. Fails with the lowest bad seed that was seen.
fn run(seeds: Range<u64>, traces: bool) -> Result<Tally, (u64, String)> {
    let (next, has_failed) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let results = Mutex::new((Tally::new(), BTreeMap::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
            && !has_failed.load(Ordering::Relaxed)
        {
            let result = std::panic::catch_unwind(|| World::new(seed, traces).run());
            let (sum, failures) = &mut *results.lock().expect("nothing panics under the lock");
            match result.unwrap_or_else(|_| Err("it panicked".into())) {
                Ok(tally) => {
                    for (what, count) in tally {
                        *sum.entry(what).or_default() += count;
                    }
                }
                Err(problem) => has_failed.store(failures.insert(seed, problem).is_none(), Ordering::Relaxed),
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    let (sum, mut failures) = results.into_inner().expect("nothing panics under the lock");
    failures.pop_first().map_or(Ok(sum), Err)
}

fn main() -> ExitCode {
    let Args { seeds, first, trace } = Args::parse();
    match run(first..first.saturating_add(seeds), trace) {
        Ok(tally) => {
            for (what, count) in tally.iter() {
                println!("{count:>12}  {what}");
            }
            println!("{seeds} seeds kept every promise");
            ExitCode::SUCCESS
        }
        Err((seed, problem)) => {
            println!("seed {seed}: {problem}\nsee it with --first {seed} --seeds 1 --trace");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_promises_hold_under_every_kind_of_fault() {
        let tally = run(0..150, false).unwrap();
        let rare = [
            "late writes fenced",
            "snapshots",
            "blobs deleted",
            "registrations refused",
            "workers forgotten",
            "workers fenced",
            "requeues",
            "queues kept from a bad machine",
            "tasks run again",
            "preemptions",
            "quotas reclaimed",
            "failovers during a preemption",
        ];
        for what in world::FAULTS.iter().map(|(name, _)| name).chain(&rare) {
            assert!(tally.get(what).is_some_and(|count| *count > 0), "no {what} in {tally:?}");
        }
    }

    #[test]
    fn a_seed_always_gives_the_same_history() {
        assert_eq!(run(0..10, false), run(0..10, false));
    }
}
