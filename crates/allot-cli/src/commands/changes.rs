//! `allot kill`, `hold`, `release`, `requeue`, `update` and `signal`.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use allot_client::{Client, reason};
use allot_options::{SelectionOptions, UpdateOptions};
use allot_proto::v1::change_request::Action;
use allot_proto::v1::update::TimeLimit;
use allot_proto::v1::{self, Application};
use allot_proto::{signal_name, signal_number};
use clap::Args;

use super::applications::OneApp;

use crate::attach::events;
use crate::output::{Format, console, json};

/// A kill that takes longer than this says what it waits for.
const SLOW_KILL: Duration = Duration::from_secs(1);
const IDS_SHOWN: usize = 5;

#[derive(Debug, Args)]
pub(super) struct ChangeArgs {
    #[command(flatten)]
    selection: SelectionOptions,
    /// Why; the owner can read it in `allot show`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
pub(super) struct KillArgs {
    #[command(flatten)]
    change: ChangeArgs,
    /// End only these tasks of an array or a job, such as 7 or 100-200; the others go on
    #[arg(long, value_name = "TASKS", allow_hyphen_values = true)]
    task: Option<String>,
    /// With --task: the stage, if the job has several
    #[arg(long, value_name = "NAME", requires = "task")]
    stage: Option<String>,
    /// Return as soon as the master has the request
    #[arg(long)]
    no_wait: bool,
}

#[derive(Debug, Args)]
pub(super) struct UpdateArgs {
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    options: UpdateOptions,
}

#[derive(Debug, Args)]
pub(super) struct SignalArgs {
    #[command(flatten)]
    app: OneApp,
    /// A signal such as USR1, or its number
    #[arg(value_parser = signal_number)]
    signal: i32,
    /// Why; the owner can read it in `allot show`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl ChangeArgs {
    async fn send(&self, client: &Client, action: Action) -> anyhow::Result<v1::ChangeResponse> {
        self.selection.require_any()?;
        let (selection, reason) =
            (Some(self.selection.resolve(client).await?), self.reason.clone().unwrap_or_default());
        Ok(client.change(&v1::ChangeRequest { selection, reason, action: Some(action) }).await?)
    }

