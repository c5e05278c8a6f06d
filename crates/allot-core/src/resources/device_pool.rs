//! The devices of one resource on one worker, and the choice among them. What is free of each is passed in, as share
//! units by position.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::{Address, ResourceName};
use crate::resources::{
    Amount, Criteria, Device, Distance, Harm, Inventory, Link, Mib, Misfit, Share, Topology, attribute,
};

const WHOLE: u64 = Share::WHOLE.units();

/// What a request asks of one resource.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeviceRequest<'a> {
    pub(crate) name: &'a ResourceName,
    pub(crate) amount: Amount,
    pub(crate) criteria: &'a Criteria,
}

impl DeviceRequest<'_> {
    fn needs_a_set(&self) -> bool {
        self.amount.count() > 1 && self.criteria.binds_sets()
    }
}

/// How one device is chosen. Several are always the best-connected set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packing {
    BestFit,
    /// Best fit, and among equals the first in text order (`1`, `10`, `2`), which is Spark's choice.
    Spark,
    FirstFit,
}

/// A choice of devices. In each measure, lower is better.
#[derive(Debug, Clone)]
pub(crate) struct Pick {
    pub(crate) shares: Vec<(usize, Share)>,
    /// What is free of a device that is to be shared. An untouched one scores worst.
    pub(crate) slack: u128,
    /// Between the two that are farthest apart.
    pub(crate) worst: Distance,
    pub(crate) spread: u64,
    pub(crate) harm: Harm,
}

/// How far the free part of a pool goes for one kind of request. All but `copies` are in share units.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fit {
    pub(crate) free: u128,
    /// What is free of the devices that would do.
    pub(crate) usable: u128,
    /// How many such requests they hold, however the devices are connected.
    pub(crate) copies: u64,
    /// What that many would take.
    pub(crate) packed: u128,
}

/// What pools have in common if they differ in particulars only.
#[derive(Debug, PartialEq, Eq)]
struct Layout {
    memories: Vec<Option<Mib>>,
    indivisible: Vec<bool>,
    topology: Topology,
    /// For each position, the first that differs from it in particulars only.
    kinds: Vec<usize>,
    class: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DevicePool {
    inventory: Arc<Inventory>,
    name: ResourceName,
    /// In order, each with its place in the inventory.
    addresses: Vec<(Address, usize)>,
    layout: Arc<Layout>,
}

impl DevicePool {
    pub(crate) fn new(inventory: &Arc<Inventory>, name: &ResourceName) -> Self {
        let all = inventory.devices_of(name);
        let mut addresses: Vec<_> = all.iter().map(|device| device.address.clone()).zip(0..).collect();
        addresses.sort();
        let devices: Vec<_> = addresses.iter().map(|(_, place): &(_, usize)| &all[*place]).collect();
        let (topology, mut firsts) = (Topology::new(&devices), BTreeMap::new());
        let kind = |at: usize| {
            let general =
                devices[at].attributes.iter().filter(|(key, _)| !attribute::PARTICULAR.contains(&key.as_str()));
            *firsts.entry((general.collect::<Vec<_>>(), topology.position(at))).or_insert(at)
        };
        let kinds: Vec<_> = (0..devices.len()).map(kind).collect();
        let class = firsts.iter().fold(format!("{kinds:?}"), |class, (kind, at)| class + &format!(" {at} {kind:?}"));
        let memories = devices.iter().map(|it| it.memory()).collect();
        let indivisible = devices.iter().map(|it| it.flag(attribute::INDIVISIBLE)).collect();
        let layout = Layout { memories, indivisible, topology, kinds, class };
        Self { inventory: inventory.clone(), name: name.clone(), addresses, layout: layout.into() }
    }

    /// Saves memory. The other must be of the same class.
    pub(crate) fn share_layout(&mut self, other: &Self) {
        self.layout = other.layout.clone();
    }

    fn device(&self, at: usize) -> &Device {
        &self.inventory.devices_of(&self.name)[self.addresses[at].1]
    }

    pub(crate) fn address(&self, at: usize) -> &Address {
        &self.addresses[at].0
    }

    pub(crate) fn kinds(&self) -> &[usize] {
        &self.layout.kinds
    }

    /// Equal for pools that differ in particulars only.
    pub(crate) fn class(&self) -> &str {
        &self.layout.class
    }

    pub(crate) fn position(&self, address: &Address) -> Option<usize> {
        self.addresses.binary_search_by(|(other, _)| other.cmp(address)).ok()
    }

