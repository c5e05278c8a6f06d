//! One master with 10,000 simulated workers: they register, are filled by wide applications and then by commands, turn
//! their work over, rest, and see the master killed and started again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allot_client::Client;
use anyhow::ensure;

use crate::cost::{Cost, StatusProbe, timed};
use crate::fleet::Fleet;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, machines, pages, process};

pub(crate) const WORKERS: usize = 10_000;
/// Longer than `spark.worker.timeout`.
const REST_SECONDS: usize = 65;
const PRINTED_BYTES: usize = 1 << 10;

/// By what was measured; they are printed in the order in which they were first taken.
#[derive(Default)]
struct Figures(BTreeMap<String, (usize, Samples)>);

impl Figures {
    fn add(&mut self, what: impl Into<String>, value: f64) {
        let place = self.0.len();
        self.0.entry(what.into()).or_insert((place, Samples::default())).1.add(value);
    }

    fn add_cost(&mut self, phase: &str, cost: &Cost, operations: usize) {
        let each = |seconds: f64| seconds * 1e6 / operations as f64;
        self.add(format!("  the master's CPU for each while {phase}, µs"), each(cost.master_cpu_seconds));
        self.add(format!("  the load generator's for each while {phase}, µs"), each(cost.own_cpu_seconds));
        self.add(status_while(phase), cost.status_p99_ms);
    }

    fn median(&self, what: &str) -> f64 {
        self.0.get(what).map_or(f64::NAN, |(_, samples)| samples.median())
    }

    fn print_beside(&self, baseline: &Self) {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, (place, _))| *place);
        for (what, (_, samples)) in all {
            match baseline.0.get(what) {
                Some((_, earlier)) => report::figure(what, format_args!("{samples}; baseline {earlier}")),
                None => report::figure(what, samples),
            }
        }
    }
}

fn status_while(phase: &str) -> String {
    format!("status p99 while {phase}, ms")
}

const REGISTERING: &str = "registering";
const PLACING: &str = "placing executors";
const FILLING: &str = "filling";
const TURNING_OVER: &str = "turning over";
const RECOVERING: &str = "workers come back";

const REGISTERED: &str = "all registered, seconds";
const WIDE: &str = "applications of 100 executors: executors placed, a second";
const FILLED: &str = "commands: submitted and placed, a second";
const TURNED: &str = "commands: ended and placed, a second";
const IDLE: &str = "master with idle workers, peak MiB";
const FULL: &str = "master with every card in use, peak MiB";
const SWEPT: &str = "the same with a command on each card, peak MiB";
const PEAK: &str = "the same with as many again waiting, peak MiB";
const RESTART: &str = "master started again to all workers back and refilled, seconds";

async fn expect_all_there(client: &Client, workers: usize) -> anyhow::Result<()> {
    let status = client.status().await?;
    let counts = (status.alive_workers, status.disconnected_workers, status.lost_workers);
    ensure!(counts == (workers as u64, 0, 0), "of {workers} workers, these are alive, away and lost: {counts:?}");
    Ok(())
}

/// The parts of a round that are not always measured.
#[derive(Default)]
struct Extras {
    times_pages: bool,
    rests: bool,
}

