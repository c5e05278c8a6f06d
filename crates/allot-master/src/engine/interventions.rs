//! The record of what the scheduler has done to an application. It goes among the changes that users have made, in the
//! same commit as the stop itself.

use allot_core::{AppId, Grounds, Milestone, Preemption, SCHEDULER, TaskSet};
use allot_proto::store::v1::ChangeRecord;
use allot_proto::words;

use super::Engine;
use crate::state::State;
use crate::state::extras::{KILLED, PREEMPTED};

const NUMBERS_CHARS: usize = 100;

/// Such as `app-20260102030405-0003 of ana`.
fn with_user(state: &State, id: &AppId) -> String {
    match state.cluster.application(id.number()).map(|app| &*app.spec.user) {
        None | Some("") => id.to_string(),
        Some(user) => format!("{id} of {user}"),
    }
}

/// None for all of a command or a gang.
fn stopped_parts(preemption: &Preemption) -> Option<String> {
    let parts = [("task", &preemption.tasks), ("executor", &preemption.executors)]
        .into_iter()
        .filter(|(_, numbers)| !numbers.is_empty());
    let parts = parts.map(|(noun, numbers)| {
        let (plural, set) = (if numbers.len() == 1 { "" } else { "s" }, numbers.iter().copied().collect::<TaskSet>());
        format!("{noun}{plural} {}", words::shortened(&set.to_string(), NUMBERS_CHARS))
    });
    parts.reduce(|tasks, executors| format!("{tasks} and {executors}"))
}

pub(super) fn grounds_in_words(grounds: &Grounds) -> String {
    match grounds {
        Grounds::Quota(team) => format!("is within the quota of team {team}"),
        Grounds::Priority => "has a higher priority".into(),
    }
}

impl Engine {
    fn note(&mut self, id: &AppId, action: String, reason: String) {
        let change = ChangeRecord { unix_ms: self.now.wall.0, user: SCHEDULER.into(), action, reason };
        self.state.extras.entry(id.number()).or_default().note_change(change);
    }

    pub(super) fn record_intervention(&mut self, milestone: &Milestone) {
        match milestone {
            Milestone::Preempted(preemption) => {
                let (victim, claimant) =
                    (with_user(&self.state, &preemption.victim), with_user(&self.state, &preemption.claimant));
                let parts = stopped_parts(preemption);
                let action = format!("{PREEMPTED} {} for {claimant}", parts.as_deref().unwrap_or("it"));
                self.note(&preemption.victim, action, format!("that {}", grounds_in_words(&preemption.grounds)));
                let parts = parts.map(|parts| format!("{parts} of ")).unwrap_or_default();
                self.note(
                    &preemption.claimant,
                    format!("made room for it by preempting {parts}{victim}"),
                    String::new(),
                );
            }
            Milestone::IdleTimeout(id, time) => {
                let time = words::duration(time.as_secs() * 1000);
                self.note(
                    id,
                    KILLED.into(),
                    format!("its GPUs were idle for {time} (spark.allot.scheduler.idleTimeout)"),
                );
            }
            _ => {}
        }
    }
}

pub(super) fn log(milestone: &Milestone) {
    match milestone {
        Milestone::Paused { worker, app, reason } => {
            tracing::warn!("worker {worker} is paused for work like {app}: {reason}")
        }
        Milestone::Preempted(it) => {
            tracing::info!("{} is preempted for {}, which {}", it.victim, it.claimant, grounds_in_words(&it.grounds))
        }
        Milestone::Idle(id, time) => tracing::info!("the GPUs of {id} have been idle for {} s", time.as_secs()),
        Milestone::IdleTimeout(id, _) => {
            tracing::info!("{id} is killed, because its GPUs are idle (spark.allot.scheduler.idleTimeout)")
        }
        _ => {}
    }
}
