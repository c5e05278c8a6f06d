//! A master with a long queue: as one array, and as separate applications.

use std::time::Instant;

use anyhow::ensure;

use crate::fleet::Fleet;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, machines, process};

const ARRAY: usize = 1_000_000;
const LONG: usize = 100_000;
const SHORT: usize = 100;
const PLACEMENTS_PER_ROUND: usize = 200;

fn array(options: &Options) -> anyhow::Result<()> {
    let (site, count) = (Site::new(options, Setup::Default)?, options.size(ARRAY));
    let line = format!("run --detach --conf spark.allot.waitForWorkers=true --gpus 0.25 --array 1-{count} -- true");
    process::output(&mut site.client(&line))?;
    let app = site.json("show 0")?;
    ensure!(app["state"] == "waiting" && app["tasks"]["total"] == count, "the array does not wait: {app}");
    report::at_most(&format!("master with an array of {count} tasks, peak MiB"), site.master.peak_mib()?, 30.0);
    Ok(())
}

/// A full worker, and so many commands that wait for it.
async fn queued(options: &Options, waiting: usize) -> anyhow::Result<(Site, Fleet)> {
    let site = Site::new(options, Setup::Default)?;
    let (fleet, client) = (Fleet::gather(site.for_workers()?, 1).await?, load::client(&site)?);
    load::submit_sweep(&client, waiting + machines::GPUS as usize).await?;
    fleet.until_launched(machines::GPUS as usize).await?;
    load::expect(&client, waiting, machines::GPUS as usize).await?;
    Ok((site, fleet))
}

async fn applications(options: &Options) -> anyhow::Result<()> {
    let lengths = [SHORT, options.size(LONG)];
    let clusters = [queued(options, lengths[0]).await?, queued(options, lengths[1]).await?];
    let mut times = [Samples::default(), Samples::default()];
    for _ in 0..options.rounds {
        for ((site, fleet), times) in clusters.iter().zip(&mut times) {
            let client = load::client(site)?;
            for _ in 0..options.size(PLACEMENTS_PER_ROUND) {
                let start = Instant::now();
                fleet.turn_over(1, 1).await?;
                times.add(start.elapsed().as_secs_f64() * 1e3);
                load::submit_sweep(&client, 1).await?;
            }
        }
    }
    let what = format!("master with {} applications waiting, peak MiB", lengths[1]);
    report::at_most(&what, clusters[1].0.master.peak_mib()?, 200.0);
    for (length, times) in lengths.iter().zip(&times) {
        report::figure(&format!("from one's end to the next one's launch, {length} waiting, ms"), times);
    }
    report::at_most("long queue / short queue", times[1].median() / times[0].median(), 2.0);
    Ok(())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    array(options).and_then(|()| load::block_on(applications(options)))
}
