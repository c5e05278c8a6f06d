//! Executors and their results as they are stored.

use std::time::Duration;

use allot_core::Readiness;
use allot_core::{Cause, Executor, ExecutorState, Exit, Mib, Served, Timestamp, Used};
use allot_proto::store::v1::exit_record::Kind;
use allot_proto::store::v1::{self as stored, ExecutorRecord, ExitRecord, UsedRecord};

use super::attempt::{devices_from_record, devices_to_record};
use super::convert::{Damage, Stored, optional, required};

impl Stored for Exit {
    type Record = ExitRecord;

    fn to_record(&self) -> ExitRecord {
        let kind = match self {
            Self::Code(code) => Kind::Code(*code),
            Self::Signal(signal) => Kind::Signal(*signal),
            Self::TimedOut(limit) => Kind::TimedOutMs(limit.as_millis() as u64),
            Self::Cancelled => Kind::Cancelled(true),
            Self::NotStarted(reason) | Self::Failed(reason) | Self::Unhealthy(reason) => Kind::Failure(reason.clone()),
            Self::Lost(reason) => Kind::Lost(reason.clone()),
        };
        ExitRecord {
            kind: Some(kind),
            never_started: matches!(self, Self::NotStarted(_)),
            unhealthy: matches!(self, Self::Unhealthy(_)),
        }
    }

    fn from_record(record: ExitRecord) -> Result<Self, Damage> {
        Ok(match record.kind.ok_or("an exit has no kind")? {
            Kind::Code(code) => Self::Code(code),
            Kind::Signal(signal) => Self::Signal(signal),
            Kind::TimedOutMs(limit) => Self::TimedOut(Duration::from_millis(limit)),
            Kind::Cancelled(_) => Self::Cancelled,
            Kind::Failure(reason) if record.never_started => Self::NotStarted(reason),
            Kind::Failure(reason) if record.unhealthy => Self::Unhealthy(reason),
            Kind::Failure(reason) => Self::Failed(reason),
            Kind::Lost(reason) => Self::Lost(reason),
        })
    }
}

impl Stored for Used {
    type Record = UsedRecord;

    fn to_record(&self) -> UsedRecord {
        let Self { cpu_ms, peak_memory, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory } = *self;
        let (peak_memory_mib, peak_gpu_memory_mib) = (peak_memory.0, peak_gpu_memory.map(|peak| peak.0));
        UsedRecord { cpu_ms, peak_memory_mib, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory_mib }
    }

    fn from_record(record: UsedRecord) -> Result<Self, Damage> {
        let UsedRecord { cpu_ms, peak_memory_mib, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory_mib } = record;
        let (peak_memory, peak_gpu_memory) = (Mib(peak_memory_mib), peak_gpu_memory_mib.map(Mib));
        Ok(Self { cpu_ms, peak_memory, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory })
    }
}

impl Stored for Executor {
    type Record = ExecutorRecord;

