//! Quotas, limits and the open capacity.

use allot_core::AppState::{Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, moment};
use crate::turns::{spec_of, sweep};

/// Its members are `NAME` and `NAME2`.
pub(crate) fn team(name: &str, quota: &str) -> (TeamName, Team) {
    let members = [name.into(), format!("{name}2").into()].into();
    (name.into(), Team { quota: quota.parse().unwrap(), members, ..Team::default() })
}

pub(crate) fn preemptible(user: &str, priority: i32) -> AppSpec {
    AppSpec { is_preemptible: true, ..spec_of(user, priority) }
}

impl Sim {
    pub(crate) fn with_teams<const N: usize>(mut self, teams: [(TeamName, Team); N]) -> Self {
        self.cluster.set_teams(moment(self.now), &teams.into());
        self.cluster.schedule(moment(self.now), usize::MAX);
        self
    }

    pub(crate) fn borrow(&mut self, user: &str, amount: &str) -> AppId {
        self.try_spec(Demand::command(gpus(amount)), preemptible(user, 0)).unwrap()
    }

    fn gpus_of(&self, team: &str, amounts: fn(&TeamReport) -> &std::collections::BTreeMap<ResourceKind, f64>) -> f64 {
        let report = self.cluster.team_reports().into_iter().find(|report| *report.name == *team).unwrap();
        amounts(&report).get(&"gpu".parse().unwrap()).copied().unwrap_or(0.0)
    }
}

fn halves() -> Sim {
    Sim::with_gpus(&[4]).with_teams([team("a", "gpu=2"), team("b", "gpu=2")])
}

#[test]
fn firm_work_waits_at_its_teams_quota_until_a_teammate_gives_some_back() {
    let mut sim = halves();
    let [first, over] = [("a", "2"), ("a2", "1")].map(|(user, amount)| sim.by(user, amount));
    assert!(sim.why(&over).starts_with("waiting under the quota of 2 gpu of team a"), "{}", sim.why(&over));
    sim.exit(&first, 0);
    assert_eq!(sim.state(&over), Running);
}

#[test]
fn preemptible_work_borrows_and_does_not_use_up_the_quota_for_firm_work() {
    let mut sim = halves();
    let ids = [sim.borrow("a", "2"), sim.by("a", "2")];
    assert_eq!(ids.map(|id| sim.state(&id)), [Running; 2]);
    assert_eq!((sim.gpus_of("a", |it| &it.used), sim.gpus_of("a", |it| &it.borrowed)), (4.0, 2.0));
}

#[test]
fn capacity_in_no_quota_goes_to_whoever_comes_first_and_then_to_the_next() {
    let mut sim = Sim::with_gpus(&[4]).with_teams([team("a", "gpu=1"), team("b", "gpu=2")]);
    let [outsider, above_quota] = [("nobody", "1"), ("a", "2")].map(|(user, amount)| sim.by(user, amount));
    assert_eq!([&outsider, &above_quota].map(|id| sim.state(id)), [Running, Waiting]);
    sim.exit(&outsider, 0);
    assert_eq!(sim.state(&above_quota), Running);
}

#[test]
fn a_limit_holds_for_preemptible_work_too() {
    let (name, a) = team("a", "gpu=1");
    let mut sim = Sim::with_gpus(&[4]).with_teams([(name, Team { limit: "gpu=3".parse().unwrap(), ..a })]);
    let array = sim.try_spec(sweep(), preemptible("a", 0)).unwrap();
    assert_eq!(sim.cards(&array), 3);
    assert!(sim.why(&array).contains("waiting under the limit of 3 gpu of team a"), "{}", sim.why(&array));
}

#[test]
fn a_quota_of_cores_counts_like_one_of_devices() {
    let mut sim = Sim::with_gpus(&[0]).with_teams([team("a", "cpu=2"), team("b", "cpu=6")]);
    assert_eq!(["a"; 3].map(|user| sim.by(user, "0")).map(|id| sim.state(&id)), [Running, Running, Waiting]);
}

#[test]
fn work_that_its_team_could_never_be_allowed_is_refused_with_the_way_out() {
    let refusal = halves().try_spec(Demand::command(gpus("3")), spec_of("a", 0)).unwrap_err().to_string();
    assert_eq!(
        refusal,
        "it needs 3 gpu at once, and team a can count on 2 gpu; add --preemptible to borrow what others leave idle"
    );
}

