//! Looking after a driven application: its executors follow its driver's targets, and it ends when its driver says so,
//! is gone, or gets no executor that works.

use super::Cluster;
use super::scheduling::left;
use crate::application::{AppState, Application, Exit, OnWorkerLost, Timestamp};
use crate::driven::{Directions, Dismissal, DrivenDemand, Driving};
use crate::ids::{AppId, ExecutorId};
use crate::placement::{Allowance, Avoid, spread};
use crate::workers::Presence;

/// A worker on which an executor did not come up is left alone for this long, and twice as long each time.
const FIRST_PAUSE_MS: u64 = 100;
const LONGEST_PAUSE_MS: u64 = 300_000;
/// While nothing works anywhere the pauses stay short, so that the application soon fails with the reason.
const LONGEST_PAUSE_WITH_NONE_READY_MS: u64 = 500;

impl Application {
    fn driving_mut(&mut self) -> &mut Driving {
        self.driving.as_mut().expect("a driven application has its state")
    }
}

impl Cluster {
    fn driving(&self, id: &AppId) -> Option<&Driving> {
        self.apps.get(id).filter(|app| !app.state.has_ended())?.driving.as_deref()
    }

    /// Changes a driven application that has not ended, and has it tended.
    fn with_driven(&mut self, id: &AppId, change: impl FnOnce(&mut Self, &mut Application)) {
        if self.driving(id).is_some() {
            self.change_with(id, change);
            self.untended.insert(id.clone());
        }
    }

    fn dismiss(&mut self, app: &mut Application, index: u32, why: Dismissal) {
        if let Some(executor) = app.executors.get_mut(index as usize).filter(|executor| executor.is_wanted()) {
            executor.dismissal.get_or_insert(why);
            app.driving_mut().ready.remove(&index);
            self.outcome.effects.extend(app.stop(index));
        }
    }

    pub(super) fn direct(&mut self, id: &AppId, Directions { targets, ready, stop, end }: Directions) {
        if self.driverless.remove(id) {
            self.untended.insert(id.clone());
        } else if targets.is_empty() && ready.is_empty() && stop.is_empty() && end.is_none() {
            return;
        }
        self.with_driven(id, |cluster, app| {
            for index in ready {
                let worker = app.executors.get(index as usize).filter(|it| it.is_wanted()).map(|it| it.worker.clone());
                let driving = app.driving_mut();
                if let Some(worker) = worker.filter(|_| !driving.ready.contains(&index)) {
                    driving.ready.insert(index);
                    driving.strikes.remove(&worker);
                    driving.failures = 0;
                }
            }
            stop.into_iter().for_each(|index| cluster.dismiss(app, index, Dismissal::Unwanted));
            let driving = app.driving_mut();
            driving.targets.extend(targets);
            driving.targets.retain(|profile, demand| *profile == 0 || demand.max_executors != Some(0));
            driving.ending = driving.ending.take().or(end);
        });
    }

    /// Executors that are started while the driver is away would only fail to reach it.
    pub(super) fn driver_away(&mut self, id: &AppId) {
        if self.driving(id).is_some() && self.driverless.insert(id.clone()) {
            self.untended.insert(id.clone());
        }
    }

    pub(super) fn driven_executor_ended(&mut self, now: Timestamp, id: &ExecutorId, exit: &Exit) {
        self.with_driven(&id.app, |cluster, app| {
            let executor = &app.executors[id.index as usize];
            let (worker, was_dismissed) = (executor.worker.clone(), executor.dismissal.is_some());
            let driving = app.driving_mut();
            let was_ready = driving.ready.remove(&id.index);
            if was_dismissed || matches!(exit, Exit::Lost(_) | Exit::Cancelled) {
                return;
            }
            // What fails beside executors that work must not be held against it when those leave.
            let counts = driving.ready.is_empty() && (!was_ready || *exit != Exit::Code(0));
            driving.failures = driving.failures.saturating_add(counts.into());
            if !was_ready {
                let longest = if counts && cluster.policy.max_executor_retries.is_some() {
                    LONGEST_PAUSE_WITH_NONE_READY_MS
                } else {
                    LONGEST_PAUSE_MS
                };
                let strikes = driving.strikes.entry(worker).or_default();
                // Executors that were started together and fail together are one try.
                if strikes.paused_until <= now {
                    strikes.paused_until = Timestamp(now.0 + (FIRST_PAUSE_MS << strikes.count.min(16)).min(longest));
                    strikes.count = strikes.count.saturating_add(1);
                }
                strikes.reason = exit.to_string();
            }
        });
    }

    pub(super) fn driven_executor_out_of_reach(&mut self, id: &ExecutorId) {
        self.with_driven(&id.app, |cluster, app| {
            let executor = &mut app.executors[id.index as usize];
            if app.on_worker_lost == OnWorkerLost::Wait || !executor.is_wanted() {
                return;
            }
            executor.dismissal = Some(Dismissal::WorkerLost);
            if app.on_worker_lost == OnWorkerLost::Fail {
                let exit = executor.lost_with_its_worker();
                app.driving_mut().ending.get_or_insert(exit);
            }
            cluster.dismiss(app, id.index, Dismissal::WorkerLost);
        });
    }

    pub(super) fn driven_executor_drained(&mut self, id: &ExecutorId) {
        self.with_driven(&id.app, |_, app| {
            let executor = &mut app.executors[id.index as usize];
            executor.dismissal = executor.dismissal.or(executor.is_wanted().then_some(Dismissal::Drain));
        });
    }

