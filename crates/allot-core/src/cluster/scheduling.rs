//! The scheduling pass: applications take turns in the order of the queue, and one that does not fit holds up nobody
//! until workers are held for it.

use super::{Cluster, Effect, Goal, Milestone};
use crate::application::{AppState, Application, Demand, Executor, ExecutorState, Timestamp};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::job::Stage;
use crate::placement::{Avoid, best_fit, tightest};
use crate::queue::Search;
use crate::resources::{Grant, Ledger, Request};
use crate::workers::Availability;

/// What is left under a cap, which may not be set.
pub(super) fn left(cap: Option<u32>, held: u64) -> u64 {
    cap.map_or(u64::MAX, |cap| u64::from(cap).saturating_sub(held))
}

impl Cluster {
    /// Tries up to `budget` waiting applications, of which a wide one counts once for each executor that it gets.
    /// Returns whether that was all; if not, call again soon.
    pub fn schedule(&mut self, now: Timestamp, mut budget: usize) -> bool {
        self.begin_change(now);
        while budget > 0 {
            let effects_before = self.outcome.effects.len();
            match self.next_turn(now) {
                Some((id, search)) => self.passing_holds(now, &id, |cluster| cluster.take_turn(now, &id, search)),
                None if self.review_holds(now) => {}
                None => return true,
            }
            budget = budget.saturating_sub((self.outcome.effects.len() - effects_before).max(1));
        }
        self.next_turn(now).is_none() && !self.review_holds(now)
    }

    fn next_turn(&mut self, now: Timestamp) -> Option<(AppId, Search)> {
        self.tend_what_changed(now);
        self.queue.next(|user| self.shares.standing(&self.policy.sharing, user))
    }

    fn take_turn(&mut self, now: Timestamp, id: &AppId, search: Search) {
        let has_left_the_queue = match self.apps[id].demand.clone() {
            Demand::Command(request) => self.launch(now, id, &request, search),
            Demand::Gang(request, size) => {
                self.tightest(&request, search).is_some() && self.launch_gang(now, id, &request, size)
            }
            Demand::Driven(_) => {
                self.grow_driven(now, id);
                false
            }
            Demand::Staged(job) => {
                // Looking first spares a write of the job's record each time that other work frees something.
                let has_room = |stage: &Stage| {
                    let request = stage.profile.smallest_executor();
                    self.tightest(&request, search).is_some()
                        && self.is_under_cap(&self.apps[id], &self.shares.load_for(&request))
                };
                if job.stages().iter().any(has_room) {
                    let mut has_grown = false;
                    self.with_job(now, id, |job| has_grown = job.grow());
                    self.untended.extend(has_grown.then(|| id.clone()));
                }
                false
            }
        };
        if !has_left_the_queue {
            let app = &self.apps[id];
            self.queue.block(app, |grown| {
                let (Demand::Command(request) | Demand::Gang(request, _)) = &app.demand else { return false };
                let has_room = |availability: &Availability| {
                    availability.is_in_service() && availability.free.fits_but_for_memory(request)
                };
                if grown.len() <= self.fleet.group_count(request.criteria.is_particular()) {
                    grown.iter().any(|worker| has_room(self.fleet.availability(worker)))
                } else {
                    self.fleet.groups(request).any(|equals| has_room(equals.availability()))
                }
            });
        }
    }

    /// A retry goes elsewhere than the attempts that failed, if there is room elsewhere now.
    fn choose_worker(&self, app: &Application, request: &Request, search: Search) -> Option<(WorkerId, Avoid)> {
        let (anywhere, mut avoid) = (self.tightest(request, search)?, Avoid::default());
        app.failed_attempts().for_each(|attempt| avoid.add(&attempt.worker, &attempt.grant));
        let mut choices = avoid.choices().filter(|avoid| !avoid.is_empty());
        let elsewhere = choices.find_map(|avoid| Some((self.place_away(request, &avoid, |_| false)?, avoid)));
        Some(elsewhere.unwrap_or((anywhere, Avoid::default())))
    }

    /// The best worker that is not barred and has room without what is to be avoided. Other workers come before
    /// other devices of the same one.
    pub(super) fn place_away(
        &self,
        request: &Request,
        avoid: &Avoid,
        is_barred: impl Fn(&WorkerId) -> bool,
    ) -> Option<WorkerId> {
        let is_clear = |id: &WorkerId| !avoid.0.contains_key(id) && !is_barred(id);
        let best = self.tightest(request, Search::Everywhere)?;
        if is_clear(&best) {
            return Some(best);
        }
        let clear = self.fleet.groups(request).filter_map(|equals| equals.iter().find(|(_, id)| is_clear(id)));
        let has_room = |id: &&WorkerId| {
            self.fleet.get(id).is_some()
                && self.fleet.availability(id).is_open()
                && !(avoid.covers_all_of(id) || is_barred(id))
                && self.ledger_without(id, avoid).free().fits(request)
        };
        best_fit(clear, request).or_else(|| avoid.0.keys().find(has_room).cloned())
    }

    pub(super) fn ledger_without(&self, worker: &WorkerId, avoid: &Avoid) -> Ledger {
        avoid.masked(worker, &self.fleet.known(worker).ledger)
    }

    fn tightest(&self, request: &Request, search: Search) -> Option<WorkerId> {
        tightest((&self.fleet, &self.by_tightness), request, (search == Search::Grown).then(|| self.queue.grown()))
    }

    /// Returns whether there was room.
    fn launch(&mut self, now: Timestamp, id: &AppId, request: &Request, search: Search) -> bool {
        let Some((worker, avoid)) = self.choose_worker(&self.apps[id], request, search) else { return false };
        let grant = match avoid.is_empty() {
            true => self.fleet.availability(&worker).free.choose(request),
            false => self.ledger_without(&worker, &avoid).allocate(request),
        };
        let grant = grant.expect("placement chose a worker with room");
        let is_allowed = self.is_under_cap(&self.apps[id], &(&grant).into());
        if is_allowed {
            // An attempt on a lost worker is given up only now that there is room for another.
            self.stop_executors(id);
            self.change_with(id, |cluster, app| _ = cluster.add_executor(now, app, worker, grant));
        }
        is_allowed
    }

    /// The one place where a grant is first held. Returns the executor's index.
    pub(super) fn add_executor(
        &mut self,
        now: Timestamp,
        app: &mut Application,
        worker: WorkerId,
        grant: Grant,
    ) -> u32 {
        let id = ExecutorId { app: app.id.clone(), index: app.executors.len() as u32 };
        self.take(&app.user, &worker, &grant);
        self.fleet.executors_mut(&worker).insert(id.clone());
        // Most applications only ever have one.
        app.executors.reserve_exact(usize::from(app.executors.is_empty()));
        app.executors.push(Executor {
            worker: worker.clone(),
            grant,
            state: ExecutorState::Launching,
            output_bytes: 0,
            profile: 0,
            placed_at: now,
            ended_at: None,
            given_back_ms: Box::default(),
            dismissal: None,
        });
        app.state = AppState::Running;
        if app.started_at.is_none() {
            app.started_at = Some(now);
            self.outcome.milestones.push(Milestone::Placed(now.since(app.submitted_at)));
        }
        if app.is_cleared_to_start(id.index) {
            self.outcome.effects.push(Effect { worker, executor: id.clone(), goal: Goal::Run });
        }
        id.index
    }
}