    /// `done` is a participle, and `of_one` gives the line for an application that was named alone. Returns the status
    /// to exit with.
    fn report(
        &self,
        response: &v1::ChangeResponse,
        done: &str,
        of_one: impl FnOnce(&Application) -> String,
    ) -> anyhow::Result<u8> {
        if let (Some(_), [app]) = (self.selection.only(), response.applications.as_slice()) {
            self.format.print(|| json::Application::from(app), || console::plain_lines(of_one(app)))?;
            return Ok(0);
        }
        let ids: Vec<_> = response.applications.iter().take(IDS_SHOWN).map(|app| app.id.as_str()).collect();
        let text = || match response.changed {
            0 => format!("no application was {done}"),
            1 => format!("{done} {}", ids.concat()),
            count if count as usize <= IDS_SHOWN => format!("{done} {count} applications: {}", ids.join(", ")),
            count => format!("{done} {count} applications"),
        };
        self.format.print(|| json::Changed::from(response), || console::plain(&text()))?;
        for refusal in &response.refusals {
            console::error(&refusal.reason);
        }
        if let more @ 1.. = response.refused - response.refusals.len() as u64 {
            console::error(format_args!("and {more} more were refused"));
        }
        Ok(u8::from(response.refused > 0))
    }
}

fn is_being_preempted(app: &Application) -> bool {
    let mut live = app.executors.iter().filter(|executor| executor.exit.is_none()).peekable();
    live.peek().is_some() && live.all(|executor| executor.cause() == v1::Cause::Preempted)
}

pub(super) async fn hold(client: &Client, args: ChangeArgs) -> anyhow::Result<u8> {
    args.report(&args.send(client, Action::Hold(true)).await?, "held", |app| match app.state() {
        v1::ApplicationState::Running if is_being_preempted(app) => {
            format!("{0} is held, and was already told to stop; `allot release {0}` lets it start again", app.id)
        }
        v1::ApplicationState::Running if app.job.is_none() && app.driven.is_none() => {
            format!("{0} is held and goes on running; `allot requeue {0}` stops it until it is released", app.id)
        }
        v1::ApplicationState::Running => format!("{} is held: what runs goes on, and nothing more starts", app.id),
        _ => format!("{0} is held; `allot release {0}` lets it start", app.id),
    })
}

pub(super) async fn release(client: &Client, args: ChangeArgs) -> anyhow::Result<u8> {
    let response = args.send(client, Action::Release(true)).await?;
    args.report(&response, "released", |app| format!("{} is released: {}", app.id, reason(app)))
}

pub(super) async fn requeue(client: &Client, args: ChangeArgs) -> anyhow::Result<u8> {
    let response = args.send(client, Action::Requeue(true)).await?;
    args.report(&response, "requeued", |app| format!("{} is requeued: {}", app.id, reason(app)))
}

fn last_change(app: &Application) -> String {
    let by_a_user = app.changes.iter().rfind(|change| change.user != allot_core::SCHEDULER);
    format!("{}: {}", app.id, by_a_user.map_or("nothing has changed", |change| &change.action))
}

pub(super) async fn update(client: &Client, UpdateArgs { change, options }: UpdateArgs) -> anyhow::Result<u8> {
    let update = console::with_warnings(|warnings| options.update(warnings));
    let time_limit = update.time_limit;
    let response = change.send(client, Action::Update(update)).await?;
    if time_limit.is_some() && !response.running_ids.is_empty() {
        warn_of_absent_workers(client, &response.applications).await?;
    }
    let has_running_tasks = |app: &Application| app.job.as_ref().is_some_and(|job| !job.running.is_empty());
    if matches!(time_limit, Some(TimeLimit::TimeLimitMs(1..))) && response.applications.iter().any(has_running_tasks) {
        console::say("a task that has already run for longer than that keeps its earlier limit");
    }
    change.report(&response, "updated", last_change)
}

/// An executor goes by the limit that it has last been told.
async fn warn_of_absent_workers(client: &Client, apps: &[Application]) -> anyhow::Result<()> {
    let status = client.status().await?;
    if status.disconnected_workers + status.lost_workers == 0 {
        return Ok(());
    }
    let is_running_on = |worker: &str| {
        let mut executors = apps.iter().flat_map(|app| &app.executors);
        executors.any(|executor| executor.exit.is_none() && executor.worker_id == worker)
    };
    for worker in client.workers().await?.iter().filter(|worker| !worker.connected && is_running_on(&worker.id)) {
        console::warn(format_args!(
            "worker {} is not connected, so the earlier limit holds there until it is back",
            worker.id
        ));
    }
    Ok(())
}

pub(super) async fn signal(
    client: &Client,
    SignalArgs { app: OneApp { id, format }, signal, reason }: SignalArgs,
) -> anyhow::Result<u8> {
    let selection = Some(v1::Selection { apps: vec![id], ..Default::default() });
    let request =
        v1::ChangeRequest { selection, reason: reason.unwrap_or_default(), action: Some(Action::Signal(signal)) };
    let app = client.change(&request).await?.applications.pop().unwrap_or_default();
    format.print(
        || json::Application::from(&app),
        || console::plain(&format!("sent {} to {}", signal_name(signal), app.id)),
    )?;
    Ok(0)
}

pub(super) async fn kill(client: &Client, KillArgs { change, task, stage, no_wait }: KillArgs) -> anyhow::Result<u8> {
    if let Some(tasks) = task {
        let response = change.send(client, Action::KillTasks(v1::KillTasks { tasks, stage })).await?;
        return change.report(&response, "killed in part", last_change);
    }
    let mut response = change.send(client, Action::Kill(true)).await?;
    if !no_wait {
        wait_until_gone(client, &mut response).await?;
    }
    change.report(&response, "killed", |app| format!("{}: {}", app.id, reason(app)))
}

/// As `allot kill ID` does.
pub(super) async fn kill_one(client: &Client, id: &str) -> anyhow::Result<u8> {
    let change = ChangeArgs { selection: SelectionOptions::of(id), reason: None, format: Format { json: false } };
    kill(client, KillArgs { change, task: None, stage: None, no_wait: false }).await
}

async fn wait_until_gone(client: &Client, response: &mut v1::ChangeResponse) -> anyhow::Result<()> {
    let hint = match response.applications.as_slice() {
        [only] => format!("{} is {}", only.id, reason(only)),
        _ => format!("waiting for the last processes of {} applications to end", response.running_ids.len()),
    };
    let mut ending = pin!(async {
        let unended = response.applications.iter().filter(|app| app.exit.is_none()).map(|app| app.id.clone());
        let ids: BTreeSet<_> = unended.chain(response.running_ids.clone()).collect();
        for id in ids {
            let ended = events::show(client.follow(client.awaited_application(&id).await?)).await?;
            if let Some(shown) = response.applications.iter_mut().find(|app| app.id == id) {
                *shown = ended;
            }
        }
        Ok(())
    });
    if let Ok(ended) = tokio::time::timeout(SLOW_KILL, &mut ending).await {
        return ended;
    }
    console::say(hint);
    ending.await
}
