//! The executor process: a small program that runs one command or a job's tasks, owns all its descendants, and outlives
//! the worker.
//!
//! It starts as a spare, with the `alive` lock as stdin and its listening socket as stdout. Its arguments are
//! room for its title, the cgroup to make and join, and the one to return to. It reports an end only when
//! the kernel says that it has no child left; as a subreaper, it then has no descendant at all.

mod base;
mod command;
mod control;
pub(crate) mod exec;
pub(crate) mod frames;
mod health_check;
mod instructions;
pub(crate) mod job;
pub(crate) mod launch;
mod process_tree;
pub(crate) mod stdio;
mod stop_terms;
mod title;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use allot_proto::executor::v1::{Began, Spec};
use tokio::net::UnixListener;

use self::base::{Base, inheritable_copy};
use self::control::Control;
use self::launch::container;
use self::launch::steps;
use self::launch::task_cgroup::TaskCgroups;
use self::process_tree::ProcessTree;
use self::title::Title;
use crate::disk::executor_dir;
use crate::disk::journal::Journal;
use crate::disk::work_dir::LIVE;
use crate::os::cgroup::Cgroup;
use crate::os::machine;
use crate::os::process::{Process, ticks_now};
use crate::os::{rlimit_marker, signals};

/// The `argv[0]` that makes one of our programs an executor.
pub(crate) const PROGRAM_NAME: &str = "allot-executor";

pub(crate) fn run() -> io::Result<()> {
    // Its own session, so that nothing aimed at the worker's terminal or process group reaches it.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"allot-executor")?;
    // A driver's library in the worker may have left a card open, which would get a task past its device rules.
    close_fds::set_fds_cloexec(3, &[]);
    let _alive = inheritable_copy(io::stdin())?;
    let listener = std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    let origin = std::env::args_os().nth(3).map(|path| Cgroup(path.into()));
    // The rlimit marker and the other signs do where this fails.
    let cgroup = std::env::args_os().nth(2).map(|path| Cgroup(path.into())).filter(|cgroup| cgroup.join().is_ok());
    let served = await_work(listener, cgroup.is_some());
    if let Some((cgroup, origin)) = cgroup.zip(origin) {
        let _ = origin.enter();
        cgroup.remove();
    }
    served
}

/// Does what it can as a spare, and then the work if it is given any.
fn await_work(listener: std::os::unix::net::UnixListener, has_cgroup: bool) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (journal, title) = (Journal::open(Path::new("."))?, Title::find());
    let executor = Process::find(std::process::id() as i32).map(Into::into);
    let began = Began { boot_id: machine::boot_id(), executor, ..Began::default() };
    runtime.block_on(async { signals::reset_for_children() })?;
    let (mut start_socket, _) = listener.accept()?;
    listener.set_nonblocking(true)?;
    let _ = start_socket.read_to_end(&mut Vec::new());
    if !std::env::current_dir().is_ok_and(|it| it.parent().is_some_and(|above| above.ends_with(LIVE))) {
        return Ok(());
    }
    let spec = executor_dir::read_spec(Path::new("."))?;
    let spec = Spec { cgroup: if has_cgroup { spec.cgroup } else { Vec::new() }, ..spec };
    let key = executor_dir::key(&spec.name.clone().unwrap_or_default());
    rlimit_marker::apply(&key);
    if let Some(title) = title {
        title.set(&key);
    }
    // A failure shows when the first task is confined.
    let _ = TaskCgroups::prepare_executor(&spec);
    let served = runtime.block_on(async {
        let tree = ProcessTree::new(Duration::from_millis(spec.kill_grace_ms))?;
        let began = Began { cgroup: spec.cgroup.clone(), assigned_ticks: ticks_now(), ..began };
        let base = Base { tree, journal, began };
        serve(&spec, base, UnixListener::from_std(listener)?).await
    });
    TaskCgroups::remove_all(&spec);
    container::cgroups::remove(&spec, Path::new("."));
    // Only after the end has been reported, so that a disk full of shuffle files does not keep the devices.
    served.and(steps::clean_up_own(&spec, &key))
}

async fn serve(spec: &Spec, base: Base, listener: UnixListener) -> io::Result<()> {
    let control = Control::new(spec, listener)?;
    match &spec.command {
        Some(command) => command::serve(spec, command, base, control).await,
        None => job::serve(spec, base, control).await,
    }
}
