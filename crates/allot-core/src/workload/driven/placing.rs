//! What a driven application waits for, and which executors it launches in its turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::services::{is_service, served_workers};
use super::{Driving, key, serving};
use crate::Criteria;
use crate::attempt::Executor;
use crate::ids::WorkerId;
use crate::pauses::PausesOfWork;
use crate::placement::{Allowance, Avoid, DeviceKinds, DrivenDemand, left_under};
use crate::resources::{Grant, Packing, Request};
use crate::workload::{Action, AppView, Launch, Purpose, Step, Turn, Want};

const HAS_ROOM: &str = "placement chose a worker with room";

/// The executors of one profile that are still to be launched in this turn.
pub(crate) struct Spread {
    profile: u32,
    /// With the preferences that can be followed among its constraints.
    demand: DrivenDemand,
    avoid: Avoid,
    /// The worker and the cores of each.
    planned: VecDeque<(WorkerId, u32)>,
    /// How many of those the next launch has.
    at_once: usize,
    /// The workers that have the application's service.
    served: BTreeSet<WorkerId>,
}

fn most_cores_allowed(app: AppView<'_>) -> u64 {
    let allows = |cores| app.cx.entitlement.allows(&(&Grant { cores, ..Grant::default() }).into());
    if allows(u32::MAX) {
        return u64::MAX;
    }
    (0..u32::BITS)
        .rev()
        .fold(0, |cores: u32, bit| if allows(cores | 1 << bit) { cores | 1 << bit } else { cores })
        .into()
}

impl Spread {
    fn new(app: AppView<'_>, profile: u32, demand: &DrivenDemand) -> Self {
        let avoid = Driving::closed(app, demand);
        let (mut allowance, served) = (Driving::allowance(app, profile, demand), served_workers(app.executors));
        let at_once = Driving::needed_at_once(app, profile, demand, allowance).1 as usize;
        if demand.executor_cores.is_none() {
            // Its executors would take all the cores that they find, and so be larger than a quota of cores allows.
            allowance.cores = allowance.cores.min(most_cores_allowed(app));
        }
        let plan = |criteria: &Criteria| {
            let demand = DrivenDemand { criteria: criteria.clone(), ..demand.clone() };
            let planned = app.cx.placer.spread(&demand, app.cx.policy, allowance, &avoid, &served);
            (planned.len() >= at_once).then_some((demand, planned))
        };
        // If the places that it prefers hold only some of its executors, the rest follow in its next turn.
        let planned =
            demand.criteria.with_preferences(&app.cx.policy.preferences, plan).or_else(|| plan(&demand.criteria));
        let (demand, planned) = planned.unwrap_or_default();
        Self { profile, demand, avoid, planned: planned.into(), at_once, served: served.into_iter().cloned().collect() }
    }

    /// The executors of the next launch, each after its service if that is new.
    fn next(&mut self, app: AppView<'_>) -> Vec<Executor> {
        let demand = &self.demand;
        let (mut executors, mut ledgers) = (Vec::new(), BTreeMap::new());
        for (worker, cores) in self.planned.drain(..std::mem::replace(&mut self.at_once, 1)) {
            let ledger = ledgers.remove(&worker).unwrap_or_else(|| app.workers().known(&worker).ledger.clone());
            let mut ledger = self.avoid.mask(&worker, ledger).expect(HAS_ROOM);
            if let Some(service) = demand.service().filter(|_| self.served.insert(worker.clone())) {
                let grant = ledger.allocate(&service).expect(HAS_ROOM);
                executors.push(Executor::new(worker.clone(), grant, app.cx.now.wall));
            }
            let grant = ledger.allocate_by(&demand.executor(cores), Packing::Spark).expect(HAS_ROOM);
            if demand.takes_one_share_of_each_device() {
                self.avoid.add_devices(&worker, &grant);
            }
            executors.push(Executor { profile: self.profile, ..Executor::new(worker.clone(), grant, app.cx.now.wall) });
            ledgers.insert(worker, ledger);
        }
        executors
    }
}

