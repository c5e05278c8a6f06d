//! `allot submit`: runs the stages of a job file.

use std::ffi::OsString;

use allot_config::{Role, Sources};

use crate::args::{self, SubmitArgs};
use crate::commands::send;
use crate::exit::Usage;
use crate::job_file::{self, Described};
use crate::output::console;

/// A job's own status says only whether it succeeded.
pub(crate) fn status(own: u8) -> u8 {
    own.min(1)
}

pub(crate) async fn submit(mut args: SubmitArgs, sources: impl FnOnce(&[Role]) -> Sources) -> anyhow::Result<u8> {
    let settings = args::load(&sources(send::roles(&args.launch)))?;
    let wanted = settings.job()?;
    console::warn_all(&wanted.warnings);
    let Described { name, mut job, env } =
        job_file::read(&args.file, &wanted, &send::directory(args.launch.chdir.as_ref())?)?;
    if let Some((name, _)) = env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(Usage(format!("{}: {name:?} in env cannot name a variable; rename it", args.file.display())).into());
    }
    // The command line wins over the file.
    args.launch.env.splice(..0, env.iter().map(|(name, value)| OsString::from(format!("{name}={value}"))));
    args.launch.name.get_or_insert(name);
    job.stop_after = args.launch.stop_after.or(job.stop_after);
    let mut submission = send::blank(&args.launch)?;
    let checked = send::check_job(&job, submission.command.as_ref());
    let needs = send::review(&checked.map_err(|error| Usage(format!("{}: {error}", args.file.display())))?);
    if let Some((constraint, name)) =
        wanted.profile.task().criteria.idle(|name| needs.iter().any(|it| it.resources.contains_key(name)))
    {
        return Err(
            Usage(format!("spark.allot.where has {constraint}, but no stage asks for {name}; check its name")).into()
        );
    }
    (submission.job, submission.wait_for_workers) = (Some(job), wanted.wait_for_workers);
    send::launch(&args.launch, &settings, submission, &needs, status).await
}
