//! Why a request has no room. The numbers are the [`Misfit`]s that placement itself runs into.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::{Explainer, Explanation};
use crate::app::Application;
use crate::explain::never_fits;
use crate::ids::{AppId, ResourceName, WorkerId};
use crate::placement::Members;
use crate::resources::{Amount, Capacity, Device, Misfit, Request};
use crate::scheduler::BucketKey;
use crate::text::{counted, first_few};
use crate::workers::{Availability, EquivalentWorkers, Presence, Worker};

/// An explanation stays a few lines long in a cluster of any size.
const WORKERS_SHOWN: usize = 4;
const HOLDERS_SHOWN: usize = 3;
const ADDRESSES_SHOWN: usize = 8;
const SHORTAGES_KEPT: usize = 256;

/// The last few answers, which hold until the cluster changes. Each costs a look at every group of workers, and a batch of
/// submissions or a listing asks the same many times.
#[derive(Debug, Default)]
pub(super) struct Shortages(Mutex<BTreeMap<(BucketKey, Request, u32), Explanation>>);

/// A line for each of the first few workers, and one that counts the rest.
pub(super) fn worker_lines(
    groups: &[EquivalentWorkers<'_>],
    line: impl Fn(&Availability, &WorkerId) -> String,
) -> Vec<String> {
    let workers = groups.iter().flat_map(EquivalentWorkers::iter).take(WORKERS_SHOWN);
    let mut lines: Vec<_> = workers.map(|(availability, id)| format!("{id}: {}", line(availability, id))).collect();
    let rest = groups.iter().map(|equals| equals.count).sum::<usize>() - lines.len();
    if rest > 0 {
        lines.push(format!("and {}", counted(rest as u64, "more worker")));
    }
    lines
}

pub(super) fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join("; ")
}

fn with_reason(what: &str, reason: &str) -> String {
    if reason.is_empty() { what.into() } else { format!("{what}: {reason}") }
}

/// Why this device is not given out, if that is so.
fn why_barred(worker: &Worker, name: &ResourceName, device: &Device) -> Option<String> {
    let (status, reason) = worker.remark_on(name, device)?;
    Some(format!("{name} {} is {}", device.address, with_reason(status, reason)))
}

