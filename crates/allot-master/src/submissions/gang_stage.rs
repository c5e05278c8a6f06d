//! The submission that runs a job's stage which is a gang.

use allot_core::Application;
use allot_proto::v1;

use super::secrets::Secrets;
use super::spec::CommandWork;
use super::wire::{MAX_LABEL_BYTES, MAX_RETRIES};
use super::{BlobError, BlobSource, Blobs, NewSubmission, Submission, Work};

impl Submission {
    /// This is the submission of the job `app`, which was checked with all its stages.
    pub(crate) fn gang_of_stage(
        &self,
        app: &Application,
        position: usize,
        source: &mut dyn BlobSource,
    ) -> Result<NewSubmission, BlobError> {
        let stage = &self.job().expect("only a job has stages").job.stages()[position];
        let mut command: v1::Command = self.whole_stage_command(position, source)?.unwrap_or_default();
        self.fill_output_path(&app.id, &mut command);
        let mut blobs = Blobs::default();
        let secrets = Secrets::take_from(vec![&mut command], &mut blobs);
        let member =
            CommandWork { command, request: stage.profile.task_request(), retries: stage.retries.min(MAX_RETRIES) };
        let mut name = self.display_name();
        while name.len() + stage.name.len() >= MAX_LABEL_BYTES {
            name.pop();
        }
        let submission = Self {
            idempotency_key: String::new(),
            name: format!("{name}/{}", stage.name),
            owner: self.owner.clone(),
            priority: self.priority,
            is_priority_granted: self.is_priority_granted,
            preemptible: self.preemptible,
            on_worker_lost: Some(app.spec.on_worker_lost),
            retry_on: self.retry_on,
            wait_for_workers: self.wait_for_workers,
            after: Vec::new(),
            hold: false,
            work: Work::Gang { member, size: stage.gang_size },
            secrets,
            original: None,
            job_app_id: app.id.to_string(),
            resumed_app_ids: self.resumed_app_ids.clone(),
        };
        Ok(NewSubmission { submission, blobs })
    }
}
