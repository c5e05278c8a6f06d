//! The state of a job's tasks as the master stores it.

use std::collections::BTreeMap;

use allot_core::{Assignment, Attempt, Avoid, Failure, Order, Progress, StageProgress, Strikes, TaskSet, WorkerId};

use crate::store::v1::order_record::Kind;
use crate::store::v1::{
    AssignmentRecord, AvoidRecord, BatchRecord, FailureRecord, OrderRecord, ProgressRecord, StageRecord, StrikesRecord,
};
use crate::{Invalid, addresses_from_wire, addresses_to_wire};

pub(crate) fn convert_values<A, B: TryFrom<A, Error = Invalid>>(
    map: BTreeMap<u32, A>,
) -> Result<BTreeMap<u32, B>, Invalid> {
    map.into_iter().map(|(key, value)| Ok((key, value.try_into()?))).collect()
}

fn convert_all<A, B: TryFrom<A, Error = Invalid>, C: FromIterator<B>>(list: Vec<A>) -> Result<C, Invalid> {
    list.into_iter().map(B::try_from).collect()
}

impl From<(&Attempt, &TaskSet)> for BatchRecord {
    fn from((attempt, tasks): (&Attempt, &TaskSet)) -> Self {
        let avoid = (attempt.avoid.0.iter()).map(|(worker, devices)| AvoidRecord {
            worker_id: worker.to_string(),
            devices: addresses_to_wire(devices),
        });
        Self { tasks: tasks.to_string(), failures: attempt.failures, losses: attempt.losses, avoid: avoid.collect() }
    }
}

impl TryFrom<BatchRecord> for (Attempt, TaskSet) {
    type Error = Invalid;

    fn try_from(BatchRecord { tasks, failures, losses, avoid }: BatchRecord) -> Result<Self, Invalid> {
        let places = avoid.iter().map(|it| Ok((it.worker_id.parse()?, addresses_from_wire(&it.devices)?)));
        Ok((Attempt { failures, losses, avoid: Avoid(places.collect::<Result<_, Invalid>>()?) }, tasks.parse()?))
    }
}

impl From<&Order> for OrderRecord {
    fn from(order: &Order) -> Self {
        let kind = match order {
            Order::Begin(stage) => Kind::Begin(*stage as u32),
            Order::Keep(slots) => Kind::Keep(*slots),
            Order::Run(tasks, attempt) => Kind::Run((attempt, tasks).into()),
            Order::Recall(tasks) => Kind::Recall(tasks.to_string()),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<OrderRecord> for Order {
    type Error = Invalid;

    fn try_from(record: OrderRecord) -> Result<Self, Invalid> {
        Ok(match record.kind.ok_or(Invalid::missing("kind"))? {
            Kind::Begin(stage) => Self::Begin(stage as usize),
            Kind::Keep(slots) => Self::Keep(slots),
            Kind::Run(batch) => batch.try_into().map(|(attempt, tasks)| Self::Run(tasks, attempt))?,
            Kind::Recall(tasks) => Self::Recall(tasks.parse()?),
        })
    }
}

impl From<&Assignment> for AssignmentRecord {
    fn from(it: &Assignment) -> Self {
        Self {
            stage: it.stage as u32,
            slots: it.slots,
            tasks: it.tasks.iter().map(Into::into).collect(),
            running: it.running.iter().map(|(task, grant)| (*task, grant.into())).collect(),
            heard: it.heard,
            orders: it.orders.iter().map(Into::into).collect(),
            results_bytes: it.results_bytes,
            closing: it.closing,
        }
    }
}

impl TryFrom<AssignmentRecord> for Assignment {
    type Error = Invalid;

    fn try_from(record: AssignmentRecord) -> Result<Self, Invalid> {
        Ok(Self {
            stage: record.stage as usize,
            slots: record.slots,
            tasks: convert_all::<_, (Attempt, TaskSet), _>(record.tasks)?,
            running: convert_values(record.running)?,
            heard: record.heard,
            orders: convert_all::<_, Order, _>(record.orders)?,
            results_bytes: record.results_bytes,
            closing: record.closing,
            ..Self::default()
        })
    }
}

pub(crate) fn read_strikes(records: BTreeMap<String, StrikesRecord>) -> Result<BTreeMap<WorkerId, Strikes>, Invalid> {
    let strikes = |StrikesRecord { count, reason }| Strikes { count, reason, ..Default::default() };
    records.into_iter().map(|(worker, record)| Ok((worker.parse()?, strikes(record)))).collect()
}

impl From<&StageProgress> for StageRecord {
    fn from(it: &StageProgress) -> Self {
        let strikes = |Strikes { count, reason, .. }| StrikesRecord { count, reason };
        Self {
            next: it.next,
            fresh: it.fresh,
            returned: it.returned.iter().map(Into::into).collect(),
            finished: it.finished,
            failed: it.failed.to_string(),
            retried: it.retried,
            strikes: it.strikes.iter().map(|(worker, it)| (worker.to_string(), strikes(it.clone()))).collect(),
            abandoned: it.abandoned.clone(),
        }
    }
}

impl TryFrom<StageRecord> for StageProgress {
    type Error = Invalid;

    fn try_from(record: StageRecord) -> Result<Self, Invalid> {
        Ok(Self {
            next: record.next,
            fresh: record.fresh,
            returned: convert_all::<_, (Attempt, TaskSet), _>(record.returned)?,
            finished: record.finished,
            failed: record.failed.parse()?,
            retried: record.retried,
            strikes: read_strikes(record.strikes)?,
            abandoned: record.abandoned,
            lone_since: BTreeMap::new(),
        })
    }
}

impl TryFrom<FailureRecord> for Failure {
    type Error = Invalid;

    fn try_from(FailureRecord { stage, worker_id, attempts, last }: FailureRecord) -> Result<Self, Invalid> {
        Ok(Self {
            stage: stage as usize,
            worker: worker_id.parse()?,
            attempts,
            last: last.unwrap_or_default().try_into()?,
        })
    }
}

impl From<&Progress> for ProgressRecord {
    fn from(progress: &Progress) -> Self {
        let failure = |it: &Failure| FailureRecord {
            stage: it.stage as u32,
            worker_id: it.worker.to_string(),
            attempts: it.attempts,
            last: Some((&it.last).into()),
        };
        Self {
            stages: progress.stages.iter().map(Into::into).collect(),
            assignments: progress.assignments.iter().map(|(index, it)| (*index, it.into())).collect(),
            failures: progress.failures.iter().map(failure).collect(),
        }
    }
}

impl TryFrom<ProgressRecord> for Progress {
    type Error = Invalid;

    fn try_from(record: ProgressRecord) -> Result<Self, Invalid> {
        Ok(Self {
            stages: convert_all::<_, StageProgress, _>(record.stages)?,
            assignments: convert_values(record.assignments)?,
            failures: convert_all::<_, Failure, _>(record.failures)?,
            wanted: None,
        })
    }
}
