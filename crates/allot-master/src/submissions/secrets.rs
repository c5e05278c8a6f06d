//! A submission's environments and Spark settings, which may hold secrets and so are kept only while they may be needed.

use std::mem::take;

use allot_proto::v1;
use allot_proto::v1::spark_launch::Role;
use prost::Message;

use super::blobs::{Blob, BlobError, BlobSource, Blobs, Digest, read_message};

/// The blobs that hold them. It is empty once they have been dropped.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Secrets {
    /// One for each command of the submission.
    pub(super) environments: Vec<Option<Digest>>,
    pub(super) spark_settings: Option<Digest>,
}

impl Secrets {
    /// Moves them out of the commands. Only a submission with a single command can have Spark settings.
    pub(super) fn take_from(commands: Vec<&mut v1::Command>, blobs: &mut Blobs) -> Self {
        let mut secrets = Self::default();
        for command in commands {
            let environment = v1::Command {
                env: take(&mut command.env),
                raw_env: take(&mut command.raw_env),
                soft_limits: take(&mut command.soft_limits),
                ..Default::default()
            };
            let encoded = environment.encode_to_vec();
            secrets.environments.push((!encoded.is_empty()).then(|| blobs.add(&encoded)));
            if let Some(spark) = &mut command.spark {
                secrets.spark_settings = Some(blobs.add(&spark.encode_to_vec()));
                match &mut spark.role {
                    Some(Role::Executor(executor)) => *executor = v1::SparkExecutor::default(),
                    Some(Role::Driver(driver)) => *driver = v1::SparkDriver::default(),
                    None => {}
                }
            }
        }
        secrets
    }

    /// Puts them back into the command at this position.
    pub(super) fn fill_in(
        &self,
        position: usize,
        command: &mut v1::Command,
        source: &mut dyn BlobSource,
    ) -> Result<(), BlobError> {
        if let Some(Some(digest)) = self.environments.get(position) {
            let v1::Command { env, raw_env, soft_limits, .. } = read_message(source, digest)?;
            (command.env, command.raw_env, command.soft_limits) = (env, raw_env, soft_limits);
        }
        self.fill_in_spark(command, source)
    }

    pub(super) fn fill_in_spark(
        &self,
        command: &mut v1::Command,
        source: &mut dyn BlobSource,
    ) -> Result<(), BlobError> {
        if let Some(digest) = &self.spark_settings {
            command.spark = Some(read_message(source, digest)?);
        }
        Ok(())
    }

    /// The environment of the first command, as an encoded `Command` that has nothing else.
    pub(super) fn encoded_environment(&self, source: &mut dyn BlobSource) -> Result<Option<Blob>, BlobError> {
        self.environments.first().and_then(Option::as_ref).map(|digest| source.read(digest)).transpose()
    }

    pub(crate) fn are_dropped(&self) -> bool {
        self.environments.is_empty()
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.environments.iter().flatten().chain(&self.spark_settings)
    }
}