impl Driving {
    /// How many executors of this profile count towards its target.
    pub(crate) fn count(app: AppView<'_>, profile: u32) -> u64 {
        serving(app.executors).filter(|executor| executor.profile == profile).count() as u64
    }

    /// What the application may still be given for this profile.
    pub(crate) fn allowance(app: AppView<'_>, profile: u32, demand: &DrivenDemand) -> Allowance {
        let held_cores = serving(app.executors).map(|executor| u64::from(executor.grant.cores)).sum();
        Allowance {
            cores: left_under(demand.max_cores.or(app.cx.policy.default_cores), held_cores),
            executors: left_under(demand.max_executors, Self::count(app, profile)),
        }
    }

    /// What must be free for the profile's next launch, and how many times. Executors may share a service, so its memory
    /// is counted only for a single executor that is sure to need a new one.
    pub(crate) fn needed_at_once(
        app: AppView<'_>,
        profile: u32,
        demand: &DrivenDemand,
        allowance: Allowance,
    ) -> (Request, u32) {
        let missing = u64::from(demand.together).saturating_sub(Self::count(app, profile));
        match missing.min(allowance.most(demand)) as u32 {
            0 | 1 if served_workers(app.executors).is_empty() => (demand.first_executor(), 1),
            count => (demand.smallest_executor(), count.max(1)),
        }
    }

    pub(crate) fn pauses(app: AppView<'_>) -> PausesOfWork<'_> {
        app.cx.pauses.of(&key(app.id))
    }

    pub(in crate::workload) fn want(&self, app: AppView<'_>) -> Option<Want> {
        self.targets.iter().find_map(|(profile, demand)| {
            let allowance = Some(Self::allowance(app, *profile, demand)).filter(|it| it.allows(demand))?;
            let (request, least) = Self::needed_at_once(app, *profile, demand, allowance);
            let closed = Self::pauses(app).closed();
            Some(Want { request, least, most: allowance.most(demand), closed, kinds: DeviceKinds::default() })
        })
    }

    fn closed(app: AppView<'_>, demand: &DrivenDemand) -> Avoid {
        let mut avoid = Self::pauses(app).closed();
        if demand.takes_one_share_of_each_device() {
            for executor in serving(app.executors) {
                avoid.add_devices(&executor.worker, &executor.grant);
            }
        }
        avoid
    }

    pub(in crate::workload) fn want_for_claim(&self, app: AppView<'_>) -> Option<Want> {
        let is_short =
            |(profile, demand): &(&u32, &DrivenDemand)| Self::allowance(app, **profile, demand).allows(demand);
        let (want, (_, demand)) = (self.want(app)?, self.targets.iter().find(is_short)?);
        // Where one executor changes what the next can have, room is cleared for as few as possible at a time.
        let are_independent = demand.executor_cores.is_some() && !demand.takes_one_share_of_each_device();
        let most = if are_independent { want.most } else { want.least.into() };
        Some(Want { request: demand.first_executor(), most, closed: Self::closed(app, demand), ..want })
    }

    /// The lowest profile comes first, as in Spark.
    pub(in crate::workload) fn plan(&self, app: AppView<'_>, turn: &mut Turn) -> Option<Launch> {
        loop {
            if let Some(spread) = turn.spread.as_mut().filter(|spread| !spread.planned.is_empty()) {
                let executors = spread.next(app);
                return Some(Launch { executors, purpose: Purpose::Plain });
            }
            let (profile, demand) = self.targets.iter().nth(turn.position)?;
            turn.position += 1;
            turn.spread = Some(Spread::new(app, *profile, demand));
        }
    }

    pub(in crate::workload) fn launched(&mut self, step: &mut Step<'_>, first: u32) {
        for index in first..step.executors.len() as u32 {
            let executor = &mut step.executors[index as usize];
            if !is_service(executor) {
                executor.attempt = self.replacements.pop().unwrap_or(1);
            }
            step.act(Action::Start(index));
        }
    }
}
