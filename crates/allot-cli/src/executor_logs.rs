//! The output of a driven application, which is that of its executors.

use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{Application, Executor, ReadLogsRequest, ReadLogsResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::failure::Usage;
use crate::following::{self, Closed, Following, PATIENCE_AFTER_END};
use crate::terminal;

async fn read_one(
    client: &Client,
    app: &Application,
    index: u32,
    follow: bool,
    collected: &mut Option<ReadLogsResponse>,
) -> anyhow::Result<()> {
    let request = ReadLogsRequest { app_id: app.id.clone(), executor_index: Some(index), follow, ..Default::default() };
    let mut reader = client.logs(request);
    while let Some(chunk) = reader.next(if follow { PATIENCE_AFTER_END } else { Duration::ZERO }).await? {
        if chunk.incomplete {
            return Err(following::incomplete(app));
        }
        following::collect_or_show(collected, chunk).await?;
    }
    Ok(())
}

/// One executor that cannot be read does not keep the others from being shown.
fn note_gap(index: u32, result: anyhow::Result<()>, gaps: &mut usize) -> anyhow::Result<()> {
    match result {
        Err(error) if !error.is::<Closed>() => {
            *gaps += 1;
            terminal::say(format_args!("warning: executor {index}: {error}"));
            Ok(())
        }
        result => result,
    }
}

fn conclude(gaps: usize) -> anyhow::Result<()> {
    anyhow::ensure!(gaps == 0, "not all of the output could be read");
    Ok(())
}

fn with_output(app: &Application) -> impl Iterator<Item = &Executor> {
    (0..).zip(&app.executors).filter(|(position, _)| !following::never_started(app, *position)).map(|(_, it)| it)
}

/// Shows or collects one executor's output, or that of each in turn.
pub(crate) async fn read(
    client: &Client,
    app: &Application,
    only: Option<u32>,
    follow: bool,
    collected: &mut Option<ReadLogsResponse>,
) -> anyhow::Result<()> {
    if let Some(index) = only {
        let count = app.executors.last().map_or(0, |last| last.index + 1);
        if index >= count {
            return Err(Usage(format!("{} has no executor {index}; `allot show {0}` lists them", app.id)).into());
        }
        return read_one(client, app, index, follow, collected).await;
    } else if follow {
        return follow_all(client, app).await;
    } else if app.executors.is_empty() {
        terminal::say(format_args!("{} has no output: {}", app.id, following::reason(app)));
    }
    let mut gaps = 0;
    for Executor { index, worker_id, .. } in with_output(app) {
        if collected.is_none() {
            terminal::say(format_args!("executor {index} on {worker_id}:"));
        }
        note_gap(*index, read_one(client, app, *index, false, collected).await, &mut gaps)?;
    }
    conclude(gaps)
}

/// Shows the output of all executors as it comes, until the application has ended.
async fn follow_all(client: &Client, app: &Application) -> anyhow::Result<()> {
    let following = Following::new(client, app.clone());
    let mut updates = following.updates();
    let show = async {
        let (mut readers, mut next, mut gaps) = (FuturesUnordered::new(), 0, 0);
        loop {
            let (new, has_ended) = {
                let latest = updates.borrow_and_update();
                let new: Vec<_> = with_output(&latest).map(|it| it.index).filter(|index| *index >= next).collect();
                (new, latest.exit.is_some())
            };
            next = new.last().map_or(next, |last| last + 1);
            readers.extend(
                new.into_iter().map(|it| async move { (it, read_one(client, app, it, true, &mut None).await) }),
            );
            tokio::select! {
                Some((index, result)) = readers.next() => note_gap(index, result, &mut gaps)?,
                _ = updates.changed(), if !has_ended => {}
                else => return conclude(gaps),
            }
        }
    };
    tokio::try_join!(following.to_the_end(), show).map(drop)
}
