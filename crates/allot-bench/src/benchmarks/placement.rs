//! `allot-core` alone: the time from a submission to its placement, in clusters of three sizes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use allot_config::{Role, Settings, Sources};
use allot_core::{
    Amount, AppId, Cluster, Demand, Directions, DrivenDemand, Event, ExecutorId, Exit, Goal, Grant, Holding, Ledger,
    Mib, Moment, Observation, Phase, Registration, Request, ResourceName, Share, Timestamp, WorkerId,
};
use anyhow::{Context, ensure};
use fastrand::Rng;

use crate::report::{self, Samples};
use crate::{Options, machines};

const SIZES: [usize; 3] = [1000, 10_000, 100_000];
const PLACEMENTS_PER_ROUND: usize = 2000;
/// How many of those that were placed are still running.
const KEPT: usize = 200;
const NOW: Moment = Moment { wall: Timestamp(0), awake: Duration::ZERO };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mix {
    /// 1, 2 or 4 cards.
    Whole,
    /// From an eighth to a half of one.
    Shares,
    /// One card, by model and zone.
    Constrained,
    /// Cards and shares, each with its own cores and memory.
    Anything,
    /// A Spark application with one executor.
    Spark,
}

fn request(mix: Mix, rng: &mut Rng) -> anyhow::Result<Request> {
    let amounts: &[_] = match mix {
        Mix::Whole => &["1", "2", "4"],
        Mix::Shares => &["0.125", "0.25", "0.5"],
        Mix::Constrained | Mix::Spark => &["1"],
        Mix::Anything => &["0.125", "0.25", "0.5", "1", "2"],
    };
    let amount: Amount = amounts[rng.usize(..amounts.len())].parse()?;
    let mut request = Request { cores: 1, resources: [(ResourceName::gpu(), amount)].into(), ..Request::default() };
    if mix == Mix::Constrained {
        request.criteria.constraints = ["gpu.model~A100".parse()?, format!("zone=z{}", rng.u8(..3)).parse()?].into();
    } else if mix == Mix::Anything {
        (request.cores, request.memory) = (rng.u32(1..=6), Mib(rng.u32(1..=48) << 10));
    }
    Ok(request)
}

/// Its workers carry other work, which comes and goes at random and so keeps them as they are.
struct Trial {
    cluster: Cluster,
    workers: Vec<WorkerId>,
    /// What that work is like.
    background: Mix,
    running: VecDeque<(WorkerId, ExecutorId)>,
    submitted: u64,
    rng: Rng,
}

impl Trial {
    fn new(size: usize, background: Mix) -> anyhow::Result<Self> {
        let policy = Settings::load(&Sources::new(&[Role::Master]).environment(None))?.policy()?;
        let (cluster, rng) = (Cluster::new(policy), Rng::with_seed(1));
        let workers = (0..size).map(|it| machines::name(it).parse()).collect::<Result<_, _>>()?;
        let mut trial = Self { cluster, workers, background, running: VecDeque::new(), submitted: 0, rng };
        for (number, worker) in trial.workers.clone().into_iter().enumerate() {
            let (host, inventory) = (worker.to_string(), machines::inventory(number));
            let registration = Registration { worker, host, inventory, executors: Vec::new() };
            trial.cluster.apply(NOW, Event::Registered(registration));
            trial.change_background(number)?;
        }
        trial.cluster.take_outcome();
        Ok(trial)
    }

    /// Replaces all other work on this worker.
    fn change_background(&mut self, number: usize) -> anyhow::Result<()> {
        let worker = self.workers[number].clone();
        let tell = |cluster: &mut Cluster, grant, phase| {
            let executor = ExecutorId { app: AppId::new(0, "other-0"), index: 0 };
            let foreign = Observation { foreign: true, ..Observation::new(executor, grant, phase) };
            cluster.apply(NOW, Event::Observed(worker.clone(), foreign));
        };
        tell(&mut self.cluster, Grant::default(), Phase::Ended(Exit::Code(0)));
        let mut ledger: Ledger = self.cluster.worker(&worker).context("no such worker")?.ledger().clone();
        let mut all = Grant::default();
        for _ in 0..self.rng.usize(..if self.background == Mix::Whole { 5 } else { 20 }) {
            let Ok(grant) = ledger.allocate(&request(self.background, &mut self.rng)?) else { continue };
            // What has ended leaves gaps.
            if self.rng.u8(..4) > 0 {
                add(&mut all, &grant);
            }
        }
        tell(&mut self.cluster, all, Phase::Running);
        Ok(())
    }

