//! What a command or a gang is doing.

use std::collections::BTreeSet;

use super::seconds;
use super::{Explainer, Explanation, killed, note_on_kill};
use crate::Restart;
use crate::app::{AppState, Application};
use crate::attempt::{Cause, Executor, ExecutorState, Exit};
use crate::ids::WorkerId;
use crate::placement::Members;
use crate::text::{counted, first_few};
use crate::workers::{Presence, Worker};
use crate::workload::{AppView, Blocked, Gang, Need, deciding_rank};

const SHOWN: usize = 3;

/// Why an attempt is over or is being stopped, if that is so.
fn what_ended(members: &[Executor]) -> Option<String> {
    let rank = deciding_rank(members)?;
    let (member, subject) = (&members[rank], if members.len() == 1 { "it".into() } else { format!("rank {rank}") });
    let (worker, exit) = (&member.worker, member.exit_or_loss());
    Some(match member.cause? {
        Cause::Requeued => "it was requeued".into(),
        Cause::Preempted => "it was preempted".into(),
        Cause::Killed => "it was killed".into(),
        Cause::Superseded => format!("{subject} was given up on {worker}, which was lost"),
        Cause::Lost => format!("{subject} was lost on {worker}: {exit}"),
        Cause::HandedBack => format!("{subject} could not start on {worker}"),
        Cause::FailedToStart => format!("{subject} could not start on {worker}: {exit}"),
        Cause::Exited | Cause::TimeLimit | Cause::Unhealthy | Cause::Released | Cause::Drained => match exit {
            Exit::Failed(reason) | Exit::Unhealthy(reason) => format!("{subject} failed on {worker}: {reason}"),
            exit => format!("{subject} {exit} on {worker}"),
        },
    })
}

/// Only a server starts again after this.
fn success(members: &[Executor]) -> Option<String> {
    members.iter().all(Executor::has_succeeded).then(|| format!("it exited with status 0 on {}", members[0].worker))
}

