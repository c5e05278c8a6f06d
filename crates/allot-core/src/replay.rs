//! Playing a trace through the scheduler on a virtual clock.
//!
//! The workers are ideal: work starts when it is placed and ends when it is told to stop, and nothing fails. Work that is
//! preempted keeps what it has done, less a fixed cost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{
    Address, Amounts, AppId, AppSpec, AppState, Cluster, Effect, Event, ExecutorId, Exit, Goal, Grant, Inventory, Mib,
    Moment, Observation, Phase, Policy, Registration, Resource, ResourceKind, Teams, Timestamp, WorkerId,
};

/// The clock's zero stands for "never" in places, so a trace begins a little later.
const START: Duration = Duration::from_secs(1);

fn moment(now: Duration) -> Moment {
    Moment { wall: Timestamp(0).after(START + now), awake: now }
}

/// A command or a gang.
#[derive(Debug, Clone)]
pub struct TracedWork {
    /// From the beginning of the trace.
    pub submitted_at: Duration,
    pub duration: Duration,
    pub spec: AppSpec,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    Finished {
        /// All the time from its submission to its end that was not its own duration, lost work included.
        wait: Duration,
        preemptions: u32,
    },
    /// It was refused or never got room, for this reason.
    NeverRan(String),
}

#[derive(Debug, Clone)]
pub struct Replay {
    pub policy: Policy,
    pub machines: Vec<Inventory>,
    pub teams: Teams,
    /// The work that each preemption loses.
    pub preemption_cost: Duration,
}

/// Work that has been submitted and has not finished.
struct Progress {
    position: usize,
    remaining: Duration,
    /// Set while it runs.
    ends_at: Option<Duration>,
    preemptions: u32,
}

struct Run<'a> {
    replay: &'a Replay,
    trace: &'a [TracedWork],
    cluster: Cluster,
    now: Duration,
    unfinished: BTreeMap<AppId, Progress>,
    ends: BTreeSet<(Duration, AppId)>,
    fates: Vec<Option<Fate>>,
}

impl Replay {
    fn empty_cluster(&self) -> Cluster {
        let (mut cluster, start) = (Cluster::new(self.policy.clone()), moment(Duration::ZERO));
        for (number, inventory) in self.machines.iter().cloned().enumerate() {
            let host = format!("machine-{number:05}");
            let worker = host.parse().expect("it is a valid id");
            cluster.apply(start, Event::Registered(Registration { worker, host, inventory, executors: Vec::new() }));
        }
        cluster.set_teams(start, &self.teams);
        cluster
    }

    pub fn quota_warnings(&self) -> Vec<String> {
        self.empty_cluster().quota_warnings()
    }

    /// What becomes of each piece of work, in the order of the trace.
    pub fn run(&self, trace: &[TracedWork]) -> Vec<Fate> {
        let (cluster, fates) = (self.empty_cluster(), vec![None; trace.len()]);
        let mut run = Run {
            replay: self,
            trace,
            cluster,
            now: Duration::ZERO,
            unfinished: BTreeMap::new(),
            ends: BTreeSet::new(),
            fates,
        };
        let mut order: Vec<_> = (0..trace.len()).collect();
        order.sort_by_key(|position| trace[*position].submitted_at);
        let mut arrivals = (0..).zip(order).peekable();
        loop {
            let next_arrival = arrivals.peek().map(|(_, position)| trace[*position].submitted_at);
            let Some(next_event) = next_arrival.into_iter().chain(run.ends.first().map(|(time, _)| *time)).min() else {
                break;
            };
            run.now = run.cluster.next_alarm().map_or(next_event, |alarm| alarm.min(next_event)).max(run.now);
            run.finish_what_is_due();
            while let Some((number, position)) =
                arrivals.next_if(|(_, position)| trace[*position].submitted_at <= run.now)
            {
                run.submit(number, position);
            }
            run.settle();
        }
        run.give_up_on_the_rest();
        run.fates.into_iter().map(|fate| fate.expect("all work has finished or been given up")).collect()
    }
}

