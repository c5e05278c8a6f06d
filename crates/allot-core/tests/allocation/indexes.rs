//! What a cluster keeps so as to be quick must never change an answer. Long histories on many unlike workers are judged
//! against a recount, and against a cluster that has just been restored and so has kept nothing.

use allot_core::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::sim::{NOW, Sim, gpus, inventory, kill, moment, policy, spec};

const GPUS: [u32; 18] = [1, 2, 4, 4, 2, 4, 0, 4, 2, 4, 4, 1, 4, 2, 4, 4, 3, 4];

#[derive(Debug, Clone)]
enum Step {
    Submit(Demand),
    End(Index),
    Cut(usize),
    Connect(usize),
}

fn any_step() -> impl Strategy<Value = Step> {
    let request = || {
        (select(vec!["0.25", "0.5", "1", "2"]), 1..4_u32, 0..40_u32).prop_map(|(amount, cores, memory)| Request {
            cores,
            memory: Mib(memory * 100),
            ..gpus(amount)
        })
    };
    let driven = (select(vec!["1", "2"]), 1..4_u32).prop_map(|(amount, count)| DrivenDemand {
        executor_cores: Some(1),
        executor_resources: gpus(amount).resources,
        max_executors: Some(count),
        ..DrivenDemand::default()
    });
    prop_oneof![
        14 => request().prop_map(|request| Step::Submit(Demand::command(request))),
        3 => driven.prop_map(|demand| Step::Submit(Demand::Driven(demand.into()))),
        8 => any::<Index>().prop_map(Step::End),
        1 => (0..GPUS.len()).prop_map(Step::Cut),
        2 => (0..GPUS.len()).prop_map(Step::Connect),
    ]
}

fn registration(sim: &Sim, number: usize) -> Event {
    let worker: WorkerId = format!("w{number}").parse().unwrap();
    let held = sim.cluster.executors_on(sim.cluster.worker(&worker).unwrap());
    let executors = held.map(|(id, _)| sim.seen(&id.app, id.index, Phase::Running)).collect();
    let (host, inventory) = (worker.to_string(), inventory(8, GPUS[number]));
    Event::Registered(Registration { worker, host, inventory, executors })
}

fn connected(cluster: &Cluster) -> impl Iterator<Item = (&WorkerId, &Worker)> {
    cluster.workers("").filter(|(_, worker)| worker.presence() == Presence::Connected)
}

fn restored(sim: &Sim) -> Cluster {
    let mut cluster = Cluster::new(policy());
    for (id, worker) in sim.cluster.workers("") {
        cluster.restore_worker(id, worker.host().into(), worker.ledger().inventory().clone(), None);
    }
    // Those that wait are held, since their turns would have it rank the workers too.
    for app in sim.cluster.applications(0) {
        let held_by = (app.state == AppState::Waiting).then(User::default);
        cluster.restore_application(Application { held_by, ..app.clone() }).unwrap();
    }
    for (id, _) in connected(&sim.cluster) {
        cluster.apply(moment(NOW), registration(sim, id.as_str()[1..].parse().unwrap()));
    }
    cluster
}

fn places(app: &Application) -> Vec<(&WorkerId, &Grant)> {
    app.executors.iter().map(|it| (&it.worker, &it.grant)).collect()
}

fn check(cluster: &Cluster) {
    let (totals, ledgers) = (cluster.totals(), || connected(cluster).map(|(_, worker)| worker.ledger()));
    assert_eq!(totals.workers.values().sum::<u64>(), GPUS.len() as u64);
    assert_eq!(totals.cores.total, 8 * ledgers().count() as u128);
    assert_eq!(totals.cores.used, ledgers().map(|it| u128::from(it.used_cores())).sum());
    assert_eq!(totals.memory.used, ledgers().map(|it| u128::from(it.used_memory_mib())).sum());
    let held = connected(cluster).flat_map(|(_, worker)| cluster.executors_on(worker));
    let shares = held.flat_map(|(_, it)| it.grant.devices()).map(|(.., share)| u128::from(share.units()));
    assert_eq!(totals.resources[&ResourceName::gpu()].0.used, shares.sum());

    for app in cluster.applications(0).filter(|app| app.state == AppState::Waiting) {
        let fits = |ledger: &Ledger| ledger.clone().allocate(&app.spec.demand.request()).is_ok();
        assert!(!ledgers().any(fits), "{} waits although there is room", app.id);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn rankings_chains_and_sums_change_no_answer(steps in prop::collection::vec(any_step(), 200..300)) {
        let mut sim = Sim::with_gpus(&GPUS);
        for step in steps {
            match step {
                Step::Submit(demand) => {
                    let mut fresh = restored(&sim);
                    let id = sim.try_demand(demand.clone(), OnWorkerLost::Rerun).unwrap();
                    fresh.submit(moment(NOW), id.clone(), AppSpec { demand, ..spec() }).unwrap();
                    fresh.schedule(moment(NOW), usize::MAX);
                    prop_assert_eq!(places(sim.app(&id)), places(fresh.application(id.number()).unwrap()));
                }
                Step::End(index) => {
                    let live = connected(&sim.cluster).flat_map(|(_, worker)| sim.cluster.executors_on(worker));
                    let live: Vec<_> = live.map(|(id, _)| id.clone()).collect();
                    let Some(ExecutorId { app, index }) = (!live.is_empty()).then(|| index.get(&live)) else { continue };
                    sim.apply(kill(app.clone()));
                    sim.report(app, *index, Phase::Ended(Exit::Code(0)));
                }
                Step::Cut(number) => sim.apply(Event::Disconnected(format!("w{number}").parse().unwrap())),
                Step::Connect(number) => sim.apply(registration(&sim, number)),
            }
            check(&sim.cluster);
        }
    }
}

#[test]
fn each_place_in_a_bucket_is_counted_right_from_either_end() {
    let mut sim = Sim::with_gpus(&[1]);
    let ids: Vec<_> = (0..9).map(|_| sim.submit(gpus("1"))).collect();
    for (ahead, id) in ids[1..].iter().enumerate().skip(1) {
        assert!(sim.why(id).contains(&format!("behind {ahead} earlier")), "{}", sim.why(id));
    }
}
