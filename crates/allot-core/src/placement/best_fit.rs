//! Where a command goes: the tightest place that holds it, so that whole cards and whole workers stay free.

use std::collections::BTreeSet;

use crate::ids::WorkerId;
use crate::resources::{Distance, Mib, Request};
use crate::workers::{Availability, Measure, Ranked, Rankings, WorkerIndex};

/// So few are compared in less time than it takes to find their ranking.
const FEW: usize = 4;

/// Lower is better; earlier fields count first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slack {
    /// What is free on the devices that would be shared. An untouched device scores worst.
    on_shared_devices: u128,
    /// How far apart its devices would be: the worst pair, and then all pairs together.
    distance: (Option<Distance>, u64),
    /// Whether it takes no device on a worker that has some.
    is_misplaced: bool,
    /// Free devices of kinds that were not asked for, which the cores taken here might leave unusable.
    other_devices: u64,
    /// Whether it would part free devices that have a direct link.
    breaks_a_link: bool,
    wanted_devices: u64,
    cores: u32,
    memory: Mib,
}

fn slack(Availability { free, total, .. }: &Availability, request: &Request) -> Slack {
    let mut slack = Slack { cores: free.cores, memory: free.memory, ..Slack::default() };
    for pick in free.picks(request) {
        slack.on_shared_devices += pick.slack;
        slack.distance = (slack.distance.0.max(Some(pick.worst)), slack.distance.1 + pick.spread);
        slack.breaks_a_link |= pick.harm[0] > 0;
    }
    slack.is_misplaced = slack.distance.0.is_none() && total.whole_devices().next().is_some();
    for (name, whole) in free.whole_devices() {
        if request.amounts().any(|(wanted, _)| wanted == name) {
            slack.wanted_devices += whole;
        } else {
            slack.other_devices += whole;
        }
    }
    slack
}

/// The best of the candidates that can take the request now. The lowest id wins a tie.
pub(super) fn best_fit<'a>(
    candidates: impl Iterator<Item = (&'a Availability, &'a WorkerId)>,
    request: &Request,
) -> Option<WorkerId> {
    candidates
        .filter(|(availability, _)| availability.takes(request))
        .min_by_key(|(availability, id)| (slack(availability, request), *id))
        .map(|(_, id)| id.clone())
}

/// A request less its cores and memory, so that one ranking serves all that differ in those alone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tightness(Request);

impl Measure for Tightness {
    type Score = Slack;

    fn is_same_for_equals(&self) -> bool {
        !self.0.criteria.is_particular()
    }

    fn score(&self, availability: &Availability) -> Option<Slack> {
        availability.takes(&self.0).then(|| slack(availability, &self.0))
    }
}

/// Cores and memory count last, so those that have too little of either are jumped over in runs.
fn first_that_fits(ranked: &Ranked<Tightness>, &Request { cores, memory, .. }: &Request) -> Option<WorkerId> {
    let (mut slack, mut tied) = ranked.first_key_value()?;
    while slack.cores < cores || slack.memory < memory {
        (slack, tied) = ranked.range(Slack { cores: slack.cores.max(cores), memory, ..*slack }..).next()?;
    }
    tied.first().cloned()
}

/// The best of all workers. If it is known that none but `these` can take the request, only they may be looked at.
pub(super) fn tightest(
    workers: &WorkerIndex,
    rankings: &Rankings<Tightness>,
    request: &Request,
    these: Option<&BTreeSet<WorkerId>>,
) -> Option<WorkerId> {
    let groups = workers.group_count(request.criteria.is_particular());
    let these = these.filter(|these| these.len() < groups);
    let ranked = Some(these.map_or(groups, BTreeSet::len)).filter(|count| *count > FEW).and_then(|count| {
        let measure = Tightness(Request { cores: 0, memory: Mib(0), ..request.clone() });
        rankings.read(workers, (&measure, count), |ranked| first_that_fits(ranked, request))
    });
    ranked.unwrap_or_else(|| match these {
        Some(these) => best_fit(these.iter().map(|id| (workers.availability(id), id)), request),
        None => best_fit(workers.groups(request).map(|equals| equals.first()), request),
    })
}
