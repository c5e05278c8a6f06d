//! What happens to the work in each row of the table.

use std::fs;
use std::time::Duration;

use allot_proto::v1::OnWorkerLost;
use rustix::process::Signal;
use serde_json::json;

use super::machines::{self, SHORT_TIMEOUT};
use super::scenario::{Kind, Options, Scenario};
use crate::sandbox::wait_for;
use crate::shutdown;

fn soon_lost(on_worker_lost: OnWorkerLost) -> Options {
    Options { master_properties: SHORT_TIMEOUT.into(), on_worker_lost, ..Options::default() }
}

fn loss_with(kind: Kind, options: Options) -> Scenario {
    let mut scenario = Scenario::running(kind, options);
    machines::lose(&scenario.cluster, &mut scenario.first);
    scenario
}

fn wait_for_second_copy(scenario: &Scenario) {
    wait_for("a second copy", || scenario.outcome().had_second_copy.then_some(()));
}

pub(super) fn loss(kind: Kind) -> Scenario {
    loss_with(kind, soon_lost(OnWorkerLost::Unspecified))
}

pub(super) fn loss_under_rerun(kind: Kind) -> Scenario {
    loss_with(kind, soon_lost(OnWorkerLost::Rerun))
}

pub(super) fn loss_under_fail(kind: Kind) -> Scenario {
    loss_with(kind, soon_lost(OnWorkerLost::Fail))
}

pub(super) fn loss_and_return(kind: Kind) -> Scenario {
    let mut scenario = loss(kind);
    if kind == Kind::Driven {
        wait_for_second_copy(&scenario);
    }
    scenario.first = machines::start(&scenario.cluster, "first", 2);
    scenario
}

pub(super) fn loss_and_master_restart(kind: Kind) -> Scenario {
    let mut scenario = loss_with(kind, soon_lost(OnWorkerLost::Wait));
    scenario.cluster.master.stop(Signal::KILL);
    scenario.cluster.start_master();
    scenario.cluster.wait_for_worker(&scenario.first.id, "state", json!("lost"));
    scenario
}

pub(super) fn loss_and_kill(kind: Kind) -> Scenario {
    let scenario = loss_with(kind, soon_lost(OnWorkerLost::Wait));
    scenario.cluster.allot(&["kill", &scenario.id]).ok();
    scenario
}

fn power_cut(kind: Kind, options: Options) -> Scenario {
    let mut scenario = Scenario::running(kind, options);
    machines::cut_power(&scenario.cluster, "first", &mut scenario.first);
    scenario
}

fn power_cut_and_loss(kind: Kind) -> Scenario {
    let scenario = power_cut(kind, soon_lost(OnWorkerLost::Wait));
    scenario.cluster.wait_for_worker(&scenario.first.id, "state", json!("lost"));
    scenario
}

pub(super) fn loss_and_requeue(kind: Kind) -> Scenario {
    let scenario = power_cut_and_loss(kind);
    scenario.cluster.allot(&["requeue", &scenario.id]).ok();
    scenario
}

pub(super) fn loss_and_forget(kind: Kind) -> Scenario {
    let scenario = power_cut_and_loss(kind);
    scenario.cluster.allot(&["forget", "first"]).ok();
    scenario
}

pub(super) fn loss_and_fence(kind: Kind) -> Scenario {
    let master_properties = format!("{SHORT_TIMEOUT}\nspark.allot.master.fenceScript /bin/true");
    power_cut(kind, Options { master_properties, ..soon_lost(OnWorkerLost::Wait) })
}

/// Even work that asks to be run again after a loss, since it is known to be running still.
pub(super) fn clean_stop(kind: Kind) -> Scenario {
    let mut scenario = Scenario::running(kind, soon_lost(OnWorkerLost::Rerun));
    scenario.first.process.stop(Signal::TERM).ok();
    scenario.cluster.wait_for_worker(&scenario.first.id, "state", json!("lost"));
    scenario
}

pub(super) fn shutdown(kind: Kind) -> Scenario {
    let mut scenario = Scenario::running(kind, Options::default());
    shutdown::set_system_state(&scenario.cluster.sandbox, "stopping");
    scenario.first.process.stop(Signal::TERM).ok();
    scenario
}

pub(super) fn reboot(kind: Kind) -> Scenario {
    let mut scenario = power_cut(kind, Options::default());
    let back = machines::boot(&scenario.cluster, "first", 2);
    assert_eq!(back.id, scenario.first.id);
    scenario.first = back;
    scenario
}

pub(super) fn start_without(kind: Kind, folders: &[&str]) -> Scenario {
    let scenario = Scenario::idle(kind, Options::default());
    for folder in folders {
        fs::remove_dir(scenario.cluster.sandbox.path(folder)).unwrap();
    }
    let scenario = scenario.submit();
    wait_for("the start to fail", || (scenario.executors()[0]["state"] == "ended").then_some(()));
    scenario.free_the_spare()
}

/// The worker lacks the work's directory. So does a gang's other worker, or rank 2 would start and make it an attempt.
pub(super) fn bad_worker(kind: Kind) -> Scenario {
    start_without(kind, if kind == Kind::Gang { &["first/data", "partner/data"] } else { &["first/data"] })
}

/// The worker can start no executor at all.
pub(super) fn launch_handed_back(kind: Kind) -> Scenario {
    start_without(kind, &["first/live"])
}

pub(super) fn kill(kind: Kind) -> Scenario {
    let scenario = Scenario::running(kind, Options { retries: 1, ..Options::default() });
    scenario.cluster.allot(&["kill", &scenario.id]).ok();
    scenario
}

/// The first attempt is slow to stop, and ends only after later work has run.
pub(super) fn requeue(kind: Kind) -> Scenario {
    let scenario = Scenario::running(kind, Options { ignores_term: true, ..Options::default() });
    scenario.cluster.allot(&["requeue", &scenario.id]).ok();
    scenario.cluster.allot(&["run", "true"]).ok();
    if kind == Kind::Driven {
        wait_for_second_copy(&scenario);
    }
    scenario.end_first_attempt();
    scenario
}

/// With one retry, which reaches the limit too.
pub(super) fn time_limit(kind: Kind) -> Scenario {
    let options = Options {
        master_properties: "spark.deploy.maxExecutorRetries 2".into(),
        time_limit: Some(Duration::from_secs(1)),
        retries: 1,
        ..Options::default()
    };
    Scenario::idle(kind, options).submit().free_the_spare()
}
