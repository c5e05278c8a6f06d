//! For how long work has held devices. Half a device for two milliseconds is one device-millisecond.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::app::Application;
use crate::attempt::Executor;
use crate::ids::ResourceName;
use crate::resources::{Grant, Share};
use crate::time::Timestamp;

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
        self.grant = kept;
    }
}

impl Application {
    /// From when to when one of its executors has held its grant.
    pub fn holding_period(&self, executor: &Executor, now: Timestamp) -> Range<Timestamp> {
        executor.placed_at..executor.ended_at.unwrap_or(now).max(executor.placed_at)
    }

    /// Its device-milliseconds within the period. What a job's executor gave back early is spread over its whole life.
    pub fn device_ms(&self, period: &Range<Timestamp>, now: Timestamp) -> BTreeMap<ResourceName, u64> {
        let mut sums = BTreeMap::<_, u64>::new();
        for executor in &self.executors {
            let Range { start, end } = self.holding_period(executor, now);
            let within = end.min(period.end).0.saturating_sub(start.max(period.start).0);
            if within > 0 {
                let part = |ms: u64| (u128::from(ms) * u128::from(within) / u128::from(end.0 - start.0)) as u64;
                let early = executor.given_back_ms.iter().map(|(name, ms)| (name, part(*ms)));
                for (name, ms) in device_ms(&executor.grant, within).chain(early) {
                    *sums.entry(name.clone()).or_default() += ms;
                }
            }
        }
        sums
    }
}
