//! One master with 10,000 simulated workers: they register, are filled by wide applications and then by commands, turn
//! their work over, rest, and see the master killed and started again.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use allot_client::Client;
use anyhow::ensure;

use crate::fleet::Fleet;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, machines, pages, process};

pub(crate) const WORKERS: usize = 10_000;
/// Longer than `spark.worker.timeout`.
const REST_SECONDS: usize = 65;
const STATUS_EVERY: Duration = Duration::from_millis(10);

/// By what was measured; they are printed in the order in which they were first taken.
#[derive(Default)]
struct Figures(BTreeMap<&'static str, (usize, Samples)>);

impl Figures {
    fn add(&mut self, what: &'static str, value: f64) {
        let place = self.0.len();
        self.0.entry(what).or_insert((place, Samples::default())).1.add(value);
    }

    fn median(&self, what: &str) -> f64 {
        self.0.get(what).map_or(f64::NAN, |(_, samples)| samples.median())
    }
}

const REGISTERED: &str = "all registered, seconds";
const WIDE: &str = "applications of 100 executors: executors placed, a second";
const FILLED: &str = "commands: submitted and placed, a second";
const TURNED: &str = "commands: ended and placed, a second";
const STATUS: [&str; 4] = [
    "status p99 while registering, ms",
    "status p99 while placing executors, ms",
    "status p99 while filling, ms",
    "status p99 while turning over, ms",
];
const CPU: [[&str; 2]; 4] = [
    ["  the master's CPU for each registration, µs", "  the load generator's for each registration, µs"],
    ["  the master's CPU for each executor, µs", "  the load generator's for each executor, µs"],
    ["  the master's CPU for each submission, µs", "  the load generator's for each submission, µs"],
    ["  the master's CPU for each end, µs", "  the load generator's for each end, µs"],
];
const IDLE: &str = "master with idle workers, peak MiB";
const FULL: &str = "master with every card in use, peak MiB";
const SWEPT: &str = "the same with a command on each card, peak MiB";
const PEAK: &str = "the same with as many again waiting, peak MiB";
const RESTART: &str = "master started again to all workers back and refilled, seconds";

/// What one phase has cost.
struct Cost {
    seconds: f64,
    status_p99_ms: f64,
    master_cpu_seconds: f64,
    own_cpu_seconds: f64,
}

impl Figures {
    fn add_cost(&mut self, phase: usize, cost: &Cost, operations: usize) {
        let [master, own] = CPU[phase];
        self.add(master, cost.master_cpu_seconds * 1e6 / operations as f64);
        self.add(own, cost.own_cpu_seconds * 1e6 / operations as f64);
        self.add(STATUS[phase], cost.status_p99_ms);
    }
}

/// Meanwhile it asks for the status over and over, from a thread and a connection of its own.
async fn timed<T>(site: &Site, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, Cost)> {
    let (client, is_done) = (load::client(site)?, std::sync::Arc::new(AtomicBool::new(false)));
    let ((ready, connected), seen_done) = (tokio::sync::oneshot::channel(), is_done.clone());
    let ask = async move {
        let mut times = Samples::default();
        client.status().await.map(|_| _ = ready.send(()))?;
        loop {
            let start = Instant::now();
            client.status().await?;
            // The calls that a slow answer has kept from being made would have waited too.
            let waits = std::iter::successors(Some(start.elapsed()), |wait| wait.checked_sub(STATUS_EVERY));
            for wait in waits {
                times.add(wait.as_secs_f64() * 1e3);
            }
            if seen_done.load(Ordering::Relaxed) {
                return Ok(times);
            }
            tokio::time::sleep_until((start + STATUS_EVERY).into()).await;
        }
    };
    let asking = std::thread::spawn(|| load::block_on(ask));
    let _ = connected.await;
    let (start, master_before, own_before) = (Instant::now(), site.master.cpu_seconds()?, process::own_cpu_seconds()?);
    let (result, seconds) = (work.await, start.elapsed().as_secs_f64());
    let (master_cpu_seconds, own_cpu_seconds) =
        (site.master.cpu_seconds()? - master_before, process::own_cpu_seconds()? - own_before);
    is_done.store(true, Ordering::Relaxed);
    let result = result?;
    let status_p99_ms = asking.join().expect("it does not panic")?.percentile(99);
    Ok((result, Cost { seconds, status_p99_ms, master_cpu_seconds, own_cpu_seconds }))
}

async fn expect_all_there(client: &Client, workers: usize) -> anyhow::Result<()> {
    let status = client.status().await?;
    let counts = (status.alive_workers, status.disconnected_workers, status.lost_workers);
    ensure!(counts == (workers as u64, 0, 0), "of {workers} workers, these are alive, away and lost: {counts:?}");
    Ok(())
}

/// The parts of a round that are not always measured.
#[derive(Default)]
struct Extras {
    has_todays_pages: bool,
    rests: bool,
}

async fn round(
    options: &Options,
    setup: Setup,
    Extras { has_todays_pages, rests }: Extras,
    figures: &mut Figures,
) -> anyhow::Result<()> {
    let workers = options.size(WORKERS);
    let (mut site, cards, few) = (Site::new(options, setup)?, workers * machines::GPUS as usize, workers.div_ceil(10));
    let client = load::client(&site)?;
    process::wait_for_a_quiet_machine();

    let (fleet, cost) = timed(&site, Fleet::gather(site.for_workers()?, workers)).await?;
    figures.add(REGISTERED, cost.seconds);
    figures.add_cost(0, &cost, workers);
    figures.add(IDLE, site.master.peak_mib()?);

    let fill = async { tokio::try_join!(load::drive_wide(&client, cards), fleet.until_launched(cards)) };
    let ((ids, ()), cost) = timed(&site, fill).await?;
    figures.add(WIDE, cards as f64 / cost.seconds);
    figures.add_cost(1, &cost, cards);
    figures.add(FULL, site.master.peak_mib()?);
    load::kill_all(&client, &ids).await?;

    let fill = async { tokio::try_join!(load::submit_sweep(&client, cards), fleet.until_launched(2 * cards)) };
    let (_, cost) = timed(&site, fill).await?;
    figures.add(FILLED, cards as f64 / cost.seconds);
    figures.add_cost(2, &cost, cards);
    figures.add(SWEPT, site.master.peak_mib()?);

    load::submit_sweep(&client, cards + few).await?;
    let ((), cost) = timed(&site, fleet.turn_over(cards, few)).await?;
    figures.add(TURNED, cards as f64 / cost.seconds);
    figures.add_cost(3, &cost, cards);
    figures.add(PEAK, site.master.peak_mib()?);
    load::expect(&client, few, cards).await?;

    if has_todays_pages {
        let (times, cost) = timed(&site, async { pages::time(&site, pages::OF_A_LARGE_CLUSTER) }).await?;
        for (what, ms) in times {
            figures.add(what, ms);
        }
        figures.add("web: status p99 meanwhile, ms", cost.status_p99_ms);
        figures.add("web: the master afterwards, peak MiB", site.master.peak_mib()?);
    }

    if rests {
        let (rest, cpu_before) = (options.size(REST_SECONDS), site.master.cpu_seconds()?);
        tokio::time::sleep(Duration::from_secs(rest as u64)).await;
        let percent = (site.master.cpu_seconds()? - cpu_before) * 100.0 / rest as f64;
        figures.add("heartbeats and load reports alone, percent of a core", percent);
    }
    ensure!(fleet.broken_links() == 0, "{} links broke", fleet.broken_links());
    expect_all_there(&client, workers).await?;

    site.master.kill();
    fleet.until_linked(0).await?;
    for _ in 0..few {
        fleet.end_one();
    }
    let (start, before) = (Instant::now(), fleet.launched());
    site.start_master_again()?;
    fleet.until_launched(before + 1).await?;
    figures.add("master started again to the first launch, seconds", start.elapsed().as_secs_f64());
    fleet.until_launched(before + few).await?;
    fleet.until_linked(workers).await?;
    figures.add(RESTART, start.elapsed().as_secs_f64());
    figures.add("that master, peak MiB", site.master.peak_mib()?);
    let client = load::client(&site)?;
    load::expect(&client, 0, cards).await?;
    expect_all_there(&client, workers).await
}

pub(crate) fn run(options: &Options, setup: Setup) -> anyhow::Result<()> {
    if let Some(program) = setup.lacks() {
        report::left_out("all of it", &format!("{program} is not on the PATH"));
        return Ok(());
    }
    let (mut figures, mut earlier) = (Figures::default(), Figures::default());
    for number in 1..=options.rounds {
        if let Some(baseline) = options.for_baseline() {
            load::block_on(round(&baseline, setup, Extras::default(), &mut earlier))?;
        }
        let extras = Extras { has_todays_pages: true, rests: number == options.rounds && options.rounds > 1 };
        load::block_on(round(options, setup, extras, &mut figures))?;
    }
    let mut all: Vec<_> = figures.0.iter().collect();
    all.sort_by_key(|(_, (place, _))| *place);
    for (what, (_, samples)) in all {
        match earlier.0.get(what) {
            Some((_, earlier)) => report::figure(what, format_args!("{samples}; baseline {earlier}")),
            None => report::figure(what, samples),
        }
    }
    if setup == Setup::Default {
        for (what, goal) in [(IDLE, 400.0), (PEAK, 700.0)].into_iter().chain(STATUS.map(|what| (what, 50.0))) {
            report::at_most(what, figures.median(what), goal);
        }
    }
    if setup == Setup::Default && options.baseline.is_some() {
        let (name, ratio) =
            (|what| format!("over the baseline: {what}"), |what| figures.median(what) / earlier.median(what));
        for what in [REGISTERED, RESTART] {
            report::at_most(&name(what), ratio(what), 0.333);
        }
        for (what, goal) in [(WIDE, 2.0), (FILLED, 4.0), (TURNED, 4.0)] {
            report::at_least(&name(what), ratio(what), goal);
        }
    }
    Ok(())
}
