//! How the devices of one resource on one worker are connected, and the best-connected set among some of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::resources::{Device, Link, attribute};

/// Among more devices than this, connections are not looked at.
const MOST_DEVICES: usize = 256;
/// A search is exhaustive within this many steps, and then settles for the best that it has seen.
const STEPS: u32 = 30_000;

/// Lower is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    Within(Link),
    /// One is a MIG instance, which a process may not be able to use beside anything else.
    Apart,
}

impl Distance {
    pub(crate) const ALL: [Self; 5] =
        [Self::NONE, Self::Within(Link::Switch), Self::Within(Link::Numa), Self::Within(Link::Any), Self::Apart];
    pub(crate) const NONE: Self = Self::Within(Link::Direct);

    /// One more direct link outweighs a few steps among the rest.
    fn weight(self) -> u64 {
        match self {
            Self::Within(Link::Direct) => 0,
            Self::Within(farther) => 7 + farther as u64,
            Self::Apart => 100,
        }
    }
}

/// Where a device sits. Devices with equal positions are interchangeable as far as connections go.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// The positions that it has a direct link to, and then its own too.
    equals: BTreeSet<usize>,
    switch: Option<String>,
    numa_node: Option<String>,
    pub(crate) is_slice: bool,
}

/// The free devices that are left with one close neighbour less: by direct link, by switch and by NUMA node.
pub(crate) type Harm = [u32; 3];

/// A set of devices. Lower is better.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Set {
    /// Between any two.
    pub(crate) worst: Distance,
    /// The weights of all its pairs together.
    pub(crate) spread: u64,
    pub(crate) harm: Harm,
    /// In rising order.
    pub(crate) positions: Vec<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Topology {
    positions: Vec<Position>,
    /// For each position, the first that has the same position.
    first_alike: Vec<usize>,
    has_neighbours: bool,
}

impl Topology {
    pub(crate) fn new(devices: &[&Device]) -> Self {
        let mut positions = vec![Position::default(); devices.len()];
        for (at, device) in devices.iter().enumerate().filter(|_| devices.len() <= MOST_DEVICES) {
            let text = |key| device.text(key).map(String::from);
            (positions[at].switch, positions[at].numa_node) = (text(attribute::PCI_SWITCH), text(attribute::NUMA_NODE));
            positions[at].is_slice = device.is_mig_instance();
            let equals = device.list(attribute::LINKED);
            let equals = equals.iter().filter_map(|peer| devices.iter().position(|it| it.address.as_str() == peer));
            for peer in equals.filter(|peer| *peer != at) {
                for end in [at, peer].iter() {
                    positions[*end].equals.extend([at, peer]);
                }
            }
        }
        let mut firsts = BTreeMap::new();
        let first_alike =
            positions.iter().enumerate().map(|(at, position)| *firsts.entry(position).or_insert(at)).collect();
        Self {
            has_neighbours: positions.iter().any(|position| *position != Position::default()),
            first_alike,
            positions,
        }
    }

    /// Whether any set could be better than another.
    pub(crate) fn matters(&self) -> bool {
        self.has_neighbours
    }

    pub(crate) fn position(&self, at: usize) -> &Position {
        &self.positions[at]
    }

    /// Given one position twice, this is the distance between two devices with that position.
    fn distance(&self, one: usize, other: usize) -> Distance {
        let (a, b) = (&self.positions[one], &self.positions[other]);
        let is_shared = |ours: &Option<String>, theirs| ours.is_some() && ours == theirs;
        match () {
            () if a.is_slice || b.is_slice => Distance::Apart,
            () if a.equals.contains(&other) => Distance::Within(Link::Direct),
            () if is_shared(&a.switch, &b.switch) => Distance::Within(Link::Switch),
            () if is_shared(&a.numa_node, &b.numa_node) => Distance::Within(Link::Numa),
            () => Distance::Within(Link::Any),
        }
    }

    /// What taking these positions does to the others of those that are free.
    pub(crate) fn harm(&self, taken: &[usize], free: impl Iterator<Item = usize>) -> Harm {
        let mut harm = Harm::default();
        if self.has_neighbours {
            for at in free.filter(|at| !taken.contains(at)) {
                match taken.iter().map(|other| self.distance(at, *other)).min() {
                    Some(Distance::Within(link)) if link < Link::Any => harm[link as usize] += 1,
                    _ => {}
                }
            }
        }
        harm
    }

    /// The best `count` of the candidates, which are in rising order, with no two farther apart than `limit`.
    pub(crate) fn best_set(&self, candidates: &[usize], count: usize, limit: Distance, free: &[usize]) -> Option<Set> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for at in candidates.iter() {
            groups.entry(self.first_alike[*at]).or_default().push(*at);
        }
        // The largest first, so that a search which is cut short has seen the sets that are packed best.
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        Distance::ALL.into_iter().filter(|worst| *worst <= limit).find_map(|worst| {
            let mut search =
                Search { topology: self, groups: &groups, free, worst, steps: 0, taken: Vec::new(), best: None };
            search.extend(0, (count, candidates.len()), 0);
            search.best
        })
    }
}

/// Branch and bound over how many to take of each group of equal positions.
struct Search<'a> {
    topology: &'a Topology,
    groups: &'a [Vec<usize>],
    free: &'a [usize],
    worst: Distance,
    steps: u32,
    taken: Vec<&'a [usize]>,
    best: Option<Set>,
}

impl Search<'_> {
    /// Takes `wanted` more from the groups from `first` on, which have `left` in all.
    fn extend(&mut self, first: usize, (wanted, mut left): (usize, usize), spread: u64) {
        if self.best.as_ref().is_some_and(|best| best.spread < spread) {
            return;
        } else if wanted == 0 {
            let mut positions = self.taken.concat();
            positions.sort_unstable();
            let harm = self.topology.harm(&positions, self.free.iter().copied());
            let set = Set { worst: self.worst, spread, harm, positions };
            self.best = self.best.take().into_iter().chain([set]).min();
            return;
        }
        for (index, group) in self.groups.iter().enumerate().skip(first) {
            left -= group.len();
            let (mut farthest, mut weight) = (Distance::NONE, 0);
            for earlier in &self.taken {
                let distance = self.topology.distance(earlier[0], group[0]);
                (farthest, weight) = (farthest.max(distance), weight + distance.weight() * earlier.len() as u64);
            }
            let inner = self.topology.distance(group[0], group[0]);
            let most = if inner <= self.worst { group.len().min(wanted) } else { 1 };
            for count in (wanted.saturating_sub(left).max(1)..=most).rev() {
                if farthest > self.worst || self.steps == STEPS {
                    break;
                }
                self.steps += 1;
                let added = weight * count as u64 + inner.weight() * (count * (count - 1) / 2) as u64;
                self.taken.push(&group[..count]);
                self.extend(index + 1, (wanted - count, left), spread + added);
                self.taken.pop();
            }
        }
    }
}
