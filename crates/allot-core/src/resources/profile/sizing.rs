//! Executors that Allot sizes. What the profile sets for the executor is *fixed*, and held for the executor's whole
//! life. Everything else is the sum of what its slots need, and shrinks with them.

use super::ResourceProfile;
use crate::ids::ResourceName;
use crate::resources::{Amount, Capacity, DeviceRequest, Grant, Inventory, Ledger, Mib, Request, Supply, TaskPool};

/// Each slot is a process and two descriptors. A worker with room for more gets several executors.
const MOST_SLOTS: u64 = 256;

impl ResourceProfile {
    fn is_fixed(&self, name: &ResourceName) -> bool {
        self.executor.resources.contains_key(name)
    }

    fn fixes_all_but_cores(&self) -> bool {
        self.task.resources.keys().all(|name| self.is_fixed(name))
            && (self.executor.memory.is_some() || self.task.memory.is_none())
    }

    /// Whether nothing about its executors is left to be sized to the tasks.
    pub fn fixes_executors(&self) -> bool {
        self.executor.cores.is_some() && self.fixes_all_but_cores()
    }

    /// Whether each slot that an executor gives up frees exactly what one task needs.
    pub(crate) fn is_sum_of_slots(&self) -> bool {
        let has_whole_cores =
            self.cpus().cores_for(MOST_SLOTS as u32) == self.cpus().cores_for(1).saturating_mul(MOST_SLOTS as u32);
        has_whole_cores
            && self.executor.cores.is_none()
            && self.executor.memory.is_none()
            && self.executor.resources.is_empty()
    }

    /// The cores, memory and fixed resources of an executor with this many slots.
    fn frame(&self, slots: u32) -> Request {
        let memory =
            self.executor.memory.map_or(self.task.memory.unwrap_or_default().0.saturating_mul(slots), |it| it.0);
        Request {
            cores: self.executor.cores.unwrap_or_else(|| self.cpus().cores_for(slots)),
            memory: Mib(memory.saturating_add(self.executor.memory_overhead.unwrap_or_default().0)),
            resources: self
                .executor
                .resources
                .iter()
                .map(|(name, it)| (name.clone(), Amount::Whole(it.amount)))
                .collect(),
            criteria: self.task.criteria.clone(),
        }
    }

    /// The resources that one more slot adds.
    fn increment(&self) -> Request {
        let resources = self.task.resources.iter().filter(|(name, _)| !self.is_fixed(name));
        let resources = resources.map(|(name, amount)| (name.clone(), *amount)).collect();
        Request { resources, criteria: self.task.criteria.clone(), ..Request::default() }
    }

    /// An executor with one slot.
    pub fn smallest_executor(&self) -> Request {
        let mut request = self.frame(1);
        request.resources.append(&mut self.increment().resources);
        request
    }

    /// One task, with its cpus rounded up to whole cores.
    pub fn task_request(&self) -> Request {
        let memory = self.task.memory.unwrap_or_default();
        let (resources, criteria) = (self.task.resources.clone(), self.task.criteria.clone());
        Request { cores: self.cpus().cores_for(1), memory, resources, criteria }
    }

    /// The slots of the largest executor that the room holds.
    pub(crate) fn slots_in(&self, room: &Capacity) -> u32 {
        if !room.fits(&self.smallest_executor()) {
            return 0;
        }
        let spare = room.memory.0 - self.executor.memory_overhead.unwrap_or_default().0;
        let resources = self.task.resources.iter().map(|(name, &amount)| {
            let want = DeviceRequest { name, amount, criteria: &self.task.criteria };
            // One fits, if only by taking an indivisible device of the executor's whole.
            room.resources.get(name).map_or(0, |supply| supply.times(want, MOST_SLOTS)).max(1)
        });
        let limits = (resources.chain([self.cpus().tasks_in(room.cores)]).chain(self.most_slots()))
            .chain(self.task.memory.map(|each| (spare / each.0).into()));
        limits.fold(MOST_SLOTS, u64::min) as u32
    }

    /// The slots, up to `limit`, of an executor in that room for that many tasks.
    pub(crate) fn slots_for(&self, tasks: u64, room: &Capacity, limit: u64) -> u32 {
        let most = limit.min(self.slots_in(room).into());
        most.min(self.slots_kept_for(tasks.min(most) as u32).into()) as u32
    }

    /// The slots in that room whose devices are connected as well as those of the first.
    pub(crate) fn slots_as_well_connected(&self, room: &Capacity) -> u64 {
        let times = |want: DeviceRequest<'_>| match room.resources.get(want.name)? {
            Supply::Devices(pool, free) => pool.times_as_well(free, want),
            Supply::Quantity(_) => None,
        };
        self.increment().wants().filter_map(times).min().unwrap_or(u64::MAX)
    }

    /// The slots that are left when an executor gives up all that `tasks` do not need. Fixed parts may keep more.
    pub(crate) fn slots_kept_for(&self, tasks: u32) -> u32 {
        let limit = self.most_slots().unwrap_or(u64::MAX).min(self.cpus().tasks_in(self.frame(tasks).cores));
        if self.fixes_all_but_cores() { limit.min(MOST_SLOTS) as u32 } else { tasks }
    }

    /// Holds an executor with these slots, for which the ledger must have room.
    pub(crate) fn allocate(&self, ledger: &mut Ledger, slots: u32) -> Grant {
        const CHECKED: &str = "placement chose a worker with room";
        let (mut grant, increment) = (ledger.allocate(&self.frame(slots)).expect(CHECKED), self.increment());
        for _ in (0..slots).take_while(|_| !increment.resources.is_empty()) {
            grant.add(&ledger.allocate(&increment).expect(CHECKED));
        }
        grant
    }

    /// Whether an executor that was made for `earlier` can serve this profile without holding anything for nothing.
    pub(crate) fn can_follow(&self, earlier: &Self) -> bool {
        self.executor == earlier.executor
            && self.task.criteria == earlier.task.criteria
            && self.increment().resources.keys().eq(earlier.increment().resources.keys())
    }

    /// An executor's grant as a pool for these tasks. `known` describes its devices.
    pub fn pool(&self, grant: &Grant, known: &Inventory) -> TaskPool {
        TaskPool::described(grant, known, &self.task.criteria)
    }

    /// What is left of an executor's grant when it keeps `slots`, which include those of its running tasks.
    pub fn shrink<'a>(
        &self,
        (grant, known): (&Grant, &Inventory),
        running: impl Iterator<Item = &'a Grant>,
        slots: u32,
    ) -> Grant {
        let (mut kept, mut used) = (Grant::default(), 0);
        for task in running {
            kept.add(task);
            used += 1;
        }
        let mut pool = self.pool(grant, known).beside([&kept].into_iter());
        for task in (used..slots).filter_map(|_| pool.acquire(&self.task.resources)) {
            kept.add(&task);
        }
        let fixed = grant.resources.iter().filter(|(name, _)| self.is_fixed(name));
        kept.resources.extend(fixed.map(|(name, holding)| (name.clone(), holding.clone())));
        let frame = self.frame(slots.max(used));
        Grant {
            cores: frame.cores.min(grant.cores),
            memory: frame.memory.min(grant.memory),
            ports: grant.ports.clone(),
            ..kept
        }
    }
}
