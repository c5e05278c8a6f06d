//! What a driven application is doing, and why it does not have the executors that its driver asks for.

use super::Explanation;
use crate::application::{AppState, Application, Executor, Exit};
use crate::cluster::Cluster;
use crate::driven::{Dismissal, DrivenDemand, Driving};
use crate::text::counted;
use crate::workers::Presence;

const SHOWN: usize = 3;

impl Cluster {
    pub(super) fn explain_driven(&self, app: &Application, driving: &Driving) -> Explanation {
        let result = |exit: &Exit| match exit {
            Exit::Cancelled => "killed".to_owned(),
            Exit::Code(0) => "its driver has finished".into(),
            Exit::Code(_) | Exit::Signal(_) => format!("its driver {exit}"),
            exit => exit.to_string(),
        };
        if let Some(exit) = &app.exit {
            return result(exit).into();
        }
        let mut waits = self.waits(app).into_iter().map(|(_, why)| why);
        let mut explanation: Explanation = match (&driving.ending, app.serving().count() as u64) {
            (Some(exit), _) => format!("stopping its executors: {}", result(exit)).into(),
            _ if self.driverless.contains(&app.id) => "waiting for its driver to connect again".to_owned().into(),
            (_, 0) => waits.next().unwrap_or_else(|| {
                let doing = if app.state == AppState::Waiting { "waiting" } else { "idle" };
                format!("{doing} because it asks for no executors at the moment").into()
            }),
            (_, count) => format!("running with {}", counted(count, "executor")).into(),
        };
        for why in waits.take(SHOWN) {
            explanation.details.push(format!("more executors are {}", why.summary));
            explanation.details.extend(why.details.iter().map(|line| format!("  {line}")));
        }
        let trouble = |(index, executor): (usize, &Executor)| {
            let is_connected = self.fleet.availability(&executor.worker).presence == Presence::Connected;
            match executor.dismissal {
                Some(Dismissal::Drain) if executor.is_wanted() => {
                    let is_draining = self.fleet.known(&executor.worker).is_draining;
                    let why =
                        if is_draining { "which is draining" } else { "which was drained or had a faulty device" };
                    Some(format!("executor {index}: asked to leave {}, {why}", executor.worker))
                }
                _ if executor.is_wanted() && is_connected => None,
                _ => Some(format!("executor {index}: {}", self.progress(app, executor))),
            }
        };
        let live = app.executors.iter().enumerate().filter(|(_, executor)| executor.is_live());
        explanation.details.extend(live.filter_map(trouble).take(SHOWN));
        explanation
    }

    /// For each profile of a driven application that has fewer executors than were asked for: why.
    pub fn waits(&self, app: &Application) -> Vec<(u32, Explanation)> {
        let is_going = |it: &&Driving| it.ending.is_none() && !self.driverless.contains(&app.id);
        let Some(driving) = app.driving.as_deref().filter(is_going) else { return Vec::new() };
        let wait = |(&profile, demand)| {
            let mut why = self.why_short(app, driving, profile, demand)?;
            if profile > 0 {
                why.summary += &format!(" (profile {profile})");
            }
            Some((profile, why))
        };
        driving.targets.iter().filter_map(wait).collect()
    }

    fn why_short(
        &self,
        app: &Application,
        driving: &Driving,
        profile: u32,
        demand: &DrivenDemand,
    ) -> Option<Explanation> {
        let (allowance, request) = (self.allowance(app, profile, demand), demand.smallest_executor());
        let cap = demand.max_cores.or(self.policy.default_cores);
        let has_some = app.serving().any(|executor| executor.profile == profile);
        // One that takes all that it can get is short of nothing.
        let is_content =
            demand.max_executors.is_none() && has_some && (demand.max_cores.is_none() || !allowance.allows(demand));
        if allowance.executors == 0 || is_content {
            return None;
        } else if let Some(cap) = cap.filter(|_| !allowance.allows(demand)) {
            let key = if demand.max_cores.is_some() { "spark.cores.max" } else { "spark.deploy.defaultCores" };
            return Some(format!("waiting under the limit of {} that {key} sets", counted(cap, "core")).into());
        } else if self.has_failed_too_often(driving) {
            return Some("waiting for one to come up, because too many have failed".to_owned().into());
        }
        let has_room = |worker| self.fleet.get(worker).is_some() && self.fleet.availability(worker).takes(&request);
        let mut why = match driving.strikes.keys().any(has_room) {
            true => "waiting for a worker on which executors come up".to_owned().into(),
            false => self.why_not_now(app, &request, 1),
        };
        let paused = driving.strikes.iter().take(SHOWN);
        why.details.extend(paused.map(|(worker, it)| format!("{worker} is tried again after a pause: {}", it.reason)));
        Some(why)
    }

    /// Warns of each worker on which the application took the last core and left devices that nobody can now use.
    pub fn stranded_by(&self, app: &Application) -> Vec<String> {
        let stranded = |executor: &Executor| {
            let demand = app.driving.as_ref()?.targets.get(&executor.profile)?;
            let free = &self.fleet.availability(&executor.worker).free;
            let idle: Vec<_> = free.whole_devices().map(|(name, count)| format!("{count} {name}")).collect();
            (demand.executor_cores.is_none() && free.cores == 0 && !idle.is_empty()).then(|| {
                format!(
                    "{} takes every free core of {}, which leaves {} unusable; set spark.executor.cores",
                    app.id,
                    executor.worker,
                    idle.join(" and ")
                )
            })
        };
        app.serving().filter_map(stranded).collect()
    }
}
