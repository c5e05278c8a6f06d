//! How long the teams of the Philly trace wait: in one queue, on machines of their own, and with quotas and borrowing.

mod chart;

use std::collections::BTreeMap;
use std::time::Duration;

use allot_config::Settings;
use allot_core::{
    Amount, Amounts, AppSpec, Demand, Fate, Replay, Request, ResourceName, Team, Teams, TracedWork, User, Waits,
};
use anyhow::{anyhow, ensure};
use serde::Deserialize;

use crate::{Options, report, traces};

const GPUS_PER_MACHINE: u64 = 8;
const LOADS: [u64; 2] = [80, 95];
const PREEMPTION_COST: Duration = Duration::from_secs(5 * 60);

/// Times are in minutes.
#[derive(Deserialize)]
struct Job {
    /// Its team.
    user: String,
    num_gpu: u64,
    submit_time: u64,
    duration: u64,
}

impl Job {
    /// One that no machine holds is a gang of as few equal members as will do.
    fn traced(&self) -> TracedWork {
        let size = (1..)
            .find(|size| self.num_gpu.is_multiple_of(*size) && self.num_gpu / size <= GPUS_PER_MACHINE)
            .unwrap_or(1);
        let request = Request {
            cores: 1,
            resources: [(ResourceName::gpu(), Amount::Whole(self.num_gpu / size))].into(),
            ..Request::default()
        };
        let demand = Demand::Gang { request: request.into(), size: size as u32 };
        let [submitted_at, duration] =
            [self.submit_time, self.duration].map(|minutes| Duration::from_secs(60 * minutes));
        TracedWork {
            submitted_at,
            duration,
            spec: AppSpec { user: self.user.as_str().into(), is_preemptible: true, ..demand.into() },
        }
    }
}

/// The mean waits of one team or of all, in minutes.
#[derive(Clone, Copy)]
struct Means {
    fifo: f64,
    private: f64,
    borrowing: f64,
}

fn gpus(count: u64) -> anyhow::Result<Amounts> {
    format!("gpu={count}").parse().map_err(|problem: String| anyhow!(problem))
}

fn play(trace: &[TracedWork], machines: u64, teams: Teams, is_fifo: bool) -> anyhow::Result<Vec<Fate>> {
    let (mut policy, machine) =
        (Settings::default().policy()?, gpus(GPUS_PER_MACHINE)?.as_machine().map_err(|problem| anyhow!(problem))?);
    policy.sharing.is_fifo = is_fifo;
    let fates = Replay { policy, machines: vec![machine; machines as usize], teams, preemption_cost: PREEMPTION_COST }
        .run(trace);
    let stuck = fates.iter().find(|fate| matches!(fate, Fate::NeverRan(_)));
    ensure!(stuck.is_none(), "a job never ran: {stuck:?}");
    Ok(fates)
}

/// Each team's machines are so many that its mean demand is `load` percent of them.
fn machines_by_team(jobs: &[Job], load: u64) -> BTreeMap<User, u64> {
    let (mut gpu_minutes, span) =
        (BTreeMap::<User, u64>::new(), jobs.iter().map(|job| job.submit_time).max().unwrap_or(0));
    for job in jobs {
        *gpu_minutes.entry(job.user.as_str().into()).or_default() += job.num_gpu * job.duration;
    }
    let machines =
        |gpu_minutes: u64| (100.0 * gpu_minutes as f64 / (span * load * GPUS_PER_MACHINE) as f64).round() as u64;
    gpu_minutes.into_iter().map(|(team, gpu_minutes)| (team, machines(gpu_minutes))).collect()
}

/// Returns each team's waits.
fn at_load(jobs: &[Job], load: u64) -> anyhow::Result<Vec<Means>> {
    let (trace, machines): (Vec<_>, _) = (jobs.iter().map(Job::traced).collect(), machines_by_team(jobs, load));
    let (mut teams, mut private) = (Teams::new(), BTreeMap::new());
    for (name, count) in &machines {
        teams.insert(
            name.clone(),
            Team { quota: gpus(count * GPUS_PER_MACHINE)?, members: [name.clone()].into(), ..Team::default() },
        );
        let own: Vec<_> = trace.iter().filter(|work| work.spec.user == *name).cloned().collect();
        private.insert(name, play(&own, *count, Teams::new(), false)?);
    }
    let all = machines.values().sum();
    let (fifo, borrowing) = (play(&trace, all, Teams::new(), true)?, play(&trace, all, teams, false)?);

    let means = |team: Option<&User>| {
        let is_meant = |user: &User| team.is_none_or(|team| team == user);
        let minutes = |waits: Waits| waits.mean.as_secs_f64() / 60.0;
        let shared = |fates: &[Fate]| {
            minutes(
                trace.iter().zip(fates).filter(|(work, _)| is_meant(&work.spec.user)).map(|(_, fate)| fate).collect(),
            )
        };
        let alone = private.iter().filter(|(name, _)| is_meant(name)).flat_map(|(_, fates)| fates);
        Means { fifo: shared(&fifo), private: minutes(alone.collect()), borrowing: shared(&borrowing) }
    };
    println!("{load}% load, {all} machines; mean wait in minutes with FIFO, in private clusters, and with borrowing");
    for team in machines.keys().map(Some).chain([None]) {
        let Means { fifo, private, borrowing } = means(team);
        report::figure(
            &format!("  {}", team.map_or("all jobs", |name| name)),
            format_args!("{fifo:.1}; {private:.1}; {borrowing:.1}"),
        );
    }
    let (by_team, overall): (Vec<_>, _) = (machines.keys().map(|team| means(Some(team))).collect(), means(None));
    report::figure("  preemptions", borrowing.iter().collect::<Waits>().preemptions);
    report::at_most(
        "  borrowing / private, worst team",
        by_team.iter().map(|it| it.borrowing / it.private).fold(0.0, f64::max),
        1.0,
    );
    report::at_most("  borrowing / private, all jobs", overall.borrowing / overall.private, 1.0 / 3.0);
    Ok(by_team)
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let Some(folder) = &options.traces else {
        println!("SKIPPED: it needs --traces");
        return Ok(());
    };
    let mut jobs: Vec<Job> = traces::read(folder, "chronus_philly_slo.csv")?;
    jobs.retain(|job| job.num_gpu > 0);
    let panels = LOADS.into_iter().map(|load| Ok((load, at_load(&jobs, load)?))).collect::<anyhow::Result<Vec<_>>>()?;
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::svg(&panels))?;
    }
    Ok(())
}
