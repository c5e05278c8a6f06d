//! Starts a task's process, as `posix_spawn` would but at less cost.
//!
//! Before glibc 2.38, `posix_spawn` makes two system calls for each of the 64 signals, and maps a new stack each time.
//! That is a good part of the time that a short task takes. An executor knows which signals it handles.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::signals;

/// Room for a few system calls and the frame of a signal.
const STACK_BYTES: usize = 64 << 10;

/// A process to start. It gets these variables and no others, and has no signal blocked.
pub(crate) struct Spawn {
    /// Not looked up in any `PATH`.
    pub(crate) program: PathBuf,
    /// With the name that the program is to go by first.
    pub(crate) argv: Vec<OsString>,
    pub(crate) variables: BTreeMap<OsString, OsString>,
    pub(crate) directory: PathBuf,
    pub(crate) leads_group: bool,
}

/// What the child reads, in the memory that it shares with its parent until it has executed the program.
struct ChildSetup<'a> {
    program: CString,
    argv: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    directory: CString,
    leads_group: bool,
    stdio: [BorrowedFd<'a>; 3],
    failure: Cell<Option<Errno>>,
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

fn null_terminated(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
}

impl ChildSetup<'_> {
    /// Returns only if it fails. It must not allocate, lock or panic, since the parent's other threads go on.
    #[allow(unsafe_code, reason = "no crate executes a program without allocating")]
    fn execute(&self) -> Result<Infallible, Errno> {
        let [stdin, stdout, stderr] = self.stdio;
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        rustix::process::chdir(self.directory.as_c_str())?;
        if self.leads_group {
            rustix::process::setpgid(None, None)?;
        }
        for signal in signals::RESET_IN_CHILD {
            // SAFETY: the default action runs no code, and the child has its own table of actions.
            unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
        }
        let _ = SigSet::empty().thread_set_mask();
        // SAFETY: both lists end in a null pointer, and the parent keeps their strings while it waits.
        unsafe { libc::execve(self.program.as_ptr(), self.argv.as_ptr(), self.variables.as_ptr()) };
        Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw()))
    }
}

#[allow(unsafe_code, reason = "`clone` passes its argument as a raw pointer")]
extern "C" fn child_main(setup: *mut c_void) -> c_int {
    // SAFETY: `Spawn::start` passes a `ChildSetup`, and its thread is suspended for as long as this runs.
    let setup = unsafe { &*setup.cast::<ChildSetup<'_>>() };
    let Err(error) = setup.execute();
    setup.failure.set(Some(error));
    127
}

impl Spawn {
    /// Returns once the program has been executed, or fails with why it could not be. The caller reaps the process. None
    /// of `stdio` may be one of this process's own three.
    #[allow(unsafe_code, reason = "no crate wraps this use of `clone`")]
    pub(crate) fn start(&self, stdio: [BorrowedFd<'_>; 3]) -> io::Result<Pid> {
        let assignment = |(name, value): (&OsString, &OsString)| {
            Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
        };
        let argv = self.argv.iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
        let variables = self.variables.iter().map(assignment).collect::<io::Result<Vec<_>>>()?;
        let setup = ChildSetup {
            program: c_string(&self.program)?,
            argv: null_terminated(&argv),
            variables: null_terminated(&variables),
            directory: c_string(&self.directory)?,
            leads_group: self.leads_group,
            stdio,
            failure: Cell::new(None),
        };
        // Its elements give it the alignment that a stack needs.
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        let top = stack.as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;

        let own_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: `CLONE_VFORK` suspends this thread until the child has left the shared memory, so `stack` and `setup`
        // outlive their use, and nothing else touches them.
        let pid = unsafe { libc::clone(child_main, top.cast(), flags, (&raw const setup).cast_mut().cast()) };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
        own_mask.thread_set_mask().expect("it was the mask a moment ago");

        match (pid?, setup.failure.get()) {
            (pid, None) => Ok(pid),
            (pid, Some(error)) => {
                let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
                Err(error.into())
            }
        }
    }
}

/// Makes this process the program, and returns only if that fails. Unlike `Command::exec`, it does not hand a file that
/// the kernel cannot execute to a shell.
#[allow(unsafe_code, reason = "no crate resets a signal's action safely")]
pub(crate) fn become_program(program: &Path, argv: &[OsString]) -> io::Result<Infallible> {
    let argv = argv.iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
    // SAFETY: the default action runs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    Ok(nix::unistd::execv(&c_string(program)?, &argv)?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;

    use super::*;

    fn shell(script: &str) -> Spawn {
        Spawn {
            program: "/bin/sh".into(),
            argv: ["named", "-c", script].map(Into::into).into(),
            variables: [("ONLY".into(), "a=b".into())].into(),
            directory: "/usr".into(),
            leads_group: true,
        }
    }

    fn output_of(spawn: &Spawn) -> io::Result<String> {
        let (nothing, (reader, writer)) = (File::open("/dev/null")?, io::pipe()?);
        let pid = spawn.start([nothing.as_fd(), writer.as_fd(), writer.as_fd()])?;
        drop(writer);
        waitpid(Some(pid), WaitOptions::empty())?;
        io::read_to_string(reader)
    }

    #[test]
    fn the_process_has_its_name_directory_and_only_its_own_variables() {
        let output = output_of(&shell(r#"echo "$0 $(pwd) $ONLY ${CARGO_PKG_NAME:-none}""#));
        assert_eq!(output.unwrap(), "named /usr a=b none\n");
    }

    #[test]
    fn a_broken_pipe_ends_the_process_although_this_one_ignores_that() {
        assert_eq!(output_of(&shell("kill -PIPE $$; echo survived")).unwrap(), "");
    }

    #[test]
    fn a_step_that_fails_in_the_child_gives_its_error() {
        let error = |spawn| Errno::from_io_error(&output_of(&spawn).unwrap_err());
        assert_eq!(error(Spawn { program: "/etc/passwd".into(), ..shell("") }), Some(Errno::ACCESS));
        assert_eq!(error(Spawn { directory: "/etc/passwd".into(), ..shell("") }), Some(Errno::NOTDIR));
    }
}
