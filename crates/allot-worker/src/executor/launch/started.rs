//! Sees a task that has started through to its end, and works out what that end was.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{PipeReader, Write};
use std::path::PathBuf;
use std::rc::Rc;

use allot_core::{Exit, quoted};
use allot_proto::executor::v1::{DeviceMemory, SlotTask};
use rustix::process::{Pid, Signal};
use tokio::sync::watch;

use super::grant_cache::GrantDetails;
use super::task_cgroup::TaskCgroups;
use super::{Launcher, overuse};
use crate::executor::instructions::{Inboxes, Instruction};
use crate::executor::process_tree::{Ending, ProcessTree};
use crate::executor::stdio::pipes::{Pipes, Stream};
use crate::executor::stdio::terminal;
use crate::os::oom;

/// A task whose main process has started.
pub(crate) struct Started<'a> {
    pub(super) launcher: &'a Launcher,
    pub(crate) pid: Pid,
    pub(super) pipes: Pipes,
    pub(super) file: Option<(PathBuf, File)>,
    pub(super) cgroups: TaskCgroups,
    pub(super) details: Rc<GrantDetails>,
    pub(super) task: &'a SlotTask,
    /// For a command with a terminal, which is started in two steps: its name, and where the second says that it
    /// failed.
    pub(super) exec_failure: Option<(String, PipeReader)>,
}

/// What passes between a running task and the executor, besides its output.
pub(crate) struct Supervision<'a> {
    pub(crate) inboxes: &'a Inboxes,
    /// What the driver says of the executor's processes.
    pub(crate) device_memory: &'a watch::Sender<DeviceMemory>,
    /// Hears that the task holds more than its share of a device.
    pub(crate) overused: &'a dyn Fn(&str),
}

impl Launcher {
    /// What to say if the kernel has killed a process of the task for want of memory, or may have.
    fn memory_remark(&self, cgroups: &TaskCgroups, ending: &Ending) -> Option<String> {
        let kill = Signal::KILL.as_raw();
        // A shell gives that as the status of a child.
        let was_killed = [Exit::Signal(kill), Exit::Code(128 + kill)].contains(&ending.exit) && !ending.needed_kill;
        let has_run_out = was_killed && self.oom_kills.replace(oom::kill_count()) < self.oom_kills.get();
        match cgroups.was_exceeded() {
            Some(limit) => Some(format!("a process was killed for going over the {limit} of memory that are reserved; ask for more")),
            None => has_run_out.then(|| {
                "it was killed, and the kernel has run out of memory meanwhile; work that uses more than it has reserved \
                 with --memory is killed first"
                    .into()
            }),
        }
    }
}

impl Started<'_> {
    /// Returns once the task's last process is gone. `sink` sees all that it writes, wherever that is to go, and
    /// `main_ended` hears at once how its main process ended.
    pub(crate) async fn run_to_end(
        self,
        tree: &mut ProcessTree,
        supervision: Supervision<'_>,
        sink: impl Fn(Stream, &[u8]),
        main_ended: impl FnMut(&Exit),
    ) -> Ending {
        let unwritten = OnceCell::new();
        let copy = |stream, bytes: &[u8]| {
            if let Some((path, file)) = &self.file
                && let Err(error) = self.launcher.account.act(|| { file }.write_all(bytes)).and_then(|written| written)
            {
                unwritten.get_or_init(|| format!("{}: {error}", quoted(&path.to_string_lossy())));
            }
            sink(stream, bytes);
        };
        let remark = |text: &str| copy(Stream::Stderr, format!("allot: {text}\n").as_bytes());
        let of_container = self.launcher.container.as_ref().and_then(|it| it.warnings(&self.details.container_devices));
        for warning in self.launcher.warnings.iter().chain(&self.details.warnings).chain(&of_container) {
            remark(&format!("warning: {warning}"));
        }
        let (Inboxes { instructions, execs }, stopped_for) = (supervision.inboxes, OnceCell::new());
        let complain = |overuse: String, stops: bool| {
            remark(&format!("{}: {overuse}", if stops { "stopping it" } else { "warning" }));
            (supervision.overused)(&overuse);
            if stops {
                stopped_for.get_or_init(|| overuse);
                instructions.add(Instruction::TERM);
            }
        };
        let serve_execs = async {
            loop {
                self.launcher.start_beside(&execs.next().await, self.task, &self.details, &self.cgroups);
            }
        };
        let ending = async {
            tokio::select! {
                biased;
                ending = tree.run_to_end(self.pid, instructions, self.launcher.stop_terms, main_ended) => ending,
                never = serve_execs => never,
                never = overuse::watch(&self.details.allowances, supervision.device_memory.subscribe(), complain) => match never {},
            }
        };
        let (ending, pipes) = self.pipes.copy_during(ending, &copy).await;
        self.launcher.pipes.set(pipes);
        if let Some(container) = self.launcher.container.as_ref().filter(|_| ending.was_stopped) {
            container.remove(&self.launcher.container_name(self.task), &self.launcher.account).await;
        }
        if let Some(text) = self.launcher.memory_remark(&self.cgroups, &ending) {
            remark(&text);
        }
        if ending.ended_on_warning {
            remark("it ended after the signal that warns of its time limit, so it counts as stopped at that limit");
        }
        if let Some(overuse) = stopped_for.into_inner().filter(|_| ending.was_stopped) {
            return Ending { exit: Exit::Failed(format!("it was stopped, because {overuse}")), ..ending };
        }
        if let Some((name, reader)) = self.exec_failure
            && let Some(problem) = terminal::exec_failure(reader)
        {
            let reason = format!("cannot run {name} on worker {}: {problem}", self.launcher.worker);
            return Ending { exit: Exit::NotStarted(reason), ..ending };
        }
        match unwritten.into_inner() {
            Some(problem) if ending.exit == Exit::Code(0) => {
                let reason = format!("it succeeded, but part of its output could not be written to {problem}");
                Ending { exit: Exit::Failed(reason), ..ending }
            }
            _ => ending,
        }
    }
}
