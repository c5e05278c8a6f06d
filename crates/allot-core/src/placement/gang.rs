//! Placing several equal requests at once, and counting how many the cluster could hold.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::best_fit::best_fit;
use crate::ids::{ResourceName, WorkerId};
use crate::placement::{Avoid, Placer, devices_in};
use crate::resources::{Amount, Device, Grant, Inventory, Ledger, Mib, Request, attribute};
use crate::workers::{Availability, WorkerIndex};

/// The model and memory that every device of some resources must have. By default, any will do.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceKinds(BTreeMap<ResourceName, (Option<String>, Option<Mib>)>);

fn kind_of(device: &Device) -> (Option<String>, Option<Mib>) {
    (device.text(attribute::MODEL).map(Cow::into_owned), device.memory())
}

impl DeviceKinds {
    /// Every choice that one worker offers.
    fn offered(inventory: &Inventory, request: &Request) -> Vec<Self> {
        let mut choices = vec![Self::default()];
        for (name, _) in request.amounts() {
            let kinds: BTreeSet<_> = inventory.devices_of(name).iter().map(kind_of).collect();
            if kinds.is_empty() {
                continue;
            }
            for choice in std::mem::take(&mut choices) {
                for kind in &kinds {
                    let mut narrower = choice.clone();
                    narrower.0.insert(name.clone(), kind.clone());
                    choices.push(narrower);
                }
            }
        }
        choices
    }

    /// The ledger, with the devices of other kinds barred.
    pub(crate) fn mask(&self, mut ledger: Ledger) -> Ledger {
        if !self.0.is_empty() {
            let is_out = |(name, device): &(&ResourceName, &Device)| {
                ledger.is_barred(name, &device.address)
                    || self.0.get(*name).is_some_and(|kind| *kind != kind_of(device))
            };
            let barred =
                ledger.inventory().devices().filter(is_out).map(|(name, it)| (name.clone(), it.address.clone()));
            ledger.bar(barred.collect());
        }
        ledger
    }
}

/// `size` executors that must start together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Members<'a> {
    pub(crate) request: &'a Request,
    pub(crate) size: u32,
}

/// Workers that each have room for the same number of members.
struct Candidates<'a> {
    room: u64,
    /// The lowest id comes last.
    workers: Vec<(&'a Availability, &'a WorkerId)>,
}