    /// Whether so many executors have failed in a row that no more are started.
    pub(crate) fn has_failed_too_often(&self, driving: &Driving) -> bool {
        let limit = self.policy.max_executor_retries;
        driving.ready.is_empty() && driving.failures > 0 && limit.is_some_and(|limit| driving.failures >= limit)
    }

    pub(super) fn tend_driven(&mut self, now: Timestamp, id: &AppId) {
        if self.driving(id).is_none() {
            return;
        }
        self.change_with(id, |cluster, app| {
            let is_exhausted = cluster.has_failed_too_often(app.driving_mut());
            let ending = match app.last_failure() {
                _ if app.kill_requested => Some(Exit::Cancelled),
                Some((index, executor, exit)) if is_exhausted && app.serving().next().is_none() => {
                    let log = format!("; see `allot logs {} --executor {index}`", app.id);
                    let (worker, log) = (
                        &executor.worker,
                        if matches!(exit, Exit::NotStarted(_) | Exit::Failed(_)) { "" } else { &log },
                    );
                    Some(Exit::Failed(format!(
                        "its executors keep failing (spark.deploy.maxExecutorRetries); the last, on {worker}: \
                         {exit}{log}"
                    )))
                }
                _ => None,
            };
            let driving = app.driving_mut();
            driving.ending = driving.ending.take().or(ending);
            if let Some(exit) = driving.ending.clone() {
                return cluster.wind_up(now, app, exit);
            }
            let driving = app.driving.as_deref().expect("a driven application has its state");
            let is_short = driving.targets.iter().any(|(profile, it)| cluster.allowance(app, *profile, it).allows(it));
            let pauses = driving.strikes.values().map(|strikes| strikes.paused_until);
            cluster.alarms.extend(pauses.filter(|until| now < *until).min().map(|until| (until, app.id.clone())));
            let has_executor = app.executors.iter().any(|executor| executor.is_wanted());
            let is_running = has_executor || (app.started_at.is_some() && !is_short);
            app.state = if is_running { AppState::Running } else { AppState::Waiting };
            app.driving_mut().wants_executor = is_short && !is_exhausted && !cluster.driverless.contains(id);
        });
    }

    /// It ends when its workers say that its executors are gone. A lost worker is not waited for.
    fn wind_up(&mut self, now: Timestamp, app: &mut Application, exit: Exit) {
        app.driving_mut().wants_executor = false;
        (0..app.executors.len() as u32).for_each(|index| self.dismiss(app, index, Dismissal::Unwanted));
        let mut live = app.executors.iter().filter(|executor| executor.is_live());
        if live.all(|executor| self.fleet.availability(&executor.worker).presence == Presence::Lost) {
            self.driverless.remove(&app.id);
            // A kill that comes while it is ending already changes nothing.
            app.kill_requested &= exit == Exit::Cancelled;

            app.end(now, exit);
        }
    }

    /// What the application may still be given for this profile.
    pub(crate) fn allowance(&self, app: &Application, profile: u32, demand: &DrivenDemand) -> Allowance {
        let held_cores = app.serving().map(|executor| u64::from(executor.grant.cores)).sum();
        Allowance {
            cores: left(demand.max_cores.or(self.policy.default_cores), held_cores),
            executors: left(demand.max_executors, app.serving().filter(|it| it.profile == profile).count() as u64),
        }
    }

    /// Launches what there is room for, lowest profile first as in Spark.
    pub(super) fn grow_driven(&mut self, now: Timestamp, id: &AppId) {
        let Some(driving) = self.driving(id).cloned() else { return };
        // The second test is for a clock that has been set back.
        let is_paused = |until: Timestamp| now < until && until.0 <= now.0 + LONGEST_PAUSE_MS;
        let paused = driving.strikes.iter().filter(|(_, strikes)| is_paused(strikes.paused_until));
        let paused = Avoid(paused.map(|(worker, _)| (worker.clone(), Default::default())).collect());
        for (&profile, demand) in &driving.targets {
            let (app, mut avoid) = (&self.apps[id], paused.clone());
            let takes_one_share = demand.takes_one_share_of_each_device();
            for executor in app.serving().filter(|it| takes_one_share && !paused.covers_all_of(&it.worker)) {
                avoid.add_devices(&executor.worker, &executor.grant);
            }
            let (workers, allowance) = ((&self.fleet, &self.by_preference), self.allowance(app, profile, demand));
            let planned = spread(workers, demand, &self.policy, allowance, &avoid);
            let is_allowed = |(worker, cores): &(_, u32)| {
                let grant = self.ledger_without(worker, &avoid).allocate(&demand.executor(*cores));
                grant.is_ok_and(|grant| self.is_under_cap(app, &(&grant).into()))
            };
            if !planned.first().is_some_and(is_allowed) {
                continue;
            }
            self.with_driven(id, |cluster, app| {
                for (worker, cores) in planned {
                    let grant = cluster.ledger_without(&worker, &avoid).allocate(&demand.executor(cores));
                    let grant = grant.expect("placement chose a worker with room");
                    if !cluster.is_under_cap(app, &(&grant).into()) {
                        break;
                    } else if takes_one_share {
                        avoid.add_devices(&worker, &grant);
                    }
                    let index = cluster.add_executor(now, app, worker, grant);
                    app.executors[index as usize].profile = profile;
                }
            });
        }
    }
}
