//! A team takes its quota back. Once the storm's work has ended, endless borrowers fill the cluster. The owner of the quota
//! must then start in time, with no more victims than it needs even if the leader crashes, and nothing may follow from that.

use allot_core::{Cluster, Presence, ResourceName};
use allot_proto::v1::SubmitRequest;

use crate::flood;
use crate::machine::GPUS;
use crate::teams::team;
use crate::users::{self, FOR_EVER};
use crate::world::{Verdict, World};

const OWNER: &str = "owner";
/// An array's time to make way, the slowest victim, and the messages around them.
const BOUND: u64 = 6000;
/// Longer than any minimum run time here, after which a cycle would go on.
const WATCH: u64 = 2500;

#[derive(Default, Clone, Copy)]
pub(crate) enum Phase {
    #[default]
    NotYet,
    Filling,
    /// Since when the owner has waited with every worker connected.
    Claiming {
        since: u64,
        crashes: bool,
    },
    Watching {
        until: u64,
    },
    Done,
}

#[derive(Default)]
pub(crate) struct Reclaim {
    pub(crate) phase: Phase,
    /// How many victims there may have been by now, in all.
    most_victims: u64,
    /// How many GPUs the owner asks for.
    needed: u64,
}

impl Reclaim {
    pub(crate) fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::NotYet | Phase::Done)
    }
}

fn is_full(cluster: &Cluster) -> bool {
    cluster.totals().resources.get(&ResourceName::gpu()).is_some_and(|(gpus, _)| gpus.used == gpus.total)
}

fn has_lost_worker(cluster: &Cluster) -> bool {
    cluster.workers("").any(|(_, worker)| worker.presence() == Presence::Lost)
}

fn endless(mut request: SubmitRequest) -> SubmitRequest {
    match &mut request.job {
        Some(job) => (job.stages[0].command, job.stages[0].max_running) = (users::command(FOR_EVER), Some(GPUS)),
        None => request.command = users::command(FOR_EVER),
    }
    SubmitRequest { preemptible: true, ..request }
}

impl World {
    /// There are more borrowers than GPUs, in two teams, so that some wait and could preempt the others.
    pub(crate) fn begin_reclaim(&mut self) {
        self.users.set_team(self.now, team("owners", &format!("gpu={GPUS}"), &[OWNER]));
        for number in 0..=GPUS as usize * self.machines.len() {
            let user = format!("borrower{number}");
            self.users.set_team(self.now, team(["guests", "visitors"][number % 2], "gpu=0", &[&user]));
            let request = if self.rng.u32(..4) == 0 {
                flood::array(user.clone(), &user, "1")
            } else {
                flood::command(user.clone(), &user, "1")
            };
            self.users.submit(self.now, endless(request));
        }
        self.reclaim = Reclaim { phase: Phase::Filling, most_victims: self.judge.preemptions.count, needed: 0 };
    }

    fn submit_owners_work(&mut self) {
        let (gpus, gang_size) = [(1, 0), (GPUS, 0), (1, GPUS)][self.rng.usize(..3)];
        self.users.submit(
            self.now,
            endless(SubmitRequest { gang_size, ..flood::command(OWNER.into(), OWNER, &gpus.to_string()) }),
        );
        self.reclaim.needed = u64::from(gpus * gang_size.max(1));
        self.reclaim.most_victims += self.reclaim.needed;
        self.reclaim.phase = Phase::Claiming { since: self.now, crashes: self.rng.bool() };
    }

    pub(crate) fn watch_reclaim(&mut self) -> Verdict {
        if !self.reclaim.is_under_way() {
            return Ok(());
        }
        let (now, victims) = (self.now, self.judge.preemptions.count);
        // A claim ends with any of its workers, and one that is slow to find the new leader is lost.
        if matches!(self.reclaim.phase, Phase::Claiming { .. }) && self.cluster().is_some_and(has_lost_worker) {
            self.reclaim.most_victims = victims + self.reclaim.needed;
        }
        if victims > self.reclaim.most_victims {
            return Err(match self.reclaim.phase {
                Phase::Claiming { .. } => "there are more victims than the owner of the quota needs".into(),
                _ => "preemption goes round in a circle".into(),
            });
        }
        let Some(cluster) =
            self.cluster().filter(|it| it.workers("").all(|(_, worker)| worker.presence() == Presence::Connected))
        else {
            if let Phase::Claiming { since, .. } = &mut self.reclaim.phase {
                *since = now;
            }
            return Ok(());
        };
        let owners_work = self.users.id_of(OWNER).and_then(|id| cluster.application(id.number()));
        let has_stored_claim = owners_work.is_some_and(|app| cluster.stored_claim(&app.id).is_some());
        match (self.reclaim.phase, owners_work) {
            (Phase::Filling, _) if is_full(cluster) && self.users.are_answered() => self.submit_owners_work(),
            (Phase::Claiming { .. }, Some(app)) if app.started_at.is_some() => {
                (self.reclaim.phase, self.reclaim.most_victims) = (Phase::Watching { until: now + WATCH }, victims);
            }
            (Phase::Claiming { since, .. }, Some(app)) if now > since + BOUND => {
                return Err(format!(
                    "{} is within its quota, and has waited for over {BOUND} ms: {}",
                    app.id,
                    cluster.explainer().explain(app)
                ));
            }
            (Phase::Claiming { crashes: true, .. }, _) if has_stored_claim && now.is_multiple_of(30) => {
                self.count("failovers during a preemption");
                self.crash_master(self.judge.leader.expect("it has a cluster"), now);
                self.reclaim.phase = Phase::Claiming { since: now, crashes: false };
            }
            (Phase::Watching { until }, _) if now > until => {
                self.count("quotas reclaimed");
                self.users.kill_all(now);
                self.reclaim.phase = Phase::Done;
            }
            _ => {}
        }
        Ok(())
    }
}
