//! What a gang is doing.

use std::collections::BTreeSet;

use super::Explanation;
use crate::application::{AppState, Application, Executor, ExecutorState, Exit};
use crate::cluster::{Cluster, breach};
use crate::resources::Request;
use crate::text::{counted, first_few};
use crate::workers::Presence;

const SHOWN: usize = 3;

fn cause(members: &[Executor]) -> Option<String> {
    Some(match breach(members)? {
        (rank, Exit::Cancelled) => format!("rank {rank} could not start on {}", members[rank].worker),
        (rank, Exit::NotStarted(reason) | Exit::Failed(reason) | Exit::Lost(reason)) => {
            format!("rank {rank}: {reason}")
        }
        (rank, exit) => format!("rank {rank} {exit} on {}", members[rank].worker),
    })
}

impl Cluster {
    pub(super) fn explain_gang(&self, app: &Application, request: &Request, size: u32) -> Explanation {
        let members = app.attempts().next_back().unwrap_or_default();
        let mut why: Explanation = match (app.state, cause(members)) {
            (AppState::Waiting, cause) => {
                let mut why = self.why_not_now(app, request, size);
                why.details.extend(cause.map(|cause| format!("all are to start again, because {cause}")));
                return why;
            }
            (AppState::Killed, _) => return "killed".to_owned().into(),
            (AppState::Finished, _) => return format!("{} exited with status 0", counted(size, "member")).into(),
            (AppState::Failed, cause) => return cause.unwrap_or_default().into(),
            (_, Some(cause)) => format!("stopping the others, because {cause}").into(),
            (_, None) => {
                let live = || members.iter().filter(|member| member.is_live());
                let workers = first_few(live().map(|it| &it.worker).collect::<BTreeSet<_>>(), SHOWN, ", ");
                format!("running with {} of {} on {workers}", live().count(), counted(size, "member")).into()
            }
        };
        let is_troubled = |(_, member): &(usize, &Executor)| {
            member.state == ExecutorState::Stopping
                || (member.is_live() && self.fleet.availability(&member.worker).presence != Presence::Connected)
        };
        let troubled = members.iter().enumerate().filter(is_troubled).take(SHOWN);
        why.details.extend(troubled.map(|(rank, member)| format!("rank {rank}: {}", self.progress(app, member))));
        let earlier = app.attempts().nth_back(1).and_then(cause);
        why.details.extend(earlier.map(|it| format!("this is attempt {}; before, {it}", app.attempts().count())));
        why
    }
}
