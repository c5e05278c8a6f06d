//! Where a command goes: the tightest place that holds it, so that whole cards and whole workers stay free.

use crate::fleet::Shape;
use crate::topology::Distance;
use crate::{Mib, Request, WorkerId};

/// Lower is better; earlier fields count first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Slack {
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

fn slack(Shape { free, total, .. }: &Shape, request: &Request) -> Slack {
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
pub(crate) fn best_fit<'a>(
    candidates: impl Iterator<Item = (&'a Shape, &'a WorkerId)>,
    request: &Request,
) -> Option<WorkerId> {
    candidates
        .filter(|(shape, _)| shape.takes(request))
        .min_by_key(|(shape, id)| (slack(shape, request), *id))
        .map(|(_, id)| id.clone())
}
