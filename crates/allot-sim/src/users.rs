//! People who submit, change and kill work, and drain and forget workers. Each asks until an answer arrives, and their requests
//! too can be late, lost and repeated.

use std::collections::BTreeMap;

use allot_core::{AppId, Event, Presence, User, WorkerId};
use allot_master::simulation::Leader;
use allot_proto::v1::change_request::Action;
use allot_proto::v1::{self, SubmitRequest};
use fastrand::Rng;

use crate::changes::any_change;
use crate::teams::{any_team, dissolving};
use crate::world::{STORM, Verdict, World};

/// The program of a driven application's executors.
pub(crate) const FOR_EVER: &str = "serve";
/// One that takes a while and succeeds, except on a bad machine.
pub(crate) const STEADY: &str = "train";
/// That of a gang's members.
pub(crate) const IN_A_GANG: &str = "meet";

#[derive(Debug, Clone)]
enum Request {
    Submit(Box<SubmitRequest>),
    /// The application that was last acknowledged.
    Kill,
    KillAll,
    /// The same application as for `Kill`.
    Requeue,
    /// Likewise.
    Change(Action),
    /// Ends every hold.
    ReleaseAll,
    /// A submission that is to follow the one that was last acknowledged, with whether that must finish.
    SubmitAfter(Box<SubmitRequest>, bool),
    /// What the fence script would say of this worker, if its machine is off.
    Fence(usize),
    Drain(usize, bool),
    Forget(usize),
    SetTeam(v1::SetTeamRequest),
}

/// A request that the engine has taken, with what it will answer if its commit goes through.
pub(crate) struct Asked(usize, Option<u64>);

pub(crate) struct Users {
    /// Each with when it is next sent; none once it has been answered.
    requests: Vec<(Option<u64>, Request)>,
    /// By idempotency key.
    acknowledged: BTreeMap<String, AppId>,
    latest: Option<AppId>,
}

/// Commands with the same program have the same environment, and so share a blob in the store.
pub(crate) fn command(program: &str) -> Option<v1::Command> {
    let env = [("PROGRAM".into(), program.into())].into();
    Some(v1::Command { argv: vec![program.into()], env, ..Default::default() })
}

pub(crate) fn blank(idempotency_key: String, user: &str) -> SubmitRequest {
    let owner = Some(v1::Owner { user: user.into(), ..Default::default() });
    SubmitRequest { idempotency_key, owner, wait_for_workers: true, ..Default::default() }
}

fn submission(rng: &mut Rng, number: usize) -> SubmitRequest {
    let gpus =
        |rng: &mut Rng| rng.choice(["0.25", "1/3", "0.5", "30g", "1", "2"]).map(|it| ("gpu".to_owned(), it.to_owned()));
    let request =
        v1::Request { cores: rng.u32(1..=2), resources: gpus(rng).into_iter().collect(), ..Default::default() };
    let mut stage = |index: usize| v1::Stage {
        name: format!("s{index}"),
        command: command("task"),
        size: Some(v1::stage::Size::Count(rng.u32(1..25))),
        profile: Some(v1::ResourceProfile { task_resources: gpus(rng).into_iter().collect(), ..Default::default() }),
        after: index.checked_sub(1).filter(|_| rng.bool()).map(|it| format!("s{it}")).into_iter().collect(),
        retries: rng.u32(..3),
        max_running: rng.bool().then(|| rng.u32(1..8)),
        ..Default::default()
    };
    let mut stages: Vec<_> = (0..=number % 2).map(&mut stage).collect();
    if let [_, second] = &mut stages[..]
        && rng.u32(..3) == 0
    {
        (second.command, second.size, second.gang_size) = (command(IN_A_GANG), Some(v1::stage::Size::Count(1)), 2);
        second.profile =
            Some(v1::ResourceProfile { task_resources: [("gpu".into(), "0.5".into())].into(), ..Default::default() });
    }
    let choice =
        [v1::OnWorkerLost::Unspecified, v1::OnWorkerLost::Rerun, v1::OnWorkerLost::Wait, v1::OnWorkerLost::Fail]
            [rng.usize(..4)];
    let base = SubmitRequest {
        on_worker_lost: choice.into(),
        hold: rng.u32(..20) == 0,
        preemptible: rng.bool(),
        priority: [0, 0, 0, 1, -1][rng.usize(..5)],
        ..blank(number.to_string(), ["ana", "bo", "cy"][rng.usize(..3)])
    };
    match rng.u32(..10) {
        0 => {
            let resources = [("gpu".into(), ["0.5", "1"][rng.usize(..2)].into())].into();
            let request = Some(v1::Request { cores: 1, resources, ..Default::default() });
            SubmitRequest { command: command(IN_A_GANG), request, gang_size: 2, retries: rng.u32(..2), ..base }
        }
        1..5 => SubmitRequest { command: command("run"), request: Some(request), retries: rng.u32(..2), ..base },
        5..9 => SubmitRequest { job: Some(v1::Job { stages, stop_after: None }), ..base },
        _ => {
            let driven = v1::Driven { request: Some(request), count: Some(2), ..Default::default() };
            SubmitRequest { command: command(FOR_EVER), driven: Some(driven), ..base }
        }
    }
}

