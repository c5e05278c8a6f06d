//! `allot replay`: plays a trace through the scheduler, and says who would have waited for how long.

mod history;
mod rows;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use allot_client::BadInput;
use allot_config::{Role, read_text};
use allot_core::{Amounts, Fate, Inventory, Replay, Team, TeamName, Teams, TracedWork, User, Waits, quoted};
use allot_proto::words::clock;
use clap::Args;
use serde::Serialize;

use crate::output::{Format, console, tables};
use crate::settings::{self, SettingsArgs};

const MOST_MACHINES: usize = 100_000;
/// Later times and longer durations are slips, such as milliseconds in place of seconds.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, Args)]
pub(super) struct ReplayArgs {
    /// What `allot apps --json` has printed, or a CSV file with the columns user, submit, duration and gpus
    trace: PathBuf,
    /// The cluster, such as 16:gpu=8 or 4:gpu=8,cpu=64,memory=512g; may repeat
    #[arg(long, required = true, value_name = "COUNT:NAME=N,...", value_parser = parse_machines)]
    machines: Vec<(usize, Inventory)>,
    /// A team and its users, such as vision:ana,bo; may repeat [default for a team: the user of its name]
    #[arg(long, value_name = "TEAM:USER,...", value_parser = |text: &str| of_team(text, |users| Ok(users.to_owned())))]
    team: Vec<(TeamName, String)>,
    /// A team's quota, such as vision:gpu=16; may repeat
    #[arg(long, value_name = "TEAM:NAME=N,...", value_parser = |text: &str| of_team(text, str::parse::<Amounts>))]
    quota: Vec<(TeamName, Amounts)>,
    /// A team's limit, in the same form; may repeat
    #[arg(long, value_name = "TEAM:NAME=N,...", value_parser = |text: &str| of_team(text, str::parse::<Amounts>))]
    limit: Vec<(TeamName, Amounts)>,
    /// A team's weight, such as vision:2; may repeat
    #[arg(long, value_name = "TEAM:W", value_parser = |text: &str| of_team(text, parse_weight))]
    weight: Vec<(TeamName, u32)>,
    /// Treat all the work as preemptible
    #[arg(long)]
    preemptible: bool,
    /// The work that each preemption loses
    #[arg(long, value_name = "TIME", default_value = "5min", value_parser = allot_config::parse_duration, allow_hyphen_values = true)]
    preemption_cost: Duration,
    #[command(flatten)]
    format: Format,
}

fn parse_machines(text: &str) -> Result<(usize, Inventory), String> {
    let form = || format!("write from 1 to {MOST_MACHINES} machines and what each has, as in 16:gpu=8");
    let (count, each) = text.split_once(':').ok_or_else(form)?;
    let count = count.trim().parse().ok().filter(|count| (1..=MOST_MACHINES).contains(count)).ok_or_else(form)?;
    Ok((count, each.parse::<Amounts>()?.as_machine()?))
}

fn parse_weight(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "write the weight as a whole number".into())
}

fn of_team<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<(TeamName, T), String> {
    let (team, value) =
        text.split_once(':').filter(|(team, _)| !team.is_empty()).ok_or("begin with the team's name and a colon")?;
    Ok((team.into(), parse(value)?))
}

impl ReplayArgs {
    fn teams(&self) -> Result<Teams, BadInput> {
        let mut teams = Teams::new();
        for (name, users) in &self.team {
            teams.entry(name.clone()).or_default().members.extend(users.split(',').map(|user| User::from(user.trim())));
        }
        let of_one_user = |name: &TeamName| Team { members: [name.clone()].into(), ..Team::default() };
        for (name, quota) in &self.quota {
            teams.entry(name.clone()).or_insert_with_key(of_one_user).quota.0.extend(quota.0.clone());
        }
        for (name, limit) in &self.limit {
            teams.entry(name.clone()).or_insert_with_key(of_one_user).limit.0.extend(limit.0.clone());
        }
        for (name, weight) in &self.weight {
            teams.entry(name.clone()).or_insert_with_key(of_one_user).weight = *weight;
        }
        let mut team_of = BTreeMap::new();
        for (name, team) in &teams {
            team.check().map_err(|problem| BadInput(format!("team {}: {problem}", quoted(name))))?;
            if let Some(user) = team.members.iter().find(|user| team_of.insert(*user, name).is_some()) {
                return Err(BadInput(format!("{} is in two teams; name each user once", quoted(user))));
            }
        }
        Ok(teams)
    }

