//! What a job is doing, and why more of its tasks do not run.

use super::{Explainer, Explanation, held, killed, note_on_kill};
use crate::app::{AppState, Application};
use crate::attempt::Exit;
use crate::pauses::{Pause, PauseCause};
use crate::placement::Members;
use crate::text::counted;
use crate::workers::Presence;
use crate::workload::{JobView, StageState, TaskCounts};

const STAGES_SHOWN: usize = 4;
const EXECUTORS_SHOWN: usize = 3;

fn tally(counts: TaskCounts, rest: &str) -> String {
    let others = counts.total.saturating_sub(counts.finished + counts.failed + counts.killed + counts.running);
    let parts = [(counts.failed, "failed"), (counts.killed, "killed"), (counts.running, "running"), (others, rest)];
    let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    format!("{} of {} finished{}", counts.finished, counted(counts.total, "task"), parts.collect::<String>())
}

impl Explainer<'_> {
    pub(super) fn explain_job(self, app: &Application, view: JobView<'_>) -> Explanation {
        let JobView { job, progress, .. } = view;
        let counts = app.task_counts(None);
        let halt = if app.killed_by.is_some() {
            format!("{}: ", killed(app))
        } else if view.is_halted() {
            format!("stopped after {}: ", counted(counts.failed, "failure"))
        } else {
            String::new()
        };
        let is_one_gang = counts.total == 1 && view.is_gang(0);
        match &app.exit {
            Some(Exit::Failed(reason)) if counts.finished + counts.failed == 0 || is_one_gang => {
                return reason.clone().into();
            }
            Some(Exit::Failed(reason)) if counts.total > 1 => {
                return format!("{reason} ({})", tally(counts, "unfinished")).into();
            }
            Some(_) => {
                let needed_kill = app.executors.iter().any(|it| it.needed_kill)
                    || progress.failures.iter().any(|it| it.last.needed_kill);
                return format!("{halt}{}{}", tally(counts, "unfinished"), note_on_kill(needed_kill)).into();
            }
            None => {}
        }
        let states = progress.states(job);
        let mut waits = view
            .active_stages(&states)
            .into_iter()
            .filter_map(|stage| Some((stage, self.why_not_more(app, view, stage)?)));
        let mut explanation = Explanation::from(format!("{halt}{}", tally(counts, "waiting")));
        if app.state == AppState::Waiting
            && let Some((stage, why)) = waits.next()
        {
            let name = &job.stages()[stage].name;
            let summary = if name.is_empty() { why.summary } else { format!("{} (stage {name})", why.summary) };
            explanation = Explanation { summary, details: why.details };
        }
        for (stage, why) in waits.take(STAGES_SHOWN) {
            let subject = if view.is_gang(stage) { "" } else { "more tasks are " };
            explanation.details.push(job.stages()[stage].about(format!("{subject}{}", why.summary)));
            explanation.details.extend(why.details.iter().map(|line| format!("  {line}")));
        }
        let blocked = (0..states.len()).filter(|stage| states[*stage] == StageState::Blocked && halt.is_empty());
        for stage in blocked.take(STAGES_SHOWN) {
            let earlier = job.before(stage).iter().filter(|earlier| states[**earlier] != StageState::Finished);
            let names: Vec<_> =
                earlier.take(STAGES_SHOWN).map(|earlier| job.stages()[*earlier].name.as_str()).collect();
            explanation
                .details
                .push(job.stages()[stage].about(format!("waiting for {} to finish", names.join(" and "))));
        }
        explanation.details.extend(self.notable_executors(view));
        explanation
    }

    /// A line for each of the first few that are closing, making way, stopping or out of touch.
    fn notable_executors(self, view: JobView<'_>) -> Vec<String> {
        let (mut closing, mut leaving, mut troubled) = (Vec::new(), Vec::new(), Vec::new());
        for (index, assignment) in &view.progress.assignments {
            let executor = view.app.executor(*index);
            let worker = &executor.worker;
            if assignment.closing && closing.len() < EXECUTORS_SHOWN {
                closing.push(format!("executor {index}: starts no more tasks, and is finishing those that run"));
            }
            if leaving.len() < EXECUTORS_SHOWN
                && view.app.cx.entitlement.must_leave(*index, executor)
                && let Some(other) = self.view.turns.claims.waiting_for(&view.app.executor_id(*index)).next().or(self
                    .view
                    .turns
                    .reserved_for(worker)
                    .map(|(other, _)| other))
            {
                leaving.push(format!("executor {index}: makes way on {worker} for {other}, as its tasks end"));
            }
            if troubled.len() < EXECUTORS_SHOWN
                && !(executor.is_wanted() && self.workers().presence(worker) == Presence::Connected)
            {
                troubled.push(format!("executor {index}: {}", self.progress(executor)));
            }
        }
        [closing, leaving, troubled].concat()
    }

    /// Why some tasks of an active stage have no slot, if that is so.
    fn why_not_more(self, app: &Application, view: JobView<'_>, stage: usize) -> Option<Explanation> {
        let (limits, ours) = (&view.job.stages()[stage], &view.progress.stages[stage]);
        if view.is_gang(stage) {
            let gang = ours.gang.as_ref().and_then(|gang| self.view.apps.get(gang.app.number()));
            let Some(gang) = gang else {
                return Some(held(app).into());
            };
            let why = self.explain(gang);
            return Some(Explanation { summary: format!("{}, as the gang {}", why.summary, gang.id), ..why });
        } else if view.app.is_held {
            return None;
        }
        let retries: u64 =
            ours.returned.iter().filter(|(it, _)| !it.avoid.is_empty()).map(|(_, tasks)| tasks.len()).sum();
        let unended = limits.tasks.len().saturating_sub(ours.finished + ours.failed.len() + ours.killed.len());
        let (rest, slots) = (unended.saturating_sub(view.awaited_surplus(stage)), view.slots(stage));
        if rest <= slots && retries == 0 {
            return None;
        }
        let (request, headroom) = (&limits.profile.smallest_executor(), view.headroom(stage));
        let members = Members { request, size: 1 };
        let under = |cap: Option<u32>, what| {
            format!("waiting under the limit of {} at a time", counted(cap.unwrap_or(0), what)).into()
        };
        let are_retries_next = retries > 0 && (rest - retries <= slots || view.keeps_last_executor_for_retry(stage));
        let mut why: Explanation = if are_retries_next {
            match ours.not_before.values().min().filter(|_| ours.retries().next().is_none()) {
                Some(until) => self.why_backing_off(*until).into(),
                None => "waiting for room to retry tasks somewhere other than where they failed".to_owned().into(),
            }
        } else if headroom.slots == 0 {
            under(limits.max_running, "task")
        } else if headroom.executors == 0 {
            under(limits.max_executors, "executor")
        } else if headroom.cores < request.cores.into() {
            under(limits.max_cores, "core")
        } else if self.has_room_only_in(&view.closed(stage), members) {
            let cannot_start = |pause: Pause<'_>| matches!(pause.cause, PauseCause::CannotStart(_));
            let can = if view.pauses(stage).list(self.view.now.awake).any(cannot_start) {
                "can start"
            } else {
                "does not fail"
            };
            format!("waiting for a worker on which the command {can}").into()
        } else {
            self.why_not_now(app, members)
        };
        why.details.extend(self.pause_lines(view.pauses(stage)));
        Some(why)
    }
}
