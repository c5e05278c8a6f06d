//! `allot apps` and `allot ps`.

use std::io::{self, IsTerminal};

use allot_client::Client;
use allot_options::{ListOptions, SelectionOptions};
use allot_proto::v1::{Application, ListQueueRequest};
use clap::{Args, value_parser};

use crate::output::{Format, console, json, tables};

/// At a terminal, unless more are asked for.
const ROWS_FOR_A_PERSON: u32 = 30;

#[derive(Debug, Args)]
pub(super) struct AppsArgs {
    #[command(flatten)]
    options: ListOptions,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
pub(super) struct PsArgs {
    #[command(flatten)]
    selection: SelectionOptions,
    /// Only the first N, up to 5000
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=5000), allow_negative_numbers = true)]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn list(client: &Client, AppsArgs { options, format }: AppsArgs) -> anyhow::Result<()> {
    let is_for_a_person = !format.json && io::stdout().is_terminal();
    let is_cut_unasked = is_for_a_person && options.limit.is_none();
    // One more than is shown tells whether there are more.
    let limit = if is_cut_unasked { Some(ROWS_FOR_A_PERSON + 1) } else { options.limit };
    let mut apps = options.list(client, limit, !format.json).await?;
    let ended = apps.iter().filter(|app| app.exit.is_some()).count();
    if is_for_a_person {
        apps.reverse();
    }
    let has_more = is_cut_unasked && apps.len() > ROWS_FOR_A_PERSON as usize;
    if has_more {
        apps.pop();
    }
    format.print(|| json::list::<Application, json::Application>(&apps), || tables::apps(&apps, console::width()))?;
    if has_more {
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
