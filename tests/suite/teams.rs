//! Teams, preemption, the fair share, the site's time limits, and replay.

mod managing;
mod preempting;
mod replay;
mod site_rules;

use crate::changing::event_script::with_script_and;
use crate::cluster::{Cluster, Worker};

/// Two teams with half of one worker's GPUs each. Ana is in `vision` and Bo in `speech`.
struct Lab {
    cluster: Cluster,
    _worker: Worker,
    ana: String,
    bo: String,
}

impl Lab {
    fn new(gpus: u32) -> Self {
        let cluster = with_script_and("cat >>events", "spark.allot.scheduler.minRunTime 0s");
        let _worker = cluster.worker("w", gpus, "");
        let [ana, bo] = [("ana", "vision"), ("bo", "speech")].map(|(user, team)| {
            cluster.allot(&["team", "set", team, "--quota", &format!("gpu={}", gpus / 2)]).ok();
            cluster.new_token(&[user, "--team", team])
        });
        Self { cluster, _worker, ana, bo }
    }
}
