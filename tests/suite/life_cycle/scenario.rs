//! One piece of work that is placed on the worker `first`, and what can be seen of it.
//!
//! The worker `spare` is kept busy until then, and has room for the work afterwards. A gang has ranks 0 and 1 on
//! `first` and rank 2 on `partner`.

use std::fs;
use std::time::Duration;

use allot_client::Client;
use allot_proto::v1;
use rustix::process::Signal;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::machines::{self, LOCAL_DISK};
use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{Sandbox, WORKER, is_alive, send, wait_for};
use crate::{driven, shutdown};

/// Notes its start, and whether another copy of its rank is alive at that moment.
const SCRIPT: &str = "[ -e ../../ignore-term ] && trap '' TERM; \
                      rank=${RANK:-0}; exec 9>../../lock.$rank; flock -n 9 || touch ../../second-copy; \
                      echo $ALLOT_ATTEMPT $$ >>../../starts.$rank; exec sleep 1000";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Command,
    Gang,
    Array,
    Driven,
}

#[derive(Default)]
pub(super) struct Options {
    pub(super) master_properties: String,
    pub(super) on_worker_lost: v1::OnWorkerLost,
    pub(super) time_limit: Option<Duration>,
    /// A driver has `spark.deploy.maxExecutorRetries` instead.
    pub(super) retries: u32,
    pub(super) ignores_term: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Outcome {
    pub(super) state: String,
    /// `ALLOT_ATTEMPT` at each start of the command, the task, the executor or rank 0.
    pub(super) starts: Vec<u32>,
    /// Which of those are still running.
    pub(super) alive: Vec<u32>,
    /// Why the first attempt ended. For an array or a driver, it is why the first executor did.
    pub(super) cause: Option<String>,
    /// Whether any process started while an earlier copy of it was running.
    pub(super) had_second_copy: bool,
    /// Whether it is said to wait for the worker, with `allot requeue` as the way out.
    pub(super) is_awaited: bool,
}

struct Start {
    attempt: u32,
    pid: i32,
}

pub(super) struct Scenario {
    kind: Kind,
    options: Options,
    pub(super) id: String,
    /// Keeps the driver connected.
    driver: Option<Runtime>,
    pub(super) first: Worker,
    _others: Vec<Worker>,
    pub(super) cluster: Cluster,
}

impl Scenario {
    /// The work is running on `first`.
    pub(super) fn running(kind: Kind, options: Options) -> Self {
        let scenario = Self::idle(kind, options).submit();
        for rank in 0..scenario.members() {
            wait_for(&format!("rank {rank} to start"), || scenario.starts(rank).pop());
        }
        // A task counts as running only once the master has heard that it is.
        if kind == Kind::Array {
            scenario.cluster.wait_for_tasks(&scenario.id, "running", 1);
        }
        let is_heard_of = |executor: &Value| executor["state"] != "launching";
        wait_for("the master to hear of the start", || scenario.executors().iter().all(is_heard_of).then_some(()));
        scenario.free_the_spare()
    }

    /// Nothing has been submitted yet.
    pub(super) fn idle(kind: Kind, options: Options) -> Self {
        let sandbox = Sandbox::new();
        shutdown::set_system_state(&sandbox, "running");
        if options.ignores_term {
            sandbox.write("ignore-term", "");
        }
        let properties = format!("spark.deploy.recoveryDirectory store\n{}", options.master_properties);
        let cluster = Cluster::within(sandbox, &properties);
        let mut others = vec![machines::start(&cluster, "spare", 3)];
        cluster.detach(&["--gpus", "3"], &until("free-the-spare"));
        let mut command =
            cluster.sandbox.command(WORKER, &cluster.worker_args("first", 2, "spark.allot.worker.killGrace=1h"));
        let process = shutdown::spawn_worker(&cluster.sandbox, &mut command);
        others.extend((kind == Kind::Gang).then(|| machines::start(&cluster, "partner", 1)));
        let first = Worker { id: process.word_after("registered as "), process };
        fs::create_dir(cluster.sandbox.path("first/data")).unwrap();
        Self { kind, options, id: String::new(), driver: None, first, _others: others, cluster }
    }

    pub(super) fn submit(mut self) -> Self {
        self.id = match self.kind {
            Kind::Command => self.run(&[]),
            Kind::Gang => self.run(&["--gang", "3"]),
            Kind::Array => self.run(&["--array", "1-1"]),
            Kind::Driven => self.drive(),
        };
        assert_eq!(self.executors()[0]["worker"], self.first.id);
        self
    }

