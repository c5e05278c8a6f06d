//! An executor's work when that is a single command.

use std::io::{self, PipeReader};
use std::time::Duration;

use allot_core::{Exit, Grant};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{SlotTask, Spec, call, reply};
use allot_proto::v1::{Command, WriteStdinResponse};

use super::base::{self, Base};
use super::control::Control;
use super::launch::Launcher;
use crate::disk::executor_dir::{self, ABANDONED};
use crate::executor::launch::visibility::Visibility;
use crate::executor::stdio::input::Input;
use crate::executor::stdio::output::Output;
use crate::executor::stdio::pipes::Pipes;
use crate::executor::stdio::terminal;
use crate::os::account::Account;
use crate::os::process::Process;

async fn answer(call: call::Kind, input: &Input, output: &Output<'_>) -> Option<reply::Kind> {
    match call {
        call::Kind::WriteStdin(request) => Some(match input.write(request).await {
            Ok(closed) => reply::Kind::Stdin(WriteStdinResponse { closed, ..Default::default() }),
            Err(reason) => reply::Kind::Refusal(reason),
        }),
        call::Kind::ReachableForMs(time) => {
            input.note_silence(Duration::from_millis(time), || {
                let _ = std::fs::File::create(ABANDONED);
                output.remark("stdin is closed, because its client has not been heard from for a minute");
            });
            None
        }
        _ => Some(reply::Kind::Refusal("this executor runs a single command".into())),
    }
}

/// Fails with how the executor ends if the command is not to start.
async fn launcher(spec: &Spec, command: &Command, control: &Control) -> Result<Launcher, Exit> {
    let grant = Grant::try_from(spec.grant.clone().unwrap_or_default()).map_err(|it| Exit::Failed(it.to_string()))?;
    let Some(site) = &spec.spark else { return Launcher::new(spec, command, None, grant.memory).map_err(Exit::Failed) };
    let (name, mut command) = (spec.name.clone().unwrap_or_default(), command.clone());
    // Spark's addresses must be the numbers that CUDA has for the cards.
    command.spark.get_or_insert_default().narrow_gpus |=
        Visibility::new(spec, false).map_err(Exit::Failed)?.renumbers(&grant);
    let account = Account::of(spec).map_err(Exit::Failed)?;
    for (name, value) in &account.variables {
        command.env.entry((*name).into()).or_insert_with(|| value.to_string_lossy().into());
    }
    let unusable = |reason: String| Exit::Failed(format!("cannot start Spark on worker {}: {reason}", spec.worker_id));
    let folder = &account.folder().map_err(|error| unusable(error.to_string()))?;
    let place = allot_spark::Place { site, name: &name, key: &executor_dir::key(&name), grant: &grant, folder };
    let prepared = tokio::select! {
        prepared = account.act_throughout(allot_spark::prepare(&command, &place)) => prepared,
        () = control.stop.notified() => return Err(Exit::Cancelled),
    };
    let prepared = prepared.unwrap_or_else(|error| Err(error.to_string())).map_err(unusable)?;
    let mut launcher = Launcher::new(spec, &prepared.command, None, grant.memory).map_err(Exit::Failed)?;
    launcher.visibility.sees_all = prepared.sees_all_gpus;
    Ok(launcher)
}

/// The input, the command's end of it, and its outputs if those are a terminal.
fn streams(command: &Command) -> io::Result<(Input, Option<PipeReader>, Option<Pipes>)> {
    let Some((ours, theirs)) = command.terminal.map(terminal::open).transpose()? else {
        return Input::open(command.open_stdin).map(|(input, stdin)| (input, stdin, None));
    };
    let pipes = Pipes::of_terminal(ours.try_clone()?, theirs.try_clone()?)?;
    Ok((Input::of_terminal(command.open_stdin, ours)?, Some(theirs.into()), Some(pipes)))
}

pub(crate) async fn serve(spec: &Spec, command: &Command, mut base: Base, control: Control) -> io::Result<()> {
    let output = Output::open(&control.progress, spec.max_log_bytes)?;
    let (input, stdin, terminal) = streams(command)?;
    base.begin()?;
    // A command that saves its state and exits with 0 when its machine shuts down has not finished.
    base.tree.when_terminated = Some(base::terminated(&spec.worker_id));
    base.tree.hangs_up = terminal.is_some();

    let run = async |base: &mut Base| {
        let _locks = base::join_device_locks(spec).map_err(Exit::Failed)?;
        let launcher = launcher(spec, command, &control).await?;
        launcher.pipes.set(terminal);
        let task = SlotTask {
            grant: spec.grant.clone(),
            task: command.gang.as_ref().map_or(0, |member| member.rank),
            failures: command
                .gang
                .as_ref()
                .map_or(spec.name.as_ref().map_or(0, |it| it.index), |member| member.attempt),
            ..Default::default()
        };
        let started = launcher.start(&task, stdin).map_err(|refusal| Exit::Failed(refusal.reason))?;
        if let Some(process) = Process::find(started.pid.as_raw_nonzero().get()) {
            base.journal.note(Event::TaskStarted(process.into()));
        }
        let sink = |stream, bytes: &[u8]| {
            if launcher.keeps_output() {
                output.store(stream, bytes);
            }
        };
        let main_ended = |exit: &Exit| base.journal.note(Event::TaskEnded(exit.clone().into()));
        Ok(started.run_to_end(&mut base.tree, &control.stop, sink, main_ended).await.exit)
    };
    let work = async {
        let exit = tokio::select! {
            ended = run(&mut base) => ended.unwrap_or_else(|exit| exit),
            never = input.keep_ending() => match never {},
        };
        // A site's script for Spark may have left something behind although the command never started.
        base.tree.clear().await;
        base.end(exit)
    };
    control.serve_during(work, async |call| answer(call, &input, &output).await).await;
    // Only now, so that a disk full of shuffle files does not keep the devices.
    drop(control);
    if let Some(Ok(account)) = spec.spark.as_ref().map(|_| Account::of(spec)) {
        let (folder, key) = (account.folder()?, executor_dir::key(&spec.name.clone().unwrap_or_default()));
        account.act(|| allot_spark::clean_up(&folder, &key))?;
    }
    Ok(())
}
