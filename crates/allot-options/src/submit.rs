//! The options of `allot submit`, which name a job file and add to it.

use std::path::PathBuf;

use allot_client::{BadInput, Prepared, read_job_file};
use allot_config::Settings;
use clap::Args;

use crate::code::CodeOptions;
use crate::work::WorkOptions;

#[derive(Debug, Args)]
pub struct SubmitOptions {
    /// The job, in TOML or JSON
    file: PathBuf,
    #[command(flatten)]
    work: WorkOptions,
    #[command(flatten)]
    code: CodeOptions,
}

impl SubmitOptions {
    pub fn prepare(&self, settings: &Settings, warnings: &mut Vec<String>) -> Result<Prepared, BadInput> {
        let Self { file, work, code } = self;
        let wanted = settings.job()?;
        warnings.extend_from_slice(&wanted.warnings);
        let mut submission = read_job_file(file, &wanted, work.environment()?, warnings)?;
        work.apply(&mut submission, settings, warnings)?;
        code.apply(&mut submission, work.chdir.is_some())?;
        let prepared = submission.prepare().map_err(|error| BadInput(format!("{}: {error}", file.display())))?;
        let criteria = &wanted.profile.task().criteria;
        if let Some((constraint, name)) =
            criteria.idle(|name| prepared.smallest_executors.iter().any(|it| it.resources.contains_key(name)))
        {
            let problem = format!("spark.allot.where has {constraint}, but no stage asks for {name}; check its name");
            return Err(BadInput(problem));
        }
        Ok(prepared)
    }
}
