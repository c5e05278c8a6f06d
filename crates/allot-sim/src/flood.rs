//! Bounded waiting. Once the storm's work has ended, one user keeps the cluster full with an endless array and a stream
//! of small commands. Something large is then submitted, and must start in time.

use allot_core::{AppState, Presence, Share};
use allot_proto::v1::{self, SubmitRequest};

use crate::machine::GPUS;
use crate::users::{self, IN_A_GANG};
use crate::world::{Verdict, World};

const FLOODER: &str = "ana";
const LATECOMER: &str = "latecomer";
const HEAD_START: u64 = 1000;
const STREAM_EVERY: u64 = 150;
const MOST_WAITING: usize = 4;
/// The longest task, and the messages around it.
const ROUND: u64 = 2500;
/// The flooder's buckets may each have their turn first, and an array may just have been granted its next tasks.
const ROUNDS: u64 = 5;

#[derive(Default)]
pub(crate) enum Flood {
    #[default]
    NotYet,
    /// When the latecomer comes or came, and when the stream's next command does.
    Pressing(u64, u64),
    Gone,
}

pub(crate) fn command(key: String, user: &str, gpus: &str) -> SubmitRequest {
    let request = v1::Request { cores: 1, resources: [("gpu".into(), gpus.into())].into(), ..Default::default() };
    SubmitRequest { command: users::command("run"), request: Some(request), ..users::blank(key, user) }
}

pub(crate) fn array(key: String, user: &str, gpus: &str) -> SubmitRequest {
    let task_resources = [("gpu".into(), gpus.into())].into();
    let stage = v1::Stage {
        command: users::command("task"),
        size: Some(v1::stage::Size::Count(1_000_000)),
        profile: Some(v1::ResourceProfile { task_resources, ..Default::default() }),
        ..Default::default()
    };
    SubmitRequest { job: Some(v1::Job { stages: vec![stage], stop_after: None }), ..users::blank(key, user) }
}

impl World {
    pub(crate) fn begin_flood(&mut self) {
        self.users.submit(self.now, array("sweep".into(), FLOODER, ["0.5", "1"][self.rng.usize(..2)]));
        self.flood = Flood::Pressing(self.now + HEAD_START, self.now);
    }

    fn latecomer(&mut self) -> SubmitRequest {
        let (key, user) = (LATECOMER.to_owned(), if self.rng.bool() { FLOODER } else { "bo" });
        match self.rng.u32(..3) {
            0 => command(key, user, &GPUS.to_string()),
            1 => array(key, user, &GPUS.to_string()),
            _ => SubmitRequest { gang_size: GPUS, command: users::command(IN_A_GANG), ..command(key, user, "1") },
        }
    }

    pub(crate) fn press(&mut self) -> Verdict {
        let Flood::Pressing(late_at, next_at) = self.flood else { return Ok(()) };
        if self.now < next_at {
            return Ok(());
        }
        // A write that was doomed in the storm may strike only now, and no reservation outlives its master.
        let is_steady = |it: &&allot_core::Cluster| it.workers("").all(|it| it.1.presence() == Presence::Connected);
        let Some(cluster) = self.cluster().filter(is_steady) else {
            self.flood = Flood::Pressing(late_at.max(self.now), self.now);
            return Ok(());
        };
        let sharing = &self.settings.policy.sharing;
        let of_flooder =
            cluster.applications(0).filter(|app| &*app.spec.user == FLOODER).flat_map(|app| &app.executors);
        let held: u64 =
            of_flooder.filter(|it| it.is_wanted()).flat_map(|it| it.grant.devices()).map(|it| it.2.units()).sum();
        if sharing.max_devices.is_some_and(|cap| held > u64::from(cap) * Share::WHOLE.units()) {
            return Err(format!("{FLOODER} holds more than the cap"));
        }
        let (has_room, bound) = (
            cluster.count(AppState::Waiting) < MOST_WAITING,
            2 * sharing.reserve_after.as_millis() as u64 + ROUNDS * ROUND,
        );
        match self.users.id_of(LATECOMER).map(|id| cluster.application(id.number())) {
            Some(app) if app.is_none_or(|app| app.started_at.is_some()) => {
                self.count("latecomers served");
                self.users.kill_all(self.now);
                self.flood = Flood::Gone;
                return Ok(());
            }
            Some(Some(app)) if self.now > late_at + bound => {
                return Err(format!("{} has waited for over {bound} ms: {}", app.id, cluster.explainer().explain(app)));
            }
            None if self.now >= late_at && !self.users.has_sent(LATECOMER) => {
                let latecomer = self.latecomer();
                self.users.submit(self.now, latecomer);
            }
            _ => {}
        }
        if has_room {
            let gpus = ["0.5", "1"][self.rng.usize(..2)];
            self.users.submit(self.now, command(format!("stream {}", self.now), FLOODER, gpus));
        }
        self.flood = Flood::Pressing(late_at, self.now + STREAM_EVERY);
        Ok(())
    }
}
