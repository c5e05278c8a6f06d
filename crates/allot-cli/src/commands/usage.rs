//! `allot usage`: device-hours by user and by application, and what was used of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_client::{BadInput, Client};
use allot_proto::v1::{ListUsageRequest, UsageRow};
use allot_proto::words;
use allot_proto::words::shortened;
use clap::Args;
use serde::Serialize;

use crate::output::tables::{NAME_WIDTH, table};
use crate::output::{Format, console, json};

const APPLICATIONS_SHOWN: usize = 20;
const HOUR_MS: f64 = 3_600_000.;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Args)]
pub(super) struct UsageArgs {
    /// Count from this day in UTC, such as 2026-01-01, or 30d for 30 days ago [default: all that is kept]
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    since: Option<u64>,
    /// Count to the end of this day [default: now]
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    until: Option<u64>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// The start of a day in UTC, in milliseconds since 1970.
fn parse_day(text: &str) -> Result<u64, String> {
    let ago = |days: u32| SystemTime::now().checked_sub(DAY * days).unwrap_or(UNIX_EPOCH);
    let moment = text.strip_suffix('d').and_then(|days| days.parse().ok()).map(ago);
    let moment = moment.or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok());
    let moment = moment.ok_or("write a date such as 2026-01-31, or a number of days ago such as 30d")?;
    Ok(moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / DAY.as_secs() * DAY.as_secs() * 1000)
}

/// Teams are by name, and the others have the largest first.
struct Report {
    teams: Vec<UsageRow>,
    users: Vec<UsageRow>,
    applications: Vec<UsageRow>,
}

#[derive(Serialize)]
struct ReportJson<'a> {
    teams: Vec<TeamJson<'a>>,
    users: Vec<UserJson<'a>>,
    applications: Vec<ApplicationJson<'a>>,
}

#[derive(Serialize)]
struct TeamJson<'a> {
    team: &'a str,
    device_hours: &'a BTreeMap<String, f64>,
    core_hours: f64,
    past_use: f64,
}

#[derive(Serialize)]
struct UserJson<'a> {
    #[serde(flatten)]
    usage: UsageJson<'a>,
    team: Option<String>,
    past_use: f64,
}

#[derive(Serialize)]
struct UsageJson<'a> {
    user: &'a str,
    device_hours: &'a BTreeMap<String, f64>,
    core_hours: f64,
    used: json::Used,
}

#[derive(Serialize)]
struct ApplicationJson<'a> {
    id: &'a str,
    name: &'a str,
    #[serde(flatten)]
    usage: UsageJson<'a>,
}

fn as_json(report: &Report) -> ReportJson<'_> {
    fn usage(row: &UsageRow) -> UsageJson<'_> {
        UsageJson {
            user: &row.user,
            device_hours: &row.device_hours,
            core_hours: row.core_hours,
            used: row.used.into(),
        }
    }
    let users = report.users.iter().map(|row| UserJson {
        usage: usage(row),
        team: json::unless_empty(&row.team),
        past_use: row.past_use,
    });
    let teams = report.teams.iter().map(|row| TeamJson {
        team: &row.team,
        device_hours: &row.device_hours,
        core_hours: row.core_hours,
        past_use: row.past_use,
    });
    let applications = report.applications.iter().map(|row| ApplicationJson {
        id: &row.app_id,
        name: &row.app_name,
        usage: usage(row),
    });
    ReportJson { teams: teams.collect(), users: users.collect(), applications: applications.collect() }
}

const USED_TITLES: [&str; 3] = ["GPU USED", "CORE-HOURS", "CPU USED"];

fn used_cells(row: &UsageRow) -> [String; 3] {
    let percent = |percent: Option<f64>| percent.map_or("-".into(), |percent| format!("{percent:.0}%"));
    let cpu =
        row.used.filter(|_| row.core_hours > 0.).map(|used| 100. * used.cpu_ms as f64 / (row.core_hours * HOUR_MS));
    [percent(row.used.and_then(|used| used.gpu_utilisation_percent())), format!("{:.3}", row.core_hours), percent(cpu)]
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".into() } else { text.into() }
}

