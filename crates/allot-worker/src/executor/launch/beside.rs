//! Starts the process behind `allot exec` beside a running task. It is reaped with whatever else ends below us.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use allot_core::Exit;
use allot_proto::executor::v1::{ExecCall, SlotTask};
use allot_proto::v1::exec_response::Message;

use super::Launcher;
use super::grant_cache::GrantDetails;
use super::pass_on;
use super::task_cgroup::TaskCgroups;
use crate::executor::exec;

impl Launcher {
    /// Does nothing if the worker has stopped waiting.
    pub(super) fn start_beside(&self, call: &ExecCall, task: &SlotTask, details: &GrantDetails, cgroups: &TaskCgroups) {
        let Ok(socket) = UnixStream::connect(&call.socket) else { return };
        let start = || -> io::Result<_> {
            let mut process = Command::new("/proc/self/exe");
            process.arg0(exec::PROGRAM_NAME).process_group(0);
            process.stdin(OwnedFd::from(socket.try_clone()?)).stdout(Stdio::null()).stderr(Stdio::null());
            match &self.container {
                Some(container) => {
                    let runtime = container.enter(self.in_container(task, details));
                    pass_on(&runtime, process.arg(runtime.get_program())).current_dir(&self.directory);
                }
                None => self.surround(&mut process, task, details),
            }
            cgroups.enter()?;
            let started = self.spawn(&mut process);
            cgroups.leave();
            started
        };
        if let Err(error) = start() {
            let reason = format!("cannot start a process beside the work on worker {}: {error}", self.worker);
            exec::respond(&socket, Message::Exit(Exit::NotStarted(reason).into()));
        }
    }
}
