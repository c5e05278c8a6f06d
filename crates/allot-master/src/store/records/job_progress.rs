//! The state of a job's tasks as it is stored.

use std::ops::RangeInclusive;
use std::time::Duration;

use allot_core::{Assignment, Attempt, Failure, Order, Progress, StageGang, StageProgress, TaskFailure, TaskSet};
use allot_proto::store::v1::order_record::Kind;
use allot_proto::store::v1::{
    AssignmentRecord, AttemptRecord, FailureRecord, OrderRecord, ProgressRecord, StageRecord, TaskFailureRecord,
};

use super::convert::{Damage, Stored, list, required};
use crate::state::extras::Extras;

fn batch_to_record(attempt: &Attempt, tasks: &TaskSet) -> AttemptRecord {
    AttemptRecord { tasks: tasks.to_string(), ..attempt.to_record() }
}

fn batch_from_record(record: AttemptRecord) -> Result<(Attempt, TaskSet), Damage> {
    let tasks = record.tasks.parse()?;
    Ok((Attempt::from_record(record)?, tasks))
}

impl Stored for Order {
    type Record = OrderRecord;

    fn to_record(&self) -> OrderRecord {
        let kind = match self {
            Self::Begin(stage) => Kind::Begin(*stage as u32),
            Self::Keep(slots) => Kind::Keep(*slots),
            Self::Run(tasks, attempt) => Kind::Run(batch_to_record(attempt, tasks)),
            Self::Recall(tasks) => Kind::Recall(tasks.to_string()),
            Self::Kill(tasks) => Kind::Kill(tasks.to_string()),
            Self::Preempt(tasks) => Kind::Preempt(tasks.to_string()),
        };
        OrderRecord { kind: Some(kind) }
    }

    fn from_record(record: OrderRecord) -> Result<Self, Damage> {
        Ok(match record.kind.ok_or("an order has no kind")? {
            Kind::Begin(stage) => Self::Begin(stage as usize),
            Kind::Keep(slots) => Self::Keep(slots),
            Kind::Run(batch) => batch_from_record(batch).map(|(attempt, tasks)| Self::Run(tasks, attempt))?,
            Kind::Recall(tasks) => Self::Recall(tasks.parse()?),
            Kind::Kill(tasks) => Self::Kill(tasks.parse()?),
            Kind::Preempt(tasks) => Self::Preempt(tasks.parse()?),
        })
    }
}

impl Stored for Assignment {
    type Record = AssignmentRecord;

    fn to_record(&self) -> AssignmentRecord {
        AssignmentRecord {
            stage: self.stage as u32,
            slots: self.slots,
            tasks: self.tasks.iter().map(|(attempt, tasks)| batch_to_record(attempt, tasks)).collect(),
            running: self.running.to_record(),
            heard: self.heard,
            orders: self.orders.iter().map(Stored::to_record).collect(),
            results_bytes: self.results_bytes,
            closing: self.closing,
            preempted: self.preempted.to_string(),
        }
    }

    fn from_record(record: AssignmentRecord) -> Result<Self, Damage> {
        Ok(Self {
            stage: record.stage as usize,
            slots: record.slots,
            tasks: record.tasks.into_iter().map(batch_from_record).collect::<Result<_, _>>()?,
            running: Stored::from_record(record.running)?,
            heard: record.heard,
            orders: list::<Order, _>(record.orders)?,
            results_bytes: record.results_bytes,
            closing: record.closing,
            preempted: record.preempted.parse()?,
            ..Self::default()
        })
    }
}

/// With only those of its failed tasks that are in the span.
pub(super) fn stage_to_record(stage: &StageProgress, span: RangeInclusive<u32>) -> StageRecord {
    StageRecord {
        next: stage.next,
        fresh: stage.fresh,
        returned: stage.returned.iter().map(|(attempt, tasks)| batch_to_record(attempt, tasks)).collect(),
        finished: stage.finished,
        failed: stage.failed.within(span).to_string(),
        retried: stage.retried,
        failed_starts: stage.failed_starts.to_record(),
        why_not_started: stage.why_not_started.clone(),
        abandoned: stage.abandoned.clone(),
        killed: stage.killed.to_string(),
        kill_requested: stage.kill_requested.to_string(),
        gang_app_id: stage.gang.as_ref().map(|gang| gang.app.to_string()).unwrap_or_default(),
        gang_has_ended: stage.gang.as_ref().is_some_and(|gang| gang.has_ended),
    }
}

fn stage_from_record(record: StageRecord) -> Result<StageProgress, Damage> {
    let gang = (!record.gang_app_id.is_empty()).then(|| record.gang_app_id.parse()).transpose()?;
    Ok(StageProgress {
        next: record.next,
        fresh: record.fresh,
        returned: record.returned.into_iter().map(batch_from_record).collect::<Result<_, _>>()?,
        finished: record.finished,
        failed: record.failed.parse()?,
        retried: record.retried,
        failed_starts: Stored::from_record(record.failed_starts)?,
        why_not_started: record.why_not_started,
        abandoned: record.abandoned,
        killed: record.killed.parse()?,
        kill_requested: record.kill_requested.parse()?,
        gang: gang.map(|app| StageGang { app, has_ended: record.gang_has_ended }),
        ..StageProgress::default()
    })
}

impl Stored for TaskFailure {
    type Record = TaskFailureRecord;

    fn to_record(&self) -> TaskFailureRecord {
        TaskFailureRecord {
            task: self.task,
            exit: Some(self.exit.to_record()),
            grant: Some(self.grant.to_record()),
            stderr: self.stderr.clone(),
            ran_ms: self.ran_for.as_millis() as u64,
            needed_kill: self.needed_kill,
        }
    }

    fn from_record(record: TaskFailureRecord) -> Result<Self, Damage> {
        Ok(Self {
            task: record.task,
            exit: required("exit", record.exit)?,
            grant: required("grant", record.grant)?,
            stderr: record.stderr,
            ran_for: Duration::from_millis(record.ran_ms),
            needed_kill: record.needed_kill,
        })
    }
}

pub(super) fn failure_to_record(progress: &Progress, extras: &Extras, position: usize) -> FailureRecord {
    let failure = &progress.failures[position];
    FailureRecord {
        stage: failure.stage as u32,
        worker_id: failure.worker.to_string(),
        attempts: failure.attempts,
        last: Some(failure.last.to_record()),
        entry: extras.failed_entries.get(position).cloned().flatten(),
    }
}

pub(super) fn from_record(record: ProgressRecord, extras: &mut Extras) -> Result<Progress, Damage> {
    let mut failures = Vec::new();
    for FailureRecord { stage, worker_id, attempts, last, entry } in record.failures {
        failures.push(Failure {
            stage: stage as usize,
            worker: worker_id.parse()?,
            attempts,
            last: required("last", last)?,
        });
        extras.failed_entries.push(entry);
    }
    Ok(Progress {
        stages: record.stages.into_iter().map(stage_from_record).collect::<Result<_, _>>()?,
        assignments: Stored::from_record(record.assignments)?,
        failures,
        wanted: None,
    })
}
