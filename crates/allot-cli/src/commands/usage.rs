//! `allot usage`: device-hours by user and by application, and what was used of them.

use std::collections::BTreeSet;

use allot_client::{Client, UsageReport};
use allot_options::UsageOptions;
use allot_proto::v1::UsageRow;
use allot_proto::words;
use allot_proto::words::shortened;
use clap::Args;

use crate::output::tables::{NAME_WIDTH, table};
use crate::output::{Format, console, json};

const APPLICATIONS_SHOWN: usize = 20;
const HOUR_MS: f64 = 3_600_000.;

#[derive(Debug, Args)]
pub(super) struct UsageArgs {
    #[command(flatten)]
    options: UsageOptions,
    #[command(flatten)]
    format: Format,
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

fn as_text(UsageReport { teams, users, applications }: &UsageReport) -> String {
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

pub(super) async fn usage(client: &Client, UsageArgs { options, format }: UsageArgs) -> anyhow::Result<()> {
    let request = options.request()?;
    let report = client.usage_report(&request).await?;
    if let Some(user) = request.user.as_ref().filter(|_| report.users.is_empty()) {
        console::say(format_args!(
            "nothing is on record for {}; without --user all users are listed",
            allot_core::quoted(user)
        ));
    }
    Ok(format.print(|| json::UsageReport::from(&report), || as_text(&report))?)
}
