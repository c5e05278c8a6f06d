//! `allot show`, `why`, `outcome` and `wait`.

use std::time::Duration;

use allot_client::{BadInput, Client, Listing, exit_status, reason};
use allot_core::quoted;
use allot_options::{SelectionOptions, Span};
use allot_proto::v1::{self, ApplicationState};
use clap::Args;

use super::global_options::GlobalOptions;
use crate::attach::{events, progress};
use crate::output::{Format, console, json, summary, tables};

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
const OUTAGE_AWAITED: Duration = Duration::from_secs(600);

#[derive(Debug, Args)]
pub(super) struct OneApp {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) id: String,
    #[command(flatten)]
    pub(super) format: Format,
}

#[derive(Debug, Args)]
pub(super) struct OutcomeArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
}

#[derive(Debug, Args)]
pub(super) struct WaitArgs {
    #[command(flatten)]
    selection: SelectionOptions,
    /// Give up after this long, with status 124; the work goes on
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    timeout: Option<Span>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn show(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<()> {
    let app = client.application(&id).await?;
    Ok(format.print(|| json::Application::from(&app), || tables::app(&app))?)
}

pub(super) async fn why(client: &Client, OneApp { id, format }: OneApp) -> anyhow::Result<()> {
    let app = client.application(&id).await?;
    Ok(format.print(|| json::Why::from(&app), || console::plain_lines(reason(&app)))?)
}

/// Prints the one word that workflow engines ask a cluster for. They give up on a failure, so it outlasts a restart.
pub(super) async fn outcome(OutcomeArgs { id }: OutcomeArgs, global: &GlobalOptions) -> anyhow::Result<()> {
    let client = Client::new(&global.masters()?, |notice| console::say(notice));
    client.reach(OUTAGE_AWAITED).await?;
    let word = match client.watch(&id).next().await?.state() {
        ApplicationState::Finished => "success",
        ApplicationState::Failed | ApplicationState::Killed => "failed",
        ApplicationState::Waiting | ApplicationState::Running | ApplicationState::Unspecified => "running",
    };
    Ok(console::print(word)?)
}

/// Work that has ended counts if it is named or filtered for, so that a quick failure is not missed. It does not for
/// `--mine` alone, or any failure in the history would.
async fn awaited(client: &Client, args: &SelectionOptions) -> anyhow::Result<Vec<v1::Application>> {
    args.require_any()?;
    let mut selection = args.resolve(client).await?;
    if !selection.apps.is_empty() {
        return Ok(client.find(&selection, &Listing::default()).await?);
    }
    if selection.user.is_none() {
        selection.user = Some(client.caller().await?.user);
    }
    if !args.has_filter() {
        selection.states = vec![ApplicationState::Waiting.into(), ApplicationState::Running.into()];
    }
    let apps = client.find(&selection, &Listing::default()).await?;
    match &selection.name {
        Some(name) if apps.is_empty() && selection.states.is_empty() => {
            Err(BadInput(format!("no application named {} matches; `allot apps` lists the names", quoted(name))).into())
        }
        _ => Ok(apps),
    }
}

/// Returns the status of the first application that did not finish, or 0.
pub(super) async fn wait(client: &Client, WaitArgs { selection, timeout, format }: WaitArgs) -> anyhow::Result<u8> {
    let timeout = console::with_warnings(|warnings| timeout.map(|span| span.duration(warnings)));
    let (mut apps, is_for_one) = (awaited(client, &selection).await?, selection.only().is_some());
    if apps.is_empty() {
        console::say("no application matches, so there is nothing to wait for");
    }
    let wait_for_all = async {
        for app in &mut apps {
            let following = client.follow(app.clone());
            *app = progress::during(following.updates(), events::show(following)).await?;
            summary::say_ending(app, false);
            if !is_for_one && summary::is_silent_failure(app) {
                console::say(format_args!("{}: {}", app.id, reason(app)));
            }
        }
        anyhow::Ok(())
    };
    let Ok(waited) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), wait_for_all).await else {
        let first = apps.iter().find(|app| app.exit.is_none()).map_or("the work", |app| &app.id);
        console::say(format_args!("the timeout has passed, and {first} has not ended; it goes on"));
        return Ok(TIMED_OUT);
    };
    waited?;
    match apps.as_slice() {
        [only] if format.json && is_for_one => console::print_json(&json::Application::from(only))?,
        all if format.json => console::print_json(&json::list::<_, json::Application>(all))?,
        _ => {}
    }
    Ok(apps.iter().map(exit_status).find(|status| *status != 0).unwrap_or(0))
}
