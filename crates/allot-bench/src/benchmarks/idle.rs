//! What the daemons cost when they start, and when they have nothing to do.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::Options;
use crate::process::{self, Daemon};
use crate::report::{self, Samples, rounded};
use crate::site::{Setup, Site};
use crate::spark::Standalone;

/// Longer than the slowest timer, which is that of discovery.
const REST_SECONDS: usize = 65;

/// Pages that it has written to. The rest is its program, which an executor shares with the worker.
fn private_mib(pid: u32) -> anyhow::Result<f64> {
    process::mib(pid, "smaps_rollup", &["Anonymous"])
}

fn executor_mib(site: &Site) -> anyhow::Result<f64> {
    let script = "echo parent $PPID; exec sleep 600";
    let mut run = Daemon::start(site.client("run --gpus 1 -- sh -c").arg(script), "run")?;
    let measured = run.word_after("parent ").and_then(|pid| private_mib(pid.parse()?));
    site.json("kill 0").and(measured)
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let [mut ours, mut theirs, mut master, mut worker, mut executor, mut spark_master, mut spark_worker] =
        std::array::from_fn(|_| Samples::default());
    for round in 0..options.rounds {
        options.settle();
        let start = Instant::now();
        let site = Site::with_worker(options, Setup::Default)?;
        ours.add(start.elapsed().as_secs_f64() * 1e3);
        master.add(site.master.resident_mib()?);
        worker.add(site.worker.as_ref().context("no worker")?.resident_mib()?);
        executor.add(executor_mib(&site)?);
        options.settle();
        if let Some(spark) =
            (round == 0 || options.spark_python.is_some()).then(|| Standalone::start(options)).transpose()?.flatten()
        {
            theirs.add(spark.start_up_seconds * 1e3);
            spark_master.add(spark.master.resident_mib()?);
            spark_worker.add(spark.worker.resident_mib()?);
        }
    }
    report::figure("Allot, started to registered, with a new store, ms", &ours);
    if !theirs.median().is_nan() {
        report::figure("Spark standalone, started to registered, ms", &theirs);
        report::at_most("Allot / Spark standalone", ours.median() / theirs.median(), 0.01);
        report::figure("Spark's master, resident MiB", spark_master);
        report::figure("Spark's worker, resident MiB", spark_worker);
    }
    if let Some(site) = options.for_baseline().map(|it| Site::with_worker(&it, Setup::Default)).transpose()? {
        report::figure("baseline: master, resident MiB", rounded(site.master.resident_mib()?));
        report::figure(
            "baseline: worker, resident MiB",
            rounded(site.worker.as_ref().context("no worker")?.resident_mib()?),
        );
    }
    report::at_most("master, resident MiB", master.median(), 12.0);
    report::at_most("worker, resident MiB", worker.median(), 12.0);
    report::at_most("executor, private MiB", executor.median(), 1.0);

    let (site, rest) = (Site::with_worker(options, Setup::Default)?, options.size(REST_SECONDS));
    let daemons = [("master", &site.master), ("worker", site.worker.as_ref().context("no worker")?)];
    options.settle();
    let before = daemons.map(|(_, daemon)| daemon.cpu_seconds());
    std::thread::sleep(Duration::from_secs(rest as u64));
    for ((name, daemon), before) in daemons.into_iter().zip(before) {
        report::figure(
            &format!("{name}, ms of CPU in {rest} s at rest"),
            rounded((daemon.cpu_seconds()? - before?) * 1e3),
        );
        report::figure(&format!("{name}, resident MiB after that"), rounded(daemon.resident_mib()?));
    }
    let spare = process::wait_for("the spare", || daemons[1].1.first_child())?;
    report::figure("the worker's spare executor, private MiB", rounded(private_mib(spare)?));
    Ok(())
}
