//! `allot apps` and `allot ps`.

use std::io::{self, IsTerminal};

use allot_client::{BadInput, Client};
use allot_proto::v1::{Application, ListApplicationsRequest, ListQueueRequest, Role, Selection};
use clap::{Args, value_parser};

use super::selection::{self, SelectionArgs};
use crate::output::times::parse_end;
use crate::output::{Format, console, json, tables};

/// At a terminal, unless more are asked for.
const ROWS_FOR_A_PERSON: u32 = 30;

#[derive(Debug, Args)]
pub(super) struct AppsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Leave out those that were submitted after this day, or from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_end, help_heading = "Selection")]
    until: Option<u64>,
    /// Only the latest N, up to 100000 [default: 30 at a terminal; otherwise all that have not ended, and the latest
    /// 10000 that have]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000), allow_negative_numbers = true)]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
pub(super) struct PsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Only the first N, up to 5000
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=5000), allow_negative_numbers = true)]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

async fn check_user(client: &Client, selection: &Selection) -> anyhow::Result<()> {
    let Some(user) = &selection.user else { return Ok(()) };
    let caller = client.caller().await?;
    if caller.role() == Role::User && *user != caller.user {
        let problem =
            format!("this token shows only the applications of {}; use a viewer's, or `allot ps`", caller.user);
        return Err(BadInput(problem).into());
    }
    Ok(())
}

pub(super) async fn list(
    client: &Client,
    AppsArgs { selection, until, limit, format }: AppsArgs,
) -> anyhow::Result<()> {
    let selection = selection.resolve(client).await?;
    if until.is_some_and(|until| until < selection.since_unix_ms) {
        return Err(BadInput("--until is before --since; swap them".into()).into());
    }
    check_user(client, &selection).await?;
    let is_for_a_person = !format.json && io::stdout().is_terminal();
    let shown = limit.or(is_for_a_person.then_some(ROWS_FOR_A_PERSON));
    let mut apps = if selection.apps.is_empty() {
        // One more than is shown tells whether there are more.
        let ended_limit = limit.or(shown.map(|rows| rows + 1)).unwrap_or(0);
        let request = selection::list_request(&selection);
        client
            .select(&ListApplicationsRequest { until_unix_ms: until, ended_limit, brief: !format.json, ..request })
            .await?
    } else {
        selection::named(client, &selection).await?
    };
    // A master of an earlier release sends them all, and the list may be on its way to `allot kill`.
    apps.retain(|app| selection::matches(&selection, app) && until.is_none_or(|until| app.submitted_unix_ms < until));
    let left_out = shown.map_or(0, |shown| apps.len().saturating_sub(shown as usize));
    let ended = apps.iter().filter(|app| app.exit.is_some()).count();
    apps.drain(..left_out);
    if is_for_a_person {
        apps.reverse();
    }
    format.print(|| json::list::<Application, json::Application>(&apps), || tables::apps(&apps, console::width()))?;
    if limit.is_none() && left_out > 0 {
        console::say(format_args!("these are the latest {}; --limit N shows more", apps.len()));
    } else if limit.is_none() && ended >= allot_proto::USUALLY_LISTED {
        console::say("the history may have more; --until or --limit goes further back");
    }
    Ok(())
}

pub(super) async fn ps(client: &Client, PsArgs { selection, limit, format }: PsArgs) -> anyhow::Result<()> {
    let request = ListQueueRequest { selection: Some(selection.resolve(client).await?), limit: limit.unwrap_or(0) };
    let queue = client.queue(&request).await?;
    format.print(|| json::list::<_, json::QueueEntry>(&queue.entries), || tables::queue(&queue))?;
    if queue.omitted > 0 {
        console::say(format_args!("{} more are not shown; narrow the list, as with --user or --state", queue.omitted));
    }
    Ok(())
}
