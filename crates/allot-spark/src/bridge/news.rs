//! What the driver is told about each response from the master. Nothing here reads a clock or a socket.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{Exit, Explanation};
use allot_proto::v1::{Cause, Dismissal, DriveResponse, Executor, ExecutorState};

use super::messages::{Placed, ToDriver};

/// An executor exits with these when it cannot make its folders, or has lost touch with the driver or been replaced.
const NOT_THE_TASKS_FAULT: [i32; 3] = [53, 56, 58];

#[derive(Default)]
pub(super) struct News {
    pub(super) app_id: String,
    /// The executors that the driver has not been told are lost, with whether they were told to leave.
    live: BTreeMap<u32, bool>,
    /// The latest shuffle service of each worker.
    services: BTreeMap<String, u32>,
    /// The first executor that the master has not reported.
    next: u32,
    pub(super) ready: BTreeSet<u32>,
    /// Those that the driver has asked to be stopped.
    pub(super) unwanted: BTreeSet<u32>,
    pub(super) out_of_touch: Vec<u32>,
    /// The reason that was last given for each profile that waits.
    waits: BTreeMap<u32, String>,
    warned: BTreeSet<String>,
    /// Executors that exited before they came up, with their workers. Only their own logs say why.
    pub(super) stillborn: Vec<(u32, String)>,
}

impl News {
    pub(super) fn new(app_id: String) -> Self {
        Self { app_id, ..Self::default() }
    }

    pub(super) fn is_settled(&self, index: u32) -> bool {
        index < self.next && !self.live.contains_key(&index)
    }

    pub(super) fn has_executors(&self) -> bool {
        self.live.keys().any(|index| self.ready.contains(index))
    }

    pub(super) fn live(&self) -> impl Iterator<Item = u32> {
        self.live.keys().copied()
    }

    /// For an executor whose connection has closed, when the master does not say why.
    pub(super) fn write_off(&mut self, executor: u32, counts: bool) -> ToDriver {
        self.live.remove(&executor);
        self.ready.remove(&executor);
        let cause = if counts { "its processes have not ended" } else { "its worker has not said why" };
        ToDriver::Lost {
            executor,
            status: None,
            counts,
            text: format!("executor {executor} disconnected, and {cause}"),
        }
    }

    fn loss(&mut self, executor: &Executor, told: &mut Vec<ToDriver>) {
        let (index, worker) = (executor.index, &executor.worker_id);
        let was_ready = self.ready.remove(&index);
        self.unwanted.remove(&index);
        let exit = Exit::from(executor.exit.clone().unwrap_or_default());
        let status = match exit {
            Exit::Code(code) => Some(code),
            Exit::Signal(signal) => Some(128 + signal),
            _ => None,
        };
        let (status, how) = match executor.dismissal() {
            _ if executor.cause() == Cause::Preempted => (None, "it was preempted".into()),
            Dismissal::Unspecified => (status, exit.to_string()),
            Dismissal::Unwanted => (None, "stopped on request".into()),
            Dismissal::WorkerLost => (None, "its worker was lost".into()),
            Dismissal::Drain => (None, "its worker is draining".into()),
        };
        let hint = status.map(|_| format!("; see `allot logs {} --executor {index}`", self.app_id));
        let subject = if executor.is_service() { "the shuffle service".into() } else { format!("executor {index}") };
        let text = format!("{subject} on {worker}: {how}{}", hint.unwrap_or_default());
        // Spark says nothing of an executor that it never knew.
        if !was_ready && executor.dismissal() == Dismissal::Unspecified && self.warned.insert(format!("{worker} {how}"))
        {
            told.push(ToDriver::Warning { text: text.clone() });
            self.stillborn.extend(status.map(|_| (index, worker.clone())));
        }
        if executor.is_service() {
            return told.push(ToDriver::ServiceLost { executor: index, text });
        }
        let counts = status.is_some_and(|status| !NOT_THE_TASKS_FAULT.contains(&status));
        told.push(ToDriver::Lost { executor: index, status, counts, text });
    }

