//! From the death of a master with 10,000 busy workers to the next launch: by a standby, and by a single master that
//! starts again.

use std::time::Instant;

use super::scale::WORKERS;
use crate::fleet::Fleet;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, machines};

/// The default of `spark.allot.etcd.lease`.
const LEASE_SECONDS: f64 = 2.0;

/// Returns the seconds to the first launch, and until every worker is back.
async fn round(options: &Options, setup: Setup) -> anyhow::Result<(f64, f64)> {
    let (workers, mut site) = (options.size(WORKERS), Site::new(options, setup)?);
    let (cards, few) = (workers * machines::GPUS as usize, workers.div_ceil(10));
    let standby = (setup == Setup::Etcd).then(|| site.start_standby()).transpose()?;
    let mut masters = site.for_workers()?;
    masters.addresses.extend(standby.iter().map(|(_, address)| address.clone()));
    let (fleet, client) = (Fleet::gather(masters, workers).await?, load::client(&site)?);
    tokio::try_join!(load::submit_sweep(&client, cards + few), fleet.until_launched(cards))?;
    fleet.until_linked(workers).await?;
    let (start, before) = (Instant::now(), fleet.launched());
    site.master.kill();
    if standby.is_none() {
        site.start_master_again()?;
    }
    for _ in 0..few {
        fleet.end_one();
    }
    fleet.until_launched(before + 1).await?;
    let to_first_launch = start.elapsed().as_secs_f64();
    fleet.until_launched(before + few).await?;
    fleet.until_linked(workers).await?;
    Ok((to_first_launch, start.elapsed().as_secs_f64()))
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    if let Some(program) = Setup::Etcd.lacks() {
        report::left_out("all of it", &format!("{program} is not on the PATH"));
        return Ok(());
    }
    let mut ways = [("a restart", Setup::Default), ("a takeover", Setup::Etcd)]
        .map(|way| (way, Samples::default(), Samples::default()));
    for _ in 0..options.rounds {
        for ((_, setup), first, all) in &mut ways {
            options.settle();
            let (to_first_launch, to_all) = load::block_on(round(options, *setup))?;
            first.add(to_first_launch);
            all.add(to_all);
        }
    }
    for ((name, _), first, all) in &ways {
        report::figure(&format!("{name}, seconds to the first launch"), first);
        report::figure(&format!("{name}, seconds until all workers are back"), all);
    }
    report::at_most("a takeover less a restart, seconds", ways[1].1.median() - ways[0].1.median(), LEASE_SECONDS);
    Ok(())
}
