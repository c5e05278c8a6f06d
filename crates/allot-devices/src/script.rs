//! Runs a script, within a limit on time and on output.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::{DiscoveryError, Failure};

const MAX_OUTPUT_MIB: usize = 4;
const STDERR_SHOWN_BYTES: usize = 2000;

/// One of the script's two outputs.
struct Capture {
    pipe: Option<File>,
    bytes: Vec<u8>,
}

impl Capture {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        let pipe = pipe.map(|pipe| File::from(pipe.into()));
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pipe, bytes: Vec::new() })
    }

    fn is_over_limit(&self) -> bool {
        self.bytes.len() > MAX_OUTPUT_MIB << 20
    }

    /// Takes what is there, without waiting for more.
    fn drain(&mut self) {
        let room = ((MAX_OUTPUT_MIB << 20) + 1).saturating_sub(self.bytes.len());
        if self.pipe.as_ref().is_some_and(|pipe| pipe.take(room as u64).read_to_end(&mut self.bytes).is_ok()) {
            self.pipe = None;
        }
    }
}

pub(crate) enum Ending {
    Exited,
    TimedOut,
    TooMuchOutput,
}

fn start_captured(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()
}

fn spawn(path: &Path, arguments: &[&str]) -> Result<Child, DiscoveryError> {
    let start = |command: &mut Command| start_captured(command.args(arguments));
    let started = match start(&mut Command::new(path)) {
        // The JVM hands a script that has no #! line to the shell, so such scripts work under Spark.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => start(Command::new("/bin/sh").arg(path)),
        started => started,
    };
    started.map_err(|error| {
        let shown = path.display();
        let (failure, message) = match error.kind() {
            io::ErrorKind::NotFound if !path.exists() => (
                Failure::ScriptMissing,
                format!("{shown} does not exist; give the path of a program, with no arguments"),
            ),
            io::ErrorKind::NotFound => (
                Failure::ScriptNotExecutable,
                format!(
                    "the interpreter on the #! line of {shown} does not exist; check it, and remove CRLF line ends"
                ),
            ),
            _ => (Failure::ScriptNotExecutable, format!("cannot run {shown}: {error}; make it executable (chmod +x)")),
        };
        DiscoveryError::new(failure, message)
    })
}

/// Waits for the script itself, not for its pipes: something that it left in the background may hold them open.
fn watch(child: &Child, captures: &mut [Capture; 2], timeout: Duration) -> io::Result<Ending> {
    let deadline = Instant::now() + timeout;
    loop {
        // The script is not reaped here, so its process group id stays its own until it has been signalled.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let exited = waitid(WaitId::Pid(Pid::from_child(child)), options)?.is_some();
        for capture in captures.iter_mut() {
            capture.drain();
        }
        if captures.iter().any(Capture::is_over_limit) {
            return Ok(Ending::TooMuchOutput);
        } else if exited {
            return Ok(Ending::Exited);
        } else if Instant::now() >= deadline {
            return Ok(Ending::TimedOut);
        }
        let pipes = captures.iter().filter_map(|capture| capture.pipe.as_ref());
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        let pause = Timespec { tv_sec: 0, tv_nsec: if pipes.is_empty() { 1_000_000 } else { 20_000_000 } };
        match poll(&mut pipes, Some(&pause)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// With its status if it has ended, and its stdout and stderr.
type Outcome = (Ending, Option<ExitStatus>, [Vec<u8>; 2]);

fn collect(mut child: Child, timeout: Duration) -> io::Result<Outcome> {
    let mut captures = [Capture::new(child.stdout.take())?, Capture::new(child.stderr.take())?];
    let ending = watch(&child, &mut captures, timeout)?;
    if !matches!(ending, Ending::Exited) {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    }
    // A script that is stuck in a driver may not die even of KILL, so one that was killed is not waited for here.
    let status = child.try_wait()?;
    if status.is_none() {
        let _ = std::thread::Builder::new().spawn(move || child.wait());
    }
    Ok((ending, status, captures.map(|capture| capture.bytes)))
}

pub(crate) fn execute(path: &Path, arguments: &[&str], timeout: Duration) -> Result<Outcome, DiscoveryError> {
    collect(spawn(path, arguments)?, timeout).map_err(|error| {
        DiscoveryError::new(Failure::ScriptFailed, format!("{} could not be watched: {error}", path.display()))
    })
}

/// What a program printed, if it could be started and succeeded in time.
pub fn output_of(command: &mut Command, timeout: Duration) -> Option<Vec<u8>> {
    let (_, status, [stdout, _]) = collect(start_captured(command).ok()?, timeout).ok()?;
    status?.success().then_some(stdout)
}

/// What a discovery script printed, if it succeeded.
pub(crate) fn run(path: &Path, timeout: Duration) -> Result<Vec<u8>, DiscoveryError> {
    let failed = |problem: String| DiscoveryError::new(Failure::ScriptFailed, format!("{} {problem}", path.display()));
    let (ending, status, [stdout, stderr]) = execute(path, &[], timeout)?;
    let problem = match (ending, status) {
        (Ending::Exited, Some(status)) if status.success() => return Ok(stdout),
        (Ending::Exited, Some(status)) => format!("failed ({status}); run it by hand and fix it"),
        (Ending::TooMuchOutput, _) => {
            format!("printed more than the limit of {MAX_OUTPUT_MIB} MiB and was killed; make it print only its JSON")
        }
        _ => format!("was killed after {timeout:?}; fix it, or raise spark.allot.worker.discoveryTimeout"),
    };
    let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(STDERR_SHOWN_BYTES)..]);
    let lines = stderr.lines().map(|line| format!("\n  stderr: {}", line.replace(char::is_control, " ")));
    Err(failed(problem + &lines.collect::<String>()))
}