    fn suits(&self, at: usize, want: DeviceRequest<'_>) -> bool {
        want.criteria.about(Some(want.name)).all(|constraint| constraint.accepts_device(self.device(at)))
    }

    /// The devices that would do by themselves, with what would be taken of each.
    fn fitting(&self, free: &[u64], want: DeviceRequest<'_>) -> impl Iterator<Item = (usize, Share)> {
        let share = move |(at, free): (usize, &u64)| {
            let share = want.amount.share_of(self.layout.memories[at])?;
            let share = match want.amount {
                Amount::Share(_) if self.layout.indivisible[at] => return None,
                Amount::Memory(_) if self.layout.indivisible[at] => Share::WHOLE,
                _ => share,
            };
            (share.units() <= *free && self.suits(at, want)).then_some((at, share))
        };
        free.iter().enumerate().filter_map(share)
    }

    /// Rounded to the nearest, since the shares that were taken were rounded down.
    fn free_memory(&self, at: usize, free: u64) -> Option<Mib> {
        let units = u128::from(self.layout.memories[at]?.0) * u128::from(free);
        Some(Mib(((units + u128::from(WHOLE / 2)) / u128::from(WHOLE)) as u32))
    }

    pub(crate) fn fits(&self, free: &[u64], want: DeviceRequest<'_>) -> bool {
        match want.needs_a_set() {
            true => self.pick(free, want, Packing::BestFit).is_some(),
            false => self.fitting(free, want).nth(want.amount.count().saturating_sub(1) as usize).is_some(),
        }
    }

    pub(crate) fn pick(&self, free: &[u64], want: DeviceRequest<'_>, packing: Packing) -> Option<Pick> {
        let untouched = || (0..free.len()).filter(|at| free[*at] == WHOLE);
        if want.amount.count() > 1 {
            return self.pick_set(free, want, packing, &untouched().collect::<Vec<_>>());
        }
        let measures = |&(at, _): &(usize, Share)| {
            let is_untouched = free[at] == WHOLE;
            let slack = match want.amount {
                Amount::Whole(_) => 0,
                Amount::Share(_) => free[at].into(),
                Amount::Memory(_) => {
                    u128::from(is_untouched) << 32 | u128::from(self.free_memory(at, free[at]).unwrap_or_default().0)
                }
            };
            // One who does not say how much memory is enough means a real card, while there is one.
            let is_too_little = self.layout.topology.position(at).is_slice && !matches!(want.amount, Amount::Memory(_));
            let harm = if is_untouched { self.layout.topology.harm(&[at], untouched()) } else { Harm::default() };
            (slack, if is_too_little { Distance::Apart } else { Distance::NONE }, harm)
        };
        let mut fitting = self.fitting(free, want);
        let chosen = match packing {
            Packing::BestFit => fitting.min_by_key(measures),
            Packing::Spark => fitting.min_by_key(|it| (measures(it), self.address(it.0).as_str())),
            Packing::FirstFit => fitting.next(),
        }?;
        let (slack, worst, harm) = measures(&chosen);
        Some(Pick { shares: vec![chosen], slack, worst, spread: 0, harm })
    }

    fn pick_set(&self, free: &[u64], want: DeviceRequest<'_>, packing: Packing, untouched: &[usize]) -> Option<Pick> {
        let mut sorts = BTreeMap::<_, Vec<_>>::new();
        for (at, _) in self.fitting(free, want) {
            let sort = want.criteria.alike.then(|| (self.device(at).text(attribute::MODEL), self.layout.memories[at]));
            sorts.entry(sort).or_default().push(at);
        }
        if packing == Packing::Spark {
            for candidates in sorts.values_mut() {
                candidates.sort_by_key(|at| self.address(*at).as_str());
            }
        }
        let limit =
            if want.criteria.link == Link::Any { Distance::Apart } else { Distance::Within(want.criteria.link) };
        let count = usize::try_from(want.amount.count()).ok()?;
        let sets = sorts.values().filter(|it| it.len() >= count);
        let set =
            sets.filter_map(|candidates| self.layout.topology.best_set(candidates, count, limit, untouched)).min()?;
        let shares = set.positions.into_iter().map(|at| (at, Share::WHOLE)).collect();
        Some(Pick { shares, slack: 0, worst: set.worst, spread: set.spread, harm: set.harm })
    }

    pub(crate) fn times(&self, free: &[u64], want: DeviceRequest<'_>, most: u64) -> u64 {
        if !want.needs_a_set() {
            let shares = self.fitting(free, want).map(|(at, share)| free[at] / share.units());
            return shares.fold(0, u64::saturating_add) / want.amount.count().max(1);
        }
        self.in_turn(free, want).take(most as usize).count() as u64
    }

