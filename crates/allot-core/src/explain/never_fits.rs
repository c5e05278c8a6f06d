//! Why no known worker could hold a request even when idle.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Explanation;
use super::shortage::{joined, worker_lines};
use crate::placement::{Avoid, Members};
use crate::resources::{Amount, Constraint, Request};
use crate::text::first_few;
use crate::workers::{Availability, EquivalentWorkers, WorkerIndex};

const NAMES_SHOWN: usize = 20;
const HINTS_SHOWN: usize = 3;

/// What the constraint would have to match, unless something does.
fn hint(constraint: &Constraint, groups: &[EquivalentWorkers<'_>]) -> Option<String> {
    let inventories = || groups.iter().map(|equals| &*equals.availability().total.inventory);
    let is_met = inventories().any(|inventory| match constraint.resource() {
        Some(name) => inventory.devices_of(name).iter().any(|device| constraint.accepts_device(device)),
        None => constraint.accepts_labels(&inventory.labels),
    });
    let values: BTreeSet<_> = inventories().flat_map(|inventory| constraint.values_in(inventory)).collect();
    let keys: BTreeSet<_> = inventories().flat_map(|inventory| constraint.keys_in(inventory)).collect();
    let subject = constraint.subject();
    Some(match (values.is_empty(), keys.is_empty()) {
        _ if is_met => return None,
        (false, _) => format!("{subject} in this cluster is: {}", first_few(values, NAMES_SHOWN, ", ")),
        (true, false) => format!("nothing here has {subject}; there are: {}", first_few(keys, NAMES_SHOWN, ", ")),
        (true, true) => format!("nothing here has {subject}"),
    })
}

/// Says why no known worker could hold the request even when idle, if that is so.
pub(crate) fn never_fits(workers: &WorkerIndex, members: Members<'_>) -> Option<Explanation> {
    let Members { request, size: count } = members;
    if workers.could_fit(request) {
        let room = if count > 1 { members.idle_capacity(workers, &Avoid::default(), |_| true).0 } else { 1 };
        return (room < count.into()).then(|| Explanation {
            summary: format!("the known workers could never hold {count} members with {request} each"),
            details: vec![format!("when idle, they hold {room}")],
        });
    }
    let mut groups: Vec<_> = workers.groups(request).collect();
    if groups.is_empty() {
        return Some(format!("no worker has registered, so nothing can hold {request}").into());
    }
    // The largest workers come first among those that lack equally many things.
    groups.sort_by_cached_key(|equals| {
        let (Availability { total, .. }, id) = equals.first();
        let wanted = |(name, _): &(_, u64)| request.resources.contains_key(*name);
        let devices: u64 = total.whole_devices().filter(wanted).map(|(_, count)| count).sum();
        (total.misfits(request).count(), Reverse((devices, total.cores, total.memory)), id)
    });
    let mut details =
        worker_lines(&groups, |availability, _| joined(availability.total.misfits(request).map(|it| it.to_string())));
    let known: BTreeSet<_> = groups.iter().flat_map(|equals| equals.availability().total.resources.keys()).collect();
    if !known.is_empty() && request.amounts().any(|(name, _)| !known.contains(name)) {
        details.push(format!("the resources in this cluster are: {}", first_few(known, NAMES_SHOWN, ", ")));
    }

    if let [(name, Amount::Whole(wanted @ 2..))] = request.amounts().collect::<Vec<_>>()[..]
        && count == 1
    {
        let one = Request { resources: [(name.clone(), Amount::Whole(1))].into(), ..request.clone() };
        let spread = Members { request: &one, size: u32::try_from(wanted).unwrap_or(u32::MAX) };
        if spread.idle_capacity(workers, &Avoid::default(), |_| true).0 == wanted {
            details
                .push(format!("a command runs on one worker; `--gang {wanted}` with 1 {name} each can span several"));
        }
    }
    let hints = request.criteria.constraints.iter().filter_map(|constraint| hint(constraint, &groups));
    details.extend(hints.take(HINTS_SHOWN));
    Some(Explanation { summary: format!("no known worker could ever hold {request}"), details })
}
