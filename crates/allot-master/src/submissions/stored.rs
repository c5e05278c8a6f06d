//! A [`Submission`] as it is stored, which is also how a plain command is kept in memory.

use allot_proto::store::v1::{LinesRecord, SubmissionRecord};
use allot_proto::{read_job_without_lines, v1};
use prost::Message;

use super::blobs::Digest;
use super::lines::Lines;
use super::secrets::Secrets;
use super::spec::{Submission, Work};

fn digest_to_bytes(digest: &Option<Digest>) -> Vec<u8> {
    digest.map(|digest| digest.0.into()).unwrap_or_default()
}

impl Submission {
    pub(crate) fn encode(self) -> Vec<u8> {
        let stages = self.job().into_iter().flat_map(|work| work.lines.iter().zip(work.job.stages()));
        let lines = stages.map(|(lines, stage)| LinesRecord {
            chunks: lines.0.iter().map(|(first, digest)| (*first, digest.0.into())).collect(),
            longest_bytes: stage.entry_bytes,
        });
        let record = SubmissionRecord {
            lines: lines.collect(),
            environments: self.secrets.environments.iter().map(digest_to_bytes).collect(),
            spark_settings: digest_to_bytes(&self.secrets.spark_settings),
            original: digest_to_bytes(&self.original),
            job_app_id: self.job_app_id.clone(),
            resumed_app_ids: self.resumed_app_ids.clone(),
            is_priority_granted: self.is_priority_granted,
            request: v1::SubmitRequest::from(self).encode_to_vec(),
        };
        record.encode_to_vec()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let SubmissionRecord {
            request,
            environments,
            spark_settings,
            lines,
            original,
            job_app_id,
            resumed_app_ids,
            is_priority_granted,
        } = Message::decode(bytes)?;
        let mut submission = Self::read(v1::SubmitRequest::decode(&*request)?, |job, _| {
            read_job_without_lines(job, lines.iter().map(|lines| lines.longest_bytes))
        })?;
        (submission.original, submission.job_app_id) = (Digest::from_bytes(&original), job_app_id);
        submission.is_priority_granted = is_priority_granted;
        submission.resumed_app_ids = resumed_app_ids;
        submission.secrets = Secrets {
            environments: environments.iter().map(|bytes| Digest::from_bytes(bytes)).collect(),
            spark_settings: Digest::from_bytes(&spark_settings),
        };
        if let Work::Job(work) = &mut submission.work {
            if lines.len() != work.submitted.stages.len() {
                return Err("its lines do not match its stages".into());
            }
            for LinesRecord { chunks, .. } in lines {
                let chunks = chunks.into_iter().map(|(first, bytes)| Some((first, Digest::from_bytes(&bytes)?)));
                work.lines.push(Lines(chunks.collect::<Option<_>>().ok_or("a digest has the wrong length")?));
            }
        }
        Ok(submission)
    }
}