impl Run<'_> {
    fn submit(&mut self, number: u64, position: usize) {
        let (id, work) = (AppId::new(number, &format!("work-{number}")), &self.trace[position]);
        match self.cluster.submit(moment(self.now), id.clone(), work.spec.clone()) {
            Ok(()) => drop(
                self.unfinished
                    .insert(id, Progress { position, remaining: work.duration, ends_at: None, preemptions: 0 }),
            ),
            Err(refusal) => self.fates[position] = Some(Fate::NeverRan(refusal.to_string())),
        }
    }

    fn report(&mut self, worker: WorkerId, executor: ExecutorId, phase: Phase) {
        let observation = Observation {
            executor,
            foreign: false,
            grant: Grant::default(),
            phase,
            results_bytes: 0,
            needed_kill: false,
            used: None,
            has_no_output: true,
        };
        self.cluster.apply(moment(self.now), Event::Observed(worker, observation));
    }

    fn finish_what_is_due(&mut self) {
        while self.ends.first().is_some_and(|(time, _)| *time <= self.now) {
            let (_, id) = self.ends.pop_first().expect("there is one");
            let app = self.cluster.application(id.number()).expect("it runs");
            for (executor, worker) in app.live_executors().map(|(id, it)| (id, it.worker.clone())).collect::<Vec<_>>() {
                self.report(worker, executor, Phase::Ended(Exit::Code(0)));
            }
            let Progress { position, preemptions, .. } = self.unfinished.remove(&id).expect("it runs");
            let work = &self.trace[position];
            self.fates[position] =
                Some(Fate::Finished { wait: self.now.saturating_sub(work.submitted_at + work.duration), preemptions });
        }
    }

    /// Schedules, and has the workers obey, until nothing more happens at this moment.
    fn settle(&mut self) {
        loop {
            self.cluster.schedule(moment(self.now), usize::MAX);
            let outcome = self.cluster.take_outcome();
            for id in &outcome.applications {
                self.cluster.forget_application(id.number());
            }
            let orders: Vec<_> = outcome.effects.into_iter().filter(|effect| effect.goal != Goal::Forget).collect();
            if orders.is_empty() {
                return;
            }
            for effect in orders {
                self.obey(effect);
            }
        }
    }

    fn obey(&mut self, Effect { worker, executor, goal }: Effect) {
        let progress = self.unfinished.get_mut(&executor.app).expect("finished work gets no orders");
        let is_wanted = self.cluster.executor(&executor).is_some_and(|it| it.is_wanted());
        match (goal, progress.ends_at) {
            (Goal::Run, None) if is_wanted => {
                self.ends.insert((*progress.ends_at.insert(self.now + progress.remaining), executor.app.clone()));
            }
            (Goal::Stop, Some(end)) => {
                self.ends.remove(&(end, executor.app.clone()));
                let remaining = (end - self.now).saturating_add(self.replay.preemption_cost);
                (progress.remaining, progress.ends_at) = (remaining.min(self.trace[progress.position].duration), None);
                progress.preemptions += 1;
            }
            _ => {}
        }
        self.report(worker, executor, if goal == Goal::Run { Phase::Running } else { Phase::Ended(Exit::Signal(15)) });
    }

    fn give_up_on_the_rest(&mut self) {
        for (id, progress) in &self.unfinished {
            let app = self
                .cluster
                .application(id.number())
                .filter(|app| app.state == AppState::Waiting)
                .expect("nothing runs");
            self.fates[progress.position] = Some(Fate::NeverRan(self.cluster.explainer().explain(app).summary));
        }
    }
}

/// The waits of some work that has finished.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Waits {
    pub count: usize,
    pub mean: Duration,
    /// The 95th percentile.
    pub high: Duration,
    pub longest: Duration,
    pub preemptions: u64,
}

impl<'a> FromIterator<&'a Fate> for Waits {
    fn from_iter<I: IntoIterator<Item = &'a Fate>>(fates: I) -> Self {
        let (mut waits, mut all_preemptions) = (Vec::new(), 0);
        for fate in fates {
            if let Fate::Finished { wait, preemptions } = fate {
                waits.push(*wait);
                all_preemptions += u64::from(*preemptions);
            }
        }
        waits.sort_unstable();
        let Some(&longest) = waits.last() else { return Self::default() };
        let (count, high) = (waits.len(), waits[(waits.len() * 95).div_ceil(100) - 1]);
        Self { count, mean: waits.iter().sum::<Duration>() / count as u32, high, longest, preemptions: all_preemptions }
    }
}

impl Amounts {
    /// A machine that has this much, with devices that have no attributes. Cores and memory are plentiful unless named.
    pub fn as_machine(&self) -> Result<Inventory, String> {
        let count = |kind| u32::try_from(self.0.get(&kind).copied().unwrap_or(u64::MAX)).unwrap_or(u32::MAX);
        let mut machine = Inventory {
            cores: count(ResourceKind::Cores),
            memory: Mib(count(ResourceKind::Memory)),
            ..Inventory::default()
        };
        for (kind, count) in &self.0 {
            if let ResourceKind::Named(name) = kind {
                let count = u32::try_from(*count)
                    .ok()
                    .filter(|count| *count <= 1024)
                    .ok_or_else(|| format!("a machine may have 1024 {name}; give fewer"))?;
                machine.resources.insert(
                    name.clone(),
                    Resource::Devices((0..count).map(|index| Address::from(index).into()).collect()),
                );
            }
        }
        Ok(machine)
    }
}
