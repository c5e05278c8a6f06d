//! The usage of work that has held devices. An application in the engine has its own; one that leaves for the archive adds them to its user's days.
//!
//! Both change in one commit, so nothing is counted twice or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use allot_core::{Application, Consumption, Timestamp};

pub(crate) const DAY_MS: u64 = 86_400_000;
const DAYS_KEPT: u64 = 3 * 366;

/// A day, counted from 1970 in UTC, and a user.
pub(crate) type Key = (u64, String);

/// What the applications that have left the engine have held.
#[derive(Default)]
pub(crate) struct DailyUsage(pub(crate) BTreeMap<Key, Consumption>);

pub(crate) fn period(days: Range<u64>) -> Range<Timestamp> {
    Timestamp(days.start.saturating_mul(DAY_MS))..Timestamp(days.end.saturating_mul(DAY_MS))
}

impl DailyUsage {
    /// Returns the days that have changed.
    pub(crate) fn add_forgotten<'a>(&mut self, apps: impl IntoIterator<Item = &'a Application>) -> BTreeSet<Key> {
        let mut changed = BTreeSet::new();
        for app in apps {
            // None of its executors lives, so the present does not matter.
            let now = app.ended_at.unwrap_or(app.submitted_at);
            let holding_periods = app.executors.iter().map(|it| app.holding_period(it, now));
            let days: BTreeSet<_> = holding_periods.flat_map(|it| it.start.0 / DAY_MS..=it.end.0 / DAY_MS).collect();
            for day in days {
                let consumption = app.consumption(&period(day..day + 1), now);
                if !consumption.device_ms.is_empty() {
                    self.0.entry((day, app.spec.user.to_string())).or_default().add(&consumption);
                    changed.insert((day, app.spec.user.to_string()));
                }
            }
        }
        // By the number of days that have any, so that a clock which jumps ahead wipes nothing.
        let days = || self.0.keys().map(|(day, _)| *day).collect::<BTreeSet<_>>();
        let span = self.0.keys().next().zip(self.0.keys().next_back()).map_or(0, |(old, new)| new.0 - old.0);
        let is_long = span >= DAYS_KEPT && !changed.is_empty();
        if let Some(first) = is_long.then(days).and_then(|days| days.into_iter().nth_back(DAYS_KEPT as usize - 1)) {
            let kept = self.0.split_off(&(first, String::new()));
            changed.extend(std::mem::replace(&mut self.0, kept).into_keys());
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use allot_core::{
        Cluster, Demand, Event, Exit, Inventory, Moment, Observation, Phase, Registration, Request, Resource,
        ResourceName,
    };

    use super::*;

    /// One that held a device over these times.
    fn ended(times: Range<u64>) -> Application {
        let at = |ms| Moment { wall: Timestamp(ms), ..Moment::default() };
        let (gpu, worker) = (ResourceName::gpu(), "w".parse::<allot_core::WorkerId>().unwrap());
        let resources = [(gpu.clone(), Resource::Devices(vec![allot_core::Address::from(0).into()]))].into();
        let inventory = Inventory { cores: 1, resources, ..Inventory::default() };
        let request = Request { cores: 1, resources: [(gpu, "1".parse().unwrap())].into(), ..Request::default() };
        let (mut cluster, start) = (Cluster::new(allot_config::Settings::default().policy().unwrap()), at(times.start));
        let registration = Registration { worker: worker.clone(), host: "w".into(), inventory, executors: Vec::new() };
        cluster.apply(start, Event::Registered(registration));
        cluster.submit(start, "app-0".parse().unwrap(), Demand::command(request).into()).unwrap();
        cluster.schedule(start, 1);
        let (executor, phase) = (cluster.take_outcome().effects.remove(0).executor, Phase::Ended(Exit::Code(0)));
        let end = Observation::new(executor, Default::default(), phase);
        cluster.apply(at(times.end), Event::Observed(worker, end));
        cluster.application(0).unwrap().clone()
    }

    #[test]
    fn a_forgotten_application_is_split_at_midnight_and_only_the_oldest_days_are_dropped() {
        let mut usage = DailyUsage::default();
        usage.add_forgotten(&[ended(DAY_MS - 5..2 * DAY_MS + 7), ended(10..11)]);
        let days = |usage: &DailyUsage| {
            usage.0.iter().map(|((day, _), held)| (*day, held.device_ms["gpu"])).collect::<Vec<_>>()
        };
        assert_eq!(days(&usage), [(0, 6), (1, DAY_MS), (2, 7)]);

        usage.add_forgotten(&[ended(9000 * DAY_MS..9000 * DAY_MS + 1)]);
        assert_eq!(days(&usage).len(), 4);
        let changed = usage.add_forgotten(&[ended(3 * DAY_MS..DAYS_KEPT * DAY_MS)]);
        assert_eq!((days(&usage).len() as u64, days(&usage)[0].0), (DAYS_KEPT, 1));
        assert_eq!(changed.first().map(|key| (key.0, usage.0.get(key))), Some((0, None)));
    }
}
