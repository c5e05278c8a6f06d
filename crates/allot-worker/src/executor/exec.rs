//! The process behind `allot exec`. It starts as a task's own processes do, so it has the task's account, devices,
//! limits and variables, and is ended with the task. It runs the user's command and carries its input and output.
//!
//! Its stdin is a socket to the worker, which passes the client's messages on as they are.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use allot_core::{Exit, quoted};
use allot_proto::v1::exec_request::Message as Request;
use allot_proto::v1::exec_response::Message as Response;
use allot_proto::v1::{ExecRequest, ExecResponse, ExecStart, WriteStdinRequest};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::frames;
use super::process_tree::descendants;
use super::stdio::input::Input;
use super::stdio::pipes::{Pipes, Stream};
use super::stdio::{Streams, terminal};
use crate::os::program::{advice, resolve};

/// The `argv[0]` that makes one of our programs such a process.
pub(crate) const PROGRAM_NAME: &str = "allot-exec";
/// More than a client sends ahead, so that the socket is still read while the command does not read its input.
const REQUESTS_AHEAD: usize = 64;
/// From HUP to KILL.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);
const PAUSE_WHILE_CONTAINER_STARTS: Duration = Duration::from_millis(100);
const PATIENCE_WITH_CONTAINER: Duration = Duration::from_secs(30);

pub(crate) fn respond(socket: &UnixStream, response: Response) {
    let _ = frames::send_blocking(socket, &ExecResponse { message: Some(response) });
}

fn enters_podman() -> bool {
    std::env::args_os().nth(1).is_some_and(|program| Path::new(&program).ends_with("podman"))
}

/// For work in a container, this process is given the command that enters it, up to the user's words.
fn runtime_words(start: &ExecStart) -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().skip(1).collect();
    if start.terminal.is_some() && enters_podman() {
        words.splice(words.len() - 1..words.len() - 1, ["--tty".into(), format!("--env=TERM={}", start.term).into()]);
    }
    words
}

/// Work counts as running a moment before podman has started its container.
async fn await_container() {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let (Some(exec), [program, .., name]) = (words.iter().rposition(|word| word == "exec"), &words[..]) else { return };
    let mut inspect = tokio::process::Command::new(program);
    inspect
        .args(&words[1..exec])
        .args(["container", "inspect", "--format={{.State.Running}}"])
        .arg(name)
        .kill_on_drop(true);
    let started = async {
        while inspect.stdin(Stdio::null()).output().await.is_ok_and(|answer| !answer.stdout.starts_with(b"true")) {
            tokio::time::sleep(PAUSE_WHILE_CONTAINER_STARTS).await;
        }
    };
    let _ = tokio::time::timeout(PATIENCE_WITH_CONTAINER, started).await;
}

/// Signals the command's process group, and all below this process that is in a container.
fn signal_command(group: Pid, signal: Signal) {
    for process in descendants().into_iter().filter(|process| process.is_in_container()) {
        process.signal(signal);
    }
    let _ = kill_process_group(group, signal);
}

/// Also returns where a command with a terminal says that it could not be started.
fn spawn(start: &ExecStart, stdin: Option<PipeReader>, pipes: &Pipes) -> io::Result<(Child, Option<PipeReader>)> {
    let argv: Vec<_> =
        runtime_words(start).into_iter().chain(start.argv.iter().cloned().map(OsString::from_vec)).collect();
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let search = std::env::var_os("PATH").unwrap_or_default();
    let not_found = || io::Error::other("it was not found in the work's PATH; give its full path");
    let file = resolve(program, &search, Path::new(".")).ok_or_else(not_found)?;
    let [stdout, stderr] = pipes.ends(false).map(|end| end.try_clone_to_owned());
    let (stdout, mut stderr, mut failure) = (stdout?, stderr?, None);
    let mut command = if pipes.is_terminal { terminal::command(&file) } else { Command::new(&file) };
    if pipes.is_terminal {
        let (reader, writer) = io::pipe()?;
        (failure, stderr) = (Some(reader), writer.into());
        command.arg(program).envs((!start.term.is_empty()).then_some(("TERM", &start.term)));
    } else {
        command.arg0(program).process_group(0);
    }
    command.args(arguments).stdin(stdin.map_or_else(Stdio::null, Stdio::from)).stdout(stdout).stderr(stderr);
    let advised = |error| match advice(&error, &file) {
        Some(advice) => io::Error::other(format!("{error}; {advice}")),
        None => error,
    };
    Ok((tokio::process::Command::from(command).spawn().map_err(advised)?, failure))
}

