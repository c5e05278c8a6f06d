//! Past use, and how far a user's own priority reaches.

use allot_core::AppState::{Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, moment, policy};
use crate::turns::{sharing, spec_of, sweep};

const WEEK: u64 = 7 * 86_400;

/// Ana has had the one GPU for an hour, and has asked for it again before Bo did. Returns who gets it.
fn next_after_anas_hour(mut sim: Sim, meanwhile: fn(&mut Sim)) -> String {
    let running = sim.by("ana", "1");
    let waiting = ["ana", "bo"].map(|user| sim.by(user, "1"));
    sim.pass(3600);
    meanwhile(&mut sim);
    sim.exit(&running, 0);
    waiting.iter().map(|id| sim.app(id)).find(|app| app.state == Running).unwrap().spec.user.to_string()
}

fn without_reservations(half_life: u64) -> Sim {
    sharing(&[1], |it| (it.reserve_after, it.usage_half_life) = (Uptime::MAX, Uptime::from_secs(half_life)))
}

#[test]
fn whoever_has_used_less_goes_first() {
    assert_eq!(next_after_anas_hour(Sim::with_gpus(&[1]), |_| {}), "bo");
}

#[test]
fn past_use_outlasts_a_restart() {
    assert_eq!(next_after_anas_hour(Sim::with_gpus(&[1]), Sim::restart), "bo");
}

#[test]
fn with_a_half_life_of_zero_only_what_is_held_counts() {
    assert_eq!(next_after_anas_hour(without_reservations(0), |_| {}), "ana");
}

#[test]
fn past_use_halves_with_each_half_life() {
    let mut sim = Sim::with_gpus(&[2]);
    let id = sim.by("ana", "1");
    sim.pass(WEEK);
    sim.exit(&id, 0);
    sim.pass(WEEK);
    sim.cluster.schedule(moment(sim.now), 1);
    assert!((sim.cluster.share_of("ana").past_use - 0.125).abs() < 1e-6, "{:?}", sim.cluster.share_of("ana"));
}

#[test]
fn a_newcomers_array_gets_more_than_that_of_a_user_who_has_had_everything_for_a_week() {
    let mut sim = Sim::with_gpus(&[8]);
    let all = sim.by("ana", "8");
    sim.pass(WEEK);
    let arrays = ["ana", "bo"].map(|user| sim.try_spec(sweep(), spec_of(user, 0)).unwrap());
    sim.exit(&all, 0);
    assert_eq!(arrays.map(|id| sim.cards(&id)), [2, 6]);
}

/// Bo waits first. Ana then asks twice, the second time with the highest priority there is.
fn queue_with_a_boast() -> (Sim, AppId, [AppId; 3]) {
    let mut sim = Sim::with_gpus(&[1]);
    let running = sim.by("cy", "1");
    let [bo, plain] = ["bo", "ana"].map(|user| sim.by(user, "1"));
    let boast = sim
        .try_spec(Demand::command(gpus("1")), AppSpec { is_priority_granted: false, ..spec_of("ana", i32::MAX) })
        .unwrap();
    (sim, running, [bo, boast, plain])
}

#[test]
fn a_priority_above_the_limit_orders_only_its_users_own_work() {
    let (mut sim, mut running, order) = queue_with_a_boast();
    let listed: Vec<_> = sim.cluster.explainer().queue().skip(1).map(|place| place.app.id.clone()).collect();
    assert_eq!(listed, order);
    for next in order {
        assert_eq!(sim.state(&next), Waiting);
        sim.exit(&running, 0);
        assert_eq!(sim.state(&next), Running);
        running = next;
    }
}

#[test]
fn raising_the_limit_lets_a_waiting_priority_count_against_others() {
    let (mut sim, running, [_, boast, _]) = queue_with_a_boast();
    sim.cluster.set_policy(
        moment(sim.now),
        Policy { sharing: Sharing { max_user_priority: 1, ..Sharing::default() }, ..policy() },
    );
    sim.exit(&running, 0);
    assert_eq!(sim.state(&boast), Running);
}
