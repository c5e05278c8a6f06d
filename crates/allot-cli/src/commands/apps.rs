//! `allot apps`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_client::{BadInput, Client};
use allot_config::parse_duration;
use allot_proto::v1::{ApplicationState, ListApplicationsRequest, Role};
use clap::{Args, ValueEnum};

use crate::output::{Format, console, json, tables};

const DAY_MS: u64 = 86_400_000;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum State {
    Waiting,
    Running,
    Finished,
    Failed,
    Killed,
}

impl From<State> for ApplicationState {
    fn from(state: State) -> Self {
        match state {
            State::Waiting => Self::Waiting,
            State::Running => Self::Running,
            State::Finished => Self::Finished,
            State::Failed => Self::Failed,
            State::Killed => Self::Killed,
        }
    }
}

#[derive(Debug, Args)]
pub(super) struct AppsArgs {
    /// Only your own
    #[arg(long, conflicts_with = "user")]
    mine: bool,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those in these states
    #[arg(long, value_name = "STATE", value_delimiter = ',')]
    state: Vec<State>,
    /// Only those with exactly this name
    #[arg(long)]
    name: Option<String>,
    /// Leave out those that ended before this time: 2026-01-31, "2026-01-31 14:00:00" in UTC, or 12h for 12 hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,
    /// Leave out those that were submitted after this day, or from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_end)]
    until: Option<u64>,
    /// Only the latest N, up to 100000 [default: all that have not ended, and the latest 10000 that have]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000), allow_negative_numbers = true)]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

fn start_of_day(date: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).ok()
}

/// A date stands for the end of that day.
fn parse_end(text: &str) -> Result<u64, String> {
    Ok(parse_time(text)? + if start_of_day(text).is_some() { DAY_MS } else { 0 })
}

/// In milliseconds since 1970.
fn parse_time(text: &str) -> Result<u64, String> {
    let ago = |time: Duration| SystemTime::now().checked_sub(time).unwrap_or(UNIX_EPOCH);
    // A bare number could as well be a year.
    let time = (parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic)).map(ago))
        .or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| start_of_day(text))
        .ok_or(
            "write a date such as 2026-01-31, a time in UTC such as 2026-01-31T14:00:00, or one such as 12h or 30d ago",
        )?;
    Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}

/// The user whose applications are asked for, if any is.
async fn user(client: &Client, mine: bool, named: Option<String>) -> anyhow::Result<Option<String>> {
    if !mine && named.is_none() {
        return Ok(None);
    }
    let caller = client.caller().await?;
    if caller.role() == Role::User && named.as_ref().is_some_and(|named| *named != caller.user) {
        return Err(
            BadInput(format!("this token shows only the applications of {}; use a viewer's", caller.user)).into()
        );
    }
    Ok(named.or(Some(caller.user)))
}

pub(super) async fn list(client: &Client, args: AppsArgs) -> anyhow::Result<()> {
    let AppsArgs { mine, user: named, state, name, since, until, limit, format } = args;
    if since.zip(until).is_some_and(|(since, until)| until < since) {
        return Err(BadInput("--until is before --since; swap them".into()).into());
    }
    let request = ListApplicationsRequest {
        states: state.into_iter().map(|state| ApplicationState::from(state).into()).collect(),
        user: user(client, mine, named).await?,
        name,
        since_unix_ms: since.unwrap_or(0),
        until_unix_ms: until,
        ended_limit: limit.unwrap_or(0),
        brief: !format.json,
        ..Default::default()
    };
    let mut apps = client.select(&request).await?;
    // A master of an earlier release sends them all, and the list may be on its way to `allot kill`.
    apps.retain(|app| {
        request.user.as_ref().is_none_or(|user| *user == app.user)
            && request.name.as_ref().is_none_or(|name| *name == app.name)
            && app.ended_unix_ms.is_none_or(|end| end >= request.since_unix_ms)
            && until.is_none_or(|until| app.submitted_unix_ms < until)
    });
    match limit {
        Some(limit) => drop(apps.drain(..apps.len().saturating_sub(limit as usize))),
        None if apps.iter().filter(|app| app.exit.is_some()).count() >= allot_proto::USUALLY_LISTED => {
            console::say("the history may have more; --until or --limit goes further back");
        }
        None => {}
    }
    Ok(format.print(|| json::list::<_, json::Application>(&apps), || tables::apps(&apps))?)
}