impl Users {
    pub(crate) fn new(rng: &mut Rng, workers: usize) -> Self {
        let has_teams = rng.bool();
        let request = |number| {
            let request = match rng.u32(..if has_teams { 24 } else { 20 }) {
                0..8 => match Box::new(submission(rng, number)) {
                    request if request.driven.is_none() && rng.u32(..4) == 0 => {
                        Request::SubmitAfter(request, rng.bool())
                    }
                    request => Request::Submit(request),
                },
                20.. => Request::SetTeam(any_team(rng)),
                16..20 => Request::Change(any_change(rng)),
                8 => Request::Kill,
                9 => Request::Drain(rng.usize(..workers), rng.u32(..3) > 0),
                10 | 11 => Request::Requeue,
                12 | 13 => Request::Fence(rng.usize(..workers)),
                _ => Request::Forget(rng.usize(..workers)),
            };
            (Some(rng.u64(..STORM)), request)
        };
        Self { requests: (0..42).map(request).collect(), acknowledged: BTreeMap::new(), latest: None }
    }

    pub(crate) fn submit(&mut self, now: u64, request: SubmitRequest) {
        self.requests.push((Some(now), Request::Submit(Box::new(request))));
    }

    pub(crate) fn set_team(&mut self, now: u64, request: v1::SetTeamRequest) {
        self.requests.push((Some(now), Request::SetTeam(request)));
    }

    /// Nothing that is still unanswered is sent again.
    pub(crate) fn kill_all(&mut self, now: u64) {
        for (due_at, _) in self.requests.iter_mut() {
            *due_at = None;
        }
        self.requests.push((Some(now), Request::KillAll));
    }

    pub(crate) fn has_sent(&self, key: &str) -> bool {
        self.requests.iter().any(|(_, request)| matches!(request, Request::Submit(it) if it.idempotency_key == key))
    }

    pub(crate) fn id_of(&self, key: &str) -> Option<&AppId> {
        self.acknowledged.get(key)
    }

    pub(crate) fn are_answered(&self) -> bool {
        self.requests.iter().all(|(due_at, _)| due_at.is_none())
    }
}

impl World {
    /// After the storm, the operator dissolves the teams, releases what is held, puts back what is drained and forgets what
    /// is scrapped.
    fn tidy_up(&mut self, leader: &Leader) {
        for request in dissolving(leader.cluster()).into_iter().filter(|_| !self.reclaim.is_under_way()) {
            self.users.set_team(self.now, request);
        }
        if leader
            .cluster()
            .applications(0)
            .any(|app| app.held_by.is_some() && !app.state.has_ended() && app.killed_by.is_none())
        {
            self.users.requests.push((Some(self.now), Request::ReleaseAll));
        }
        for (index, machine) in self.machines.iter().enumerate() {
            let request = match leader.cluster().worker(&machine.id) {
                Some(_) if self.workers[index].down_until == u64::MAX => Request::Forget(index),
                Some(worker) if worker.is_draining() => Request::Drain(index, false),
                _ => continue,
            };
            self.users.requests.push((Some(self.now), request));
        }
    }

    fn forget(&mut self, leader: &mut Leader, id: &WorkerId) {
        let cluster = leader.cluster();
        let on_record = cluster.worker(id).into_iter().flat_map(|worker| cluster.executors_on(worker));
        let on_record: Vec<_> = on_record.map(|(executor, _)| executor.clone()).collect();
        if leader.forget(id) {
            self.count("workers forgotten");
            self.judge.drained.remove(id);
            for executor in on_record.iter() {
                self.judge.write_off(executor);
            }
        }
    }

    /// The owner allows a stop of all that is placed, and a second copy of what is on a lost worker.
    fn requeue(&mut self, leader: &mut Leader) {
        let cluster = leader.cluster();
        let Some(app) = self.users.latest.as_ref().and_then(|id| cluster.application(id.number())) else { return };
        for (index, executor) in (0..).zip(&app.executors).filter(|(_, executor)| executor.is_live()) {
            self.judge.excuse(app.id.as_str(), index);
            if cluster.worker(&executor.worker).is_some_and(|worker| worker.presence() == Presence::Lost) {
                self.judge.allow_second_copy(app.id.as_str(), index);
            }
        }
        leader.apply(Event::Requeue(app.id.clone()));
        self.count("requeues");
    }

    /// Whether the master that is taking its step is the one that leads, and not one that has been replaced.
    fn is_leaders_step(&self) -> bool {
        self.judge.leader.is_some_and(|master| self.masters[master].leader.is_none())
    }

