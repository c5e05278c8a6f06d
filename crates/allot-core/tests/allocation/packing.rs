//! Placement that goes by the mix of requests, and by preferences.

use allot_core::*;

use crate::sim::{Sim, gpus, inventory, kill, policy, spec};

fn with_cores(cores: u32, amount: &str) -> Request {
    Request { cores, ..gpus(amount) }
}

/// The cluster has seen the request, and holds nothing for it.
fn teach(sim: &mut Sim, request: Request) {
    for _ in 0..10 {
        let id = sim.submit(request.clone());
        sim.apply(kill(id.clone()));
        sim.exit(&id, 0);
    }
}

/// w0 has 2 GPUs and w1 has 3, and best fit would choose w0.
fn place_after(seen: Request) -> String {
    let mut sim = Sim::with_gpus(&[2, 3]);
    teach(&mut sim, seen);
    let id = sim.submit(gpus("1"));
    sim.app(&id).executors[0].worker.to_string()
}

#[test]
fn a_command_leaves_room_in_the_shapes_that_the_cluster_has_seen() {
    assert_eq!([place_after(gpus("2")), place_after(gpus("3"))], ["w1", "w0"]);
}

#[test]
fn a_command_that_needs_many_cores_goes_where_it_leaves_no_gpu_without_any() {
    let mut sim = Sim::with_gpus(&[2]);
    let large = Registration {
        worker: "w1".parse().unwrap(),
        host: "w1".into(),
        inventory: inventory(32, 3),
        executors: Vec::new(),
    };
    sim.apply(Event::Registered(large));
    let id = sim.submit(with_cores(8, "1"));
    assert_eq!(sim.place(&id), "w1:0");
}

fn preferring(preferences: &str) -> Request {
    Request {
        criteria: Criteria { preferences: Constraint::list(preferences).unwrap(), ..Criteria::default() },
        ..gpus("1")
    }
}

#[test]
fn a_preference_is_followed_while_there_is_room_and_then_given_up() {
    let mut sim = Sim::with_gpus(&[1, 2]);
    let ids = [(); 3].map(|()| sim.submit(preferring("host=w1")));
    assert_eq!(ids.map(|id| sim.place(&id)), ["w1:0", "w1:1", "w0:0"]);
}

#[test]
fn an_earlier_preference_wins_and_a_later_one_counts_where_it_can() {
    let mut sim = Sim::with_gpus(&[1, 2, 2]);
    let id = sim.submit(preferring("host=nowhere,host=w2,host=w1,gpu.address=1"));
    assert_eq!(sim.place(&id), "w2:1");
}

#[test]
fn the_sites_preferences_apply_to_every_kind_of_work_that_has_none() {
    let profile = ResourceProfile::builder().task_resource(ResourceName::gpu(), Amount::Whole(1)).build().unwrap();
    let job = Job::new(vec![Stage { tasks: TaskSet::range(0, 0), profile, ..Stage::default() }], None).unwrap();
    let driven =
        DrivenDemand { executor_resources: gpus("1").resources, max_executors: Some(1), ..DrivenDemand::default() };
    let kinds = [
        Demand::command(gpus("1")),
        Demand::Job(job.into()),
        Demand::Driven(driven.into()),
        Demand::command(preferring("host=w2")),
    ];
    let place = |demand| {
        let mut sim = Sim::with_policy(
            Policy { preferences: Constraint::list("gpu.address=2").unwrap(), ..policy() },
            &[1, 3, 1],
        );
        let id = sim.try_spec(demand, spec()).unwrap();
        sim.place(&id)
    };
    assert_eq!(kinds.map(place), ["w1:2", "w1:2", "w1:2", "w2:0"]);
}
