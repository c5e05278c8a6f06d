//! `allot show`, `why`, `wait`, `kill` and `requeue`.

use std::pin::pin;
use std::time::Duration;

use allot_client::{Client, exit_status, reason};
use allot_proto::v1::Application;
use clap::Args;

use crate::attach::{events, progress};
use crate::output::{Format, console, json, summary, tables};

/// A kill that takes longer than this says what it waits for.
const SLOW_KILL: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
pub(super) struct OneApp {
    /// The application's id, or the number at its end
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) id: String,
    #[command(flatten)]
    pub(super) format: Format,
}

#[derive(Debug, Args)]
pub(super) struct KillArgs {
    #[command(flatten)]
    pub(super) app: OneApp,
    /// Return as soon as the master has the request
    #[arg(long)]
    pub(super) no_wait: bool,
}

pub(super) async fn show(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<()> {
    let app = client.application(&id).await?;
    Ok(format.print(|| json::Application::from(&app), || tables::app(&app))?)
}

pub(super) async fn why(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<()> {
    let app = client.application(&id).await?;
    Ok(format.print(|| json::Why::from(&app), || console::plain_lines(reason(&app)))?)
}

/// Returns the application's status.
pub(super) async fn wait(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<u8> {
    let following = client.follow(client.awaited_application(&id).await?);
    let app = progress::during(following.updates(), events::show(following)).await?;
    if format.json {
        console::print_json(&json::Application::from(&app))?;
    }
    summary::say_ending(&app, false);
    Ok(exit_status(&app))
}

pub(super) async fn kill(client: &Client, args: KillArgs) -> anyhow::Result<()> {
    let mut app = client.kill(&args.app.id).await?;
    if !args.no_wait {
        app = wait_until_gone(client, app).await?;
    }
    let text = || console::plain_lines(format!("{}: {}", app.id, reason(&app)));
    Ok(args.app.format.print(|| json::Application::from(&app), text)?)
}

pub(super) async fn requeue(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<()> {
    let app = client.requeue(&id).await?;
    let text = || console::plain_lines(format!("{} is requeued: {}", app.id, reason(&app)));
    Ok(format.print(|| json::Application::from(&app), text)?)
}

async fn wait_until_gone(client: &Client, app: Application) -> anyhow::Result<Application> {
    let hint = format!("{} is {}", app.id, reason(&app));
    let mut ending = pin!(events::show(client.follow(app)));
    if let Ok(ended) = tokio::time::timeout(SLOW_KILL, &mut ending).await {
        return ended;
    }
    console::say(hint);
    ending.await
}
