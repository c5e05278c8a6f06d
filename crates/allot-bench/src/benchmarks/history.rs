//! A master with a long history: its memory, its start, and its answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allot_client::Client;
use allot_proto::v1::{ApplicationState, ListApplicationsRequest, SubmitRequest};
use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::report::Samples;
use crate::site::{Setup, Site};
use crate::{Options, load, pages, process, report};

const APPLICATIONS: usize = 1_000_000;
const USERS: usize = 20;
const AT_ONCE: usize = 512;
const LIMIT: u32 = 100;

/// One in a thousand has a name of its own.
fn name(number: usize) -> String {
    if number % 1000 == 7 { format!("rare{number}") } else { "train".into() }
}

/// Each is submitted and killed, which takes no worker.
async fn fill(site: &Site, count: usize) -> anyhow::Result<()> {
    let (admin, mut users) = (load::client(site)?, Vec::new());
    for user in 0..USERS {
        users.push(load::client_with(site, &load::new_token(&admin, format!("user{user}")).await?)?);
    }
    let add = async |number: usize| {
        let request = SubmitRequest { name: name(number), wait_for_workers: true, ..load::one_of_a_sweep(number) };
        let user = &users[number % USERS];
        Ok(user.kill(&user.submit(request).await?.id).await.map(drop)?)
    };
    stream::iter(0..count).map(Ok).try_for_each_concurrent(AT_ONCE, add).await
}

async fn time_query(
    options: &Options,
    client: &Client,
    request: ListApplicationsRequest,
) -> anyhow::Result<(usize, f64)> {
    let (request, mut ms, mut found) =
        (ListApplicationsRequest { ended_limit: LIMIT, ..request }, Samples::default(), 0);
    for _ in 0..options.rounds {
        let start = Instant::now();
        found = client.select(&request).await?.len();
        ms.add(start.elapsed().as_secs_f64() * 1000.0);
    }
    Ok((found, ms.median()))
}

async fn time_queries(options: &Options, site: &Site, count: usize, earlier_ms: u64) -> anyhow::Result<()> {
    let (client, any) = (load::client(site)?, ListApplicationsRequest::default);
    let (text, limit) = (|text: &str| Some(text.to_owned()), LIMIT as usize);
    let queries = [
        ("the latest", limit.min(count), any()),
        ("one user's", limit.min(count / USERS), ListApplicationsRequest { user: text("user3"), ..any() }),
        ("a rare name", 1, ListApplicationsRequest { name: Some(name(7)), ..any() }),
        (
            "a state that none has",
            0,
            ListApplicationsRequest { states: vec![ApplicationState::Failed.into()], ..any() },
        ),
        ("up to a time", limit.min(count / 2), ListApplicationsRequest { until_unix_ms: Some(earlier_ms), ..any() }),
        (
            "the usual name, of a user who has none",
            0,
            ListApplicationsRequest { name: Some(name(0)), user: text("nobody"), ..any() },
        ),
    ];
    for (what, expected, request) in queries {
        let (found, ms) = time_query(options, &client, request).await?;
        ensure!(found == expected, "{what}: {found} were found, and not {expected}");
        report::at_most(&format!("ms to select {what}"), ms, 100.0);
    }
    Ok(())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let (mut site, count) =
        (Site::new(options, Setup::Default)?, options.size(APPLICATIONS / options.shrink.min(10) as usize));
    let seconds = process::seconds(|| load::block_on(fill(&site, count)))?;
    report::figure(&format!("seconds to submit and kill {count} commands"), report::rounded(seconds));
    std::thread::sleep(Duration::from_secs(3) / options.shrink);
    report::figure("MiB of memory afterwards", report::rounded(site.master.resident_mib()?));
    site.master.kill();
    let start = process::seconds(|| {
        site.start_master_again()?;
        site.master.word_after("listening on ").map(drop)
    })?;
    report::at_most("seconds to start again", start, 1.0);
    let status = site.json("status")?;
    ensure!(status["apps"]["killed"] == count, "not all are remembered: {status}");
    report::figure(
        "MiB of history",
        report::rounded(status["history_bytes"].as_f64().unwrap_or(0.0) / f64::from(1 << 20)),
    );
    let earlier_ms = site.json(&format!("show {}", count * 3 / 4))?["submitted_unix_ms"].as_u64().unwrap_or(0) + 1;
    load::block_on(time_queries(options, &site, count, earlier_ms))?;
    report::at_most("MiB of memory at rest, after those", site.master.resident_mib()?, 30.0);
    let seconds = process::seconds(|| process::output(&mut site.client("apps")).map(drop))?;
    report::figure("seconds for `allot apps`", report::rounded(seconds));
    let mut by_page = BTreeMap::<_, Samples>::new();
    for (what, ms) in pages::time(&site, pages::OF_A_LONG_HISTORY)? {
        by_page.entry(what).or_default().add(ms);
    }
    for (what, ms) in by_page {
        report::figure(what, report::rounded(ms.median()));
    }
    Ok(())
}
