//! Starts the command, with no shell and nothing between fork and exec, so that `posix_spawn` is used.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use allot_core::quoted;
use allot_proto::Invocation;
use allot_proto::executor::v1::Spec;
use rustix::fs::{Access, Mode, access};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::environment;
use crate::folder::SCRATCH;

/// Looks the program up as a shell would, but in the task's PATH and from the task's directory.
fn resolve(program: &OsStr, search: &OsStr, directory: &Path) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(directory.join(program));
    }
    let files = || std::env::split_paths(search).map(|dir| directory.join(dir).join(program)).filter(|it| it.is_file());
    files().find(|file| access(file, Access::EXEC_OK).is_ok()).or_else(|| files().next())
}

fn advice(error: &io::Error, program: &Path) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT) if program.exists() => {
            "the interpreter on its #! line is missing, or that line ends in CRLF"
        }
        Some(Errno::NOENT) => "check the path, which must exist on the worker",
        Some(Errno::ACCESS) => "it must be a file that the worker's account may execute",
        Some(Errno::NOEXEC) => "a script needs a #! line, since no shell is involved",
        Some(Errno::TOOBIG) => "pass long lists in a file",
        _ => "try it by hand on that worker",
    }
}

/// Fails with the cause and the way out.
pub(super) fn start(
    spec: &Spec,
    stdin: Option<PipeReader>,
    stdout: PipeWriter,
    stderr: PipeWriter,
) -> Result<Pid, String> {
    let absent = Default::default();
    let (command, worker) = (spec.command.as_ref().unwrap_or(&absent), &spec.worker_id);
    let Invocation { argv, mut env, directory } = Invocation::try_from(command).map_err(|error| error.to_string())?;
    let grant = spec.grant.clone().unwrap_or_default().try_into().map_err(|error| format!("{error}"))?;
    environment::complete(&mut env, &spec.name.clone().unwrap_or_default(), &grant);

    let directory = match directory {
        Some(directory) => directory,
        None => (std::fs::create_dir(SCRATCH).and_then(|()| std::path::absolute(SCRATCH)))
            .map_err(|error| format!("cannot make a directory for it on worker {worker}: {error}"))?,
    };
    // With a slash at its end, the path of anything but a directory is an error too.
    access(directory.join(""), Access::EXEC_OK).map_err(|error| {
        let directory = quoted(&directory.to_string_lossy());
        format!("cannot start in {directory} on worker {worker}: {error}; choose a directory with --chdir")
    })?;
    let name = quoted(&argv[0].to_string_lossy());
    let program = resolve(&argv[0], &env[OsStr::new("PATH")], &directory).ok_or_else(|| {
        let hint = match () {
            () if name.contains(' ') => "no shell is involved, so use sh -c '...'",
            () if name.contains('=') => "to set a variable, use --env",
            () => "give its full path",
        };
        format!("the program {name} was not found in the PATH on worker {worker}; {hint}")
    })?;

    if let Some(mask) = command.umask {
        rustix::process::umask(Mode::from_raw_mode(mask & 0o777));
    }
    if let current @ Some(_) = spec.open_files_limit {
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) });
    }
    let mut process = Command::new(&program);
    process.arg0(&argv[0]).args(&argv[1..]).env_clear().envs(env).current_dir(directory);
    // Its own group, so that a script's `kill 0` does not take the executor with it.
    let started = process
        .stdin(stdin.map_or_else(Stdio::null, Stdio::from))
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0)
        .spawn();
    (started.map(|child| Pid::from_child(&child)))
        .map_err(|error| format!("cannot run {name} on worker {worker}: {error}; {}", advice(&error, &program)))
}
