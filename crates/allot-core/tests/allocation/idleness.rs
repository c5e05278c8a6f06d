//! Work that leaves its GPUs idle.

use std::time::Duration;

use allot_core::*;

use crate::sim::{Sim, gpus, policy, spec};

/// With a timeout of ten minutes.
fn running(members: u32) -> (Sim, AppId) {
    let idleness = IdlenessPolicy { warn_after: None, timeout: Some(Duration::from_secs(600)) };
    let mut sim = Sim::with_policy(Policy { idleness, ..policy() }, &[2]);
    let id = sim.try_spec(Demand::Gang { request: gpus("1").into(), size: members }, spec()).unwrap();
    (sim, id)
}

/// Each minute, every member reports that its GPU was busy for so many milliseconds more.
fn measure(sim: &mut Sim, id: &AppId, minutes: u32, busy_ms: &[u64]) {
    for _ in 0..minutes {
        sim.pass(60);
        for (index, busy_ms) in (0..).zip(busy_ms) {
            let before = sim.app(id).executors[index as usize].used.as_deref().copied().unwrap_or_default();
            let used = Some(before.plus(Used { gpu_sampled_ms: 60_000, gpu_busy_ms: *busy_ms, ..Used::default() }));
            sim.apply(Event::Observed(
                "w0".parse().unwrap(),
                Observation { used, ..sim.seen(id, index, Phase::Running) },
            ));
        }
    }
}

#[test]
fn idle_work_is_flagged_at_half_the_timeout_and_killed_at_all_of_it() {
    let (mut sim, id) = running(1);
    measure(&mut sim, &id, 6, &[0]);
    assert!(
        sim.why(&id).contains("its GPUs have been idle for 5 min, and it is killed after 10 min"),
        "{}",
        sim.why(&id)
    );
    measure(&mut sim, &id, 4, &[0]);
    assert_eq!(sim.app(&id).killed_by, None);
    measure(&mut sim, &id, 1, &[0]);
    assert_eq!(sim.app(&id).killed_by.as_deref(), Some(SCHEDULER));
}

#[test]
fn any_use_starts_the_count_anew() {
    let (mut sim, id) = running(1);
    measure(&mut sim, &id, 9, &[0]);
    measure(&mut sim, &id, 1, &[1]);
    measure(&mut sim, &id, 4, &[0]);
    assert_eq!(sim.cluster.idle_applications().count(), 0);
}

#[test]
fn a_gang_is_not_idle_while_one_member_works() {
    let (mut sim, id) = running(2);
    measure(&mut sim, &id, 30, &[0, 1000]);
    assert_eq!(sim.cluster.idle_applications().count(), 0);
}

#[test]
fn after_a_long_silence_the_warning_still_comes_well_before_the_kill() {
    let (mut sim, id) = running(1);
    measure(&mut sim, &id, 1, &[0]);
    sim.pass(3600);
    measure(&mut sim, &id, 5, &[0]);
    assert_eq!((sim.cluster.idle_applications().count(), &sim.app(&id).killed_by), (1, &None));
}
