//! A process that goes into cgroups as an executor and its task would. The worker cannot try that on itself, since its
//! own threads need the devices.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use allot_proto::executor::v1::Spec;
use prost::Message;

use crate::executor::launch::task_cgroup::{Rules, TaskCgroups};
use crate::os::cgroup::Cgroup;

/// The `argv[0]` that makes one of our programs the trial.
pub(crate) const PROGRAM_NAME: &str = "allot-trial";

/// Fails with what went wrong.
pub(super) fn run_apart(spec: &Spec) -> Result<(), String> {
    let run = || {
        let mut command = Command::new("/proc/self/exe");
        let mut child = command.arg0(PROGRAM_NAME).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let sent = child.stdin.take().expect("it is piped").write_all(&spec.encode_to_vec());
        child.wait_with_output().and_then(|output| sent.map(|()| output))
    };
    let ended = run();
    TaskCgroups::remove_all(spec);
    if let Some(own) = Cgroup::at(&spec.cgroup) {
        own.remove();
    }
    match ended {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
        Err(error) => Err(format!("a trial could not be run: {error}")),
    }
}

/// The whole of that process. Its stdin has the spec.
pub(crate) fn run() -> io::Result<()> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let spec = Spec::decode(bytes.as_slice())?;
    if let Some(own) = Cgroup::at(&spec.cgroup) {
        own.join()?;
    }
    TaskCgroups::prepare_executor(&spec)?;
    TaskCgroups::build(&spec, "trial", &Rules::for_trial(&spec))?.enter()
}
