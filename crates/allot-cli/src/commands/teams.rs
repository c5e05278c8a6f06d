//! `allot team`.

use allot_client::Client;
use allot_core::Amounts;
use allot_proto::v1;
use allot_proto::words::{amounts, joined, percent, quota, shortened};
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;

use crate::output::{Format, console, json, tables};

const MEMBERS_CHARS: usize = 60;

#[derive(Debug, Subcommand)]
pub(super) enum TeamCommand {
    /// Make a team, or change it; what is not given stays as it is
    Set {
        /// Its name
        name: String,
        /// What it is guaranteed, such as gpu=8 or gpu=8,cpu=64,memory=512g, or none; replaces the whole quota
        #[arg(long, value_name = "NAME=N,...")]
        quota: Option<Amounts>,
        /// The most that it may hold with what it borrows, in the same form
        #[arg(long, value_name = "NAME=N,...")]
        limit: Option<Amounts>,
        /// Its weight in the fair share of what is above the quotas [default for a new team: 1]
        #[arg(long, value_name = "W", value_parser = weight, allow_negative_numbers = true)]
        weight: Option<u32>,
        /// Users who join it with their running work, and so leave any other team
        #[arg(long, value_name = "USER,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
        add: Vec<String>,
        /// Users who leave it
        #[arg(long, value_name = "USER,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
        remove: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the teams, with what they are guaranteed, hold, borrow and have used
    List(Format),
    /// Remove a team; its members are then in none, and their work goes on
    Remove {
        /// Its name
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

fn weight(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|weight| *weight > 0).ok_or("write a whole number of 1 or more")
}

fn table(teams: &[v1::Team]) -> String {
    let row = |team: &v1::Team| {
        vec![
            if team.name.is_empty() { "(no team)".into() } else { team.name.clone() },
            quota(team),
            amounts(&team.limit),
            team.weight.to_string(),
            amounts(&team.used),
            amounts(&team.borrowed),
            percent(team.past_use),
            team.waiting.to_string(),
            shortened(&joined(team.members.iter().cloned()), MEMBERS_CHARS),
        ]
    };
    tables::table(
        &["TEAM", "QUOTA", "LIMIT", "WEIGHT", "HOLDS", "BORROWED", "PAST USE", "WAITING", "MEMBERS"],
        teams.iter().map(row),
    )
}

async fn list(client: &Client, format: Format) -> anyhow::Result<()> {
    let v1::ListTeamsResponse { teams, open_capacity, warnings } = client.teams().await?;
    console::warn_all(&warnings);
    let text = || match (teams.is_empty(), open_capacity.is_empty()) {
        (true, _) => "there are no teams, so all users share the cluster".into(),
        (_, true) => table(&teams),
        _ => format!(
            "{}\n\nin no team's quota, and open to all: {}",
            table(&teams),
            console::plain(&amounts(&open_capacity))
        ),
    };
    Ok(format.print(|| json::list::<_, json::Team>(&teams), text)?)
}

pub(super) async fn manage(client: &Client, command: TeamCommand) -> anyhow::Result<()> {
    match command {
        TeamCommand::List(format) => list(client, format).await?,
        TeamCommand::Set { name, quota, limit, weight, add, remove, format } => {
            let [quota, limit] = [quota, limit].map(|amounts| amounts.map(|it| it.to_string()));
            let request = v1::SetTeamRequest { name, quota, limit, weight, add_members: add, remove_members: remove };
            let v1::SetTeamResponse { team, warnings } = client.set_team(request).await?;
            let team = team.unwrap_or_default();
            console::warn_all(&warnings);
            format.print(|| json::Team::from(&team), || table(std::slice::from_ref(&team)))?;
        }
        TeamCommand::Remove { name, format } => {
            let team = client.remove_team(&name).await?.team.unwrap_or_default();
            let text = || {
                format!("{} is removed; its members are in no team, and their work goes on", console::plain(&team.name))
            };
            format.print(|| json::Team::from(&team), text)?;
        }
    }
    Ok(())
}