    fn read_trace(&self) -> anyhow::Result<Vec<TracedWork>> {
        let text = read_text(&self.trace)?;
        let read = if text.trim_start().starts_with(['[', '{']) { history::read(&text) } else { rows::read(&text) };
        let mistake = |problem: &str| BadInput(format!("{}: {problem}", self.trace.display()));
        let mut trace = read.map_err(|problem| mistake(&problem))?;
        let first =
            trace.iter().map(|work| work.submitted_at).min().ok_or_else(|| mistake("it has no work that has run"))?;
        for work in &mut trace {
            work.submitted_at =
                Duration::from_millis((work.submitted_at - first).as_millis().try_into().unwrap_or(u64::MAX));
            work.spec.is_preemptible |= self.preemptible;
        }
        if trace.iter().any(|work| work.submitted_at.max(work.duration) > LONGEST) || self.preemption_cost > LONGEST {
            return Err(mistake("it spans more than a hundred years; check the unit of its times").into());
        }
        Ok(trace)
    }
}

#[derive(Serialize)]
struct Row {
    /// Null for all the work together.
    name: Option<String>,
    finished: usize,
    never_ran: usize,
    mean_wait_ms: Option<u128>,
    p95_wait_ms: Option<u128>,
    longest_wait_ms: Option<u128>,
    preemptions: u64,
}

impl Row {
    fn new(name: Option<String>, fates: &[&Fate]) -> Self {
        let Waits { count, mean, high, longest, preemptions } = fates.iter().copied().collect();
        let [mean_wait_ms, p95_wait_ms, longest_wait_ms] =
            [mean, high, longest].map(|wait| (count > 0).then_some(wait.as_millis()));
        Self {
            name,
            finished: count,
            never_ran: fates.len() - count,
            mean_wait_ms,
            p95_wait_ms,
            longest_wait_ms,
            preemptions,
        }
    }
}

#[derive(Serialize)]
struct Report {
    /// Each team, and each user who is in none.
    groups: Vec<Row>,
    all: Row,
}

impl Report {
    fn new(teams: &Teams, trace: &[TracedWork], fates: &[Fate]) -> Self {
        let team_of: BTreeMap<_, _> =
            teams.iter().flat_map(|(name, team)| team.members.iter().map(move |user| (user, name))).collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (work, fate) in trace.iter().zip(fates) {
            groups.entry(team_of.get(&work.spec.user).copied().unwrap_or(&work.spec.user)).or_default().push(fate);
        }
        for name in teams.keys().filter(|name| !groups.contains_key(name)) {
            console::warn(format_args!("no work in the trace is of team {}; name its users with --team", quoted(name)));
        }
        let groups = groups.iter().map(|(name, fates)| Row::new(Some(name.to_string()), fates)).collect();
        Self { groups, all: Row::new(None, &fates.iter().collect::<Vec<_>>()) }
    }

    fn table(&self) -> String {
        let row = |row: &Row| {
            let name = row.name.as_deref().map_or("(all)", |name| if name.is_empty() { "-" } else { name });
            let waits = [row.mean_wait_ms, row.p95_wait_ms, row.longest_wait_ms]
                .map(|ms| ms.map_or("-".into(), |ms| clock((ms / 1000) as u64)));
            [name.into(), row.finished.to_string(), row.never_ran.to_string()]
                .into_iter()
                .chain(waits)
                .chain([row.preemptions.to_string()])
                .collect()
        };
        let header = ["TEAM OR USER", "FINISHED", "NEVER RAN", "MEAN WAIT", "95% WITHIN", "LONGEST", "PREEMPTIONS"];
        tables::table(&header, self.groups.iter().chain([&self.all]).map(row))
    }
}

pub(super) fn replay(args: &ReplayArgs, given: &SettingsArgs) -> anyhow::Result<()> {
    let settings = settings::load(&given.only_given(&[Role::Master]))?;
    let machines = args.machines.iter().flat_map(|(count, each)| std::iter::repeat_n(each.clone(), *count)).collect();
    let replay =
        Replay { policy: settings.policy()?, machines, teams: args.teams()?, preemption_cost: args.preemption_cost };
    console::warn_all(&replay.quota_warnings());
    let trace = args.read_trace()?;
    let fates = replay.run(&trace);
    let report = Report::new(&replay.teams, &trace, &fates);
    if let Some((work, Fate::NeverRan(reason))) =
        trace.iter().zip(&fates).find(|(_, fate)| matches!(fate, Fate::NeverRan(_)))
    {
        let reason = reason.lines().next().unwrap_or_default();
        console::warn(format_args!(
            "some work never ran, the first of {}: {}",
            quoted(&work.spec.user),
            console::plain(reason)
        ));
    }
    Ok(args.format.print(|| &report, || report.table())?)
}