async fn round(
    options: &Options,
    setup: Setup,
    Extras { times_pages, rests }: Extras,
    figures: &mut Figures,
) -> anyhow::Result<()> {
    let workers = options.size(WORKERS);
    let (mut site, cards, few) = (Site::new(options, setup)?, workers * machines::GPUS as usize, workers.div_ceil(10));
    let client = load::client(&site)?;
    options.settle();

    let (fleet, cost) = timed(&site, Fleet::gather(site.for_workers()?, workers)).await?;
    figures.add(REGISTERED, cost.seconds);
    figures.add_cost(REGISTERING, &cost, workers);
    figures.add(IDLE, site.master.peak_mib()?);

    let fill = async { tokio::try_join!(load::drive_wide(&client, cards), fleet.until_launched(cards)) };
    let ((ids, ()), cost) = timed(&site, fill).await?;
    figures.add(WIDE, cards as f64 / cost.seconds);
    figures.add_cost(PLACING, &cost, cards);
    figures.add(FULL, site.master.peak_mib()?);
    load::kill_all(&client, &ids).await?;

    let fill = async { tokio::try_join!(load::submit_sweep(&client, cards), fleet.until_launched(2 * cards)) };
    let (_, cost) = timed(&site, fill).await?;
    figures.add(FILLED, cards as f64 / cost.seconds);
    figures.add_cost(FILLING, &cost, cards);
    figures.add(SWEPT, site.master.peak_mib()?);

    load::submit_sweep(&client, cards + few).await?;
    let ((), cost) = timed(&site, fleet.turn_over(cards, few)).await?;
    figures.add(TURNED, cards as f64 / cost.seconds);
    figures.add_cost(TURNING_OVER, &cost, cards);
    figures.add(PEAK, site.master.peak_mib()?);
    load::expect(&client, few, cards).await?;

    if times_pages {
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

    // Or a master that is killed at once would still have its ended applications to read.
    options.settle();
    restart(&mut site, &fleet, (workers, few), figures).await?;
    let client = load::client(&site)?;
    load::expect(&client, 0, cards).await?;
    expect_all_there(&client, workers).await
}

/// Kills the master, ends some of the workers' executors, and starts the master again.
async fn restart(
    site: &mut Site,
    fleet: &Fleet,
    (workers, ended): (usize, usize),
    figures: &mut Figures,
) -> anyhow::Result<()> {
    site.master.kill();
    fleet.until_linked(0).await?;
    for _ in 0..ended {
        fleet.end_one();
    }
    let (start, before) = (Instant::now(), fleet.launched());
    site.start_master_again()?;
    let (probe, _) = StatusProbe::start(site)?;
    fleet.until_launched(before + 1).await?;
    figures.add("master started again to the first launch, seconds", start.elapsed().as_secs_f64());
    fleet.until_launched(before + ended).await?;
    fleet.until_linked(workers).await?;
    figures.add(RESTART, start.elapsed().as_secs_f64());
    figures.add(status_while(RECOVERING), probe.finish()?);
    figures.add("that master, peak MiB", site.master.peak_mib()?);
    Ok(())
}

/// Turns over commands that have printed something, so that the workers send output to the history.
async fn round_with_output(options: &Options, figures: &mut Figures) -> anyhow::Result<()> {
    let (workers, site) = (options.size(WORKERS), Site::new(options, Setup::Default)?);
    let (cards, few, client) = (workers * machines::GPUS as usize, workers.div_ceil(10), load::client(&site)?);
    let fleet = Fleet::gather(site.for_workers()?, workers).await?;
    tokio::try_join!(load::submit_sweep(&client, 2 * cards + few), fleet.until_launched(cards))?;
    fleet.print(PRINTED_BYTES);
    let turn_over = async { tokio::try_join!(fleet.turn_over(cards, few), fleet.until_outputs_kept(cards)) };
    let (_, cost) = timed(&site, turn_over).await?;
    figures.add("commands: ended and placed, and their output kept, a second", cards as f64 / cost.seconds);
    figures.add_cost(TURNING_OVER, &cost, cards);
    figures.add("master, peak MiB", site.master.peak_mib()?);
    // The master measures its history once a second.
    let has_all = || Ok(site.json("status")?["history_bytes"].as_u64() >= Some((cards * PRINTED_BYTES) as u64));
    process::wait_for("the history to have the output", || has_all().map(|has_all| has_all.then_some(())))?;
    load::expect(&client, few, cards).await
}

pub(crate) fn run_with_output(options: &Options) -> anyhow::Result<()> {
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        load::block_on(round_with_output(options, &mut figures))?;
    }
    figures.print_beside(&Figures::default());
    report::at_most(&status_while(TURNING_OVER), figures.median(&status_while(TURNING_OVER)), 50.0);
    Ok(())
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
        let extras = Extras { times_pages: true, rests: number == options.rounds && options.rounds > 1 };
        load::block_on(round(options, setup, extras, &mut figures))?;
    }
    figures.print_beside(&earlier);
    if setup == Setup::Default {
        for (what, goal) in [(IDLE, 400.0), (PEAK, 700.0)] {
            report::at_most(what, figures.median(what), goal);
        }
        for what in [REGISTERING, PLACING, FILLING, TURNING_OVER, RECOVERING].map(status_while) {
            report::at_most(&what, figures.median(&what), 50.0);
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