    fn to_record(&self) -> ExecutorRecord {
        let (state, exit) = match &self.state {
            ExecutorState::Launching => (stored::ExecutorState::Launching, None),
            ExecutorState::Running => (stored::ExecutorState::Running, None),
            ExecutorState::Stopping => (stored::ExecutorState::Stopping, None),
            ExecutorState::Ended(exit) => (stored::ExecutorState::Ended, Some(exit.to_record())),
        };
        let cause = match self.cause {
            None => stored::Cause::Unspecified,
            Some(Cause::Exited) => stored::Cause::Exited,
            Some(Cause::FailedToStart) => stored::Cause::FailedToStart,
            Some(Cause::HandedBack) => stored::Cause::HandedBack,
            Some(Cause::TimeLimit) => stored::Cause::TimeLimit,
            Some(Cause::Unhealthy) => stored::Cause::Unhealthy,
            Some(Cause::Lost) => stored::Cause::Lost,
            Some(Cause::Superseded) => stored::Cause::Superseded,
            Some(Cause::Requeued) => stored::Cause::Requeued,
            Some(Cause::Preempted) => stored::Cause::Preempted,
            Some(Cause::Killed) => stored::Cause::Killed,
            Some(Cause::Released) => stored::Cause::Released,
            Some(Cause::Drained) => stored::Cause::Drained,
        };
        ExecutorRecord {
            worker_id: self.worker.to_string(),
            grant: Some(self.grant.to_record()),
            state: state.into(),
            exit,
            output_bytes: self.output_bytes,
            profile_id: self.profile,
            dismissal: stored::Dismissal::Unspecified.into(),
            cause: cause.into(),
            attempt: self.attempt,
            needed_kill: self.needed_kill,
            placed_unix_ms: self.placed_at.0,
            prepared_unix_ms: self.prepared_at.map(|time| time.0),
            ended_unix_ms: self.ended_at.map(|time| time.0),
            given_back_ms: self.given_back_ms.iter().map(|(name, ms)| (name.to_string(), *ms)).collect(),
            given_back_core_ms: self.given_back_core_ms,
            used: self.used.as_deref().map(Stored::to_record),
            has_no_output: self.has_no_output,
            served_stages: self.served.iter().flat_map(|served| &served.stages).copied().collect(),
            served_devices: self.served.as_ref().map(|served| devices_to_record(&served.devices)).unwrap_or_default(),
        }
    }

    fn from_record(record: ExecutorRecord) -> Result<Self, Damage> {
        let state = match record.state.try_into()? {
            stored::ExecutorState::Unspecified => return Err("an executor has no state".into()),
            stored::ExecutorState::Launching => ExecutorState::Launching,
            stored::ExecutorState::Running => ExecutorState::Running,
            stored::ExecutorState::Stopping => ExecutorState::Stopping,
            stored::ExecutorState::Ended => ExecutorState::Ended(required("exit", record.exit)?),
        };
        let served = Served {
            stages: record.served_stages.into_iter().collect(),
            devices: devices_from_record(record.served_devices)?,
        };
        let cause = match record.cause.try_into()? {
            stored::Cause::Unspecified => None,
            stored::Cause::Exited => Some(Cause::Exited),
            stored::Cause::FailedToStart => Some(Cause::FailedToStart),
            stored::Cause::HandedBack => Some(Cause::HandedBack),
            stored::Cause::TimeLimit => Some(Cause::TimeLimit),
            stored::Cause::Unhealthy => Some(Cause::Unhealthy),
            stored::Cause::Lost => Some(Cause::Lost),
            stored::Cause::Superseded => Some(Cause::Superseded),
            stored::Cause::Requeued => Some(Cause::Requeued),
            stored::Cause::Preempted => Some(Cause::Preempted),
            stored::Cause::Killed => Some(Cause::Killed),
            stored::Cause::Released => Some(Cause::Released),
            stored::Cause::Drained => Some(Cause::Drained),
        };
        let given_back_ms = record.given_back_ms.into_iter().map(|(name, ms)| Ok((name.parse()?, ms)));
        Ok(Self {
            worker: record.worker_id.parse()?,
            grant: required("grant", record.grant)?,
            state,
            output_bytes: record.output_bytes,
            profile: record.profile_id,
            cause,
            attempt: record.attempt,
            needed_kill: record.needed_kill,
            placed_at: Timestamp(record.placed_unix_ms),
            prepared_at: record.prepared_unix_ms.map(Timestamp),
            readiness: Readiness::default(),
            ended_at: record.ended_unix_ms.map(Timestamp),
            given_back_ms: given_back_ms.collect::<Result<_, Damage>>()?,
            given_back_core_ms: record.given_back_core_ms,
            used: optional::<Used>(record.used)?.map(Box::new),
            has_no_output: record.has_no_output,
            served: (!served.stages.is_empty()).then(|| served.into()),
        })
    }
}
