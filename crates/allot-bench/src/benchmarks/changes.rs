//! Listing and changing a long queue, and chains of dependencies.

use std::time::{Instant, SystemTime};

use allot_proto::v1::{ApplicationState, SubmitRequest};
use anyhow::ensure;

use crate::fleet::Fleet;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::{Options, load, machines, process};

const LONG: usize = 10_000;
const SHORT_CHAIN: usize = 10;

/// Each command line is timed whole, as a user would see it.
async fn selections(options: &Options) -> anyhow::Result<()> {
    let (count, running) = (options.size(LONG), machines::GPUS as usize);
    let lines =
        ["ps", "hold --state waiting", "release --mine", "update --state waiting --priority 1", "kill --state waiting"];
    let mut times = lines.map(|_| Samples::default());
    for _ in 0..options.rounds {
        let site = Site::new(options, Setup::Default)?;
        let (fleet, client) = (Fleet::gather(site.for_workers()?, 1).await?, load::client(&site)?);
        load::submit_sweep(&client, count + running).await?;
        fleet.until_launched(running).await?;
        for (line, times) in lines.iter().zip(&mut times) {
            times.add(process::seconds(|| process::output(&mut site.client(line)).map(drop))?);
        }
        load::expect(&client, 0, running).await?;
    }
    for (line, times) in lines.iter().zip(&times) {
        report::figure(&format!("allot {line}, {count} waiting, s"), times);
    }
    report::at_most("seconds to kill them", times[4].median(), 1.0);
    Ok(())
}

/// Milliseconds for each link: to submit it, and from the first one's start to the last one's end.
async fn chain(options: &Options, length: usize, program: &str) -> anyhow::Result<[f64; 2]> {
    let site = Site::with_worker(options, Setup::Default)?;
    let (client, mut ids) = (load::client(&site)?, Vec::<String>::new());
    client.status().await?;
    let start = Instant::now();
    for link in 0..length {
        let mut request = SubmitRequest {
            after: ids.last().cloned().into_iter().collect(),
            hold: link == 0,
            ..load::one_of_a_sweep(link)
        };
        let command = request.command.get_or_insert_default();
        (command.argv, command.directory) = (vec![program.into()], "/".into());
        ids.push(client.submit(request).await?.id);
    }
    let (submitting, mut watch) = (start.elapsed(), client.watch(&ids[length - 1]));
    let mut last = watch.next().await?;
    process::output(&mut site.client(&format!("release {}", ids[0])))?;
    while last.exit.is_none() {
        last = watch.next().await?;
    }
    let expected = if program == "/bin/true" { ApplicationState::Finished } else { ApplicationState::Failed };
    ensure!(last.state() == expected, "the last link is {:?}", last.reason);
    // The end is timed here, since the master gives one time to all that it ends in one batch.
    let ended_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    let running_ms = ended_ms.saturating_sub(client.application(&ids[0]).await?.started_unix_ms());

    Ok([submitting.as_secs_f64() * 1e3, running_ms as f64].map(|ms| ms / length as f64))
}

async fn chains(options: &Options) -> anyhow::Result<()> {
    let length = options.size(LONG);
    let mut short = [Samples::default(), Samples::default()];
    for _ in 0..options.rounds {
        for (samples, ms) in short.iter_mut().zip(chain(options, SHORT_CHAIN, "/bin/true").await?) {
            samples.add(ms);
        }
    }
    let long = chain(options, length, "/bin/true").await?;
    for ((what, short), long) in ["submit", "run"].into_iter().zip(&short).zip(long) {
        report::figure(&format!("ms to {what} a link of a chain of {SHORT_CHAIN}"), short);
        report::figure(&format!("ms to {what} a link of a chain of {length}"), report::rounded(long));
        report::at_most("long chain / short chain", long / short.median(), 1.2);
    }
    let [_, failing] = chain(options, length, "/bin/false").await?;
    report::figure(
        &format!("ms for a failure to reach the end of a chain of {length}"),
        report::rounded(failing * length as f64),
    );
    Ok(())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    load::block_on(selections(options)).and_then(|()| load::block_on(chains(options)))
}
