//! Sends work off, with the submitter's surroundings, and stays with it unless told to detach.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use allot_client::{Client, ClientError, is_reserved_variable};
use allot_config::{Masters, Role, Settings};
use allot_core::{Job, Request};
use allot_proto::{Invocation, MAX_SUBMISSION_BYTES, read_job, v1};
use prost::Message;
use rustix::fs::Mode;

use crate::args::{FollowArgs, LaunchArgs, OnWorkerLost};
use crate::attach::{Attachment, run_attached};
use crate::commands::connect;
use crate::daemon::local_cluster::LocalCluster;
use crate::exit::Usage;
use crate::following;
use crate::output::console;

/// Room for the idempotency key.
const SPARE_BYTES: usize = 1024;

/// What is sent to the master.
pub(crate) enum Work {
    New(Box<v1::SubmitRequest>),
    Rerun(v1::RerunRequest),
}

impl Work {
    pub(crate) async fn send(self, client: &Client) -> Result<v1::Application, ClientError> {
        match self {
            Self::New(submission) => client.submit(*submission).await,
            Self::Rerun(request) => client.rerun(request).await,
        }
    }
}

pub(crate) fn roles(args: &LaunchArgs) -> &'static [Role] {
    if args.local { &[Role::Command, Role::Worker] } else { &[Role::Command, Role::Client] }
}

pub(crate) fn check_variable(name: &OsStr, place: &str) -> Result<(), Usage> {
    match is_reserved_variable(name) {
        true => {
            Err(Usage(format!("{place} cannot set {name:?}, which is Allot's to set; ask for devices with --gpus")))
        }
        false => Ok(()),
    }
}

fn environment(args: &LaunchArgs) -> Result<BTreeMap<OsString, OsString>, Usage> {
    let is_passed_on =
        |name: &OsStr| !args.clean_env && !is_reserved_variable(name) && !name.as_bytes().contains(&b'=');
    let mut env: BTreeMap<_, _> = std::env::vars_os().filter(|(name, _)| is_passed_on(name)).collect();
    for setting in &args.env {
        let mut parts = setting.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        check_variable(name, "--env")?;
        let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
        let value = value.ok_or_else(|| Usage(format!("--env {name:?} is not set here; write --env NAME=VALUE")))?;
        env.insert(name.into(), value);
    }
    Ok(env)
}

pub(crate) fn directory(chdir: Option<&PathBuf>) -> Result<PathBuf, Usage> {
    (chdir.map_or_else(std::env::current_dir, std::path::absolute))
        .map_err(|error| Usage(format!("no directory to start in: {error}; name one with --chdir")))
}

/// A submission with the submitter's environment, directory and umask, and no program yet.
pub(crate) fn blank(args: &LaunchArgs) -> Result<v1::SubmitRequest, Usage> {
    let (directory, mut env) = (directory(args.chdir.as_ref())?, environment(args)?);
    if let Some(pwd) = env.get_mut(OsStr::new("PWD")).filter(|_| args.chdir.is_some()) {
        *pwd = directory.clone().into();
    }
    // The mask can be read only by setting it.
    let umask = rustix::process::umask(Mode::from_raw_mode(0o077));
    rustix::process::umask(umask);
    let surroundings = Invocation { argv: Vec::new(), env, directory: Some(directory) };
    Ok(v1::SubmitRequest {
        name: args.name.clone().unwrap_or_default(),
        command: Some(v1::Command { umask: Some(umask.as_raw_mode()), ..surroundings.into() }),
        on_worker_lost: i32::from(match args.on_worker_lost {
            None => v1::OnWorkerLost::Unspecified,
            Some(OnWorkerLost::Rerun) => v1::OnWorkerLost::Rerun,
            Some(OnWorkerLost::Wait) => v1::OnWorkerLost::Wait,
            Some(OnWorkerLost::Fail) => v1::OnWorkerLost::Fail,
        }),
        ..Default::default()
    })
}

/// Makes the checks that the master will make, short of those that need its workers.
pub(crate) fn check_job(job: &v1::Job, base: Option<&v1::Command>) -> Result<Job, Usage> {
    if job.encoded_len() + base.map_or(0, Message::encoded_len) + SPARE_BYTES > MAX_SUBMISSION_BYTES {
        return Err(Usage(format!("the job is larger than the limit of {} MiB; split it", MAX_SUBMISSION_BYTES >> 20)));
    }
    Ok(read_job(job, base).map_err(|error| Usage(error.to_string()))?.0)
}

/// The smallest executor of each stage. Warns of what its executors would hold for nothing.
pub(crate) fn review(job: &Job) -> Vec<Request> {
    for stage in job.stages() {
        stage
            .profile
            .sized_slots()
            .idle
            .iter()
            .for_each(|idle| console::say(format_args!("warning: {}", stage.about(idle))));
    }
    job.stages().iter().map(|stage| stage.profile.smallest_executor()).collect()
}

/// Returns the status to exit with. `needs` is what a private cluster must be able to hold, one at a time.
pub(crate) async fn launch(
    args: &LaunchArgs,
    settings: &Settings,
    mut submission: v1::SubmitRequest,
    needs: &[Request],
    status: fn(u8) -> u8,
) -> anyhow::Result<u8> {
    submission.command.get_or_insert_default().gpu_uuids = settings.gpu_uuids()? || args.gpu_uuids;
    submission.priority = args.priority.map_or_else(|| settings.priority(), Ok)?;
    if !args.local {
        return send(&settings.masters()?, Work::New(submission.into()), &args.follow, status).await;
    }
    crate::daemon::logging::log_warnings();
    if submission.wait_for_workers {
        console::say("warning: spark.allot.waitForWorkers has no effect: no worker joins a private cluster");
    }
    let cluster = LocalCluster::private(
        settings,
        args.fake.as_deref(),
        needs,
        submission.job.is_some() || submission.gang_size > 1,
    )
    .await?;
    let (masters, how) = (cluster.masters().0, Attachment { is_private: true, tag: args.follow.tag, status });
    Ok(cluster.run(run_attached(&masters, Work::New(submission.into()), how)).await?.0)
}

/// `status` turns the application's own status into ours.
pub(crate) async fn send(
    masters: &Masters,
    work: Work,
    follow: &FollowArgs,
    status: fn(u8) -> u8,
) -> anyhow::Result<u8> {
    if !follow.detach {
        return run_attached(masters, work, Attachment { is_private: false, tag: follow.tag, status }).await;
    }
    let app = work.send(&connect(masters).await?).await?;
    following::Narrator::default().tell(&app);
    console::print(console::plain(&app.id))?;
    Ok(0)
}
