//! The queue, and what has come of a change to a selection.

use allot_proto::v1;
use serde::Serialize;

use super::unless_empty;

#[derive(Serialize)]
pub struct QueueEntry {
    id: String,
    name: Option<String>,
    user: Option<String>,
    state: String,
    team: Option<String>,
    priority: i32,
    preemptible: bool,
    idle_ms: Option<u64>,
    request: String,
    reason: String,
    held: bool,
    submitted_unix_ms: u64,
    started_unix_ms: Option<u64>,
    time_limit_ms: Option<u64>,
    deadline_unix_ms: Option<u64>,
    estimated_start_unix_ms: Option<u64>,
}

impl From<&v1::QueueEntry> for QueueEntry {
    fn from(entry: &v1::QueueEntry) -> Self {
        Self {
            id: entry.id.clone(),
            name: entry.name.clone(),
            user: unless_empty(&entry.user),
            state: entry.state().word(),
            team: unless_empty(&entry.team),
            priority: entry.priority,
            preemptible: entry.preemptible,
            idle_ms: entry.idle_ms,
            request: entry.request.clone(),
            reason: entry.reason.clone(),
            held: entry.held,
            submitted_unix_ms: entry.submitted_unix_ms,
            started_unix_ms: entry.started_unix_ms,
            time_limit_ms: (entry.time_limit_ms > 0).then_some(entry.time_limit_ms),
            deadline_unix_ms: entry.deadline_unix_ms,
            estimated_start_unix_ms: entry.estimated_start_unix_ms,
        }
    }
}

#[derive(Serialize)]
pub struct Changed {
    changed: u64,
    /// Those of the first hundred.
    ids: Vec<String>,
    refused: u64,
    refusals: Vec<Refusal>,
}

#[derive(Serialize)]
struct Refusal {
    app: String,
    reason: String,
}

impl From<&v1::ChangeResponse> for Changed {
    fn from(response: &v1::ChangeResponse) -> Self {
        let refusal = |it: &v1::ChangeRefusal| Refusal { app: it.app.clone(), reason: it.reason.clone() };
        Self {
            changed: response.changed,
            ids: response.applications.iter().map(|app| app.id.clone()).collect(),
            refused: response.refused,
            refusals: response.refusals.iter().map(refusal).collect(),
        }
    }
}
