//! The scheduling pass: oldest application first, and one that does not fit holds up nobody.

use super::{Cluster, Effect, Goal};
use crate::placement::{Allowance, best_fit, spread};
use crate::queue::Search;
use crate::{
    AppId, AppState, Application, Demand, DrivenDemand, Executor, ExecutorId, ExecutorState, Request, Timestamp,
    WorkerId,
};

impl Cluster {
    /// Tries up to `budget` waiting applications. Returns whether that was all; if not, call again soon.
    pub fn schedule(&mut self, now: Timestamp, budget: usize) -> bool {
        for _ in 0..budget {
            let Some((id, search)) = self.queue.next() else { return true };
            let app = &self.apps[&id];
            match app.demand.clone() {
                Demand::Command(request) => match self.choose_worker(&request, search) {
                    Some(worker) => {
                        // An attempt on a lost worker is given up only now that there is room for another.
                        self.stop_executors(&id);
                        self.launch(now, &id, worker, &request);
                    }
                    None => self.queue.block(&id),
                },
                Demand::Driven(demand) => {
                    for (worker, cores) in spread(&self.fleet, &demand, &self.policy, self.allowance(app, &demand)) {
                        self.launch(now, &id, worker, &demand.executor(cores));
                    }
                    self.queue.block(&id);
                }
            }
        }
        self.queue.next().is_none()
    }

    fn choose_worker(&self, request: &Request, search: Search) -> Option<WorkerId> {
        let grown = self.queue.grown();
        if search == Search::Grown && grown.len() < self.fleet.shape_count() {
            best_fit(grown.iter().map(|id| (self.fleet.shape(id), id)), request)
        } else {
            best_fit(self.fleet.shapes().filter_map(|(shape, workers)| Some((shape, workers.first()?))), request)
        }
    }

    pub(crate) fn allowance(&self, app: &Application, demand: &DrivenDemand) -> Allowance {
        let live = || app.executors.iter().filter(|executor| executor.is_live());
        let left = |cap: Option<u32>, held: u64| cap.map_or(u64::MAX, |cap| u64::from(cap).saturating_sub(held));
        let held_cores = live().map(|executor| u64::from(executor.grant.cores)).sum();
        Allowance {
            cores: left(demand.max_cores.or(self.policy.default_cores), held_cores),
            executors: left(demand.max_executors, live().count() as u64),
        }
    }

    fn launch(&mut self, now: Timestamp, app: &AppId, worker: WorkerId, request: &Request) {
        let id = ExecutorId { app: app.clone(), index: self.apps[app].executors.len() as u32 };
        let grant = self.fleet.update(&worker, |worker| {
            worker.executors.insert(id.clone());
            worker.ledger.allocate(request).expect("placement chose a worker with room")
        });
        self.change(app, |app| {
            app.executors.push(Executor { worker: worker.clone(), grant, state: ExecutorState::Launching });
            app.state = AppState::Running;
            app.started_at.get_or_insert(now);
        });
        self.outcome.effects.push(Effect { worker, executor: id, goal: Goal::Run });
    }
}
