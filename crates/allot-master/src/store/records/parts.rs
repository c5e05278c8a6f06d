//! Writes an application's record in parts, so that a commit writes what has changed, however long its past is.
//!
//! The first executor and the first stage stay in the record itself, so a plain command has no parts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use allot_core::Executor;
use allot_core::{Application, StageProgress};
use allot_proto::store::v1::{ApplicationRecord, PartRecord, ProgressRecord, StageRecord};
use prost::Message;

use super::convert::{Damage, Stored};
use super::{application, job_progress};
use crate::state::extras::Extras;
use crate::store::Change;

pub(super) const PART: &str = "part/";
const TASKS_PER_BLOCK: u32 = 512;

fn block(number: u32) -> RangeInclusive<u32> {
    number * TASKS_PER_BLOCK..=number * TASKS_PER_BLOCK + (TASKS_PER_BLOCK - 1)
}

/// The blocks after the first in which a task has failed.
fn blocks_with_failures(stage: &StageProgress) -> impl Iterator<Item = u32> {
    let next = |after: u32| Some(stage.failed.first_from(block(after).end().checked_add(1)?)? / TASKS_PER_BLOCK);
    std::iter::successors(next(0), move |number| next(*number))
}

enum Part {
    Executor(u32),
    Stage(u32),
    Failed { stage: u32, block: u32 },
    Failure(u32),
}

impl Part {
    fn key(&self, app: &Application) -> String {
        let number = app.id.number();
        match self {
            Self::Executor(index) => format!("{PART}{number}/executor/{index}"),
            Self::Stage(index) => format!("{PART}{number}/stage/{index}"),
            Self::Failed { stage, block } => format!("{PART}{number}/failed/{stage}/{block}"),
            Self::Failure(index) => format!("{PART}{number}/failure/{index}"),
        }
    }

    fn encode(&self, app: &Application, extras: &Extras) -> Vec<u8> {
        let progress = app.job().map(|(_, progress)| progress);
        let stage = |index: u32| progress.map(|progress| &progress.stages[index as usize]);
        let record = match *self {
            Self::Executor(index) => PartRecord {
                index,
                executor: app.executor(index).map(Stored::to_record),
                assignment: progress.and_then(|progress| progress.assignments.get(&index)).map(Stored::to_record),
                ..Default::default()
            },
            Self::Stage(index) => {
                let stage = stage(index).map(|stage| job_progress::stage_to_record(stage, block(0)));
                PartRecord { index, stage, ..Default::default() }
            }
            Self::Failed { stage: index, block: number } => {
                let failed = stage(index).map(|stage| stage.failed.within(block(number)).to_string());
                PartRecord { index, failed, ..Default::default() }
            }
            Self::Failure(index) => {
                let failure = progress.map(|it| job_progress::failure_to_record(it, extras, index as usize));
                PartRecord { index, failure, ..Default::default() }
            }
        };
        record.encode_to_vec()
    }

    /// Every part that the application has.
    fn all(app: &Application) -> Vec<Self> {
        let mut parts: Vec<_> = (app.first_index() + 1..app.executor_count()).map(Self::Executor).collect();
        if let Some((_, progress)) = app.job() {
            parts.extend((1..progress.stages.len() as u32).map(Self::Stage));
            parts.extend((0..progress.failures.len() as u32).map(Self::Failure));
            for (index, stage) in (0..).zip(&progress.stages) {
                parts.extend(blocks_with_failures(stage).map(|block| Self::Failed { stage: index, block }));
            }
        }
        parts
    }
}

/// The record less its parts.
pub(super) fn main_record(app: &Application, extras: &Extras) -> ApplicationRecord {
    let progress = app.job().map(|(_, progress)| ProgressRecord {
        stages: vec![job_progress::stage_to_record(&progress.stages[0], block(0))],
        assignments: progress.assignments.range(..1).map(|(index, it)| (*index, it.to_record())).collect(),
        failures: Vec::new(),
    });
    let executors = app.executors.iter().take(1).map(Stored::to_record).collect();
    ApplicationRecord { executors, progress, ..application::outline(app, extras) }
}

/// Every part, whether or not it has changed.
pub(super) fn write_all(app: &Application, extras: &Extras) -> impl Iterator<Item = Change> {
    Part::all(app).into_iter().map(|part| (part.key(app), Some(part.encode(app, extras))))
}

