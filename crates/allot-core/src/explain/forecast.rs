//! When waiting work would start, if all work ran to its time limit and nothing else were submitted.
//!
//! The queue is played forward on copies of the ledgers. Work starts in the order of its turns, and none passes earlier
//! work that wants the same devices. Whatever has no time limit is taken to keep what it has.

use std::collections::{BTreeMap, BTreeSet};

use super::Explainer;
use crate::app::Application;
use crate::ids::WorkerId;
use crate::resources::{Grant, Ledger};
use crate::time::Timestamp;
use crate::workload::Want;

/// These bound the cost, in a queue and a cluster of any size.
const APPLICATIONS_PLAYED: usize = 100;
const WORKERS_PLAYED: usize = 512;

struct Forecast<'a> {
    now: Timestamp,
    ledgers: Vec<(&'a WorkerId, Ledger)>,
    /// What comes free when, each with the position of its ledger.
    releases: BTreeMap<Timestamp, Vec<(usize, Grant)>>,
}

impl Forecast<'_> {
    /// Takes room for all its executors, if there is that much.
    fn place(&mut self, want: &Want) -> Option<Vec<(usize, Grant)>> {
        let mut grants = Vec::new();
        for (position, (_, ledger)) in
            self.ledgers.iter_mut().enumerate().filter(|(_, it)| !want.closed.covers_all_of(it.0))
        {
            while grants.len() < want.least as usize
                && let Ok(grant) = ledger.allocate(&want.request)
            {
                grants.push((position, grant));
            }
        }
        if grants.len() == want.least as usize {
            return Some(grants);
        }
        self.release(&grants);
        None
    }

    fn release(&mut self, grants: &[(usize, Grant)]) {
        for (position, grant) in grants {
            self.ledgers[*position].1.release(grant);
        }
    }
}

struct Waiting<'a> {
    app: &'a Application,
    want: Want,
    /// The numbers of the earlier applications that it competes with.
    behind: Vec<u64>,
}

impl<'a> Explainer<'a> {
    /// It has the workers on which something comes free first, and then those on which nothing does.
    fn forecast(self) -> Forecast<'a> {
        let (now, apps) = (self.view.now.wall, self.view.apps);
        let ends_on = |worker| {
            let executors = apps.executors_on(worker);
            executors.filter_map(|(id, executor)| Some((apps[&id.app].deadline()?.max(now), &executor.grant)))
        };
        let mut workers: Vec<_> =
            self.workers().starting_at("").filter(|(id, _)| self.workers().availability(id).is_in_service()).collect();
        workers.sort_by_cached_key(|(_, worker)| {
            ends_on(worker).map(|(time, _)| time).min().unwrap_or(Timestamp(u64::MAX))
        });
        let mut forecast = Forecast { now, ledgers: Vec::new(), releases: BTreeMap::new() };
        for (position, (id, worker)) in workers.into_iter().take(WORKERS_PLAYED).enumerate() {
            forecast.ledgers.push((id, worker.ledger.clone()));
            for (time, grant) in ends_on(worker) {
                forecast.releases.entry(time).or_default().push((position, grant.clone()));
            }
        }
        forecast
    }

    /// By application number, for those of the first in the queue for which time limits tell.
    pub(super) fn estimated_starts(self, queued: impl Iterator<Item = &'a Application>) -> BTreeMap<u64, Timestamp> {
        let mut waiting = Vec::<Waiting<'_>>::new();
        for app in queued.take(APPLICATIONS_PLAYED) {
            if let Some(want) = self.view.reservable_want(&app.id).filter(|want| self.view.could_ever_serve(want)) {
                let is_rival = |it: &&Waiting<'_>| {
                    it.want.request == want.request || self.compete(&want.request, &it.want.request)
                };
                // The nearest rival with the same request stands for all before it.
                let first = waiting.iter().rposition(|it| it.want.request == want.request).unwrap_or(0);
                let behind = waiting[first..].iter().filter(is_rival).map(|it| it.app.id.number()).collect();
                waiting.push(Waiting { app, want, behind });
            }
        }
        let mut starts = BTreeMap::new();
        if waiting.is_empty() {
            return starts;
        }
        let (mut forecast, mut served) = (self.forecast(), BTreeSet::new());
        for _ in 0..WORKERS_PLAYED {
            let Some((time, grants)) = forecast.releases.pop_first().filter(|_| !waiting.is_empty()) else { break };
            forecast.now = time;
            forecast.release(&grants);
            waiting.retain(|Waiting { app, want, behind }| {
                let is_next = behind.iter().all(|earlier| served.contains(earlier));
                let Some(grants) = is_next.then(|| forecast.place(want)).flatten() else { return true };
                starts.insert(app.id.number(), forecast.now);
                // An array or a driver goes on taking what comes free, for a time that nobody knows.
                if want.most <= want.least.into() {
                    served.insert(app.id.number());
                }
                if let Some(limit) = app.spec.time_limit {
                    forecast.releases.entry(forecast.now.after(limit)).or_default().extend(grants);
                }
                false
            });
        }
        starts
    }
}