impl Explainer<'_> {
    pub(super) fn explain_gang(self, app: &Application, gang: &Gang, view: AppView<'_>) -> Explanation {
        let members = gang.attempts(&app.executors).next_back().unwrap_or_default();
        match &app.exit {
            Some(exit) => result(app, gang, members, exit),
            None if app.state == AppState::Waiting => self.why_gang_waits(app, gang, view),
            None => self.what_gang_does(app, gang, members),
        }
    }

    fn why_gang_waits(self, app: &Application, gang: &Gang, view: AppView<'_>) -> Explanation {
        let (closed, members) = (gang.closed(view), Members { request: &gang.request, size: gang.size });
        let mut why: Explanation = match app.need {
            Need::Blocked(Blocked::BackingOff { until }) if app.spec.restart == Restart::Always => {
                let pause = seconds(until.saturating_sub(self.view.now.awake));
                format!("waiting {pause} before it starts again, because it ended soon after its start").into()
            }
            Need::Blocked(Blocked::BackingOff { until }) => self.why_backing_off(until).into(),
            _ if self.has_room_only_in(&closed, members) => {
                let id = &app.id;
                format!("waiting for room on another worker, because this work has failed where there is room; once the cause is fixed, `allot requeue {id}` tries there again").into()
            }
            _ if gang
                .attempt
                .avoid
                .choices()
                .iter()
                .map(|failed| closed.union(failed))
                .any(|it| self.has_room_only_in(&it, members) && gang.waits_to_avoid(view, &it)) =>
            {
                "waiting to be retried somewhere other than where it failed".to_owned().into()
            }
            _ => self.why_not_now(app, members),
        };
        why.details.extend(self.pause_lines(view.cx.pauses.of(&gang.work_key(&app.spec))));
        why.details.extend(self.expected_back(gang, view));
        if let Some(last) = gang.attempts(&app.executors).next_back() {
            let cause = what_ended(last)
                .or_else(|| success(last))
                .unwrap_or_else(|| format!("it was lost on {}", last[0].worker));
            let subject = if gang.size == 1 { "it is" } else { "all are" };
            why.details.push(format!("{subject} to start again, because {cause}"));
        }
        why
    }

    /// Why work that could not start somewhere has not failed yet, where the reason is a worker that is away.
    fn expected_back(self, gang: &Gang, view: AppView<'_>) -> Option<String> {
        let tried = &gang.attempt.failed_starts.0;
        if tried.is_empty() {
            return None;
        }
        let is_expected = |(id, worker): &(&WorkerId, &Worker)| {
            worker.presence != Presence::Connected
                && worker.is_expected_back(view.cx.now.wall)
                && !tried.contains_key(*id)
        };
        let names = first_few(self.workers().starting_at("").filter(is_expected).map(|(id, _)| id), SHOWN, ", ");
        (!names.is_empty()).then(|| format!("it is yet to be tried on {names}, which may return"))
    }

    fn what_gang_does(self, app: &Application, gang: &Gang, members: &[Executor]) -> Explanation {
        let earlier = gang
            .attempts(&app.executors)
            .nth_back(1)
            .and_then(|members| what_ended(members).or_else(|| success(members)));
        let earlier = earlier.map(|cause| format!("this is attempt {}; before, {cause}", gang.attempt.number()));
        if let [only] = members {
            return Explanation { summary: self.progress(only), details: earlier.into_iter().collect() };
        }
        let live = || members.iter().filter(|member| member.is_live());
        let preparing: Vec<_> = live().filter(|member| member.preparing().is_some()).collect();
        let mut why = Explanation::from(match what_ended(members) {
            Some(cause)
                if app.killed_by.is_some()
                    || members.iter().any(|it| matches!(it.cause, Some(Cause::Requeued | Cause::Preempted))) =>
            {
                format!("stopping all members, because {cause}")
            }
            Some(cause) => format!("stopping the others, because {cause}"),
            None if !preparing.is_empty() => self.progress(preparing[0]),
            None => {
                let workers = first_few(live().map(|member| &member.worker).collect::<BTreeSet<_>>(), SHOWN, ", ");
                format!("running with {} of {} on {workers}", live().count(), counted(gang.size, "member"))
            }
        });
        let is_troubled = |(_, member): &(usize, &Executor)| {
            member.state == ExecutorState::Stopping
                || (member.is_live() && self.workers().presence(&member.worker) != Presence::Connected)
        };
        let troubled = members.iter().enumerate().filter(is_troubled).take(SHOWN);
        why.details.extend(troubled.map(|(rank, member)| format!("rank {rank}: {}", self.progress(member))));
        why.details.extend(earlier);
        why
    }
}

fn result(app: &Application, gang: &Gang, members: &[Executor], exit: &Exit) -> Explanation {
    let deciding = deciding_rank(members).filter(|_| gang.size > 1);
    let summary = match (app.state, deciding, exit) {
        (AppState::Killed, _, _) if gang.size > 1 => killed(app),
        (AppState::Killed, _, _) if !gang.is_placed && gang.attempt.starts > 0 => {
            format!("{} while it waited to start again", killed(app))
        }
        (AppState::Killed, _, exit) => format!("{}: {exit}", killed(app)),
        (AppState::Finished, _, _) if gang.size > 1 => format!("{} exited with status 0", counted(gang.size, "member")),
        (_, None, exit) => exit.to_string(),
        (_, Some(rank), Exit::NotStarted(reason) | Exit::Failed(reason) | Exit::Lost(reason)) => {
            format!("rank {rank}: {reason}")
        }
        (_, Some(rank), exit) => format!("rank {rank} {exit} on {}", members[rank].worker),
    };
    let others = &gang.attempt.failed_starts.0;
    let others = (matches!(exit, Exit::NotStarted(_)) && !others.is_empty())
        .then(|| format!("before that, it could not start on {}", first_few(others.keys(), SHOWN, ", ")));
    let needed_kill = gang.is_placed && members.iter().any(|member| member.needed_kill);
    Explanation { summary: summary + note_on_kill(needed_kill), details: others.into_iter().collect() }
}
