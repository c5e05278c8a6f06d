//! A cluster with pretend workers, and short ways to say what happens to it.

use allot_core::*;
use allot_core::{IdlenessPolicy, PreemptionPolicy};

pub(crate) const NOW: Timestamp = Timestamp(1);

/// In these tests the two clocks agree.
pub(crate) fn moment(wall: Timestamp) -> Moment {
    Moment { wall, awake: Uptime::from_millis(wall.0) }
}

pub(crate) fn timestamp(awake: Uptime) -> Timestamp {
    Timestamp(awake.as_millis() as u64)
}

/// For one core. It is run again as soon as its worker is lost.
pub(crate) fn spec() -> AppSpec {
    AppSpec { on_worker_lost: OnWorkerLost::Rerun, ..Demand::command(gpus("0")).into() }
}

pub(crate) fn kill(app: AppId) -> Event {
    Event::Kill { app, by: User::default() }
}

pub(crate) fn policy() -> Policy {
    Policy {
        ports: 20_000..=29_999,
        spread_out: true,
        selection: SelectionPolicy::default(),
        default_cores: None,
        spare_accelerators: false,
        max_executor_retries: Some(3),
        max_waiting: 1000,
        sharing: Sharing::default(),
        preemption: PreemptionPolicy::default(),
        idleness: IdlenessPolicy::default(),
        preferences: Vec::new(),
    }
}

pub(crate) fn inventory(cores: u32, gpus: u32) -> Inventory {
    let devices = Resource::Devices((0..gpus).map(|index| Address::from(index).into()).collect());
    Inventory {
        cores,
        memory: Mib(8192),
        resources: [("gpu".parse().unwrap(), devices)].into(),
        ..Inventory::default()
    }
}

pub(crate) fn gpus(amount: &str) -> Request {
    let amount = amount.parse().unwrap_or_else(|_| Amount::Memory(amount.parse().unwrap()));
    Request { cores: 1, resources: [(ResourceName::gpu(), amount)].into(), ..Request::default() }
}

pub(crate) struct Sim {
    pub(crate) cluster: Cluster,
    pub(crate) now: Timestamp,
    submitted: u64,
}

impl Sim {
    /// Workers `w0`, `w1`, ... with 8 cores and that many GPUs each.
    pub(crate) fn with_gpus(workers: &[u32]) -> Self {
        Self::with_policy(policy(), workers)
    }

    pub(crate) fn with_policy(policy: Policy, workers: &[u32]) -> Self {
        let mut sim = Self { cluster: Cluster::new(policy), now: NOW, submitted: 0 };
        for (index, gpus) in workers.iter().enumerate() {
            sim.register(&format!("w{index}"), *gpus, Vec::new());
        }
        sim
    }

    pub(crate) fn apply(&mut self, event: Event) {
        self.cluster.apply(moment(self.now), event);
        assert!(self.cluster.schedule(moment(self.now), usize::MAX));
    }

    /// Nothing happens but what the cluster has asked to be woken for.
    pub(crate) fn pass(&mut self, seconds: u64) {
        let end = Timestamp(self.now.0 + seconds * 1000);
        while let Some(alarm) = self.cluster.next_alarm().map(timestamp).filter(|alarm| *alarm <= end) {
            self.now = self.now.max(alarm);
            assert!(self.cluster.schedule(moment(self.now), 10_000));
        }
        self.now = end;
    }

    pub(crate) fn register(&mut self, id: &str, gpus: u32, executors: Vec<Observation>) {
        let (worker, host) = (id.parse().unwrap(), id.to_owned());
        self.apply(Event::Registered(Registration { worker, host, inventory: inventory(8, gpus), executors }));
    }

    pub(crate) fn try_submit(&mut self, request: Request, on_lost: OnWorkerLost) -> Result<AppId, Refusal> {
        self.try_demand(Demand::command(request), on_lost)
    }

    pub(crate) fn try_demand(&mut self, demand: Demand, on_lost: OnWorkerLost) -> Result<AppId, Refusal> {
        self.try_spec(demand, AppSpec { on_worker_lost: on_lost, ..spec() })
    }

    pub(crate) fn try_spec(&mut self, demand: Demand, spec: AppSpec) -> Result<AppId, Refusal> {
        self.submitted += 1;
        let id = AppId::new(self.submitted, &format!("app-{}", self.submitted));
        self.cluster.submit(moment(self.now), id.clone(), AppSpec { demand, ..spec })?;
        self.cluster.schedule(moment(self.now), usize::MAX);
        Ok(id)
    }

    pub(crate) fn submit(&mut self, request: Request) -> AppId {
        self.try_submit(request, OnWorkerLost::Rerun).unwrap()
    }

    pub(crate) fn app(&self, id: &AppId) -> &Application {
        self.cluster.application(id.number()).unwrap()
    }

    pub(crate) fn state(&self, id: &AppId) -> AppState {
        self.app(id).state
    }

    pub(crate) fn why(&self, id: &AppId) -> String {
        self.cluster.explainer().explain(self.app(id)).to_string()
    }

    /// Where the latest executor is, as `w0:0,1`.
    pub(crate) fn place(&self, id: &AppId) -> String {
        let executor = self.app(id).executors.last().unwrap();
        let addresses: Vec<_> = executor.grant.devices().map(|(_, address, _)| address.as_str()).collect();
        format!("{}:{}", executor.worker, addresses.join(","))
    }

    pub(crate) fn seen(&self, id: &AppId, index: u32, phase: Phase) -> Observation {
        let grant = self.app(id).executors[index as usize].grant.clone();
        Observation::new(ExecutorId { app: id.clone(), index }, grant, phase)
    }

    pub(crate) fn report(&mut self, id: &AppId, index: u32, phase: Phase) {
        let worker = self.app(id).executors[index as usize].worker.clone();
        self.apply(Event::Observed(worker, self.seen(id, index, phase)));
    }

    pub(crate) fn exit(&mut self, id: &AppId, code: i32) {
        self.report(id, self.app(id).executors.len() as u32 - 1, Phase::Ended(Exit::Code(code)));
    }

    /// A new master takes over from what is stored, and the workers connect to it. It knows of no teams.
    pub(crate) fn restart(&mut self) {
        let former = std::mem::replace(&mut self.cluster, Cluster::new(policy()));
        for (id, worker) in former.workers("") {
            self.cluster.restore_worker(id, worker.host().into(), worker.ledger().inventory().clone(), None);
        }
        for app in former.applications(0) {
            self.cluster.restore_application(app.clone()).unwrap();
        }
        for app in former.applications(0) {
            former
                .stored_claim(&app.id)
                .into_iter()
                .for_each(|claim| self.cluster.restore_claim(&app.id, claim.clone()));
            former
                .past_use(&app.spec.user)
                .into_iter()
                .for_each(|past| self.cluster.restore_past_use(app.spec.user.clone(), past));
        }
        for (id, worker) in former.workers("") {
            let executors =
                former.executors_on(worker).map(|(it, _)| self.seen(&it.app, it.index, Phase::Running)).collect();
            self.register(id.as_str(), worker.ledger().inventory().devices().count() as u32, executors);
        }
    }

    pub(crate) fn lose(&mut self, worker: &str) {
        self.apply(Event::Lost(worker.parse().unwrap()));
    }
}
