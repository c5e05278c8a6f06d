//! Where a command goes: the tightest place that holds it, so that whole cards and whole workers stay free.

use crate::fleet::Shape;
use crate::room::{Room, Supply};
use crate::{Amount, Mib, Request, WorkerId};

/// Lower is better; earlier fields count first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Slack {
    /// What is free on the devices that would be shared. An untouched device scores worst.
    on_shared_devices: u128,
    /// Free devices of kinds that were not asked for, which the cores taken here might leave unusable.
    other_devices: u64,
    wanted_devices: u64,
    cores: u32,
    memory: Mib,
}

fn slack(free: &Room, request: &Request) -> Slack {
    let mut slack = Slack { cores: free.cores, memory: free.memory, ..Slack::default() };
    for (name, amount) in request.amounts() {
        if let (Amount::Share(wanted), Some(Supply::Devices { partial, .. })) = (amount, free.resources.get(name)) {
            let tightest = partial.iter().find(|free| **free >= wanted).unwrap_or(&crate::Share::WHOLE);
            slack.on_shared_devices += u128::from(tightest.units());
        }
    }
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
        .min_by_key(|(shape, id)| (slack(&shape.free, request), *id))
        .map(|(_, id)| id.clone())
}
