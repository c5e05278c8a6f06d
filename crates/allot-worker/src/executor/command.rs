//! An executor's work when that is a single command.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use allot_core::{Exit, Mib, Request};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{DeviceMemory, SlotTask, Spec, call, reply};
use allot_proto::v1::Command;
use allot_proto::words;
use tokio::sync::watch;

use super::base::{self, Base};
use super::control::Control;
use super::health_check::HealthCheck;
use super::instructions::{Inboxes, Instruction};
use super::launch::{Launcher, Supervision};
use super::stdio::Streams;
use crate::disk::executor_dir::ABANDONED;
use crate::disk::journal::ExecutorEnd;
use crate::executor::stdio::input::Input;
use crate::executor::stdio::output::Output;
use crate::os::process::Process;
use crate::os::usage;

const HUNG_UP: &str = "it was stopped, because it still waited for keys after its idle limit (--idle-limit)";

async fn answer(
    call: call::Kind,
    inboxes: &Inboxes,
    input: &Input,
    output: &Output<'_>,
    device_memory: &watch::Sender<DeviceMemory>,
) -> Option<reply::Kind> {
    match call {
        call::Kind::WriteStdin(request) => Some(match input.write(request).await {
            Ok(response) => reply::Kind::Stdin(response),
            Err(reason) => reply::Kind::Refusal(reason),
        }),
        call::Kind::ReachableForMs(time) => {
            input.note_silence(Duration::from_millis(time), || {
                let _ = std::fs::File::create(ABANDONED);
                let patience = words::duration(input.patience.as_millis() as u64);
                output.remark(&format!("stdin is closed, because no client has been heard from for {patience}"));
            });
            None
        }
        call::Kind::DeviceMemory(report) => {
            device_memory.send_replace(report);
            Some(reply::Kind::Heard(true))
        }
        call::Kind::Signal(signal) => {
            inboxes.instructions.add(Instruction::Signal(signal));
            Some(reply::Kind::Heard(true))
        }
        call::Kind::TimeLimits(limits) => {
            inboxes.instructions.add(Instruction::time_limit(limits.ms.first().copied().unwrap_or(0)));
            Some(reply::Kind::Heard(true))
        }
        call::Kind::Exec(exec) => {
            inboxes.execs.add(exec);
            Some(reply::Kind::Heard(true))
        }
        _ => Some(reply::Kind::Refusal("this executor runs a single command".into())),
    }
}

/// Fails with how the executor ends if the command is not to start.
async fn prepare(spec: &Spec, command: &Command, control: &Control) -> Result<Launcher, Exit> {
    let grant = spec.grant.clone().unwrap_or_default();
    let reserved = Request { cores: grant.cores, memory: Mib(grant.memory_mib), ..Request::default() };
    let report = |step: &str| control.note_preparing(step);
    tokio::select! {
        biased;
        launcher = Launcher::prepare(spec, command.clone(), None, &reserved, &report) => {
            launcher.inspect(|_| report("")).map_err(Exit::NotStarted)
        }
        () = control.inboxes.instructions.has_stop() => Err(Exit::Cancelled),
        () = control.got_term() => Err(Exit::Cancelled),
    }
}

pub(crate) async fn serve(spec: &Spec, command: &Command, mut base: Base, control: Control) -> io::Result<()> {
    let output = Output::open(&control.progress, spec.max_log_bytes)?;
    let Streams { mut input, stdin, terminal } = Streams::open(command.open_stdin, command.terminal)?;
    if command.idle_limit_ms > 0 {
        input.patience = Duration::from_millis(command.idle_limit_ms);
    }
    let (device_memory, stopped_for) = (watch::Sender::default(), Cell::new(None));
    let stop = |exit: Exit| {
        stopped_for.set(Some(exit));
        control.inboxes.instructions.add(Instruction::TERM);
    };
    let check_health = async || {
        if let Some(check) = HealthCheck::of(spec, command) {
            let note_ready =
                |ready| _ = control.progress.send_if_modified(|it| std::mem::replace(&mut it.ready, ready) != ready);
            let problem = check.watch(note_ready, |warning| output.remark(warning)).await;
            // One that is saving its state may have stopped answering, and keeps its grace period.
            if !control.is_stopping() {
                output.remark(&format!("stopping it, because {problem}"));
                stop(Exit::Unhealthy(problem));
            }
        }
        std::future::pending().await
    };
    base.begin()?;
    // A command that saves its state and exits with 0 when its machine shuts down has not finished.
    base.tree.when_terminated = Some(base::terminated(&spec.worker_id));
    base.tree.hangs_up = terminal.is_some();

    let run = async |base: &mut Base| {
        let _locks = base::join_device_locks(spec).map_err(Exit::NotStarted)?;
        let launcher = prepare(spec, command, &control).await?;
        launcher.pipes.set(terminal);
        let task = SlotTask {
            grant: spec.grant.clone(),
            task: command.gang.as_ref().map_or(0, |member| member.rank),
            attempt: spec.attempt,
            ..Default::default()
        };
        let started = launcher.start(&task, stdin).map_err(|refusal| Exit::NotStarted(refusal.reason))?;
        if let Some(process) = Process::find(started.pid.as_raw_nonzero().get()) {
            base.journal.note(Event::TaskStarted(process.into()));
        }
        let sink = |stream, bytes: &[u8]| {
            if launcher.keeps_output() {
                output.store(stream, bytes);
            }
        };
        let main_ended = |exit: &Exit| base.journal.note(Event::TaskEnded(exit.clone().into()));
        let overused = |overuse: &str| control.progress.send_modify(|progress| progress.overuse = overuse.into());
        let supervision = Supervision { inboxes: &control.inboxes, device_memory: &device_memory, overused: &overused };
        let ending = tokio::select! {
            biased;
            ending = started.run_to_end(&mut base.tree, supervision, sink, main_ended) => ending,
            never = check_health() => never,
        };
        let exit = stopped_for.take().filter(|_| ending.was_stopped).unwrap_or(ending.exit);
        Ok(ExecutorEnd { needed_kill: ending.needed_kill, used: usage::of_reaped_children(), ..exit.into() })
    };
    let hang_up = || stop(Exit::Failed(HUNG_UP.into()));
    let work = async {
        let end = tokio::select! {
            ended = run(&mut base) => ended.unwrap_or_else(|exit: Exit| exit.into()),
            never = input.keep_ending(hang_up) => match never {},
        };
        // A launch step may have left something behind although the command never started.
        base.tree.clear().await;
        base.journal.note_end(&end);
        end
    };
    control
        .serve_during(work, async |call| answer(call, &control.inboxes, &input, &output, &device_memory).await)
        .await;
    Ok(())
}
