//! Starts the process behind `allot exec` beside a running task. It is reaped with whatever else ends below us.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use allot_core::Exit;
use allot_proto::executor::v1::{ExecCall, SlotTask};
use allot_proto::v1::exec_response::Message;

use super::Launcher;
use super::grant_cache::GrantDetails;
use super::task_cgroup::TaskCgroups;
use crate::executor::exec;
use crate::os::spawn::Spawn;

impl Launcher {
    /// Does nothing if the worker has stopped waiting.
    pub(super) fn start_beside(&self, call: &ExecCall, task: &SlotTask, details: &GrantDetails, cgroups: &TaskCgroups) {
        let Ok(socket) = UnixStream::connect(&call.socket) else { return };
        let start = || -> io::Result<_> {
            let own_program = Path::new("/proc/self/exe");
            let process = match &self.container {
                Some(container) => self.runtime_process(&container.enter(self.in_container(task, details)), &[]),
                None => self.process(own_program, Vec::new(), task, details),
            };
            let argv = [exec::PROGRAM_NAME.into()].into_iter().chain(process.argv).collect();
            let process = Spawn { program: own_program.into(), argv, ..process };
            cgroups.enter()?;
            let started = self.spawn(&process, [socket.as_fd(), self.null.as_fd(), self.null.as_fd()]);
            cgroups.leave();
            started
        };
        if let Err(error) = start() {
            let reason = format!("cannot start a process beside the work on worker {}: {error}", self.worker);
            exec::respond(&socket, Message::Exit(Exit::NotStarted(reason).into()));
        }
    }
}
