//! The queue as every user may see it.

use std::collections::BTreeSet;

use allot_core::{Amount, Application, QueuePlace, Request, Workload};
use allot_proto::v1;

use crate::auth::caller::Caller;
use crate::state::State;

/// So many fit one message, whatever their names are.
const MOST_LISTED: u32 = 5000;
const REQUEST_CHARS: usize = 100;

/// Its devices and its cores, such as `2 gpu, 8 cpu`. Constraints are left out, since their text is the user's own.
fn each(request: &Request) -> String {
    let amounts = request.resources.iter().filter(|(_, amount)| **amount != Amount::Whole(0));
    let mut parts: Vec<_> = amounts.map(|(name, amount)| format!("{amount} {name}")).collect();
    if parts.is_empty() || request.cores > 1 {
        parts.push(format!("{} cpu", request.cores));
    }
    if request.memory.0 > 0 {
        parts.push(request.memory.to_string());
    }
    allot_proto::words::shortened(&parts.join(", "), REQUEST_CHARS)
}

pub(crate) fn request(app: &Application) -> String {
    match &app.workload {
        Workload::Gang(gang) if gang.size == 1 => each(&gang.request),
        Workload::Gang(gang) => format!("{} x {}", gang.size, each(&gang.request)),
        Workload::Job(run) => match run.job.stages() {
            [only] if only.gang_size == 0 => format!("{}/task", each(&only.profile.task_request())),
            [_] => "1 stage".into(),
            stages => format!("{} stages", stages.len()),
        },
        Workload::Driven(_) => format!("{}/executor", each(&app.spec.demand.request())),
    }
}

/// `ids` are those that are wanted, if any is named, and `is_wanted` is asked of each.
pub(crate) fn list(
    state: &State,
    caller: &Caller,
    ids: &[String],
    is_wanted: impl Fn(&Application) -> bool,
    limit: u32,
) -> v1::ListQueueResponse {
    let named: BTreeSet<_> = ids.iter().filter_map(|id| state.find(id).ok()).map(|app| &app.id).collect();
    let explainer = state.cluster.explainer();
    let mut places =
        explainer.queue().filter(|place| (ids.is_empty() || named.contains(&place.app.id)) && is_wanted(place.app));
    let entry = |QueuePlace { app, estimated_start }| v1::QueueEntry {
        id: app.id.to_string(),
        name: caller.sees(&app.spec.user).then(|| state.submission(app).display_name()),
        user: app.spec.user.to_string(),
        state: v1::ApplicationState::from(app.state).into(),
        priority: app.spec.priority,
        request: request(app),
        reason: explainer.brief_reason(app),
        submitted_unix_ms: app.submitted_at.0,
        started_unix_ms: app.running_since().map(|time| time.0),
        time_limit_ms: app.spec.time_limit.map_or(0, |limit| limit.as_millis() as u64),
        deadline_unix_ms: app.deadline().map(|time| time.0),
        estimated_start_unix_ms: estimated_start.map(|time| time.0),
        held: app.held_by.is_some(),
        preparing: app.preparing().is_some(),
        team: state.team_of(&app.spec.user),
        preemptible: app.spec.is_preemptible,
        idle_ms: explainer.idle_time(app).map(|time| time.as_millis() as u64),
    };
    let limit = if limit == 0 { MOST_LISTED } else { limit.min(MOST_LISTED) };
    let entries = places.by_ref().take(limit as usize).map(entry).collect();
    v1::ListQueueResponse { entries, omitted: places.count() as u64, unix_ms: crate::clock::wall().0 }
}
