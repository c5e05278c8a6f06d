//! Applications and executors on the wire.

use allot_core::{AppState, Cause, Executor, ExecutorId, ExecutorState, Exit, Explanation, OnWorkerLost, RetryOn};

use crate::v1::exit::Kind;
use crate::{Invalid, v1};

impl From<Exit> for v1::Exit {
    fn from(exit: Exit) -> Self {
        let (never_started, unhealthy) = (matches!(exit, Exit::NotStarted(_)), matches!(exit, Exit::Unhealthy(_)));
        let kind = match exit {
            Exit::Code(code) => Kind::Code(code),
            Exit::Signal(signal) => Kind::Signal(signal),
            Exit::TimedOut(limit) => Kind::TimedOutMs(limit.as_millis() as u64),
            Exit::Cancelled => Kind::Cancelled(true),
            Exit::NotStarted(reason) | Exit::Failed(reason) | Exit::Unhealthy(reason) => Kind::Failure(reason),
            Exit::Lost(reason) => Kind::Lost(reason),
        };
        Self { kind: Some(kind), never_started, unhealthy }
    }
}

/// An ending of a kind that this release does not know is still an ending.
impl From<v1::Exit> for Exit {
    fn from(exit: v1::Exit) -> Self {
        match exit.kind {
            Some(Kind::Code(code)) => Self::Code(code),
            Some(Kind::Signal(signal)) => Self::Signal(signal),
            Some(Kind::TimedOutMs(limit)) => Self::TimedOut(std::time::Duration::from_millis(limit)),
            Some(Kind::Cancelled(_)) => Self::Cancelled,
            Some(Kind::Failure(reason)) if exit.never_started => Self::NotStarted(reason),
            Some(Kind::Failure(reason)) if exit.unhealthy => Self::Unhealthy(reason),
            Some(Kind::Failure(reason)) => Self::Failed(reason),
            Some(Kind::Lost(reason)) => Self::Lost(reason),
            None => Self::Failed("ended in a way that this version does not know".into()),
        }
    }
}

impl From<AppState> for v1::ApplicationState {
    fn from(state: AppState) -> Self {
        match state {
            AppState::Waiting => Self::Waiting,
            AppState::Running => Self::Running,
            AppState::Finished => Self::Finished,
            AppState::Failed => Self::Failed,
            AppState::Killed => Self::Killed,
        }
    }
}

impl v1::Application {
    /// The stages of its job. Other kinds of work have none.
    pub fn stages(&self) -> &[v1::StageStatus] {
        self.job.as_ref().map_or(&[], |job| &job.stages)
    }
}

impl v1::ApplicationState {
    /// The word that users see, such as `waiting`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("APPLICATION_STATE_").to_lowercase()
    }
}

impl v1::Role {
    /// The word that users see, such as `viewer`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("ROLE_").to_lowercase()
    }
}

impl From<OnWorkerLost> for v1::OnWorkerLost {
    fn from(choice: OnWorkerLost) -> Self {
        match choice {
            OnWorkerLost::Rerun => Self::Rerun,
            OnWorkerLost::Wait => Self::Wait,
            OnWorkerLost::Fail => Self::Fail,
        }
    }
}

/// The default is left unspecified.
impl From<RetryOn> for v1::RetryOn {
    fn from(choice: RetryOn) -> Self {
        match choice {
            RetryOn::AnyFailure => Self::Unspecified,
            RetryOn::TimeLimit => Self::TimeLimit,
        }
    }
}

impl From<v1::RetryOn> for RetryOn {
    fn from(choice: v1::RetryOn) -> Self {
        match choice {
            v1::RetryOn::Unspecified | v1::RetryOn::AnyFailure => Self::AnyFailure,
            v1::RetryOn::TimeLimit => Self::TimeLimit,
        }
    }
}

impl From<v1::OnWorkerLost> for OnWorkerLost {
    fn from(choice: v1::OnWorkerLost) -> Self {
        match choice {
            v1::OnWorkerLost::Rerun => Self::Rerun,
            v1::OnWorkerLost::Unspecified | v1::OnWorkerLost::Wait => Self::Wait,
            v1::OnWorkerLost::Fail => Self::Fail,
        }
    }
}

