//! For how long applications have held devices.

use allot_core::*;

use crate::sim::{Sim, gpus};

fn held(sim: &Sim, id: &AppId, period: std::ops::Range<u64>) -> u64 {
    sim.app(id).consumption(&(Timestamp(period.start)..Timestamp(period.end)), sim.now).device_ms.values().sum()
}

fn at(sim: &mut Sim, ms: u64) -> &mut Sim {
    sim.now = Timestamp(ms);
    sim
}

#[test]
fn time_counts_by_share_from_placement_to_the_end_and_within_the_period() {
    let mut sim = Sim::with_gpus(&[2]);
    let (whole, part) = (at(&mut sim, 1000).submit(gpus("2")), sim.submit(gpus("0.25")));
    at(&mut sim, 4000).exit(&whole, 0);
    at(&mut sim, 6000);
    assert_eq!([held(&sim, &whole, 0..u64::MAX), held(&sim, &part, 0..u64::MAX)], [6000, 500]);
    assert_eq!([0..1000, 500..2000, 3000..9000, 4000..9000].map(|it| held(&sim, &whole, it)), [0, 2000, 2000, 0]);
    assert_eq!(held(at(&mut sim, 10), &part, 0..u64::MAX), 0, "the clock has been set back");
}

#[test]
fn time_on_a_lost_worker_counts_only_if_the_work_is_found_running() {
    let mut sim = Sim::with_gpus(&[2]);
    let [running, dead] = [(); 2].map(|()| at(&mut sim, 1000).try_submit(gpus("1"), OnWorkerLost::Wait).unwrap());
    [&running, &dead].into_iter().for_each(|id| sim.report(id, 0, Phase::Running));
    at(&mut sim, 2000).lose("w0");
    assert_eq!(held(at(&mut sim, 50_000), &running, 0..u64::MAX), 1000);
    sim.register("w0", 2, vec![sim.seen(&running, 0, Phase::Running)]);
    assert_eq!([&running, &dead].map(|id| held(&sim, id, 0..u64::MAX)), [49_000, 1000]);
}

fn two_tasks(sim: &mut Sim) -> AppId {
    let profile = ResourceProfile::builder().task_resource(ResourceName::gpu(), Amount::Whole(1)).build().unwrap();
    let job = Job::new(vec![Stage { tasks: TaskSet::range(1, 2), profile, ..Stage::default() }], None).unwrap();
    sim.try_demand(Demand::Job(job.into()), OnWorkerLost::Wait).unwrap()
}

#[test]
fn an_outage_is_not_counted_for_unsent_results_or_a_launch_that_is_sent_again() {
    let mut sim = Sim::with_gpus(&[3]);
    let job = two_tasks(at(&mut sim, 1000));
    let unsent = sim.try_submit(gpus("1"), OnWorkerLost::Wait).unwrap();
    at(&mut sim, 2000).lose("w0");
    let ended = Observation { results_bytes: 9, ..sim.seen(&job, 0, Phase::Ended(Exit::Code(0))) };
    at(&mut sim, 50_000).register("w0", 3, vec![ended]);
    at(&mut sim, 50_007);
    assert_eq!([&job, &unsent].map(|id| held(&sim, id, 0..u64::MAX)), [2000, 7]);
}

#[test]
fn what_a_job_gives_back_early_counts_until_then() {
    let mut sim = Sim::with_gpus(&[2]);
    let id = two_tasks(at(&mut sim, 1000));
    let kept = Ledger::new(crate::sim::inventory(8, 2)).allocate(&gpus("1")).ok();
    let report = TaskReport { bytes: 0..1, finished: TaskSet::range(2, 2), kept, ..TaskReport::default() };
    at(&mut sim, 3000).apply(Event::Reported("w0".parse().unwrap(), ExecutorId { app: id.clone(), index: 0 }, report));
    assert_eq!(held(at(&mut sim, 11_000), &id, 0..u64::MAX), 2000 + 10_000);
    assert_eq!(held(&sim, &id, 0..6000) + held(&sim, &id, 6000..u64::MAX), 12_000);
}

#[test]
fn an_executor_that_is_lost_with_its_worker_counts_as_one_failure() {
    let mut sim = Sim::with_gpus(&[2]);
    for on_lost in [OnWorkerLost::Wait, OnWorkerLost::Fail] {
        let id = sim.try_submit(gpus("1"), on_lost).unwrap();
        sim.report(&id, 0, Phase::Running);
    }
    let failures = |sim: &mut Sim| {
        let milestones = sim.cluster.take_outcome().milestones;
        milestones.iter().filter(|it| matches!(it, Milestone::ExecutorFailed(Exit::Lost(_)))).count()
    };
    sim.lose("w0");
    assert_eq!(failures(&mut sim), 2);
    sim.register("w0", 2, Vec::new());
    assert_eq!(failures(&mut sim), 0);
}
