//! `allot run`: turns the command line into a submission, and stays with it unless told to detach.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use allot_config::{Role, Sources};
use allot_proto::{Invocation, v1};
use allot_worker::is_reserved_variable;
use rustix::fs::Mode;

use crate::args::{self, OnWorkerLost, RunArgs};
use crate::attached::run_attached;
use crate::commands::connect;
use crate::failure::Usage;
use crate::local::LocalCluster;
use crate::{following, input, terminal};

fn add_flags(args: &RunArgs, sources: Sources) -> Result<Sources, Usage> {
    let mut sources = (sources.flag(Role::Command, "--cpus", args.cpus.as_deref())).flag(
        Role::Command,
        "--memory",
        args.memory.as_deref(),
    );
    let mut named = BTreeSet::new();
    if let Some(amount) = &args.gpus {
        named.insert("gpu");
        sources = sources.resource_flag("--gpus", "gpu", amount);
    }
    for pair in &args.resource {
        let (name, amount) = (pair.split_once('='))
            .ok_or_else(|| Usage(format!("--resource {pair:?} has no amount; write NAME=X, as in fpga=1")))?;
        if !named.insert(name) {
            return Err(Usage(format!("{name:?} is asked for twice; give one amount")));
        }
        sources = sources.resource_flag("--resource", name, amount);
    }
    Ok(sources)
}

fn environment(args: &RunArgs) -> Result<BTreeMap<OsString, OsString>, Usage> {
    let is_passed_on =
        |name: &OsStr| !args.clean_env && !is_reserved_variable(name) && !name.as_bytes().contains(&b'=');
    let mut env: BTreeMap<_, _> = std::env::vars_os().filter(|(name, _)| is_passed_on(name)).collect();
    for setting in &args.env {
        let mut parts = setting.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        if is_reserved_variable(name) {
            return Err(Usage(format!(
                "--env cannot set {name:?}, which is Allot's to set; ask for devices with --gpus"
            )));
        }
        let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
        let value = value.ok_or_else(|| Usage(format!("--env {name:?} is not set here; write --env NAME=VALUE")))?;
        env.insert(name.into(), value);
    }
    Ok(env)
}

fn command(args: &RunArgs) -> anyhow::Result<v1::Command> {
    let directory = match &args.chdir {
        Some(directory) => std::path::absolute(directory),
        None => std::env::current_dir(),
    };
    let directory =
        directory.map_err(|error| Usage(format!("no directory to start in: {error}; name one with --chdir")))?;
    let mut env = environment(args)?;
    if let Some(pwd) = env.get_mut(OsStr::new("PWD")).filter(|_| args.chdir.is_some()) {
        *pwd = directory.clone().into();
    }
    // The mask can be read only by setting it.
    let umask = rustix::process::umask(Mode::from_raw_mode(0o077));
    rustix::process::umask(umask);
    let command = v1::Command {
        umask: Some(umask.as_raw_mode()),
        open_stdin: !args.detach && input::is_present(),
        ..Invocation { argv: args.command.clone(), env, directory: Some(directory) }.into()
    };
    Invocation::try_from(&command)?;
    Ok(command)
}

pub(crate) async fn run(args: RunArgs, sources: impl FnOnce(&[Role]) -> Sources) -> anyhow::Result<u8> {
    let roles: &[_] = if args.local { &[Role::Command, Role::Worker] } else { &[Role::Command, Role::Client] };
    let settings = args::load(&add_flags(&args, sources(roles))?)?;
    let wanted = settings.command()?;
    terminal::warn_all(&wanted.warnings);
    let submission = v1::SubmitRequest {
        name: args.name.clone().unwrap_or_default(),
        command: Some(command(&args)?),
        request: Some((&wanted.request).into()),
        on_worker_lost: i32::from(match args.on_worker_lost {
            OnWorkerLost::Rerun => v1::OnWorkerLost::Rerun,
            OnWorkerLost::Wait => v1::OnWorkerLost::Wait,
            OnWorkerLost::Fail => v1::OnWorkerLost::Fail,
        }),
        wait_for_workers: wanted.wait_for_workers,
        idempotency_key: String::new(),
    };
    if args.detach {
        let app = connect(&settings.masters()?).await?.submit(submission).await?;
        following::Narrator::default().tell(&app);
        terminal::print(terminal::plain(&app.id))?;
        Ok(0)
    } else if args.local {
        terminal::log_warnings();
        if wanted.wait_for_workers {
            terminal::say("warning: spark.allot.waitForWorkers has no effect: no worker joins a private cluster");
        }
        let cluster = LocalCluster::private(&settings, args.fake.as_deref(), &wanted.request).await?;
        let masters = [cluster.address()];
        Ok(cluster.run(run_attached(&masters, submission, true)).await?.0)
    } else {
        run_attached(&settings.masters()?, submission, false).await
    }
}