pub(super) fn delete_all(app: &Application) -> impl Iterator<Item = Change> {
    Part::all(app).into_iter().map(|part| (part.key(app), None))
}

/// Puts the parts back into their record.
pub(super) fn join(record: &mut ApplicationRecord, mut parts: Vec<PartRecord>) -> Result<(), Damage> {
    fn push<T>(list: &mut Vec<T>, index: u32, item: Option<T>) -> Result<(), Damage> {
        if item.is_some() && list.len() != index as usize {
            return Err("a part of it is missing".into());
        }
        list.extend(item);
        Ok(())
    }
    parts.sort_by_key(|part| (part.failed.is_some(), part.index));
    for PartRecord { index, executor, assignment, stage, failed, failure } in parts {
        push(&mut record.executors, index.wrapping_sub(record.dropped_executors), executor)?;
        let Some(progress) = &mut record.progress else { continue };
        progress.assignments.extend(assignment.map(|assignment| (index, assignment)));
        push(&mut progress.stages, index, stage)?;
        push(&mut progress.failures, index, failure)?;
        if let Some(more) = failed {
            let failed = &mut progress.stages.get_mut(index as usize).ok_or("a stage of it is missing")?.failed;
            failed.extend((!failed.is_empty()).then_some(','));
            failed.push_str(&more);
        }
    }
    if record.dropped_executors as usize + record.executors.len() != record.executor_count as usize {
        return Err("an executor of it is missing".into());
    }
    Ok(())
}

/// What the store has of one application's parts, as far as they can still change.
#[derive(Default, PartialEq)]
pub(super) struct StoredParts {
    /// The index of the executor that is in the record itself.
    first_executor: u32,
    /// That of the last. One that has ended does not change.
    last_executor: u32,
    live_executors: BTreeMap<u32, Vec<u8>>,
    /// By their position.
    stages: BTreeMap<u32, StageRecord>,
    failures: u32,
}

/// A quick test that holds for most stages of a long job, in which nothing has gone wrong.
fn is_plainly_the_same(record: &StageRecord, stage: &StageProgress) -> bool {
    let StageProgress { next, fresh, finished, .. } = *stage;
    *stage == StageProgress { next, fresh, finished, ..Default::default() }
        && *record == StageRecord { next, fresh, finished, ..Default::default() }
}

impl StoredParts {
    /// The changes that bring the parts up to date. `failed_tasks` are those that have failed since the last time.
    pub(super) fn update(&mut self, app: &Application, extras: &Extras, failed_tasks: &[(usize, u32)]) -> Vec<Change> {
        let mut changes = Vec::new();
        let first = app.first_index();
        let dropped = self.first_executor + 1..=first.min(self.last_executor);
        changes.extend(dropped.map(|index| (Part::Executor(index).key(app), None)));
        let were_live = self.live_executors.split_off(&(first + 1));
        self.live_executors.clear();
        for index in were_live.keys().copied().chain(self.last_executor.max(first) + 1..app.executor_count()) {
            let part = Part::Executor(index);
            let encoded = part.encode(app, extras);
            if were_live.get(&index) != Some(&encoded) {
                changes.push((part.key(app), Some(encoded.clone())));
            }
            if app.executor(index).is_some_and(Executor::is_live) {
                self.live_executors.insert(index, encoded);
            }
        }
        (self.first_executor, self.last_executor) = (first, app.executor_count().saturating_sub(1));
        let Some((_, progress)) = app.job() else { return changes };
        let mut changed: Vec<_> = (self.failures..progress.failures.len() as u32).map(Part::Failure).collect();
        self.failures = progress.failures.len() as u32;
        for (index, stage) in (0..).zip(&progress.stages).skip(1) {
            if self.stages.get(&index).is_some_and(|record| is_plainly_the_same(record, stage)) {
                continue;
            }
            let record = job_progress::stage_to_record(stage, block(0));
            if self.stages.get(&index) != Some(&record) {
                self.stages.insert(index, record);
                changed.push(Part::Stage(index));
            }
        }
        let blocks: BTreeSet<_> =
            failed_tasks.iter().map(|(stage, task)| (*stage as u32, task / TASKS_PER_BLOCK)).collect();
        changed.extend(
            blocks.into_iter().filter(|(_, block)| *block > 0).map(|(stage, block)| Part::Failed { stage, block }),
        );
        changes.extend(changed.into_iter().map(|part| (part.key(app), Some(part.encode(app, extras)))));
        changes
    }
}