impl From<Option<Cause>> for v1::Cause {
    fn from(cause: Option<Cause>) -> Self {
        match cause {
            None => Self::Unspecified,
            Some(Cause::Exited) => Self::Exited,
            Some(Cause::FailedToStart) => Self::FailedToStart,
            Some(Cause::HandedBack) => Self::HandedBack,
            Some(Cause::TimeLimit) => Self::TimeLimit,
            Some(Cause::Unhealthy) => Self::Unhealthy,
            Some(Cause::Lost) => Self::Lost,
            Some(Cause::Superseded) => Self::Superseded,
            Some(Cause::Requeued) => Self::Requeued,
            Some(Cause::Preempted) => Self::Preempted,
            Some(Cause::Killed) => Self::Killed,
            Some(Cause::Released) => Self::Released,
            Some(Cause::Drained) => Self::Drained,
        }
    }
}

impl v1::Cause {
    /// The word that users see, such as `time_limit`. None for work that is meant to go on.
    pub fn word(self) -> Option<String> {
        (self != Self::Unspecified).then(|| self.as_str_name().trim_start_matches("CAUSE_").to_lowercase())
    }
}

fn dismissal(executor: &Executor) -> v1::Dismissal {
    match executor.cause {
        None | Some(Cause::Exited | Cause::FailedToStart | Cause::HandedBack | Cause::TimeLimit | Cause::Unhealthy) => {
            v1::Dismissal::Unspecified
        }
        Some(Cause::Lost) if matches!(executor.exit(), Some(Exit::Lost(_))) => v1::Dismissal::Unspecified,
        Some(Cause::Lost | Cause::Superseded) => v1::Dismissal::WorkerLost,
        Some(Cause::Requeued | Cause::Killed | Cause::Released) => v1::Dismissal::Unwanted,
        Some(Cause::Preempted) if !executor.is_wanted() => v1::Dismissal::Unwanted,
        Some(Cause::Drained | Cause::Preempted) => v1::Dismissal::Drain,
    }
}

impl From<(u32, &Executor)> for v1::Executor {
    fn from((index, executor): (u32, &Executor)) -> Self {
        let (state, exit) = match &executor.state {
            ExecutorState::Launching => (v1::ExecutorState::Launching, None),
            ExecutorState::Running if executor.preparing().is_some() => (v1::ExecutorState::Launching, None),
            ExecutorState::Running => (v1::ExecutorState::Running, None),
            ExecutorState::Stopping => (v1::ExecutorState::Stopping, None),
            ExecutorState::Ended(exit) => (v1::ExecutorState::Ended, Some(exit.clone().into())),
        };
        let grant = Some((&executor.grant).into());
        Self {
            index,
            worker_id: executor.worker.to_string(),
            grant,
            state: state.into(),
            exit,
            output_bytes: executor.output_bytes,
            profile_id: executor.profile,
            ports: Vec::new(),
            placed_unix_ms: executor.placed_at.0,
            ended_unix_ms: executor.ended_at.map(|time| time.0),
            given_back_ms: executor.given_back_ms.iter().map(|(name, ms)| (name.to_string(), *ms)).collect(),
            dismissal: dismissal(executor).into(),
            cause: v1::Cause::from(executor.cause).into(),
            used: executor.used.as_deref().map(|used| (*used).into()),
        }
    }
}

impl TryFrom<&v1::ExecutorName> for ExecutorId {
    type Error = Invalid;

    fn try_from(name: &v1::ExecutorName) -> Result<Self, Invalid> {
        Ok(Self { app: name.app_id.parse()?, index: name.index })
    }
}

impl From<Explanation> for v1::Explanation {
    fn from(Explanation { summary, details }: Explanation) -> Self {
        Self { summary, details }
    }
}

impl From<v1::Explanation> for Explanation {
    fn from(v1::Explanation { summary, details }: v1::Explanation) -> Self {
        Self { summary, details }
    }
}
