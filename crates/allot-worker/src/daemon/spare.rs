//! Executor processes are started before they are needed. Loading the program and joining a cgroup, for which the
//! kernel waits on every core, take several times as long as starting a command.
//!
//! A spare waits in a folder of its own until its *start socket* closes, which is the first connection to its socket.
//! If the folder has been moved to the live ones by then, it is an executor. Otherwise it leaves. So the move alone
//! decides, whenever the worker dies.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_proto::executor::v1::Spec;
use prost::Message;
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until};

use crate::disk::executor_dir::{ALIVE, EXECUTOR_LOG, ExecutorDir, RESULTS, SOCKET, SPEC, STDERR, STDOUT, TASK_LOG};
use crate::disk::work_dir::SPARE;
use crate::executor::PROGRAM_NAME;
use crate::os::cgroup::{self, Cgroup};

/// The next one is started when the work that took the last has had the cores to itself.
const REPLACED_AFTER: Duration = Duration::from_millis(5);
/// Its first argument has room for the key that `ps` will show there.
const TITLE_BYTES: usize = 64;

/// What a process inherits, and an administrator may change for a worker that runs: limits, niceness and cores.
#[derive(PartialEq)]
struct InheritedLimits([Rlimit; 16], Option<i32>, Option<CpuSet>);

impl InheritedLimits {
    fn now() -> Self {
        use Resource::*;
        let all = [
            As, Core, Cpu, Data, Fsize, Locks, Memlock, Msgqueue, Nice, Nofile, Nproc, Rss, Rtprio, Rttime, Sigpending,
            Stack,
        ];
        Self(all.map(getrlimit), getpriority_process(None).ok(), sched_getaffinity(None).ok())
    }
}

struct Spare {
    limits: InheritedLimits,
    folder: PathBuf,
    cgroup: Option<Cgroup>,
    child: Child,
    start_socket: UnixStream,
}

impl Spare {
    /// The lock and the listening socket exist before the process does, so there is no moment at which it lives and
    /// cannot be found. They travel as its stdin and stdout, which needs no code between fork and exec.
    fn start(folder: &ExecutorDir, cgroup: Option<Cgroup>, origin: Option<&Path>) -> io::Result<Self> {
        folder.create(false)?;
        File::create(folder.live.join(SPEC))?;
        let alive = File::create(folder.live.join(ALIVE))?;
        alive.lock()?;
        let (socket, _handle) = folder.socket()?;
        let (listener, start_socket) = (UnixListener::bind(&socket)?, UnixStream::connect(&socket)?);
        let limits = InheritedLimits::now();
        // This is our own program even if the file has been replaced by another release.
        let child = Command::new("/proc/self/exe")
            .arg0(PROGRAM_NAME)
            .arg(format!("{SPARE:TITLE_BYTES$}"))
            .args(cgroup.iter().flat_map(|it| [it.0.as_path()].into_iter().chain(origin)))
            .current_dir(&folder.live)
            .env_remove("ALLOT_TOKEN")
            .env_remove("ALLOT_TOKEN_FILE")
            .env_remove("NOTIFY_SOCKET")
            .env_remove("WATCHDOG_USEC")
            .env_remove("WATCHDOG_PID")
            .stdin(alive)
            .stdout(OwnedFd::from(listener))
            .stderr(File::create(folder.live.join(EXECUTOR_LOG))?)
            .spawn()?;
        Ok(Self { limits, folder: folder.live.clone(), cgroup, child, start_socket })
    }

    fn is_usable(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
            && [ALIVE, SPEC, SOCKET, STDOUT, STDERR].iter().all(|name| self.folder.join(name).exists())
            && self.limits == InheritedLimits::now()
    }

