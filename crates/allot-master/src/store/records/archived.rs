//! An application as the archive keeps it: whole, and with the words on how it ended.

use allot_core::Explanation;
use allot_proto::store::v1::{ApplicationRecord, ArchivedRecord, ProgressRecord};
use prost::Message;

use super::convert::{Damage, Stored};
use super::{application, job_progress};
use crate::state::State;
use crate::state::entry::Archived;
use crate::submissions::Submission;

pub(crate) fn encode(state: &State, app: &allot_core::Application, reason: Explanation) -> Vec<u8> {
    let extras = state.extras_of(app.id.number());
    let progress = app.job().map(|(_, progress)| ProgressRecord {
        stages: progress.stages.iter().map(|stage| job_progress::stage_to_record(stage, 0..=u32::MAX)).collect(),
        assignments: progress.assignments.to_record(),
        failures: (0..progress.failures.len())
            .map(|it| job_progress::failure_to_record(progress, extras, it))
            .collect(),
    });
    let executors = app.executors.iter().map(Stored::to_record).collect();
    let record = ArchivedRecord {
        application: Some(ApplicationRecord { executors, progress, ..application::outline(app, extras) }),
        submission: state.submissions.encoded(app.id.number()).expect("every application has one"),
        summary: reason.summary,
        details: reason.details,
        cluster_id: state.header.cluster_id.clone(),
        team: state.team_of(&app.spec.user),
    };
    record.encode_to_vec()
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Archived, Damage> {
    let ArchivedRecord { application, submission, summary, details, cluster_id, team } = Message::decode(bytes)?;
    let submission = Submission::decode(&submission)?;
    let (app, extras) = application::from_record(application.ok_or("`application` is missing")?, &submission)?;
    if !app.is_complete() || app.job().is_some_and(|(job, progress)| !progress.suits(job)) {
        return Err("it is not the record of an application that has ended".into());
    }
    Ok(Archived { app, submission, extras, reason: Explanation { summary, details }, cluster_id, team })
}
