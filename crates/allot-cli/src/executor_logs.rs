//! The output of a driven application or a gang, which is that of its executors.

use std::time::Duration;

use allot_client::Client;
use allot_core::Exit;
use allot_proto::v1::{Application, Executor, ExecutorState, ReadLogsRequest, ReadLogsResponse, TaskOutput};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

use crate::exit::Usage;
use crate::following::{self, Closed, Following, PATIENCE_AFTER_END};
use crate::lines::Lines;
use crate::output::console;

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

/// Shows a member's output in whole lines, so that those of several do not mix.
async fn show_member(client: &Client, app: &Application, index: u32, tag: bool) -> anyhow::Result<()> {
    let executor_index = Some(index);
    let request = ReadLogsRequest { app_id: app.id.clone(), executor_index, follow: true, ..Default::default() };
    let (mut reader, mut lines) = (client.logs(request), Lines::new(tag.then(|| vec![String::new()])));
    loop {
        let (chunk, mut whole) = (reader.next(Duration::MAX).await?, ReadLogsResponse::default());
        let Some(chunk) = chunk else {
            lines.finish(&mut whole);
            return following::collect_or_show(&mut None, whole).await;
        };
        if chunk.incomplete {
            return Err(following::incomplete(app));
        }
        (whole.stdout_skipped, whole.stderr_skipped) = (chunk.stdout_skipped, chunk.stderr_skipped);
        for (data, is_stderr) in [(chunk.stdout, false), (chunk.stderr, true)].into_iter().filter(|it| !it.0.is_empty())
        {
            lines.add(TaskOutput { task: index % app.gang_size, is_stderr, data, ..Default::default() }, &mut whole);
        }
        following::collect_or_show(&mut None, whole).await?;
    }
}

/// Follows the member until it has ended, is given up for lost, or turns out never to have started.
async fn follow_member(
    client: &Client,
    mut updates: watch::Receiver<Application>,
    index: u32,
    tag: bool,
) -> anyhow::Result<()> {
    let member = |app: &Application| app.executors.iter().find(|it| it.index == index).cloned();
    let is_left_behind = |app: &Application| {
        app.exit.is_some()
            || app.executors.last().is_some_and(|last| last.index / app.gang_size > index / app.gang_size)
    };
    let has_begun = |it: Executor| it.state() == ExecutorState::Running || it.exit.is_some();
    let app = updates.wait_for(|app| member(app).is_none_or(has_begun) || is_left_behind(app)).await?.clone();
    if member(&app).is_none_or(|it| it.exit.map(Exit::from) == Some(Exit::Cancelled)) {
        return Ok(());
    }
    let give_up = async {
        if member(&updates.wait_for(is_left_behind).await?.clone()).is_some_and(|it| it.exit.is_some()) {
            // Its worker may have gone since. A reader that is only slow has no such limit.
            let worker = member(&app).unwrap_or_default().worker_id;
            loop {
                tokio::time::sleep(PATIENCE_AFTER_END).await;
                anyhow::ensure!(
                    client.workers().await?.iter().any(|it| it.id == worker && it.connected),
                    "{worker} is away"
                );
            }
        }
        Ok(())
    };
    tokio::select! {
        shown = show_member(client, &app, index, tag) => shown,
        given_up = give_up => given_up,
    }
}

/// One executor that cannot be read does not keep the others from being shown.
fn note_gap(index: u32, result: anyhow::Result<()>, gaps: &mut usize) -> anyhow::Result<()> {
    match result {
        Err(error) if !error.is::<Closed>() => {
            *gaps += 1;
            console::say(format_args!("warning: executor {index}: {error}"));
            Ok(())
        }
        result => result,
    }
}

pub(crate) fn conclude(gaps: usize) -> anyhow::Result<()> {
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
        console::say(format_args!("{} has no output: {}", app.id, following::reason(app)));
    }
    let mut gaps = 0;
    for Executor { index, worker_id, .. } in with_output(app) {
        if collected.is_none() {
            let rank = index.checked_rem(app.gang_size).map(|rank| format!(" (rank {rank})")).unwrap_or_default();
            console::say(format_args!("executor {index}{rank} on {worker_id}:"));
        }
        note_gap(*index, read_one(client, app, *index, false, collected).await, &mut gaps)?;
    }
    conclude(gaps)
}

/// Shows the output of all executors as it comes, until the application has ended.
async fn follow_all(client: &Client, app: &Application) -> anyhow::Result<()> {
    let following = Following::new(client, app.clone());
    let (_, gaps) = tokio::try_join!(following.to_the_end(), show_as_it_comes(client, following.updates(), false))?;
    conclude(gaps)
}

/// Returns of how many executors the output could not be read.
pub(crate) async fn show_as_it_comes(
    client: &Client,
    mut updates: watch::Receiver<Application>,
    tag: bool,
) -> anyhow::Result<usize> {
    let app = &updates.borrow().clone();
    let (mut readers, mut next, mut gaps) = (FuturesUnordered::new(), 0, 0);
    loop {
        let (new, has_ended) = {
            let latest = updates.borrow_and_update();
            let new: Vec<_> = with_output(&latest).map(|it| it.index).filter(|index| *index >= next).collect();
            (new, latest.exit.is_some())
        };
        next = new.last().map_or(next, |last| last + 1);
        readers.extend(new.into_iter().map(|index| {
            let updates = updates.clone();
            async move {
                match app.gang_size {
                    0 => (index, read_one(client, app, index, true, &mut None).await),
                    _ => (index, follow_member(client, updates, index, tag).await),
                }
            }
        }));
        tokio::select! {
            Some((index, result)) = readers.next() => note_gap(index, result, &mut gaps)?,
            _ = updates.changed(), if !has_ended => {}
            else => return Ok(gaps),
        }
    }
}