impl Explainer<'_> {
    pub(super) fn why_no_room(self, app: &Application, members: Members<'_>) -> Explanation {
        let Members { request, size: count } = members;
        let mut known = self.cache.shortages.0.lock().expect("a panic is the end of the cluster");
        if known.len() == SHORTAGES_KEPT {
            known.clear();
        }
        let why = || match never_fits(self.workers(), members) {
            Some(never) => Explanation { summary: format!("waiting for a new worker: {}", never.summary), ..never },
            None => self.shortage(app, request, count),
        };
        known.entry((self.view.turns.queue.key(app), request.clone(), count)).or_insert_with(why).clone()
    }

    /// Says what the workers that are large enough lack at the moment.
    fn shortage(self, app: &Application, request: &Request, count: u32) -> Explanation {
        let key = self.view.turns.queue.key(app);
        let reserved_for = |id: &WorkerId| {
            self.view
                .turns
                .reservations
                .bucket_on(id)
                .filter(|it| key.is_bound_by(it))
                .and(self.view.turns.reserved_for(id))
        };
        let wanted = |room: &Capacity| -> u64 {
            room.whole_devices().filter(|(name, _)| request.resources.contains_key(*name)).map(|(_, count)| count).sum()
        };
        let room = |id: &WorkerId| self.workers().known(id).ledger.times(request, count.into());
        let mut groups: Vec<_> =
            self.workers().groups(request).filter(|it| it.availability().total.fits(request)).collect();
        groups.sort_by_cached_key(|equals| {
            let availability = equals.availability();
            (
                availability.presence,
                availability.is_closed,
                availability.free.misfits(request).count(),
                Reverse((wanted(&availability.free), availability.free.cores)),
            )
        });
        let mut causes = BTreeMap::<String, u64>::new();
        for equals in &groups {
            let (availability, id) = equals.first();
            let cause = match (availability.presence, availability.free.misfits(request).next()) {
                (Presence::Connected, _) if self.workers().known(id).is_draining => "draining".into(),
                (Presence::Connected, _) if availability.is_closed => "cordoned".into(),
                (Presence::Connected, _) if availability.is_troubled => "unable to start work".into(),
                (Presence::Connected, Some(misfit)) => format!("short of {}", misfit.subject()),
                (Presence::Connected, None)
                    if availability.is_reserved && (count == 1 || reserved_for(id).is_some()) =>
                {
                    "reserved".into()
                }
                (Presence::Connected, None) if count > 1 => format!("with room for {}", room(id)),
                (Presence::Connected, None) => "about to be tried".into(),
                (Presence::Disconnected, _) => "not connected".into(),
                (Presence::Lost, _) if self.workers().known(id).is_stopped => "stopped".into(),
                (Presence::Lost, _) => "lost".into(),
            };
            *causes.entry(cause).or_default() += equals.count as u64;
        }
        let causes: Vec<_> = causes.iter().map(|(cause, n)| format!("{} {cause}", counted(*n, "worker"))).collect();
        let mut details =
            worker_lines(&groups, |availability, id| match (availability.presence, self.workers().known(id)) {
                (Presence::Disconnected, _) => "not connected".into(),
                (Presence::Lost, Worker { is_stopped: true, .. }) => "stopped".into(),
                (Presence::Lost, _) => "lost".into(),
                (_, Worker { is_draining: true, .. }) => "draining".into(),
                (_, Worker { cordon: Some(reason), .. }) => with_reason("cordoned", reason),
                (_, Worker { trouble: Some(trouble), .. }) => trouble.clone(),
                (_, worker) => {
                    let lacks =
                        availability.free.misfits(request).map(|misfit| self.with_causes(worker, request, &misfit));
                    let has_room = availability.free.fits(request).then(|| match count {
                        1 => "has room".into(),
                        _ => format!("has room for {}{}", room(id), self.holders_in_brackets(worker, request)),
                    });
                    let held = reserved_for(id).map(|(holder, is_exclusive)| match is_exclusive {
                        true => format!("reserved for {holder}, which has waited long"),
                        false => format!("reserved for {holder}, whose turn it is"),
                    });
                    let claimants = first_few(self.view.turns.claims.on(id), HOLDERS_SHOWN, ", ");
                    let claimed = (!claimants.is_empty()).then(|| format!("room is being cleared for {claimants}"));
                    joined(lacks.chain(has_room).chain(held).chain(claimed))
                }
            });
        let open = || groups.iter().filter(|equals| equals.availability().is_in_service());
        let free: u64 = open().map(|equals| wanted(&equals.availability().free) * equals.count as u64).sum();
        if let [(name, Amount::Whole(needed))] = request.amounts().collect::<Vec<_>>()[..]
            && needed <= free
            && open().all(|equals| wanted(&equals.availability().free) < needed)
        {
            details.push(format!("fragmented: {free} {name} are free, but no {needed} on one worker"));
        }
        let wanted = if count > 1 { format!("{count} members with {request} each") } else { request.to_string() };
        Explanation { summary: format!("waiting for {wanted}: {}", causes.join(", ")), details }
    }

    /// What keeps a worker that has some room from having more.
    fn holders_in_brackets(self, worker: &Worker, request: &Request) -> String {
        let cores = Misfit::Cores { wanted: request.cores, free: 0 };
        let short = |(name, wanted): (&ResourceName, _)| Misfit::Short { resource: name.clone(), wanted, free: 0 };
        let causes = self.causes(worker, request, &request.amounts().next().map_or(cores, short));
        if causes.is_empty() { causes } else { format!(" ({causes})") }
    }

    fn with_causes(self, worker: &Worker, request: &Request, misfit: &Misfit) -> String {
        match self.causes(worker, request, misfit) {
            causes if causes.is_empty() => format!("{misfit} free"),
            causes => format!("{misfit} free ({causes})"),
        }
    }

    fn causes(self, worker: &Worker, request: &Request, misfit: &Misfit) -> String {
        let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
        for (app, grant) in self.view.apps.holders(worker).filter(|(_, grant)| match (misfit.resource(), misfit) {
            (Some(resource), _) => grant.resources.contains_key(resource),
            (None, Misfit::Memory { .. }) => grant.memory.0 > 0,
            (None, _) => true,
        }) {
            let devices = grant.devices().filter(|(name, ..)| Some(*name) == misfit.resource());
            holders.entry(app).or_default().extend(devices.map(|(_, address, _)| address));
        }
        let holder = |(app, addresses): (&str, BTreeSet<_>)| {
            let known = app.parse().ok().and_then(|id: AppId| self.view.apps.get(id.number()));
            let user = known.filter(|it| it.id.as_str() == app && !it.spec.user.is_empty());
            let user = user.map(|it| format!(" of {}", it.spec.user)).unwrap_or_default();
            let on = if addresses.is_empty() { "" } else { " on " };
            format!("{app}{user}{on}{}", first_few(addresses, ADDRESSES_SHOWN, ","))
        };
        let holders: Vec<_> = holders.into_iter().map(holder).collect();
        let held = (!holders.is_empty()).then(|| format!("held by {}", first_few(holders, HOLDERS_SHOWN, ", ")));
        let devices = worker.ledger.inventory().devices().filter(|(name, device)| {
            Some(*name) == misfit.resource() && request.criteria.about(Some(name)).all(|it| it.accepts_device(device))
        });
        let barred =
            first_few(devices.filter_map(|(name, device)| why_barred(worker, name, device)), HOLDERS_SHOWN, "; ");
        joined(held.into_iter().chain((!barred.is_empty()).then_some(barred)))
    }
}
