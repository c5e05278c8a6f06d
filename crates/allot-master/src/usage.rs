//! Device-hours. An application that is remembered has its own; one that is forgotten leaves them to its user's days.
//!
//! Both change in one commit, so nothing is counted twice or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use allot_core::{Application, ResourceName, Timestamp};
use allot_proto::store::v1::UsageRecord;
use allot_proto::v1;

use crate::access::caller::Caller;
use crate::paging::{self, page};
use crate::rejection::Rejection;
use crate::state::State;
use crate::views;

const DAY_MS: u64 = 86_400_000;
const HOUR_MS: f64 = 3_600_000.;
const DAYS_KEPT: u64 = 3 * 366;

/// A day, counted from 1970 in UTC, and a user.
pub(crate) type Key = (u64, String);
type DeviceMs = BTreeMap<String, u64>;

/// What forgotten applications have held.
#[derive(Default)]
pub(crate) struct Archive(pub(crate) BTreeMap<Key, DeviceMs>);

fn period(days: Range<u64>) -> Range<Timestamp> {
    Timestamp(days.start.saturating_mul(DAY_MS))..Timestamp(days.end.saturating_mul(DAY_MS))
}

fn add(sums: &mut DeviceMs, more: impl IntoIterator<Item = (impl ToString, u64)>) {
    more.into_iter().for_each(|(name, ms)| *sums.entry(name.to_string()).or_default() += ms);
}

impl Archive {
    /// Returns the days that have changed.
    pub(crate) fn take_in(&mut self, apps: &[Application]) -> BTreeSet<Key> {
        let mut changed = BTreeSet::new();
        for app in apps {
            // None of its executors lives, so the present does not matter.
            let now = app.ended_at.unwrap_or(app.submitted_at);
            let tenures = app.executors.iter().map(|it| app.tenure(it, now));
            let days: BTreeSet<_> = tenures.flat_map(|it| it.start.0 / DAY_MS..=it.end.0 / DAY_MS).collect();
            for day in days {
                let held = app.device_ms(&period(day..day + 1), now);
                if !held.is_empty() {
                    add(self.0.entry((day, app.user.to_string())).or_default(), held);
                    changed.insert((day, app.user.to_string()));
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

    pub(crate) fn record(&self, key: &Key) -> Option<UsageRecord> {
        self.0.get(key).map(|held| UsageRecord { day: key.0, user: key.1.clone(), device_ms: held.clone() })
    }
}

fn row(user: &str, held: impl IntoIterator<Item = (impl ToString, u64)>) -> v1::UsageRow {
    let device_hours = held.into_iter().map(|(name, ms)| (name.to_string(), ms as f64 / HOUR_MS)).collect();
    v1::UsageRow { user: user.into(), device_hours, ..Default::default() }
}

pub(crate) fn list(
    state: &State,
    (caller, request): (Caller, v1::ListUsageRequest),
    now: Timestamp,
) -> Result<v1::ListUsageResponse, Rejection> {
    let days = request.since_unix_ms / DAY_MS..request.until_unix_ms.unwrap_or(u64::MAX) / DAY_MS + 1;
    let is_wanted = |user: &str| caller.sees(user) && request.user.as_ref().is_none_or(|only| only == user);
    let holders = |first| {
        let apps = state.cluster.applications(first).filter(|app| is_wanted(&app.user));
        apps.map(|app| (app, app.device_ms(&period(days.clone()), now)))
            .filter(|(_, held): &(_, BTreeMap<ResourceName, u64>)| !held.is_empty())
    };
    let (rows, next_page_token) = if request.by_application {
        let rows = holders(paging::number(&request.page_token)?).map(|(app, held)| {
            let (app_id, app_name) = (app.id.to_string(), views::name(&state.submission(app)));
            (app.id.number(), v1::UsageRow { app_id, app_name, ..row(&app.user, held) })
        });
        page(request.page_size, rows)
    } else {
        let mut users = BTreeMap::<&str, DeviceMs>::new();
        holders(0).for_each(|(app, held)| add(users.entry(&app.user).or_default(), held));
        let archived = state.usage.0.range((days.start, String::new())..).take_while(|((day, _), _)| *day < days.end);
        for ((_, user), held) in archived.filter(|((_, user), _)| is_wanted(user)) {
            add(users.entry(user).or_default(), held.iter().map(|(name, ms)| (name, *ms)));
        }
        let users = users.split_off(request.page_token.as_str());
        page(request.page_size, users.into_iter().map(|(user, held)| (user, row(user, held))))
    };
    Ok(v1::ListUsageResponse { rows, next_page_token })
}

#[cfg(test)]
mod tests {
    use allot_core::{
        Cluster, Demand, Event, Exit, Inventory, Observation, Phase, Registration, Request, Resource, Terms,
    };

    use super::*;

    /// One that held a device over these times.
    fn ended(times: Range<u64>) -> Application {
        let (gpu, worker) = (ResourceName::gpu(), "w".parse::<allot_core::WorkerId>().unwrap());
        let resources = [(gpu.clone(), Resource::Devices(vec![allot_core::Address::from(0).into()]))].into();
        let inventory = Inventory { cores: 1, resources, ..Inventory::default() };
        let request = Request { cores: 1, resources: [(gpu, "1".parse().unwrap())].into(), ..Request::default() };
        let (mut cluster, start) =
            (Cluster::new(allot_config::Settings::default().policy().unwrap()), Timestamp(times.start));
        let registration = Registration { worker: worker.clone(), host: "w".into(), inventory, executors: Vec::new() };
        cluster.apply(start, Event::Registered(registration));
        cluster.submit(start, "app-0".parse().unwrap(), Demand::Command(request), Terms::default()).unwrap();
        cluster.schedule(start, 1);
        let (executor, phase) = (cluster.take_outcome().effects.remove(0).executor, Phase::Ended(Exit::Code(0)));
        let end = Observation { executor, foreign: false, grant: Default::default(), phase, results_bytes: 0 };
        cluster.apply(Timestamp(times.end), Event::Observed(worker, end));
        cluster.application(0).unwrap().clone()
    }

    #[test]
    fn a_forgotten_application_is_split_at_midnight_and_only_the_oldest_days_are_dropped() {
        let mut archive = Archive::default();
        archive.take_in(&[ended(DAY_MS - 5..2 * DAY_MS + 7), ended(10..11)]);
        let days = |archive: &Archive| archive.0.iter().map(|((day, _), held)| (*day, held["gpu"])).collect::<Vec<_>>();
        assert_eq!(days(&archive), [(0, 6), (1, DAY_MS), (2, 7)]);

        archive.take_in(&[ended(9000 * DAY_MS..9000 * DAY_MS + 1)]);
        assert_eq!(days(&archive).len(), 4);
        let changed = archive.take_in(&[ended(3 * DAY_MS..DAYS_KEPT * DAY_MS)]);
        assert_eq!((days(&archive).len() as u64, days(&archive)[0].0), (DAYS_KEPT, 1));
        assert_eq!(changed.first().map(|key| (key.0, archive.record(key))), Some((0, None)));
    }
}
