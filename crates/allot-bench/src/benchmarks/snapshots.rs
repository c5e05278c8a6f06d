//! Snapshots: submitting again after one edit, and the master's answers while many workers fetch.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, process};

const FILES: usize = 10_000;
const FILES_PER_FOLDER: usize = 100;
const FILE_BYTES: usize = (100 << 20) / FILES;
const WORKERS: usize = 50;
const PAUSE_BETWEEN_QUERIES: Duration = Duration::from_millis(10);

fn write_tree(root: &Path, files: usize, bytes: usize) -> anyhow::Result<()> {
    let mut content = vec![0; bytes];
    for number in 0..files {
        let folder = root.join((number / FILES_PER_FOLDER).to_string());
        fs::create_dir_all(&folder)?;
        fastrand::fill(&mut content);
        fs::write(folder.join(number.to_string()), &content)?;
    }
    rustix::fs::sync();
    Ok(())
}

/// From the start of `allot run` to that of its command.
fn seconds_to_start(site: &Site) -> anyhow::Result<f64> {
    let began_ms = process::unix_ms();
    let started: f64 = process::output(&mut site.client("run --snapshot=tree date +%s.%N"))?.trim().parse()?;
    Ok(started - began_ms / 1e3)
}

fn after_one_edit(options: &Options) -> anyhow::Result<()> {
    let (site, files) = (Site::with_worker(options, Setup::Default)?, options.size(FILES));
    write_tree(&site.home().join("tree"), files, FILE_BYTES)?;
    report::figure(
        &format!("seconds to start with a new tree of {files} files"),
        report::rounded(seconds_to_start(&site)?),
    );
    let (mut times, mut copies) = (Samples::default(), Samples::default());
    for round in 0..options.rounds {
        fs::write(site.home().join("tree/edited"), round.to_string())?;
        rustix::fs::sync();
        times.add(seconds_to_start(&site)?);
        rustix::fs::sync();
        let mut copy = process::command("cp", site.home());
        copies
            .add(process::seconds(|| process::output(copy.args(["-r", "tree", &format!("copy-{round}")])).map(drop))?);
    }
    report::figure("seconds to start after one edit", &times);
    report::figure("seconds for `cp -r` of that tree", &copies);
    report::at_most("seconds to start after one edit", times.median(), 1.0);
    Ok(())
}

/// The workers run at the lowest priority, since real ones would not take the master's cores.
async fn while_workers_fetch(options: &Options) -> anyhow::Result<()> {
    let (site, count) = (Site::new(options, Setup::Default)?, options.size(WORKERS).max(2));
    let _workers = (0..count).map(|number| site.small_worker(number)).collect::<anyhow::Result<Vec<_>>>()?;
    write_tree(&site.home().join("tree"), options.size(FILES / 10), 10 * FILE_BYTES)?;
    let id = process::output(&mut site.client(&format!("run --snapshot=tree --detach --hold --gang {count} true")))?;
    let (client, mut times) = (load::client(&site)?, Samples::default());
    client.status().await?;
    let began = Instant::now();
    process::output(&mut site.client(&format!("release {}", id.trim())))?;
    while client.application(id.trim()).await?.exit.is_none() {
        let asked = Instant::now();
        let status = client.status().await?;
        times.add(asked.elapsed().as_secs_f64() * 1e3);
        ensure!(status.alive_workers as usize == count && status.disconnected_workers == 0, "a worker lost its link");
        tokio::time::sleep(PAUSE_BETWEEN_QUERIES).await;
    }
    report::figure(
        &format!("seconds for {count} workers to fetch and unpack"),
        report::rounded(began.elapsed().as_secs_f64()),
    );
    process::output(&mut site.client(&format!("wait {}", id.trim())))?;
    report::figure("ms for `status` meanwhile", &times);
    report::at_most("its 99th percentile", times.percentile(99), 50.0);
    Ok(())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    after_one_edit(options).and_then(|()| load::block_on(while_workers_fetch(options)))
}