    fn executor(&mut self, executor: &Executor, placed: &mut Vec<Placed>, told: &mut Vec<ToDriver>) {
        let (index, worker) = (executor.index, &executor.worker_id);
        if self.is_settled(index) {
            return;
        }
        let is_new = index >= self.next;
        self.next = self.next.max(index.saturating_add(1));
        if matches!(executor.state(), ExecutorState::Stopping | ExecutorState::Ended) {
            self.live.remove(&index);
            return self.loss(executor, told);
        }
        if is_new && executor.is_service() {
            self.services.insert(worker.clone(), index);
        } else if is_new {
            placed.push(Placed { executor: index, service: self.services.get(worker).copied() });
            told.push(ToDriver::Note { text: format!("executor {index} is starting on {worker}") });
        }
        let is_leaving = self.live.entry(index).or_default();
        if executor.dismissal() == Dismissal::Drain && !std::mem::replace(is_leaving, true) {
            if executor.is_service() {
                return told.push(ToDriver::ServiceLeave { executor: index });
            }
            let text = match executor.cause() {
                Cause::Preempted => format!(
                    "executor {index} on {worker} is preempted, so it gets no more tasks; see `allot show {}`",
                    self.app_id
                ),
                _ => format!("{worker} is draining, so executor {index} finishes its tasks and is replaced"),
            };
            told.push(ToDriver::Leave { executor: index, text });
        }
    }

    pub(super) fn take_in(&mut self, response: &DriveResponse) -> Vec<ToDriver> {
        let (mut placed, mut told) = (Vec::new(), Vec::new());
        for executor in response.executors.iter() {
            self.executor(executor, &mut placed, &mut told);
        }
        if !placed.is_empty() {
            told.insert(0, ToDriver::Placed { executors: placed });
        }
        self.out_of_touch.clone_from(&response.out_of_touch);
        let warnings = response.warnings.iter().filter(|warning| self.warned.insert((*warning).clone()));
        told.extend(warnings.map(|warning| ToDriver::Warning { text: warning.clone() }));
        // While executors are tried and fail, a wait comes and goes without being news.
        if !self.ready.is_empty() {
            self.waits.retain(|profile, _| response.waits.iter().any(|wait| wait.profile_id == *profile));
        }
        for wait in &response.waits {
            let (profile, reason) = (wait.profile_id, Explanation::from(wait.reason.clone().unwrap_or_default()));
            if wait.is_hopeless {
                told.push(ToDriver::Hopeless { profile, together: wait.together, text: reason.to_string() });
            }
            if self.waits.get(&profile) != Some(&reason.summary) {
                let subject = match () {
                    () if wait.is_hopeless => format!("profile {profile} cannot have executors:"),
                    () if self.live.is_empty() => format!("{} is", self.app_id),
                    () => "more executors are".into(),
                };
                told.push(ToDriver::Warning { text: format!("{subject} {reason}") });
            }
            self.waits.insert(profile, reason.summary);
        }
        told
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(exit: Exit, dismissal: Dismissal) -> bool {
        let (state, exit, dismissal) = (ExecutorState::Ended.into(), Some(exit.into()), dismissal.into());
        let response = DriveResponse {
            executors: vec![Executor { state, exit, dismissal, ..Default::default() }],
            ..Default::default()
        };
        let mut news = News::new("app-0".into());
        let Some(ToDriver::Lost { counts, .. }) = news.take_in(&response).pop() else { panic!("it was not lost") };
        assert_eq!(news.take_in(&response), [], "it is told once");
        counts
    }

    #[test]
    fn only_an_executors_own_death_counts_against_its_tasks() {
        assert!(counts(Exit::Code(52), Dismissal::Unspecified) && counts(Exit::Signal(9), Dismissal::Unspecified));
        for exit in [Exit::Code(53), Exit::Code(56), Exit::Code(58), Exit::Lost("x".into()), Exit::Failed("x".into())] {
            assert!(!counts(exit, Dismissal::Unspecified));
        }
        for dismissal in [Dismissal::Unwanted, Dismissal::WorkerLost, Dismissal::Drain] {
            assert!(!counts(Exit::Signal(15), dismissal));
        }
    }
}