    /// Takes as much as best fit would, without the cost of looking at connections.
    pub(crate) fn take_tightest(&self, free: &mut [u64], want: DeviceRequest<'_>) {
        let mut fitting: Vec<_> = self.fitting(free, want).collect();
        fitting.sort_unstable_by_key(|(at, _)| (free[*at], *at));
        for (at, share) in fitting.into_iter().take(want.amount.count().max(1) as usize) {
            free[at] -= share.units();
        }
    }

    pub(crate) fn fit(&self, free: &[u64], want: DeviceRequest<'_>) -> Fit {
        let mut fit = Fit { free: free.iter().map(|units| u128::from(*units)).sum(), ..Fit::default() };
        for (at, share) in self.fitting(free, want) {
            let times = free[at] / share.units();
            fit.usable += u128::from(free[at]);
            fit.packed += u128::from(times * share.units());
            fit.copies = fit.copies.saturating_add(times);
        }
        if let count @ 2.. = want.amount.count() {
            fit.copies /= count;
            fit.packed = u128::from(fit.copies * count) * u128::from(WHOLE);
        }
        fit
    }

    /// The whole devices that one request after another would get.
    fn in_turn(&self, free: &[u64], want: DeviceRequest<'_>) -> impl Iterator<Item = Pick> {
        let mut free = free.to_vec();
        std::iter::from_fn(move || {
            let pick = self.pick(&free, want, Packing::BestFit)?;
            for (at, _) in pick.shares.iter() {
                free[*at] = 0;
            }
            Some(pick)
        })
    }

    /// How many requests in turn get devices as good as the first does, if a later one could get worse.
    pub(crate) fn times_as_well(&self, free: &[u64], want: DeviceRequest<'_>) -> Option<u64> {
        let may_differ = self.layout.topology.matters() && matches!(want.amount, Amount::Whole(_));
        let mut picks = may_differ.then(|| self.in_turn(free, want))?;
        let first = picks.next()?;
        picks.position(|pick| pick.worst > first.worst).map(|more| more as u64 + 1)
    }

    /// Why what it does not hold does not fit.
    pub(crate) fn misfit(&self, free: &[u64], want: DeviceRequest<'_>) -> Misfit {
        let (resource, wanted) = (want.name.clone(), want.amount);
        let suited = || (0..free.len()).filter(|at| self.suits(*at, want));
        let (fitting, most) = (self.fitting(free, want).count() as u64, suited().map(|at| free[at]).max());
        let constraints: Vec<_> = want.criteria.about(Some(want.name)).map(ToString::to_string).collect();
        let with = if constraints.is_empty() { String::new() } else { format!(" with {}", constraints.join(" and ")) };
        let is_none_divisible = most.is_some() && suited().all(|at| self.layout.indivisible[at]);
        let most = match wanted {
            Amount::Share(_) => suited().filter(|at| !self.layout.indivisible[*at]).map(|at| free[at]).max(),
            _ => most,
        };
        let why = match (wanted, most.and_then(Share::from_units)) {
            (Amount::Share(_), _) if is_none_divisible => {
                format!("needs {wanted} of one {resource}{with}, and each is indivisible, so ask for 1")
            }
            (Amount::Memory(size), _) if most.is_some() => {
                match suited().filter_map(|at| self.free_memory(at, free[at])).max() {
                    Some(most) => format!("needs {size} on one {resource}{with}, and none has more than {most}"),
                    None => format!("needs {size} on one {resource}{with}, and none has a memory_mib attribute"),
                }
            }
            (Amount::Memory(size), _) => format!("needs {size} on one {resource}{with}, has 0"),
            (Amount::Share(wanted), Some(free)) if with.is_empty() => {
                return Misfit::Fragmented { resource, wanted, free };
            }
            (Amount::Share(_), Some(free)) => {
                format!("needs {wanted} of one {resource}{with}, and none has more than {free}")
            }
            _ if fitting >= wanted.count() => {
                let how = want.criteria.of_sets().collect::<Vec<_>>().join(" and ");
                format!("needs {wanted} {resource}{with} {how}, has no such set")
            }
            _ if with.is_empty() => return Misfit::Short { resource, wanted, free: fitting },
            _ => format!("needs {wanted} {resource}{with}, has {fitting}"),
        };
        Misfit::Unsuited { resource, why }
    }
}