impl Members<'_> {
    /// With `alike`, all members get the same kind of device, so each kind is tried by itself.
    fn kinds(self, workers: &WorkerIndex) -> BTreeSet<DeviceKinds> {
        if self.size == 1 || !self.request.criteria.alike {
            return [DeviceKinds::default()].into();
        }
        let groups = workers.groups(self.request);
        groups.flat_map(|equals| DeviceKinds::offered(&equals.availability().total.inventory, self.request)).collect()
    }

    /// How many members, up to all, the accepted workers would hold when idle, and of which kind of device.
    pub(crate) fn idle_capacity(
        self,
        workers: &WorkerIndex,
        avoid: &Avoid,
        accepts: impl Fn(&Availability) -> bool,
    ) -> (u64, DeviceKinds) {
        self.idle_capacity_of(workers, avoid, accepts, |_, _| true)
    }

    /// The same, with a second test that may have to look at each worker.
    pub(crate) fn idle_capacity_of(
        self,
        workers: &WorkerIndex,
        avoid: &Avoid,
        accepts_group: impl Fn(&Availability) -> bool,
        accepts: impl Fn(&Availability, &WorkerId) -> bool,
    ) -> (u64, DeviceKinds) {
        let size = u64::from(self.size);
        let mut best = (0, DeviceKinds::default());
        for kinds in self.kinds(workers) {
            let room_on = |id: &WorkerId| match avoid.places.contains_key(id) {
                false if size == 1 => 1,
                _ => (avoid.mask(id, workers.known(id).ledger.emptied()))
                    .map_or(0, |ledger| kinds.mask(ledger).times(self.request, size)),
            };
            let mut count = 0;
            for equals in workers.groups(self.request) {
                if !accepts_group(equals.availability()) || !equals.availability().total.fits(self.request) {
                    continue;
                }
                let mut room_if_unlisted = None;
                for (_, id) in equals.iter().filter(|(availability, id)| accepts(availability, id)) {
                    count += match avoid.places.contains_key(id) {
                        true => room_on(id),
                        false => *room_if_unlisted.get_or_insert_with(|| room_on(id)),
                    };
                    if count >= size {
                        return (size, kinds);
                    } else if room_if_unlisted == Some(0) {
                        break;
                    }
                }
            }
            if count > best.0 {
                best = (count, kinds);
            }
        }
        best
    }

    /// A worker and a grant for each rank, if all have room now.
    pub(crate) fn place(self, placer: Placer<'_>, avoid: &Avoid) -> Option<Vec<(WorkerId, Grant)>> {
        if self.size == 1 {
            let worker = placer.best_avoiding(self.request, avoid)?;
            let grant = placer.ledger_without(&worker, avoid)?.allocate(self.request).ok()?;
            return Some(vec![(worker, grant)]);
        }
        let placements =
            self.kinds(placer.workers).into_iter().filter_map(|kinds| self.place_on(placer, avoid, &kinds));
        placements.min_by_key(|members| members.chunk_by(|one, next| one.0 == next.0).count())
    }

    /// The most members that one worker gets. Lightning, like `torchrun`, expects the same number on each, so they are
    /// split evenly if that takes no more workers. The roomiest group comes first.
    fn most_on_one_worker(self, groups: &[Candidates<'_>]) -> u64 {
        let size = u64::from(self.size);
        let (mut held, mut workers) = (0, 0);
        for room in groups.iter().flat_map(|group| group.workers.iter().map(|_| group.room)) {
            (held, workers) = (held + room, workers + 1);
            if held >= size {
                return if size % workers == 0 && room >= size / workers { size / workers } else { size };
            }
        }
        size
    }

    /// NCCL refuses two ranks on one card, so members with shares get a card each while the worker has one.
    fn allocate_apart(self, worker: &WorkerId, mut ledger: Ledger, count: u64) -> Option<Vec<Grant>> {
        let (mut grants, mut taken) = (Vec::new(), Avoid::default());
        let has_shares = self.request.amounts().any(|(_, amount)| !matches!(amount, Amount::Whole(_)));
        for _ in 0..count {
            let others = has_shares.then(|| taken.mask(worker, ledger.clone())).flatten();
            let grant = match others.and_then(|mut others| others.allocate(self.request).ok()) {
                Some(grant) => {
                    ledger.hold(&grant);
                    grant
                }
                None => ledger.allocate(self.request).ok()?,
            };
            taken.add_devices(worker, &grant);
            grants.push(grant);
        }
        // So that a member's card has the same number among all of theirs as the member has among them.
        grants.sort_by_cached_key(devices_in);
        Some(grants)
    }

    /// As few workers as will do: the roomiest, and for the rest the tightest that holds it.
    fn place_on(self, placer: Placer<'_>, avoid: &Avoid, kinds: &DeviceKinds) -> Option<Vec<(WorkerId, Grant)>> {
        let ledger_of = |id: &WorkerId| placer.ledger_without(id, avoid).map(|ledger| kinds.mask(ledger));
        let room_on = |id: &WorkerId| ledger_of(id).map_or(0, |ledger| ledger.times(self.request, self.size.into()));
        let mut groups = Vec::new();
        for equals in placer.workers.groups(self.request).filter(|it| it.availability().takes(self.request)) {
            let unlisted = equals.iter().filter(|(_, id)| !avoid.places.contains_key(*id));
            let mut workers: Vec<_> = unlisted.take(self.size as usize).collect();
            workers.reverse();
            groups.extend(workers.last().map(|(_, id)| room_on(id)).map(|room| Candidates { room, workers }));
        }
        for id in avoid.places.keys().filter(|id| placer.workers.get(id).is_some()) {
            let availability = placer.workers.availability(id);
            if availability.takes(self.request) {
                groups.push(Candidates { room: room_on(id), workers: vec![(availability, id)] });
            }
        }
        if groups.iter().map(|group| group.room * group.workers.len() as u64).sum::<u64>() < self.size.into() {
            return None;
        }
        groups.sort_by_key(|group| Reverse(group.room));

        let (mut members, most) = (Vec::new(), self.most_on_one_worker(&groups));
        while members.len() < self.size as usize {
            groups.retain(|group| !group.workers.is_empty());
            let count = groups.first()?.room.min(most).min(u64::from(self.size) - members.len() as u64);
            let roomy_enough = groups.iter().take_while(|group| group.room >= count);
            let worker = best_fit(roomy_enough.filter_map(|group| group.workers.last().copied()), self.request)?;
            for group in &mut groups {
                group.workers.pop_if(|(_, id)| **id == worker);
            }
            let grants = self.allocate_apart(&worker, ledger_of(&worker)?, count)?;
            members.extend(grants.into_iter().map(|grant| (worker.clone(), grant)));
        }
        Some(members)
    }
}