    fn run(&self, kind: &[&str]) -> String {
        let retries = self.options.retries.to_string();
        let mut options = [kind, &["--gpus", "1", "--chdir", LOCAL_DISK, "--retries", &retries]].concat();
        match self.options.on_worker_lost {
            v1::OnWorkerLost::Unspecified => {}
            v1::OnWorkerLost::Wait => options.push("--on-worker-lost=wait"),
            v1::OnWorkerLost::Rerun => options.push("--on-worker-lost=rerun"),
            v1::OnWorkerLost::Fail => options.push("--on-worker-lost=fail"),
        }
        let limit = self.options.time_limit.map(|limit| format!("--time-limit={}ms", limit.as_millis()));
        options.extend(limit.as_deref());
        self.cluster.detach(&options, SCRIPT)
    }

    fn drive(&mut self) -> String {
        let command = v1::Command {
            argv: ["sh", "-c", SCRIPT].map(String::from).into(),
            directory: LOCAL_DISK.into(),
            env: [("ALLOT_TEST_SANDBOX".into(), self.cluster.sandbox.root.to_str().unwrap().into())].into(),
            time_limit_ms: self.options.time_limit.unwrap_or_default().as_millis() as u64,
            ..Default::default()
        };
        let request = driven::target(0, "1", 1).request;
        let submission = v1::SubmitRequest {
            command: Some(command),
            driven: Some(v1::Driven { request, count: Some(1), ..Default::default() }),
            on_worker_lost: self.options.on_worker_lost.into(),
            ..Default::default()
        };
        let masters = self.cluster.masters(&self.cluster.own_token("admin"));
        self.driver.insert(Runtime::new().unwrap()).block_on(async {
            let client = Client::new(&masters, |_| {});
            let id = client.submit(submission).await.unwrap().id;
            let mut driver = client.drive(&id);
            tokio::spawn(async move { while driver.next().await.is_ok_and(|response| response.exit.is_none()) {} });
            id
        })
    }

    pub(super) fn free_the_spare(self) -> Self {
        self.cluster.sandbox.write("free-the-spare", "");
        self.cluster.allot(&["wait", "0"]).ok();
        self
    }

    fn members(&self) -> usize {
        if self.kind == Kind::Gang { 3 } else { 1 }
    }

    pub(super) fn executors(&self) -> Vec<Value> {
        self.cluster.json(&["show", &self.id])["executors"].as_array().unwrap().clone()
    }

    fn starts(&self, rank: usize) -> Vec<Start> {
        let text = fs::read_to_string(self.cluster.sandbox.path(&format!("starts.{rank}"))).unwrap_or_default();
        let lines = text.lines().map(|line| line.split_once(' ').unwrap());
        lines.map(|(attempt, pid)| Start { attempt: attempt.parse().unwrap(), pid: pid.parse().unwrap() }).collect()
    }

    pub(super) fn attempts(&self, rank: usize) -> Vec<u32> {
        self.starts(rank).iter().map(|start| start.attempt).collect()
    }

    pub(super) fn end_first_attempt(&self) {
        for rank in 0..self.members() {
            send(self.starts(rank)[0].pid, Signal::KILL);
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        let app = self.cluster.json(&["show", &self.id]);
        let first = if matches!(self.kind, Kind::Command | Kind::Gang) { "attempts" } else { "executors" };
        Outcome {
            state: app["state"].as_str().unwrap().into(),
            starts: self.attempts(0),
            alive: self.starts(0).iter().filter(|start| is_alive(start.pid)).map(|start| start.attempt).collect(),
            cause: app[first][0]["cause"].as_str().map(Into::into),
            had_second_copy: self.cluster.sandbox.root.join("second-copy").exists(),
            is_awaited: app["reason"].as_str().unwrap().contains(&format!("`allot requeue {}`", self.id)),
        }
    }

    /// Waits for this outcome, and checks that nothing more follows.
    #[track_caller]
    pub(super) fn assert_comes_to(&self, expected: &Outcome) {
        let mut last = None;
        wait_for(&format!("{expected:?}"), || {
            let seen = (self.outcome(), (1..self.members()).map(|rank| self.attempts(rank)).collect::<Vec<_>>());
            if last.replace(seen.clone()).as_ref() != Some(&seen) {
                eprintln!("{:?}, and the other ranks have started as {:?}", seen.0, seen.1);
            }
            (seen.0 == *expected && seen.1.iter().all(|starts| *starts == expected.starts)).then_some(())
        });
        // By the time that later work has run, the scheduler has placed whatever it was going to place.
        self.cluster.allot(&["run", "true"]).ok();
        assert_eq!(self.outcome(), *expected);
        let executors = self.executors();
        let wanted = executors.iter().filter(|executor| executor["cause"].is_null()).count();
        assert_eq!(wanted, if expected.state == "running" { self.members() } else { 0 }, "{executors:#?}");
    }
}
