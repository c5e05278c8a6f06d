//! Why an application waits, in words. The numbers are the [`Misfit`]s that placement itself runs into.

mod driven;
mod job;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::fleet::Shape;
use crate::request::counted;
use crate::{
    AppState, Application, Cluster, Executor, ExecutorState, Exit, Misfit, OnWorkerLost, Presence, Request, Worker,
    WorkerId,
};

/// An explanation stays a few lines long in a cluster of any size.
const WORKERS_SHOWN: usize = 4;
const HOLDERS_SHOWN: usize = 3;
const AHEAD_COUNTED: usize = 1000;

/// One line that says what an application is doing or waiting for, and a few that give the numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    /// Stands on its own.
    pub summary: String,
    /// Mostly one line for each of the workers that come closest.
    pub details: Vec<String>,
}

impl From<String> for Explanation {
    fn from(summary: String) -> Self {
        Self { summary, details: Vec::new() }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        self.details.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

type Group<'a> = (&'a Shape, &'a BTreeSet<WorkerId>);

/// A line for each of the first few workers, and one that counts the rest.
fn worker_lines(groups: &[Group<'_>], line: impl Fn(&Shape, &WorkerId) -> String) -> Vec<String> {
    let workers = groups.iter().flat_map(|(shape, ids)| ids.iter().map(move |id| (*shape, id)));
    let mut lines: Vec<_> = workers.take(WORKERS_SHOWN).map(|(shape, id)| line(shape, id)).collect();
    let rest = groups.iter().map(|(_, ids)| ids.len()).sum::<usize>() - lines.len();
    if rest > 0 {
        lines.push(format!("and {}", counted(rest as u64, "more worker")));
    }
    lines
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join("; ")
}

impl Cluster {
    /// What the application is doing, or what it waits for.
    pub fn explain(&self, app: &Application) -> Explanation {
        if let Some((job, progress)) = app.job() {
            return self.explain_job(app, job, progress);
        } else if let Some(driving) = &app.driving {
            return self.explain_driven(app, driving);
        }
        match (app.state, app.executors.last(), &app.exit) {
            (AppState::Killed, _, Some(exit)) => format!("killed: {exit}").into(),
            (_, _, Some(exit)) => exit.to_string().into(),
            (AppState::Running, Some(executor), _) => {
                let mut summary = self.progress(app, executor);
                if let [.., Executor { state: ExecutorState::Ended(exit), .. }, _] = &app.executors[..]
                    && exit.is_failure()
                {
                    summary += &format!(" (attempt {}; the one before {exit})", app.executors.len());
                }
                summary.into()
            }
            _ => self.why_waiting(app),
        }
    }

    fn progress(&self, app: &Application, executor: &Executor) -> String {
        let worker = &executor.worker;
        let doing = match executor.state {
            ExecutorState::Launching => format!("starting on {worker}"),
            ExecutorState::Stopping => format!("waiting for its last process on {worker} to end"),
            ExecutorState::Running | ExecutorState::Ended(_) => format!("running on {worker}"),
        };
        match self.fleet.get(worker).map(Worker::presence) {
            Some(Presence::Disconnected) => {
                format!("{doing}; that worker is not connected at the moment")
            }
            Some(Presence::Lost) if app.on_worker_lost != OnWorkerLost::Wait => format!("{doing}; that worker is lost"),
            Some(Presence::Lost) => {
                format!("{doing}; that worker is lost, and this waits for it to return or for `allot forget`")
            }
            _ => doing,
        }
    }

    fn why_waiting(&self, app: &Application) -> Explanation {
        let mut explanation = self.why_no_room(&app.demand.request());
        if let Some(earlier) = app.executors.last() {
            let cause = match &earlier.state {
                ExecutorState::Ended(exit) if exit.is_failure() => "failed",
                ExecutorState::Ended(Exit::Cancelled) => "could not start",
                _ => "was lost",
            };
            explanation.details.push(format!("it is to start again, because it {cause} on {}", earlier.worker));
        }
        match self.queue.ahead_of(app, AHEAD_COUNTED) {
            0 => {}
            ahead => explanation.details.push(format!(
                "behind {}{} with the same request",
                if ahead == AHEAD_COUNTED { "at least " } else { "" },
                counted(ahead as u64, "earlier application")
            )),
        }
        explanation
    }

    fn why_no_room(&self, request: &Request) -> Explanation {
        match self.never_fits(request) {
            Some(never) => Explanation { summary: format!("waiting for a new worker: {}", never.summary), ..never },
            None => self.shortage(request),
        }
    }

    /// Says why no known worker could hold the request even when idle, if that is so.
    pub(crate) fn never_fits(&self, request: &Request) -> Option<Explanation> {
        if self.fleet.shapes().any(|(shape, _)| shape.total.holds(request)) {
            return None;
        }
        let mut groups: Vec<Group<'_>> = self.fleet.shapes().collect();
        if groups.is_empty() {
            return Some(format!("no worker has registered, so nothing can hold {request}").into());
        }
        // The largest workers come first among those that lack equally many things.
        groups.sort_by_cached_key(|(shape, _)| {
            let wanted = |(name, _): &(_, u64)| request.resources.contains_key(*name);
            let devices: u64 = shape.total.whole_devices().filter(wanted).map(|(_, count)| count).sum();
            (shape.total.misfits(request).count(), std::cmp::Reverse((devices, shape.total.cores, shape.total.memory)))
        });
        let mut details = worker_lines(&groups, |shape, id| {
            format!("{id}: {}", joined(shape.total.misfits(request).map(|misfit| misfit.to_string())))
        });
        let known: BTreeSet<_> = groups.iter().flat_map(|(shape, _)| shape.total.resources.keys()).collect();
        if !known.is_empty() && request.amounts().any(|(name, _)| !known.contains(name)) {
            let names: Vec<_> = known.iter().take(20).map(|name| name.as_str()).collect();
            details.push(format!("the resources in this cluster are: {}", names.join(", ")));
        }
        Some(Explanation { summary: format!("no known worker could ever hold {request}"), details })
    }

    /// Says what the workers that are large enough lack at the moment.
    fn shortage(&self, request: &Request) -> Explanation {
        let mut groups: Vec<Group<'_>> = self.fleet.shapes().filter(|(shape, _)| shape.total.holds(request)).collect();
        groups
            .sort_by_cached_key(|(shape, _)| (shape.presence, shape.is_draining, shape.free.misfits(request).count()));
        let mut causes = BTreeMap::<String, u64>::new();
        for (shape, ids) in &groups {
            let cause = match (shape.presence, shape.free.misfits(request).next()) {
                (Presence::Connected, _) if shape.is_draining => "draining".into(),
                (Presence::Connected, _) if shape.is_troubled => "unable to start work".into(),
                (Presence::Connected, Some(misfit)) => format!("short of {}", misfit.subject()),
                (Presence::Connected, None) => "about to be tried".into(),
                (Presence::Disconnected, _) => "not connected".into(),
                (Presence::Lost, _) => "lost".into(),
            };
            *causes.entry(cause).or_default() += ids.len() as u64;
        }
        let causes: Vec<_> = causes.iter().map(|(cause, n)| format!("{} {cause}", counted(*n, "worker"))).collect();
        let details = worker_lines(&groups, |shape, id| match shape.presence {
            Presence::Connected if shape.is_draining => format!("{id}: draining"),
            Presence::Connected if shape.is_troubled => {
                format!("{id}: {}", self.fleet.get(id).and_then(Worker::trouble).unwrap_or_default())
            }
            Presence::Connected if shape.free.holds(request) => format!("{id}: has room"),
            Presence::Connected => {
                format!("{id}: {}", joined(shape.free.misfits(request).map(|misfit| self.held_by(id, &misfit))))
            }
            Presence::Disconnected => format!("{id}: not connected"),
            Presence::Lost => format!("{id}: lost"),
        });
        Explanation { summary: format!("waiting for {request}: {}", causes.join(", ")), details }
    }

    fn held_by(&self, worker: &WorkerId, misfit: &Misfit) -> String {
        let holders: BTreeSet<_> = (self.fleet.get(worker).into_iter().flat_map(|worker| self.holders(worker)))
            .filter(|(_, grant)| match (misfit.resource(), misfit) {
                (Some(resource), _) => grant.resources.contains_key(resource),
                (None, Misfit::Memory { .. }) => grant.memory.0 > 0,
                (None, _) => true,
            })
            .map(|(app, _)| app)
            .collect();
        let named = holders.iter().take(HOLDERS_SHOWN).copied().collect::<Vec<_>>().join(", ");
        match holders.len().saturating_sub(HOLDERS_SHOWN) {
            0 => format!("{misfit} free (held by {named})"),
            rest => format!("{misfit} free (held by {named} and {rest} more)"),
        }
    }
}
