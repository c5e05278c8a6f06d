//! `allot submit`: runs the stages of a job file.

use std::path::PathBuf;

use allot_client::{BadInput, read_job_file};
use clap::Args;

use super::code_options::CodeOptions;
use super::global_options::GlobalOptions;
use super::work_options::WorkOptions;
use crate::attach::StatusForm;
use crate::output::console;
use crate::settings;

#[derive(Debug, Args)]
pub(super) struct SubmitArgs {
    /// The job, in TOML or JSON
    file: PathBuf,
    #[command(flatten)]
    pub(super) options: WorkOptions,
    #[command(flatten)]
    code: CodeOptions,
}

pub(super) async fn submit(
    SubmitArgs { file, options, code }: SubmitArgs,
    global: &GlobalOptions,
) -> anyhow::Result<u8> {
    let settings = settings::load(&global.sources(options.roles()))?;
    let wanted = settings.job()?;
    let mut warnings = wanted.warnings.clone();
    let mut submission = read_job_file(&file, &wanted, options.environment()?, &mut warnings)?;
    console::warn_all(&warnings);
    options.apply(&mut submission, &settings)?;
    code.apply(&mut submission, options.chdir.is_some())?;
    let prepared = submission.prepare().map_err(|error| BadInput(format!("{}: {error}", file.display())))?;
    let criteria = &wanted.profile.task().criteria;
    if let Some((constraint, name)) =
        criteria.idle(|name| prepared.smallest_executors.iter().any(|it| it.resources.contains_key(name)))
    {
        let problem = format!("spark.allot.where has {constraint}, but no stage asks for {name}; check its name");
        return Err(BadInput(problem).into());
    }
    options.send(prepared, &settings, StatusForm::SuccessOrFailure).await
}
