//! Where a command goes. Best fit gives a short list of the tightest places that hold it, and of those it gets the one
//! where it strands the least. So a placement costs the same in a cluster of any size.

use std::collections::BTreeSet;

use super::{Placer, stranding};
use crate::ids::WorkerId;
use crate::resources::{Distance, Mib, Request};
use crate::workers::{Availability, Measure, Ranked};

/// So few are compared in less time than it takes to find their ranking.
const FEW: usize = 4;
/// The length of the short list.
const COMPARED: usize = 16;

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

type ShortList = Vec<(Slack, WorkerId)>;

/// Cores and memory count last, so those that have too little of either are jumped over in runs.
fn first_that_fits<'a>(
    ranked: &'a Ranked<Tightness>,
    from: Slack,
    &Request { cores, memory, .. }: &Request,
) -> Option<(&'a Slack, &'a WorkerId)> {
    let (mut slack, mut tied) = ranked.range(from..).next()?;
    while slack.cores < cores || slack.memory < memory {
        (slack, tied) = ranked.range(Slack { cores: slack.cores.max(cores), memory, ..*slack }..).next()?;
    }
    Some((slack, tied.first()?))
}

/// The tightest first. Of those that differ only in free memory, it has one.
fn short_list(ranked: &Ranked<Tightness>, request: &Request, length: usize) -> ShortList {
    let next = |(slack, _): &(&Slack, _)| {
        let cores = slack.cores.checked_add(1)?;
        first_that_fits(ranked, Slack { cores, memory: Mib(0), ..**slack }, request)
    };
    let first = first_that_fits(ranked, Slack::default(), request);
    std::iter::successors(first, next).take(length).map(|(slack, id)| (*slack, id.clone())).collect()
}

/// Reads the ranking, unless looking at `otherwise` workers is cheaper.
fn cached_short_list(placer: Placer<'_>, request: &Request, length: usize, otherwise: usize) -> Option<ShortList> {
    let measure = (otherwise > FEW).then(|| Tightness(request.devices_only()))?;
    placer.caches.by_tightness.read(placer.workers, (&measure, otherwise), |ranked| short_list(ranked, request, length))
}

/// Up to `length` workers that can take the request. If it is known that none but `these` can, only they may be looked at.
fn candidates(placer: Placer<'_>, request: &Request, these: Option<&BTreeSet<WorkerId>>, length: usize) -> ShortList {
    let (workers, groups) = (placer.workers, placer.workers.group_count(request.criteria.is_particular()));
    let these = these.filter(|these| these.len() < groups);
    cached_short_list(placer, request, length, these.map_or(groups, BTreeSet::len)).unwrap_or_else(|| match these {
        Some(these) => short_list_among(these.iter().map(|id| (workers.availability(id), id)), request, length),
        None => short_list_among(workers.groups(request).map(|equals| equals.first()), request, length),
    })
}

fn short_list_among<'a>(
    workers: impl Iterator<Item = (&'a Availability, &'a WorkerId)>,
    request: &Request,
    length: usize,
) -> ShortList {
    let mut ranked = Ranked::<Tightness>::new();
    for (availability, id) in workers.filter(|(availability, _)| availability.takes(request)) {
        ranked.entry(slack(availability, request)).or_default().insert(id.clone());
    }
    short_list(&ranked, request, length)
}

impl Placer<'_> {
    /// Whether some worker takes the request. If it is known that none but `these` can, only they are asked.
    pub(crate) fn has_room(self, request: &Request, these: Option<&BTreeSet<WorkerId>>) -> bool {
        !candidates(self, request, these, 1).is_empty()
    }

    /// The best of the workers that take the request.
    pub(crate) fn best(self, request: &Request, these: Option<&BTreeSet<WorkerId>>) -> Option<WorkerId> {
        let candidates = candidates(self, request, these, if self.mix.shapes().is_empty() { 1 } else { COMPARED });
        if let [(_, only)] = &candidates[..] {
            return Some(only.clone());
        }
        // Connections come first, as they do in best fit.
        let best = candidates.into_iter().min_by_key(|(slack, id)| {
            (
                slack.distance,
                slack.is_misplaced,
                stranding::growth(&self.workers.availability(id).free, request, self.mix),
            )
        });
        best.map(|(_, id)| id)
    }
}
