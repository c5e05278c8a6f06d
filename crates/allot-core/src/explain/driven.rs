//! What a driven application is doing, and why it does not have the executors that its driver asks for.

use std::collections::BTreeMap;

use super::{Explainer, Explanation, killed};
use crate::app::{AppState, Application};
use crate::attempt::{Cause, Executor, Exit};
use crate::ids::WorkerId;
use crate::placement::{DrivenDemand, Members};
use crate::resources::{Capacity, Mib};
use crate::text::{counted, first_few, plain};
use crate::workers::{Availability, Presence};
use crate::workload::{AppView, Driving, is_service, serving};

const SHOWN: usize = 3;

pub(crate) fn service_note(memory: Mib) -> String {
    format!("each worker must also hold its shuffle service, which takes {memory} (spark.allot.shuffle.service.memory)")
}

const IDLE_SHOWN: usize = 5;

impl Explainer<'_> {
    pub(super) fn explain_driven(self, app: &Application, driving: &Driving, view: AppView<'_>) -> Explanation {
        let result = |exit: &Exit| match exit {
            _ if !driving.ending_remark.is_empty() => driving.ending_remark.clone(),
            Exit::Cancelled => killed(app),
            Exit::Code(0) => "its driver has finished".into(),
            Exit::Code(_) | Exit::Signal(_) => format!("its driver {exit}"),
            exit => exit.to_string(),
        };
        if let Some(exit) = &app.exit {
            return result(exit).into();
        }
        let mut waits = self.profile_waits(app, driving, view).into_iter().map(|(_, why)| why);
        let mut explanation: Explanation = match (&driving.ending, serving(&app.executors).count() as u64) {
            (Some(exit), _) => format!("stopping its executors: {}", result(exit)).into(),
            _ if !driving.is_driver_connected => "waiting for its driver to connect again".to_owned().into(),
            (_, 0) => waits.next().unwrap_or_else(|| {
                let doing = if app.state == AppState::Waiting { "waiting" } else { "idle" };
                format!("{doing} because it asks for no executors at the moment").into()
            }),
            (_, count) => {
                let is_serving =
                    |index: &&u32| driving.ready.contains(index) && app.executors[**index as usize].cause.is_none();
                let idle: Vec<_> = driving.idle.iter().filter(is_serving).collect();
                let idle = if idle.is_empty() {
                    String::new()
                } else {
                    format!(" (idle: {})", first_few(idle, IDLE_SHOWN, ", "))
                };
                format!("running with {}{idle}", counted(count, "executor")).into()
            }
        };
        if driving.ending.is_none() && driving.is_driver_connected {
            explanation.details.extend(driving.remark.lines().map(plain));
        }
        for why in waits.take(SHOWN) {
            explanation.details.push(format!("more executors are {}", why.summary));
            explanation.details.extend(why.details.iter().map(|line| format!("  {line}")));
        }
        let trouble = |(index, executor): (usize, &Executor)| {
            let is_connected = self.workers().availability(&executor.worker).presence == Presence::Connected;
            match executor.cause {
                Some(Cause::Drained) if executor.is_wanted() && is_service(executor) => Some(format!(
                    "executor {index}: the shuffle service on {} stays until its files are no longer needed",
                    executor.worker
                )),
                Some(Cause::Drained) if executor.is_wanted() => {
                    let is_draining = self.workers().known(&executor.worker).is_draining;
                    let why =
                        if is_draining { "which is draining" } else { "which was drained or had a faulty device" };
                    Some(format!("executor {index}: asked to leave {}, {why}", executor.worker))
                }
                Some(Cause::Preempted) if executor.is_wanted() => {
                    Some(format!("executor {index}: preempted, and asked to leave {}", executor.worker))
                }
                _ if executor.is_wanted() && is_connected => None,
                _ => Some(format!("executor {index}: {}", self.progress(executor))),
            }
        };
        let live = app.executors.iter().enumerate().filter(|(_, executor)| executor.is_live());
        explanation.details.extend(live.filter_map(trouble).take(SHOWN));
        explanation
    }

    /// For each profile of a driven application that has fewer executors than were asked for: why.
    pub fn waits(self, app: &Application) -> Vec<(u32, Explanation)> {
        let Some(driving) = app.driving() else { return Vec::new() };
        self.view.ask(app, |view| self.profile_waits(app, driving, view))
    }

    fn profile_waits(self, app: &Application, driving: &Driving, view: AppView<'_>) -> Vec<(u32, Explanation)> {
        if driving.ending.is_some() || !driving.is_driver_connected {
            return Vec::new();
        }
        let wait = |(&profile, demand)| {
            let mut why = self.why_short(app, driving, view, profile, demand)?;
            if profile > 0 {
                why.summary += &format!(" (profile {profile})");
            }
            Some((profile, why))
        };
        driving.targets.iter().filter_map(wait).collect()
    }

    fn why_short(
        self,
        app: &Application,
        driving: &Driving,
        view: AppView<'_>,
        profile: u32,
        demand: &DrivenDemand,
    ) -> Option<Explanation> {
        let allowance = Driving::allowance(view, profile, demand);
        let cap = demand.max_cores.or(self.view.policy.default_cores);
        let has_some = Driving::count(view, profile) >= demand.together.max(1).into();
        // One that takes all that it can get is short of nothing.
        let is_content =
            demand.max_executors.is_none() && has_some && (demand.max_cores.is_none() || !allowance.allows(demand));
        if allowance.executors == 0 || is_content {
            return None;
        } else if let Some(cap) = cap.filter(|_| !allowance.allows(demand)) {
            let key = if demand.max_cores.is_some() { "spark.cores.max" } else { "spark.deploy.defaultCores" };
            return Some(format!("waiting under the limit of {} that {key} sets", counted(cap, "core")).into());
        } else if driving.has_failed_too_often(self.view.policy) {
            return Some("waiting for one to come up, because too many have failed".to_owned().into());
        }
        let (request, size) = Driving::needed_at_once(view, profile, demand, allowance);
        let (members, pauses) = (Members { request: &request, size }, Driving::pauses(view));
        let mut why = match self.has_room_only_in(&pauses.closed(), members) {
            true => "waiting for a worker on which executors come up".to_owned().into(),
            false => self.why_not_now(app, members),
        };
        why.details.extend(demand.service_memory.map(service_note));
        why.details.extend(self.pause_lines(pauses));
        Some(why)
    }

    /// Warns of each worker on which the application took the last core and left devices that nobody can now use.
    pub fn stranded_by(self, app: &Application) -> Vec<String> {
        let mut held = BTreeMap::new();
        for executor in serving(&app.executors) {
            held.entry(&executor.worker).or_insert((executor.profile, 0)).1 += executor.grant.cores;
        }
        let stranded = |(worker, (profile, cores)): (&WorkerId, (u32, u32))| {
            let demand = app.driving()?.targets.get(&profile)?;
            let Availability { free, total, .. } = self.workers().availability(worker);
            let idle: Vec<_> = free.whole_devices().map(|(name, count)| format!("{count} {name}")).collect();
            let is_its_doing = demand.executor_cores.is_none() || cores == total.cores;
            (is_its_doing && free.cores == 0 && !idle.is_empty()).then(|| {
                let (idle, advice) = (idle.join(" and "), advice_on_cores(demand, total, cores));
                format!("{} takes every free core of {worker}, which leaves {idle} unusable; {advice}", app.id)
            })
        };
        held.into_iter().filter_map(stranded).collect()
    }
}

/// How an application that holds these cores of a worker could leave none of its devices without one.
fn advice_on_cores(demand: &DrivenDemand, total: &Capacity, cores: u32) -> String {
    let fitting = total
        .whole_devices()
        .filter_map(|(name, count)| Some(count / demand.executor_resources.get(name)?.count().max(1)));
    match fitting.min().and_then(|executors| u64::from(cores).checked_div(executors)) {
        Some(each @ 1..) if demand.executor_cores.is_none_or(|own| u64::from(own) > each) => {
            format!("set spark.executor.cores={each}")
        }
        _ => "leave it some cores with spark.cores.max, or keep off it with spark.allot.where".into(),
    }
}