#[test]
fn quotas_above_the_cluster_are_scaled_to_whole_devices_until_workers_join() {
    let mut sim = Sim::with_gpus(&[5]).with_teams([team("a", "gpu=8"), team("b", "gpu=4")]);
    assert_eq!(["a", "b"].map(|team| sim.gpus_of(team, |it| &it.effective_quota)), [3.0, 1.0]);
    assert_eq!(
        sim.cluster.quota_warnings(),
        ["the teams' quotas add up to 12 gpu, and the cluster has 5 gpu, so each is scaled down"]
    );
    let large =
        sim.try_spec(Demand::command(gpus("4")), AppSpec { wait_for_workers: true, ..spec_of("b", 0) }).unwrap();
    assert_eq!(sim.state(&large), Waiting);
    sim.register("w1", 7, Vec::new());
    assert_eq!((sim.state(&large), sim.cluster.quota_warnings().len()), (Running, 0));
}

#[test]
fn work_that_is_running_moves_with_its_user_to_another_team() {
    let mut sim = halves();
    sim.by("a", "2");
    let waiting = sim.by("a2", "1");
    let ((name, a), (other, mut b)) = (team("a", "gpu=2"), team("b", "gpu=2"));
    b.members.insert("a".into());
    let sim = sim.with_teams([(name, Team { members: ["a2".into()].into(), ..a }), (other, b)]);
    assert_eq!((sim.state(&waiting), sim.gpus_of("b", |it| &it.used)), (Running, 2.0));
}

#[test]
fn an_array_that_fills_its_teams_quota_makes_way_for_a_teammate() {
    let mut sim = halves();
    let array = sim.try_spec(sweep(), spec_of("a", 0)).unwrap();
    sim.by("a2", "1");
    assert!(sim.is_recalling(&array));
}

#[test]
fn an_array_within_its_quota_does_not_make_way_for_another_teams_priority() {
    let mut sim = halves();
    let array = sim.try_spec(sweep(), spec_of("a", 0)).unwrap();
    sim.by("b", "2");
    sim.try_spec(Demand::command(gpus("1")), preemptible("b2", 9)).unwrap();
    sim.pass(3600);
    assert!(!sim.is_recalling(&array));
}

#[test]
fn small_work_does_not_keep_a_teammates_large_work_out_of_the_quota_for_ever() {
    let mut sim = halves();
    let [first, second] = ["a"; 2].map(|user| sim.by(user, "1"));
    let large = sim.by("a2", "2");
    sim.pass(61);
    let next = sim.by("a", "1");
    sim.exit(&first, 0);
    sim.exit(&second, 0);
    assert_eq!((sim.state(&large), sim.state(&next)), (Running, Waiting));
}

#[test]
fn teams_divide_what_is_above_their_quotas_by_weight() {
    let (name, b) = team("b", "none");
    let mut sim = Sim::with_gpus(&[8]).with_teams([team("a", "none"), (name, Team { weight: 3, ..b })]);
    let all = sim.by("nobody", "8");
    let [a, a2, b] = ["a", "a2", "b"].map(|user| sim.try_spec(sweep(), spec_of(user, 0)).unwrap());
    sim.exit(&all, 0);
    assert_eq!([a, a2, b].map(|id| sim.cards(&id)), [1, 1, 6]);
}

#[test]
fn a_driver_that_takes_all_cores_that_it_finds_gets_as_many_as_its_teams_limit_allows() {
    let (name, a) = team("a", "none");
    let mut sim = Sim::with_gpus(&[1]).with_teams([(name, Team { limit: "cpu=3".parse().unwrap(), ..a })]);
    let app = sim.try_spec(Demand::Driven(DrivenDemand::default().into()), spec_of("a", 0)).unwrap();
    assert_eq!(sim.app(&app).executors.iter().map(|executor| executor.grant.cores).collect::<Vec<_>>(), [3]);
}

#[test]
fn work_that_is_larger_than_its_scaled_quota_is_refused_while_no_worker_is_lost() {
    let mut sim = Sim::with_gpus(&[4]).with_teams([team("a", "gpu=4"), team("b", "gpu=4")]);
    let refusal = sim.try_spec(Demand::command(gpus("4")), spec_of("a", 0)).unwrap_err().to_string();
    assert!(refusal.contains("team a can count on 2 gpu"), "{refusal}");
}
