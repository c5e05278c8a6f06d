//! The executor process: a small program that runs one command, owns all its descendants, and outlives the worker.
//!
//! It starts in its folder, with the `alive` lock as stdin and its listening socket as stdout. It reports an end only
//! when the kernel says that it has no child left; as a subreaper, it then has no descendant at all.

mod control;
mod environment;
mod input;
mod output;
mod task;
mod tree;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use allot_core::Exit;
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{Began, Progress, Spec};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use tokio::net::UnixListener;
use tokio::sync::{Notify, watch};

use self::control::Control;
pub use self::environment::is_reserved_variable;
use self::input::Input;
use self::output::Output;
use self::tree::Tree;
use crate::journal::Journal;
use crate::processes::Process;
use crate::{device_locks, folder, machine};

/// The `argv[0]` that makes one of our programs an executor.
pub(crate) const PROGRAM_NAME: &str = "allot-executor";
/// The variable that marks an executor's processes.
pub(crate) const MARKER: &str = "ALLOT_EXECUTOR";
/// Inherited locks sit above the descriptors that shell scripts reuse.
const FIRST_INHERITED_FD: i32 = 100;

/// If a worker started this process as an executor, runs it and returns its status. A program that hosts a worker
/// must call this before anything else.
pub fn become_executor_if_asked() -> Option<ExitCode> {
    (std::env::args_os().next()? == PROGRAM_NAME).then(|| match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    })
}

/// A copy that the task and its descendants will inherit, so that the lock lasts for as long as any of them.
fn bequeath(lock: impl AsFd) -> io::Result<OwnedFd> {
    let copy = fcntl_dupfd_cloexec(lock, FIRST_INHERITED_FD)?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

fn run() -> io::Result<()> {
    // Its own session, so that nothing aimed at the worker's terminal or process group reaches it.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"allot-executor")?;
    let _alive = bequeath(io::stdin())?;
    let listener = std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    let spec = folder::read_spec(Path::new("."))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { serve(spec, UnixListener::from_std(listener)?).await })
}

fn join_device_locks(spec: &Spec) -> Result<Vec<OwnedFd>, String> {
    let join = |path: &Path| {
        let lock = device_locks::join(path, &spec.worker_id).and_then(bequeath);
        lock.map_err(|error| format!("cannot claim the device lock {}: {error}; restart the worker", path.display()))
    };
    spec.lock_paths.iter().map(|path| join(Path::new(OsStr::from_bytes(path)))).collect()
}

async fn serve(spec: Spec, listener: UnixListener) -> io::Result<()> {
    let (stop, progress) = (Notify::new(), watch::Sender::new(Progress::default()));
    let mut tree = Tree::new(Duration::from_millis(spec.kill_grace_ms))?;
    let (output, [stdout, stderr]) = Output::open(&progress)?;
    let (input, stdin) = Input::open(spec.command.as_ref().is_some_and(|command| command.open_stdin))?;
    let control = Control {
        stop: &stop,
        progress: &progress,
        input: &input,
        output: &output,
        stop_with_worker: spec.stop_with_worker,
    };
    let mut journal = Journal::open(Path::new("."))?;
    let executor = Process::find(std::process::id() as i32).map(Into::into);
    journal.append(Event::Began(Began { boot_id: machine::boot_id(), executor }))?;

    // From here on nothing may end this process early. A journal that cannot be written costs the result only if the
    // worker is away too.
    let mut record = |event| drop(journal.append(event));
    let started = join_device_locks(&spec).and_then(|locks| Ok((task::start(&spec, stdin, stdout, stderr)?, locks)));
    let work = async {
        let exit = match &started {
            Ok((pid, _locks)) => {
                tokio::select! {
                    exit = tree.see_through(*pid, &stop, &mut record) => exit,
                    never = output.pump() => match never {},
                }
            }
            Err(reason) => {
                let exit = Exit::Failed(reason.clone());
                record(Event::TaskEnded(exit.clone().into()));
                exit
            }
        };
        output.drain();
        record(Event::Emptied(true));
        progress.send_modify(|progress| progress.exit = Some(exit.into()));
    };
    control.serve_during(listener, work).await;
    Ok(())
}
