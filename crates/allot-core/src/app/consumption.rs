//! For how long work has held devices and cores, and what it has used of them.
//!
//! Half a device for two milliseconds is one device-millisecond.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::app::Application;
use crate::attempt::{Executor, Used};
use crate::ids::ResourceName;
use crate::resources::{Grant, Share};
use crate::time::Timestamp;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Consumption {
    pub device_ms: BTreeMap<ResourceName, u64>,
    pub core_ms: u64,
    /// None if nothing was measured.
    pub used: Option<Used>,
}

impl Consumption {
    pub fn add(&mut self, other: &Self) {
        for (name, ms) in &other.device_ms {
            *self.device_ms.entry(name.clone()).or_default() += ms;
        }
        self.core_ms = self.core_ms.saturating_add(other.core_ms);
        self.add_used(other.used);
    }

    fn add_used(&mut self, used: Option<Used>) {
        self.used = self.used.into_iter().chain(used).reduce(Used::plus);
    }
}

fn device_ms(grant: &Grant, ms: u64) -> impl Iterator<Item = (&ResourceName, u64)> {
    let part = move |share: Share| u128::from(share.units()) * u128::from(ms) / u128::from(Share::WHOLE.units());
    grant.devices().map(move |(name, _, share)| (name, part(share) as u64))
}

impl Executor {
    /// Keeps only this much of its grant.
    pub(crate) fn shrink(&mut self, now: Timestamp, kept: Grant) {
        let ms = self.ended_at.unwrap_or(now).0.saturating_sub(self.placed_at.0);
        let mut sums: BTreeMap<_, _> = self.given_back_ms.iter().map(|(name, ms)| (name, *ms)).collect();
        for (name, ms) in device_ms(&self.grant, ms) {
            *sums.entry(name).or_default() += ms;
        }
        for (name, ms) in device_ms(&kept, ms) {
            *sums.entry(name).or_default() -= ms;
        }
        self.given_back_ms = sums.into_iter().filter(|(_, ms)| *ms > 0).map(|(name, ms)| (name.clone(), ms)).collect();
        self.given_back_core_ms += u64::from(self.grant.cores.saturating_sub(kept.cores)).saturating_mul(ms);
        self.grant = kept;
    }
}

impl Application {
    /// From when to when one of its executors has held its grant.
    pub fn holding_period(&self, executor: &Executor, now: Timestamp) -> Range<Timestamp> {
        executor.placed_at..executor.ended_at.unwrap_or(now).max(executor.placed_at)
    }

    /// What falls within the period. What an executor has used, or has given back early, is spread over its whole life.
    pub fn consumption(&self, period: &Range<Timestamp>, now: Timestamp) -> Consumption {
        let mut sum = Consumption::default();
        for executor in &self.executors {
            let Range { start, end } = self.holding_period(executor, now);
            let within = end.min(period.end).0.saturating_sub(start.max(period.start).0);
            if within == 0 {
                continue;
            }
            let part = |ms: u64| (u128::from(ms) * u128::from(within) / u128::from(end.0 - start.0)) as u64;
            let early = executor.given_back_ms.iter().map(|(name, ms)| (name, part(*ms)));
            for (name, ms) in device_ms(&executor.grant, within).chain(early) {
                *sum.device_ms.entry(name.clone()).or_default() += ms;
            }
            let core_ms = u64::from(executor.grant.cores).saturating_mul(within);
            sum.core_ms = sum.core_ms.saturating_add(core_ms).saturating_add(part(executor.given_back_core_ms));
            sum.add_used(executor.used.as_deref().map(|used| Used {
                cpu_ms: part(used.cpu_ms),
                gpu_sampled_ms: part(used.gpu_sampled_ms),
                gpu_busy_ms: part(used.gpu_busy_ms),
                ..*used
            }));
        }
        sum
    }
}
