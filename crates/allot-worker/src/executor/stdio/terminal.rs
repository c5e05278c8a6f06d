//! A terminal for a single command.
//!
//! A terminal is the command's own only if the command leads a session, and takes the terminal from there.
//! So the command starts as our program under another name, which does both and then becomes the real one.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use allot_proto::v1::Terminal;
use rustix::fs::Mode;
use rustix::process::{Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Winsize, tcflush, tcgetattr, tcsetattr,
    tcsetwinsize,
};

use crate::os::program::advice;
use crate::os::spawn::{self, Spawn};

pub(crate) const PROGRAM_NAME: &str = "allot-terminal";
const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// Our end, which does not block, and the command's.
pub(crate) fn open(size: Terminal) -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = openpt(FLAGS)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, FLAGS)?;
    // The usual mode lets a group write, and here that would be the user's own.
    rustix::fs::fchmod(&theirs, Mode::RUSR | Mode::WUSR)?;
    let mut modes = tcgetattr(&theirs)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    resize(&ours, size);
    Ok((ours, theirs))
}

pub(crate) fn resize(ours: impl AsFd, Terminal { rows, columns }: Terminal) {
    let [ws_row, ws_col] = [rows, columns].map(|count| count.try_into().unwrap_or(u16::MAX));
    let _ = tcsetwinsize(ours, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
}

/// A full-screen program draws itself anew on this signal, even if its size is the same.
pub(crate) fn ask_to_redraw(ours: &File) {
    let _ = rustix::termios::tcgetpgrp(ours).and_then(|group| kill_process_group(group, Signal::WINCH));
}

/// Types the end-of-file key, which is all the end that a terminal's input can have.
pub(crate) fn type_end(ours: &File) {
    let _ = tcgetattr(ours).and_then(|modes| rustix::io::write(ours, &[modes.special_codes[SpecialCodeIndex::VEOF]]));
}

/// Drops the keys that no program has read yet.
pub(crate) fn discard_typed(ours: &File) {
    let _ = ioctl_tiocgptpeer(ours, FLAGS).and_then(|theirs| tcflush(theirs, QueueSelector::IFlush));
}

/// Whether a program reads it key by key, as a prompt or a full-screen program does.
pub(crate) fn awaits_keys(ours: &File) -> bool {
    tcgetattr(ours).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

/// What starts the process with stdin and stdout as its terminal. Its stderr must be a pipe for [`exec_failure`].
pub(crate) fn around(process: Spawn) -> Spawn {
    let argv = [PROGRAM_NAME.into(), process.program.into()].into_iter().chain(process.argv).collect();
    // The leader of a group could not begin a session.
    Spawn { program: "/proc/self/exe".into(), argv, leads_group: false, ..process }
}

/// The same as a `Command`, to which the program's own `argv` is to be added, all of it.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM_NAME).arg(program);
    command
}

/// Why the program could not be started, with the way out. To be asked when no process of the command is left.
pub(crate) fn exec_failure(pipe: PipeReader) -> Option<String> {
    rustix::io::ioctl_fionbio(&pipe, true).ok()?;
    io::read_to_string(pipe).ok().filter(|problem| !problem.is_empty())
}

fn take_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    Ok(rustix::stdio::dup2_stderr(io::stdout())?)
}

/// Returns only if the program cannot be started.
pub(crate) fn run() -> io::Result<()> {
    // This copy closes when the program starts.
    let mut failure_pipe = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let mut words = std::env::args_os().skip(1);
    let program = PathBuf::from(words.next().unwrap_or_default());
    let Err(error) = take_terminal().and_then(|()| spawn::become_program(&program, &Vec::from_iter(words)));
    let advice = advice(&error, &program).unwrap_or("try it without --pty");
    write!(failure_pipe, "{error}; {advice}")?;
    // Not 0, which the journal would hold until the executor has read the pipe.
    std::process::exit(126)
}
