//! The scheduling pass: oldest application first, and one that does not fit holds up nobody.

use super::{Cluster, Effect, Goal};
use crate::placement::best_fit;
use crate::queue::Search;
use crate::{
    AppId, AppState, Application, Avoid, Demand, Executor, ExecutorId, ExecutorState, Grant, Ledger, Request, Stage,
    Timestamp, WorkerId,
};

/// What is left under a cap, which may not be set.
pub(super) fn left(cap: Option<u32>, held: u64) -> u64 {
    cap.map_or(u64::MAX, |cap| u64::from(cap).saturating_sub(held))
}

impl Cluster {
    /// Tries up to `budget` waiting applications. Returns whether that was all; if not, call again soon.
    pub fn schedule(&mut self, now: Timestamp, budget: usize) -> bool {
        for _ in 0..budget {
            self.tend_what_changed(now);
            let Some((id, search)) = self.queue.next() else { return true };
            let app = &self.apps[&id];
            match app.demand.clone() {
                Demand::Command(request) => match self.choose_worker(app, &request, search) {
                    Some((worker, avoid)) => {
                        // An attempt on a lost worker is given up only now that there is room for another.
                        self.stop_executors(&id);
                        self.launch(now, &id, worker, &request, &avoid);
                    }
                    None => self.queue.block(&id),
                },
                Demand::Driven(_) => {
                    self.grow_driven(now, &id);
                    self.queue.block(&id);
                }
                Demand::Staged(job) => {
                    // Looking first spares a write of the job's record each time that other work frees something.
                    let has_room = |stage: &Stage| self.tightest(&stage.profile.smallest_executor(), search).is_some();
                    if job.stages().iter().any(has_room) {
                        let mut has_grown = false;
                        self.with_job(now, &id, |job| has_grown = job.grow());
                        self.untended.extend(has_grown.then(|| id.clone()));
                    }
                    self.queue.block(&id);
                }
            }
        }
        self.tend_what_changed(now);
        self.queue.next().is_none()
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
        let is_clear = |(_, id): &(_, &WorkerId)| !avoid.0.contains_key(*id) && !is_barred(id);
        let clear = self.fleet.groups(request).filter_map(|peers| peers.iter().find(is_clear));
        let has_room = |id: &&WorkerId| {
            self.fleet.get(id).is_some()
                && self.fleet.shape(id).is_open()
                && !(avoid.covers_all_of(id) || is_barred(id))
                && self.ledger_without(id, avoid).free().holds(request)
        };
        best_fit(clear, request).or_else(|| avoid.0.keys().find(has_room).cloned())
    }

    pub(super) fn ledger_without(&self, worker: &WorkerId, avoid: &Avoid) -> Ledger {
        avoid.masked(worker, &self.fleet.known(worker).ledger)
    }

    fn tightest(&self, request: &Request, search: Search) -> Option<WorkerId> {
        let grown = self.queue.grown();
        if search == Search::Grown && grown.len() < self.fleet.shape_count() {
            best_fit(grown.iter().map(|id| (self.fleet.shape(id), id)), request)
        } else {
            best_fit(self.fleet.groups(request).map(|peers| peers.first()), request)
        }
    }

    fn launch(&mut self, now: Timestamp, app: &AppId, worker: WorkerId, request: &Request, avoid: &Avoid) {
        let grant = self.ledger_without(&worker, avoid).allocate(request).expect("placement chose a worker with room");
        self.change_with(app, |cluster, app| _ = cluster.add_executor(now, app, worker, grant));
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
        self.fleet.update(&worker, |worker| {
            worker.executors.insert(id.clone());
            worker.ledger.hold(&grant);
        });
        app.executors.push(Executor {
            worker: worker.clone(),
            grant,
            state: ExecutorState::Launching,
            output_bytes: 0,
            profile: 0,
            dismissal: None,
        });
        app.state = AppState::Running;
        app.started_at.get_or_insert(now);
        self.outcome.effects.push(Effect { worker, executor: id.clone(), goal: Goal::Run });
        id.index
    }
}