/// The users' rows added up, by the teams that they are in now.
fn by_team(users: &[UsageRow]) -> Vec<UsageRow> {
    let mut teams = BTreeMap::<_, UsageRow>::new();
    for user in users.iter().filter(|row| !row.team.is_empty()) {
        let sum = teams.entry(&user.team).or_insert_with(|| UsageRow { team: user.team.clone(), ..Default::default() });
        for (name, hours) in &user.device_hours {
            *sum.device_hours.entry(name.clone()).or_default() += hours;
        }
        sum.core_hours += user.core_hours;
        sum.past_use += user.past_use;
        sum.used = sum
            .used
            .into_iter()
            .chain(user.used)
            .map(allot_core::Used::from)
            .reduce(allot_core::Used::plus)
            .map(Into::into);
    }
    teams.into_values().collect()
}

fn as_text(Report { teams, users, applications }: &Report) -> String {
    if users.is_empty() {
        return "no device was held".into();
    }
    let resources: BTreeSet<_> = users.iter().flat_map(|row| row.device_hours.keys()).collect();
    let titles: Vec<_> =
        resources.iter().map(|name| allot_core::plain(&format!("{name}-hours").to_uppercase())).collect();
    let list = |header: &[&str], rows: &[UsageRow], first: fn(&UsageRow) -> Vec<String>| {
        let hours =
            |row: &UsageRow, name: &String| row.device_hours.get(name).map_or("-".into(), |it| format!("{it:.3}"));
        let row = |row| {
            first(row).into_iter().chain(resources.iter().map(|name| hours(row, name))).chain(used_cells(row)).collect()
        };
        table(
            &header.iter().copied().chain(titles.iter().map(String::as_str)).chain(USED_TITLES).collect::<Vec<_>>(),
            rows.iter().map(row),
        )
    };
    fn user(row: &UsageRow) -> String {
        or_dash(&row.user)
    }
    let (shown, rest) = applications.split_at(applications.len().min(APPLICATIONS_SHOWN));
    let mut text = match users.iter().any(|row| !row.team.is_empty()) {
        true => list(&["USER", "TEAM", "PAST USE"], users, |row| {
            vec![user(row), or_dash(&row.team), words::percent(row.past_use)]
        }),
        false => list(&["USER", "PAST USE"], users, |row| vec![user(row), words::percent(row.past_use)]),
    };
    if !teams.is_empty() {
        text = format!(
            "{}\n\n{text}",
            list(&["TEAM", "PAST USE"], teams, |row| vec![row.team.clone(), words::percent(row.past_use)])
        );
    }
    if !shown.is_empty() {
        let first = |row: &UsageRow| vec![row.app_id.clone(), shortened(&row.app_name, NAME_WIDTH), user(row)];
        text += &format!("\n\n{}", list(&["APPLICATION", "NAME", "USER"], shown, first));
    }
    text + &if rest.is_empty() { String::new() } else { format!("\nand {} more; --json lists them", rest.len()) }
}

pub(super) async fn usage(client: &Client, UsageArgs { since, until, user, format }: UsageArgs) -> anyhow::Result<()> {
    if since.zip(until).is_some_and(|(since, until)| until < since) {
        return Err(BadInput("--until is before --since; swap them".into()).into());
    } else if let Some(user) = &user
        && let caller = client.caller().await?
        && caller.role() == allot_proto::v1::Role::User
        && caller.user != *user
    {
        return Err(BadInput(format!("this token shows only the usage of {}; use a viewer's", caller.user)).into());
    }
    let request =
        ListUsageRequest { since_unix_ms: since.unwrap_or(0), until_unix_ms: until, user, ..Default::default() };
    let rows = async |by_application| {
        let mut rows = client.usage(&ListUsageRequest { by_application, ..request.clone() }).await?;
        let total = |row: &UsageRow| row.device_hours.values().sum::<f64>();
        rows.sort_by(|a, b| total(b).total_cmp(&total(a)));
        anyhow::Ok(rows)
    };
    // In this order, so that no user has less than their applications.
    let applications = rows(true).await?;
    let users = rows(false).await?;
    if let Some(user) = request.user.as_ref().filter(|_| users.is_empty()) {
        console::say(format_args!(
            "nothing is on record for {}; without --user all users are listed",
            allot_core::quoted(user)
        ));
    }
    let sees_everyone = request.user.is_none() && client.caller().await?.role() != allot_proto::v1::Role::User;
    let report = Report { teams: if sees_everyone { by_team(&users) } else { Vec::new() }, users, applications };
    Ok(format.print(|| as_json(&report), || as_text(&report))?)
}
