//! The addresses of one executor, shared out among its tasks: first fit in text order, as in Spark.

use std::collections::BTreeMap;

use crate::{Address, Amount, Grant, Holding, ResourceName, Share};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Free {
    /// Share units by address.
    Devices(BTreeMap<Address, u64>),
    Quantity(u64),
}

/// What an executor holds and no task of it uses. Cores and memory play no part: they limit its slots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskPool(BTreeMap<ResourceName, Free>);

impl TaskPool {
    /// All of the grant is free.
    pub fn new(grant: &Grant) -> Self {
        let free = |holding: &Holding| match holding {
            Holding::Quantity(count) => Free::Quantity(*count),
            Holding::Devices(shares) => Free::Devices(shares.iter().map(|(at, it)| (at.clone(), it.units())).collect()),
        };
        Self(grant.resources.iter().map(|(name, holding)| (name.clone(), free(holding))).collect())
    }

    /// What these tasks leave free of the grant.
    pub fn beside<'a>(grant: &Grant, running: impl Iterator<Item = &'a Grant>) -> Self {
        let mut pool = Self::new(grant);
        running.for_each(|task| pool.hold(task));
        pool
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
        for (name, amount) in amounts.iter().filter(|(_, amount)| **amount != Amount::Whole(0)) {
            let (count, share) = amount.parts();
            let holding = match self.0.get(name)? {
                Free::Quantity(free) => {
                    (share == Share::WHOLE && count <= *free).then_some(Holding::Quantity(count))?
                }
                Free::Devices(free) => {
                    let fitting = free.iter().filter(|(at, free)| **free >= share.units() && !avoid(name, at));
                    let taken: BTreeMap<_, _> =
                        fitting.take(count as usize).map(|(at, _)| (at.clone(), share)).collect();
                    (taken.len() as u64 == count).then_some(Holding::Devices(taken))?
                }
            };
            task.resources.insert(name.clone(), holding);
        }
        self.hold(&task);
        Some(task)
    }

    fn hold(&mut self, task: &Grant) {
        self.adjust(task, u64::saturating_sub);
    }

    /// Gives back exactly what the task held.
    pub fn release(&mut self, task: &Grant) {
        self.adjust(task, u64::saturating_add);
    }

    fn adjust(&mut self, task: &Grant, change: fn(u64, u64) -> u64) {
        for (name, holding) in &task.resources {
            match (self.0.get_mut(name), holding) {
                (Some(Free::Quantity(free)), Holding::Quantity(count)) => *free = change(*free, *count),
                (Some(Free::Devices(free)), Holding::Devices(shares)) => {
                    for (address, share) in shares {
                        free.get_mut(address).into_iter().for_each(|free| *free = change(*free, share.units()));
                    }
                }
                _ => {}
            }
        }
    }
}