    fn assign(&self, folder: &ExecutorDir, spec: Spec) -> io::Result<()> {
        if spec.command.is_none() {
            for (from, to) in [(STDOUT, TASK_LOG), (STDERR, RESULTS)] {
                fs::rename(self.folder.join(from), self.folder.join(to))?;
            }
        }
        let cgroup = self.cgroup.as_ref().map(|it| it.0.as_os_str().as_bytes().into()).unwrap_or_default();
        // Not truncated, which would make ext4 write the file out when it is closed.
        let mut file = File::options().write(true).open(self.folder.join(SPEC))?;
        io::Write::write_all(&mut file, &Spec { cgroup, ..spec }.encode_to_vec())?;
        folder.clear_home();
        fs::rename(&self.folder, &folder.live)
    }

    fn let_go(self) -> Child {
        // A process that another thread is starting may have a copy of the descriptor.
        let _ = self.start_socket.shutdown(std::net::Shutdown::Both);
        self.child
    }

    fn dismiss(self) -> Child {
        let _ = fs::remove_dir_all(&self.folder);
        // It sees to this itself, unless it was killed.
        if let Some(cgroup) = &self.cgroup {
            cgroup.remove();
        }
        self.let_go()
    }
}

/// Where a worker's executor processes come from.
pub(crate) struct Spares {
    work_dir: PathBuf,
    /// The cgroup below which each gets its own.
    parent: Option<PathBuf>,
    /// The worker's own, to which each returns so that it can remove the other.
    origin: Option<PathBuf>,
    keeps_one: bool,
    ready: Option<Spare>,
    due: Option<Instant>,
}

impl Spares {
    /// Clears away what earlier workers have left.
    pub(crate) fn new(work_dir: &Path, parent: Option<PathBuf>, keeps_one: bool) -> Self {
        let due = keeps_one.then(|| Instant::now() + REPLACED_AFTER);
        let origin = cgroup::mounted(None).into_iter().next();
        let spares = Self { work_dir: work_dir.into(), parent, origin, keeps_one, ready: None, due };
        for left in fs::read_dir(work_dir.join(SPARE)).into_iter().flatten().flatten() {
            if let Some(cgroup) = spares.cgroup(&left.file_name().to_string_lossy()) {
                cgroup.remove();
            }
            let _ = fs::remove_dir_all(left.path());
        }
        spares
    }

    fn cgroup(&self, name: &str) -> Option<Cgroup> {
        self.parent.as_ref().map(|parent| Cgroup(parent.join(format!("allot-{name}"))))
    }

    fn start(&self) -> io::Result<Spare> {
        let folder = ExecutorDir::of_spare(&self.work_dir, uuid::Uuid::new_v4().simple().to_string());
        // Whatever cleans up old files may have taken it.
        let _ = fs::DirBuilder::new().mode(0o700).create(self.work_dir.join(SPARE));
        Spare::start(&folder, self.cgroup(&folder.key), self.origin.as_deref())
            .inspect_err(|_| drop(fs::remove_dir_all(&folder.live)))
    }

    /// Makes the executor's folder, and sets its process going. It waits for no process.
    pub(crate) fn launch(&mut self, folder: &ExecutorDir, spec: Spec) -> io::Result<Child> {
        self.ready.take_if(|it| !it.is_usable()).map(Spare::dismiss);
        let spare = self.ready.take().map_or_else(|| self.start(), Ok)?;
        self.due = self.due.or_else(|| self.keeps_one.then(|| Instant::now() + REPLACED_AFTER));
        match spare.assign(folder, spec) {
            Ok(()) => Ok(spare.let_go()),
            Err(error) => {
                spare.dismiss();
                Err(error)
            }
        }
    }

    /// Completes when it has tried to replace the one that was taken. A failure shows at the next launch. Safe to
    /// cancel.
    pub(crate) async fn replace(&mut self) {
        let Some(due) = self.due else { return std::future::pending().await };
        sleep_until(due).await;
        (self.due, self.ready) = (None, self.start().ok());
    }

    /// Returns once the one that waits has gone, or has had time to.
    pub(crate) async fn dismiss(&mut self) {
        self.due = None;
        if let Some(mut child) = self.ready.take().map(Spare::dismiss) {
            let _ = tokio::time::timeout(Duration::from_secs(1), child.wait()).await;
        }
    }
}