    /// The script turns a lost worker's machine off.
    fn fence(&mut self, leader: &mut Leader, worker: usize) {
        let (cluster, id) = (leader.cluster(), self.machines[worker].id.clone());
        let is_leading = self.is_leaders_step();
        if let Some(lost) =
            cluster.worker(&id).filter(|it| is_leading && self.now < STORM && it.presence() == Presence::Lost)
        {
            for (executor, _) in cluster.executors_on(lost) {
                self.judge.note_loss(executor.app.as_str(), executor.index);
            }
            self.reboot(worker, self.now + 500);
            leader.apply(Event::Fenced(id));
            self.count("workers fenced");
        }
    }

    /// Gives the engine the requests that are due.
    pub(crate) fn ask(&mut self, leader: &mut Leader) -> Vec<Asked> {
        if self.now > STORM && self.users.are_answered() {
            self.tidy_up(leader);
        }
        let mut asked = Vec::new();
        for index in 0..self.users.requests.len() {
            if self.users.requests[index].0.is_none_or(|due_at| self.now < due_at) {
                continue;
            }
            self.users.requests[index].0 = Some(self.now + self.rng.u64(..500));
            if let Request::SubmitAfter(mut request, needs_success) = self.users.requests[index].1.clone() {
                let earlier = if needs_success { &mut request.after } else { &mut request.after_any };
                earlier.extend(self.users.latest.iter().map(AppId::to_string));
                self.users.requests[index].1 = Request::Submit(request);
            }
            let request = self.users.requests[index].1.clone();
            self.trace(format_args!("a user asks: {request:?}"));
            let mut number = None;
            match request {
                Request::Submit(request) => match leader.submit(*request) {
                    // It may not know the work that this follows. With its lease over it gives no answer, so the user asks again.
                    Err(_) if !self.is_leaders_step() => continue,
                    accepted => number = Some(accepted.expect("the request is valid")),
                },
                Request::Kill => {
                    if let Some(app) = &self.users.latest {
                        self.judge.killed.insert(app.to_string());
                        leader.apply(Event::Kill { app: app.clone(), by: User::default() });
                    }
                }
                Request::KillAll => {
                    for app in leader.cluster().applications(0).map(|app| app.id.clone()).collect::<Vec<_>>() {
                        self.judge.killed.insert(app.to_string());
                        leader.apply(Event::Kill { app, by: User::default() });
                    }
                }
                Request::Requeue => self.requeue(leader),
                Request::Change(action) => {
                    number = self.users.latest.clone().and_then(|app| self.change(leader, &app, action))
                }
                Request::ReleaseAll => {
                    for app in leader.cluster().applications(0).map(|app| app.id.clone()).collect::<Vec<_>>() {
                        self.change(leader, &app, Action::Release(true));
                    }
                }
                Request::SubmitAfter(..) => unreachable!("it has become a plain submission"),
                Request::SetTeam(request) => leader.set_team(request).expect("the team is valid"),
                Request::Fence(worker) => self.fence(leader, worker),
                Request::Drain(worker, is_draining) => {
                    self.judge.drained.remove(&self.machines[worker].id);
                    leader.apply(Event::Draining(self.machines[worker].id.clone(), is_draining));
                }
                Request::Forget(worker) => self.forget(leader, &self.machines[worker].id.clone()),
            }
            asked.push(Asked(index, number));
        }
        asked
    }

    /// The commit has gone through. One answer in five is lost on its way.
    pub(crate) fn answer(&mut self, master: usize, asked: Vec<Asked>) -> Verdict {
        let cluster = self.masters[master].leader.as_ref().expect("it has just committed").cluster();
        for Asked(index, number) in asked {
            let (due_at, request) = &mut self.users.requests[index];
            *due_at = due_at.filter(|_| self.rng.u32(..5) == 0);
            match (request, number.and_then(|number| cluster.application(number))) {
                (Request::Submit(request), Some(app)) => {
                    let earlier = self.users.acknowledged.insert(request.idempotency_key.clone(), app.id.clone());
                    if let Some(earlier) = earlier.filter(|it| it.as_str() != app.id.as_str()) {
                        return Err(format!("one submission became both {earlier} and {}", app.id));
                    }
                    self.judge.acknowledge(&app.id);
                    self.users.latest = Some(app.id.clone());
                    if let Some(earlier) = request.after.iter().chain(&request.after_any).next() {
                        let earlier = earlier.parse().expect("it is an id");
                        self.judge.changes.note_dependency(&app.id, earlier, !request.after.is_empty());
                    }
                }
                (Request::Change(_), Some(app)) if self.judge.leader == Some(master) => {
                    self.judge.changes.note_acknowledged(app)
                }
                (Request::Drain(worker, _), _) if self.judge.leader == Some(master) => {
                    let id = &self.machines[*worker].id;
                    self.judge.drained.extend(cluster.worker(id).map(|it| (id.clone(), it.is_draining())));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
