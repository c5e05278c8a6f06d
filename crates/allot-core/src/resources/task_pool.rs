//! The addresses of one executor, shared out among its tasks: first fit, as in Spark. Where connections are known, a
//! task that takes several gets the best-connected set.

use std::collections::BTreeMap;

use crate::ids::{Address, ResourceName};
use crate::resources::{Amount, Criteria, DeviceRequest, Grant, Inventory, Packing, Supply};

/// What an executor holds and no task of it uses. Cores and memory play no part: they limit its slots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskPool {
    free: BTreeMap<ResourceName, Supply>,
    /// Without constraints: those have chosen the executor's devices.
    criteria: Criteria,
}

impl TaskPool {
    /// All of the grant is free, and nothing is known of its devices.
    pub fn new(grant: &Grant) -> Self {
        Self::described(grant, &Inventory::default(), &Criteria::default())
    }

    pub(crate) fn described(grant: &Grant, known: &Inventory, criteria: &Criteria) -> Self {
        let supply = |(name, holding): (&ResourceName, _)| {
            (name.clone(), Supply::of_holding(name, holding, known.devices_of(name)))
        };
        let criteria = Criteria { alike: criteria.alike, link: criteria.link, ..Criteria::default() };
        Self { free: grant.resources.iter().map(supply).collect(), criteria }
    }

    /// What these tasks leave free of it.
    #[must_use]
    pub fn beside<'a>(mut self, running: impl Iterator<Item = &'a Grant>) -> Self {
        for task in running {
            self.adjust(task, u64::saturating_sub);
        }
        self
    }

    /// Gives a task all that it asks for, or nothing. A share never spans two addresses.
    pub fn acquire(&mut self, amounts: &BTreeMap<ResourceName, Amount>) -> Option<Grant> {
        self.acquire_avoiding(amounts, |_, _| false)
    }

    /// The same, on devices other than those to avoid if that is possible.
    pub fn acquire_preferring(
        &mut self,
        amounts: &BTreeMap<ResourceName, Amount>,
        avoid: impl Fn(&ResourceName, &Address) -> bool,
    ) -> Option<Grant> {
        self.acquire_avoiding(amounts, avoid).or_else(|| self.acquire(amounts))
    }

    pub(crate) fn acquire_avoiding(
        &mut self,
        amounts: &BTreeMap<ResourceName, Amount>,
        avoid: impl Fn(&ResourceName, &Address) -> bool,
    ) -> Option<Grant> {
        let mut task = Grant::default();
        for (name, &amount) in amounts.iter().filter(|(_, amount)| **amount != Amount::Whole(0)) {
            let supply = self.free.get(name)?.without(|address| avoid(name, address));
            let choose =
                |amount| supply.choose(DeviceRequest { name, amount, criteria: &self.criteria }, Packing::FirstFit);
            let holding = match amount {
                // An executor with a fixed number of devices may have an indivisible one, which a task then takes whole.
                Amount::Share(_) => choose(amount).or_else(|| choose(Amount::Whole(1))),
                _ => choose(amount),
            }?;
            task.resources.insert(name.clone(), holding);
        }
        self.adjust(&task, u64::saturating_sub);
        Some(task)
    }

    /// Gives back exactly what the task held.
    pub fn release(&mut self, task: &Grant) {
        self.adjust(task, u64::saturating_add);
    }

    fn adjust(&mut self, task: &Grant, change: fn(u64, u64) -> u64) {
        for (name, holding) in &task.resources {
            if let Some(supply) = self.free.get_mut(name) {
                supply.adjust(holding, change);
            }
        }
    }
}
