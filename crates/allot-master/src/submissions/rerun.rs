//! The request that runs what is left of a job.

use allot_core::Application;
use allot_proto::v1;

use super::blobs::{BlobError, BlobSource};
use super::spec::{Submission, Work};
use crate::rejection::Rejection;

impl Submission {
    /// The same job, with only the tasks that did not succeed. It has yet to be checked, which takes long for a large one.
    pub(crate) fn remainder(
        &self,
        app: &Application,
        changes: v1::RerunRequest,
        source: &mut dyn BlobSource,
    ) -> Result<v1::SubmitRequest, Rejection> {
        let refuse = |problem| Err(Rejection::NotRerunnable(app.id.to_string(), problem));
        match self.work {
            Work::Command(_) => return refuse("it is a single command; start it with `allot run`"),
            Work::Gang { .. } => return refuse("it is a gang; start it with `allot run`"),
            Work::Driven(_) => return refuse("its driver is not Allot's to start; submit it again"),
            Work::Job(_) => {}
        }
        let Some((job, progress)) = app.job().filter(|_| app.state.has_ended()) else {
            return refuse("it has not ended; wait for it, or kill it");
        };
        let counts = progress.counts(job, None);
        if counts.finished == counts.total {
            return refuse("all its tasks have succeeded, so there is nothing left to do");
        }
        let whole = match self.clone().whole_request(source) {
            Ok(whole) => whole,
            Err(BlobError::Missing(_)) => {
                return refuse(
                    "its lines or its environment are no longer kept (spark.allot.history.maxSize); submit it anew",
                );
            }
            Err(BlobError::Unreadable(cause)) => return Err(Rejection::Unreadable(cause)),
        };
        let mut request = v1::SubmitRequest { idempotency_key: changes.idempotency_key, ..whole };
        let remainder = request.job.get_or_insert_default();
        remainder.stop_after = changes.stop_after.or(remainder.stop_after);
        for (index, stage) in remainder.stages.iter_mut().enumerate() {
            stage.size = Some(v1::stage::Size::Tasks(progress.unfinished(job, index).to_string()));
            stage.retries = changes.retries.unwrap_or(stage.retries);
            if let (Some(command), Some(limit)) = (&mut stage.command, changes.time_limit_ms) {
                command.time_limit_ms = limit;
            }
        }
        Ok(request)
    }
}