async fn feed(input: &Input, requests: &mut mpsc::Receiver<Request>, socket: &UnixStream) {
    let mut offset = 0;
    while let Some(request) = requests.recv().await {
        let mut write = WriteStdinRequest { offset, ..Default::default() };
        let is_input = matches!(request, Request::Stdin(_));
        match request {
            Request::Stdin(data) => write.data = data,
            Request::CloseStdin(_) => write.close = true,
            Request::Resize(size) => write.terminal = Some(size),
            Request::Start(_) => {}
        }
        offset += write.data.len() as u64;
        let _ = input.write(write).await;
        if is_input {
            respond(socket, Response::StdinTaken(true));
        }
    }
}

async fn serve(start: &ExecStart, socket: &UnixStream) -> io::Result<Exit> {
    if enters_podman() {
        await_container().await;
    }
    let mut terminated = signal(SignalKind::terminate())?;
    // The work's own terminal may be hung up on.
    let _ignored = signal(SignalKind::hangup())?;
    let Streams { input, stdin, terminal } = Streams::open(true, start.terminal)?;
    let pipes = terminal.map_or_else(Pipes::open, Ok)?;
    let (mut child, failure) = spawn(start, stdin, &pipes)?;
    let group = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;

    let ((sender, mut requests), (is_connected, client_gone)) =
        (mpsc::channel(REQUESTS_AHEAD), oneshot::channel::<()>());
    let reader = socket.try_clone()?;
    std::thread::spawn(move || {
        while let Some(ExecRequest { message }) = frames::receive_blocking(&reader) {
            let _ = message.map(|message| sender.blocking_send(message));
        }
        drop(is_connected);
    });
    let hang_up = async {
        tokio::select! {
            _ = client_gone => {}
            _ = terminated.recv() => {}
        }
        signal_command(group, Signal::HUP);
        tokio::time::sleep(HANG_UP_GRACE).await;
        signal_command(group, Signal::KILL);
    };
    let ending = async {
        let serve_client =
            async { tokio::join!(feed(&input, &mut requests, socket), hang_up, input.keep_ending(|| {})).2 };
        tokio::select! {
            status = child.wait() => status,
            never = serve_client => match never {},
        }
    };
    let sink = |stream, bytes: &[u8]| {
        respond(
            socket,
            if stream == Stream::Stdout { Response::Stdout(bytes.into()) } else { Response::Stderr(bytes.into()) },
        );
    };
    let status = pipes.copy_during(ending, sink).await.0?;
    match failure.and_then(terminal::exec_failure) {
        Some(problem) => Err(io::Error::other(problem)),
        None => Ok(status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code)),
    }
}

pub(crate) fn run() -> io::Result<()> {
    rustix::thread::set_name(c"allot-exec")?;
    if std::env::args_os().len() > 1 {
        // The runtime leaves the command to a monitor that it does not wait for.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(ExecRequest { message: Some(Request::Start(start)) }) = frames::receive_blocking(&socket) else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(serve(&start, &socket)).unwrap_or_else(|error| {
        let program = String::from_utf8_lossy(start.argv.first().map_or(&[], Vec::as_slice));
        Exit::NotStarted(format!("cannot run {} beside the work: {error}", quoted(&program)))
    });
    respond(&socket, Response::Exit(exit.into()));
    Ok(())
}
