//! The process behind one slot of a job's executor, which runs tasks one after another.
//!
//! It is the subreaper of one task at a time. So the kernel says exactly when that task's last process is gone, and its
//! addresses can go to the next, however many other tasks the executor runs.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use allot_core::{Exit, ResourceProfile};
use allot_proto::executor::v1::{SlotCall, SlotReply, SlotResult, SlotTask, Spec, slot_call, slot_reply};
use allot_proto::v1::{StageOrder, TaskOutput};
use tokio::sync::watch;

use crate::disk::executor_dir;
use crate::executor::frames::{self, Frames};
use crate::executor::instructions::{Inboxes, Instruction};
use crate::executor::launch::{Launcher, NotStarted, Supervision};
use crate::executor::process_tree::ProcessTree;
use crate::executor::stdio::pipes::Stream;
use crate::os::signals;

/// The `argv[0]` that makes one of our programs a slot process.
pub(crate) const PROGRAM_NAME: &str = "allot-slot";
const STDERR_TAIL_BYTES: usize = 1024;

/// Blocks while the executor is behind with storing, which holds the task back as its own disk would.
fn send(replies: &UnixStream, kind: slot_reply::Kind) {
    let _ = frames::send_blocking(replies, &SlotReply { kind: Some(kind) });
}

/// Calls come on stdin and replies go to stdout; both are sockets.
pub(crate) fn run() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"allot-slot")?;
    let calls = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    calls.set_nonblocking(true)?;
    let replies = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let spec = executor_dir::read_spec(Path::new("."))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut calls = Frames::new(tokio::net::UnixStream::from_std(calls)?);
        signals::reset_for_children()?;
        let mut tree = ProcessTree::new(Duration::from_millis(spec.kill_grace_ms))?;
        let mut stage = Stage::default();
        let device_memory = watch::Sender::default();
        while let Some(SlotCall { kind: Some(call) }) = calls.receive().await {
            let task = match call {
                slot_call::Kind::Start(task) => Some(task),
                slot_call::Kind::Prepare(_) => None,
                slot_call::Kind::Begin(order) => {
                    stage = Stage { order, launcher: None };
                    continue;
                }
                // It was meant for a task that has ended since.
                _ => continue,
            };
            let inboxes = Inboxes::default();
            // The end of the calls is a stop.
            let hang_up = async {
                while let Some(SlotCall { kind: Some(call) }) = calls.receive().await {
                    match call {
                        slot_call::Kind::DeviceMemory(report) => _ = device_memory.send_replace(report),
                        slot_call::Kind::Stop(kind) => inboxes.instructions.add(Instruction::stop(kind)),
                        slot_call::Kind::Signal(signal) => inboxes.instructions.add(Instruction::Signal(signal)),
                        slot_call::Kind::TimeLimitMs(limit) => inboxes.instructions.add(Instruction::time_limit(limit)),
                        slot_call::Kind::Exec(exec) => inboxes.execs.add(exec),
                        slot_call::Kind::Begin(_) | slot_call::Kind::Start(_) | slot_call::Kind::Prepare(_) => {
                            unreachable!("a busy slot gets no task")
                        }
                    }
                }
                inboxes.instructions.add(Instruction::TERM);
                std::future::pending().await
            };
            let overused = |overuse: &str| send(&replies, slot_reply::Kind::Overuse(overuse.into()));
            let supervision = Supervision { inboxes: &inboxes, device_memory: &device_memory, overused: &overused };
            let result = tokio::select! {
                result = stage.run_task(&spec, task.as_ref(), &mut tree, supervision, &replies) => result,
                never = hang_up => never,
            };
            let refusal = |NotStarted { reason, affects_all_tasks }| SlotResult {
                exit: Some(Exit::NotStarted(reason).into()),
                affects_all_tasks,
                ..Default::default()
            };
            send(&replies, slot_reply::Kind::Ended(result.unwrap_or_else(refusal)));
        }
        Ok(())
    })
}

/// The stage whose tasks this process runs.
#[derive(Default)]
struct Stage {
    order: StageOrder,
    /// Prepared for its first task.
    launcher: Option<Launcher>,
}

impl Stage {
    /// Without a task, it only prepares.
    async fn run_task(
        &mut self,
        spec: &Spec,
        task: Option<&SlotTask>,
        tree: &mut ProcessTree,
        supervision: Supervision<'_>,
        replies: &UnixStream,
    ) -> Result<SlotResult, NotStarted> {
        let order = &self.order;
        let launcher = match &mut self.launcher {
            Some(launcher) => &*launcher,
            unprepared => {
                let profile = ResourceProfile::try_from(order.profile.clone().unwrap_or_default());
                let each = profile.map(|profile| profile.task_request()).unwrap_or_default();
                let command = order.command.clone().unwrap_or_default();
                let report = |step: &str| {
                    if task.is_none() {
                        send(replies, slot_reply::Kind::Preparing(step.into()))
                    }
                };
                let prepared = tokio::select! {
                    biased;
                    prepared = Launcher::prepare(spec, command, Some(&order.name), &each, &report) => prepared,
                    () = supervision.inboxes.instructions.has_stop() => {
                        return Ok(SlotResult { exit: Some(Exit::Cancelled.into()), was_stopped: true, ..Default::default() });
                    }
                };
                unprepared.insert(prepared.map_err(|reason| NotStarted { reason, affects_all_tasks: true })?)
            }
        };
        let Some(task) = task else { return Ok(SlotResult { exit: Some(Exit::Code(0).into()), ..Default::default() }) };
        let started = launcher.start(task, None)?;
        let earlier_attempts = task.attempt.saturating_sub(1);
        let keep = |is_stderr, data: &[u8]| {
            let output = TaskOutput {
                stage: order.stage,
                task: task.task,
                failures: earlier_attempts,
                is_stderr,
                data: data.into(),
            };
            send(replies, slot_reply::Kind::Output(output));
        };
        let (tail, in_line) = (RefCell::new(Vec::new()), RefCell::new([false; 2]));
        let sink = |stream, bytes: &[u8]| {
            let (is_stderr, mut tail) = (stream == Stream::Stderr, tail.borrow_mut());
            if is_stderr {
                tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
                let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
                tail.drain(..excess);
            }
            if launcher.keeps_output() {
                in_line.borrow_mut()[usize::from(is_stderr)] = !bytes.ends_with(b"\n");
                keep(is_stderr, bytes);
            }
        };
        let ending = started.run_to_end(tree, supervision, sink, |_| {}).await;
        for is_stderr in [false, true] {
            if in_line.borrow()[usize::from(is_stderr)] {
                keep(is_stderr, &[]);
            }
        }
        let stderr = if ending.exit == Exit::Code(0) { Vec::new() } else { tail.into_inner() };
        Ok(SlotResult {
            exit: Some(ending.exit.into()),
            stderr,
            was_stopped: ending.was_stopped,
            affects_all_tasks: false,
            needed_kill: ending.needed_kill,
            ran_ms: ending.ran_for.as_millis() as u64,
        })
    }
}