    fn place(&mut self, mix: Mix) -> anyhow::Result<Duration> {
        let request = request(mix, &mut self.rng)?;
        let demand = match mix {
            Mix::Spark => Demand::Driven(Box::new(DrivenDemand {
                executor_cores: Some(request.cores),
                executor_resources: request.resources,
                max_executors: Some(1),
                ..DrivenDemand::default()
            })),
            _ => Demand::command(request),
        };
        self.submitted += 1;
        let id = AppId::new(self.submitted, &format!("app-{}", self.submitted));
        let start = Instant::now();
        self.cluster.submit(NOW, id, demand.into())?;
        self.cluster.schedule(NOW, usize::MAX);
        let (effects, took) = (self.cluster.take_outcome().effects, start.elapsed());
        ensure!(effects.len() == 1 && effects[0].goal == Goal::Run, "a submission was not placed: {effects:?}");
        self.running.extend(effects.into_iter().map(|it| (it.worker, it.executor)));
        Ok(took)
    }

    /// The mean of so many placements, in microseconds.
    fn round(&mut self, mix: Mix, count: usize) -> anyhow::Result<f64> {
        let mut took = Duration::ZERO;
        for _ in 0..count {
            took += self.place(mix)?;
            while self.running.len() > KEPT.min(self.workers.len() / 50)
                && let Some((worker, id)) = self.running.pop_front()
            {
                let end = Some(Exit::Code(0));
                self.cluster.apply(NOW, Event::Directed(id.app.clone(), Directions { end, ..Directions::default() }));
                let ended = Observation::new(id, Grant::default(), Phase::Ended(Exit::Code(0)));
                self.cluster.apply(NOW, Event::Observed(worker, ended));
            }
            let number = self.rng.usize(..self.workers.len());
            self.change_background(number)?;
            self.cluster.schedule(NOW, usize::MAX);
            self.cluster.take_outcome();
        }
        Ok(took.as_secs_f64() * 1e6 / count as f64)
    }
}

fn add(all: &mut Grant, more: &Grant) {
    (all.cores, all.memory) = (all.cores + more.cores, Mib(all.memory.0 + more.memory.0));
    for (name, address, share) in more.devices() {
        if let Holding::Devices(shares) =
            all.resources.entry(name.clone()).or_insert(Holding::Devices(Default::default()))
        {
            let units = share.units() + shares.get(address).map_or(0, |held| held.units());
            shares.extend(Share::from_units(units).map(|sum| (address.clone(), sum)));
        }
    }
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let sizes = SIZES.map(|size| options.size(size).max(size.ilog10() as usize * 100));
    for (name, background, mixes) in [
        ("whole cards in use", Mix::Whole, &[Mix::Whole, Mix::Shares, Mix::Constrained, Mix::Spark][..]),
        ("fragmented", Mix::Anything, &[Mix::Anything, Mix::Constrained, Mix::Spark]),
    ] {
        let mut trials = sizes.iter().map(|size| Trial::new(*size, background)).collect::<Result<Vec<_>, _>>()?;
        for &mix in mixes {
            let mut times = vec![Samples::default(); trials.len()];
            // The first round of a kind of request pays for its ranking, once.
            let firsts = trials.iter_mut().map(|it| it.round(mix, options.size(PLACEMENTS_PER_ROUND)));
            let firsts = firsts.collect::<Result<Vec<_>, _>>()?;
            for _ in 0..options.rounds {
                for (trial, times) in trials.iter_mut().zip(&mut times) {
                    times.add(trial.round(mix, options.size(PLACEMENTS_PER_ROUND))?);
                }
            }
            for ((size, times), first) in sizes.iter().zip(&times).zip(firsts) {
                let times = format_args!("{times}; first round {}", report::rounded(first));
                report::figure(&format!("{name}, {mix:?}, {size} workers, µs"), times);
            }
            report::at_most("  largest / smallest", times[2].median() / times[0].median(), 2.0);
        }
    }
    Ok(())
}
