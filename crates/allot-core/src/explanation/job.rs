//! What a job is doing, and why more of its tasks do not run.

use super::Explanation;
use crate::application::{AppState, Application, Exit};
use crate::cluster::Cluster;
use crate::job::{Job, Progress, StageState, TaskCounts};
use crate::text::counted;
use crate::workers::Presence;

const STAGES_SHOWN: usize = 4;
const WORKERS_SHOWN: usize = 3;

fn tally(counts: TaskCounts, rest: &str) -> String {
    let others = counts.total.saturating_sub(counts.finished + counts.failed + counts.running);
    let parts = [(counts.failed, "failed"), (counts.running, "running"), (others, rest)];
    let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    format!("{} of {} finished{}", counts.finished, counted(counts.total, "task"), parts.collect::<String>())
}

impl Cluster {
    pub(super) fn explain_job(&self, app: &Application, job: &Job, progress: &Progress) -> Explanation {
        let counts = progress.counts(job, None);
        let halt = match () {
            () if app.kill_requested => "killed: ".into(),
            () if progress.has_failed_enough(job) => format!("stopped after {}: ", counted(counts.failed, "failure")),
            () => String::new(),
        };
        match &app.exit {
            Some(Exit::Failed(reason)) if counts.finished + counts.failed == 0 => return reason.clone().into(),
            Some(Exit::Failed(reason)) if counts.total > 1 => {
                return format!("{reason} ({})", tally(counts, "unfinished")).into();
            }
            Some(_) => return format!("{halt}{}", tally(counts, "unfinished")).into(),
            None => {}
        }
        let states = progress.states(job);
        let active = (0..states.len()).filter(|stage| states[*stage] == StageState::Active && halt.is_empty());
        let mut waits = active.filter_map(|stage| Some((stage, self.why_not_more(app, job, progress, stage)?)));
        let mut explanation = Explanation::from(format!("{halt}{}", tally(counts, "waiting")));
        if app.state == AppState::Waiting
            && let Some((stage, why)) = waits.next()
        {
            let name = &job.stages()[stage].name;
            let summary = if name.is_empty() { why.summary } else { format!("{} (stage {name})", why.summary) };
            explanation = Explanation { summary, details: why.details };
        }
        for (stage, why) in waits.take(STAGES_SHOWN) {
            explanation.details.push(job.stages()[stage].about(format!("more tasks are {}", why.summary)));
            explanation.details.extend(why.details.iter().map(|line| format!("  {line}")));
        }
        let blocked = (0..states.len()).filter(|stage| states[*stage] == StageState::Blocked && halt.is_empty());
        explanation.details.extend(blocked.take(STAGES_SHOWN).map(|stage| {
            let earlier = job.before(stage).iter().filter(|earlier| states[**earlier] != StageState::Finished);
            let names: Vec<_> =
                earlier.take(STAGES_SHOWN).map(|earlier| job.stages()[*earlier].name.as_str()).collect();
            job.stages()[stage].about(format!("waiting for {} to finish", names.join(" and ")))
        }));
        let closing = progress.assignments.iter().filter(|(_, it)| it.closing).take(WORKERS_SHOWN);
        explanation.details.extend(
            closing
                .map(|(index, _)| format!("executor {index}: starts no more tasks, and is finishing those that run")),
        );
        let leaving = progress.assignments.keys().map(|index| (index, &app.executors[*index as usize].worker));
        let leaving = leaving.filter(|(_, worker)| self.must_leave(app, worker)).filter_map(|(index, worker)| {
            Some(format!("executor {index}: makes way on {worker} for {}, as its tasks end", self.held_for(worker)?.0))
        });
        explanation.details.extend(leaving.take(WORKERS_SHOWN));
        let executors = progress.assignments.keys().map(|index| (index, &app.executors[*index as usize]));
        let troubled = executors
            .filter(|(_, it)| !it.is_wanted() || self.fleet.availability(&it.worker).presence != Presence::Connected);
        explanation.details.extend(
            troubled.take(WORKERS_SHOWN).map(|(index, it)| format!("executor {index}: {}", self.progress(app, it))),
        );
        explanation
    }

    /// Why some tasks of an active stage have no slot, if that is so.
    fn why_not_more(&self, app: &Application, job: &Job, progress: &Progress, stage: usize) -> Option<Explanation> {
        let (limits, ours) = (&job.stages()[stage], &progress.stages[stage]);
        let held = (progress.assignments.iter().filter(|(_, it)| it.stage == stage))
            .map(|(index, it)| (&app.executors[*index as usize], it))
            .filter(|(executor, _)| self.fleet.availability(&executor.worker).presence != Presence::Lost);
        let (slots, executors, cores) = held.fold((0, 0, 0), |(slots, executors, cores), (executor, it)| {
            (slots + u64::from(it.slots), executors + 1, cores + u64::from(executor.grant.cores))
        });
        let retries: u64 = ours.choosy().map(|(_, tasks)| tasks.len()).sum();
        let rest = limits.tasks.len().saturating_sub(ours.finished + ours.failed.len());
        if rest <= slots && retries == 0 {
            return None;
        }
        let request = limits.profile.smallest_executor();
        let reached = |cap: Option<u32>, held: u64, what: &str| {
            let cap = cap.filter(|cap| held >= (*cap).into())?;
            Some(format!("waiting under the limit of {} at a time", counted(cap, what)).into())
        };
        let mut explanation: Explanation = (reached(limits.max_running, slots, "task"))
            .or_else(|| reached(limits.max_executors, executors, "executor"))
            .or_else(|| reached(limits.max_cores, cores + u64::from(request.cores) - 1, "core"))
            .unwrap_or_else(|| self.why_not_now(app, &request, 1));
        if retries > 0 && rest - retries <= slots {
            explanation = "waiting to be retried somewhere other than where they failed".to_owned().into();
        }
        let paused = ours.strikes.iter().take(WORKERS_SHOWN);
        let paused =
            paused.map(|(worker, strikes)| format!("{worker} is tried again after a pause: {}", strikes.reason));
        if ours
            .strikes
            .keys()
            .any(|worker| self.fleet.get(worker).is_some() && self.fleet.availability(worker).free.fits(&request))
        {
            explanation = "waiting for a worker on which the command can start".to_owned().into();
        }
        explanation.details.extend(paused);
        Some(explanation)
    }
}
