//! The roster on a real machine: an executor is a process with a folder, and a supervisor follows it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_core::{Exit, Grant, Inventory, TaskReport, WorkerId};
use allot_proto::executor::v1::{SparkSite, Spec, call};
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{self, Command, Desired, ExecutorName, ObservedExecutor};
use futures_util::FutureExt;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::device_locks::DeviceLocks;
use crate::folder::{self, Folder, RESULTS};
use crate::janitor::Janitor;
use crate::recovery::{self, Survivor};
use crate::roster::{Host, Roster};
use crate::supervisor::{self, News, Supervisor};
use crate::{records, results};

/// Supervisors wait while this is full, and their executors go on.
const NEWS: usize = 64;
const PROBE_PAUSE: Duration = Duration::from_secs(5);
const PROBE_BYTES: usize = 1 << 20;

/// What every executor of this worker has in common.
pub(crate) struct Site {
    pub(crate) worker: WorkerId,
    pub(crate) work_dir: PathBuf,
    pub(crate) locks: DeviceLocks,
    pub(crate) kill_grace: Duration,
    pub(crate) stop_with_worker: bool,
    pub(crate) open_files_limit: Option<u64>,
    pub(crate) spark: SparkSite,
    /// The cgroup below which each gets its own.
    pub(crate) cgroup: Option<PathBuf>,
    pub(crate) max_log_bytes: u64,
    pub(crate) janitor: Option<Janitor>,
}

/// What an executor runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Command,
    CommandWithInput,
    Tasks,
}

impl Kind {
    pub(crate) fn of(command: Option<&Command>) -> Self {
        command.map_or(Self::Tasks, |command| if command.open_stdin { Self::CommandWithInput } else { Self::Command })
    }
}

/// The worker's end of one supervisor.
struct Followed {
    kind: Kind,
    stop: watch::Sender<bool>,
    output: watch::Receiver<()>,
    /// Bounded by the master, which grants only so much ahead.
    calls: mpsc::UnboundedSender<call::Kind>,
}

struct Processes {
    site: Site,
    running: BTreeMap<String, Followed>,
    supervisors: JoinSet<(String, Exit)>,
    news: (mpsc::Sender<News>, mpsc::Receiver<News>),
}

impl Processes {
    fn folder(&self, key: &str) -> Folder {
        Folder::new(&self.site.work_dir, key.into())
    }

    /// Whether a file can be written where executors' folders go, and the account may have one more task.
    fn probe(&self) -> io::Result<()> {
        let path = self.folder("probe").live;
        let written = std::fs::write(&path, vec![0; PROBE_BYTES]);
        written.and(std::fs::remove_file(path)).and_then(|()| std::thread::Builder::new().spawn(|| {}).map(drop))
    }

    fn follow(&mut self, key: String, kind: Kind, child: Option<Child>) {
        let ((stop, stop_seen), (output_sent, output)) = (watch::channel(false), watch::channel(()));
        let supervisor = Supervisor {
            folder: self.folder(&key),
            child,
            grace: self.site.kill_grace,
            stop: stop_seen,
            output: output_sent,
            news: self.news.0.clone(),
            runs_tasks: kind == Kind::Tasks,
        };
        let (calls, calls_seen) = mpsc::unbounded_channel();
        self.running.insert(key.clone(), Followed { kind, stop, output, calls });
        self.supervisors.spawn(async move { (key, supervisor.run(calls_seen).await) });
    }
}

impl Host for Processes {
    fn prepare(&mut self, key: &str, runs_tasks: bool) -> io::Result<()> {
        self.folder(key).create(runs_tasks)
    }

    fn launch(&mut self, name: &ExecutorName, grant: &Grant, command: Option<Command>) -> io::Result<()> {
        let (site, key, kind) = (&self.site, folder::key(name), Kind::of(command.as_ref()));
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let spec = Spec {
            open_files_limit: site.open_files_limit,
            spark: command.as_ref().is_some_and(|it| it.spark.is_some()).then(|| site.spark.clone()),
            name: Some(name.clone()),
            grant: Some(grant.into()),
            command,
            kill_grace_ms: site.kill_grace.as_millis() as u64,
            lock_paths: grant.devices().flat_map(|(name, at, _)| site.locks.paths(name, at)).map(bytes).collect(),
            worker_id: site.worker.to_string(),
            stop_with_worker: site.stop_with_worker,
            cgroup: site.cgroup.as_ref().map(|own| bytes(&own.join(format!("allot-{key}")))).unwrap_or_default(),
            max_log_bytes: site.max_log_bytes,
        };
        let child = supervisor::launch(&self.folder(&key), &spec)?;
        tracing::info!("started executor {}/{}", name.app_id, name.index);
        self.follow(key, kind, Some(child));
        Ok(())
    }

    fn tell(&mut self, key: &str, call: call::Kind) {
        match (self.running.get(key), call) {
            (Some(followed), call::Kind::Stop(_)) => _ = followed.stop.send_replace(true),
            (Some(followed), call) if followed.kind == Kind::Tasks => drop(followed.calls.send(call)),
            _ => {}
        }
    }

    fn results_bytes(&self, key: &str) -> u64 {
        self.folder(key).results_bytes()
    }

    fn results(&self, key: &str, offset: u64) -> io::Result<Option<TaskReport>> {
        let (entries, end) = records::read::<v1::TaskReport>(&self.folder(key).open_output(RESULTS)?, offset)?;
        results::sum(entries, offset..end)
    }

    fn retire(&mut self, key: &str) {
        match self.folder(key).retire() {
            Ok(()) => self.site.janitor.iter().for_each(|janitor| janitor.add(key)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot put away the folder of {key}: {error}"),
        }
    }
}

pub(crate) struct Executors {
    roster: Roster,
    processes: Processes,
    /// When a machine in trouble is next tried.
    probe_at: Instant,
}

impl Executors {
    /// Takes over the executors that earlier workers left in the work directory.
    pub(crate) fn recover(site: Site, mut inventory: Inventory, survivors: Vec<Survivor>) -> Self {
        recovery::withhold_renamed(&mut inventory, &survivors, &site.locks);
        let mut roster = Roster::new(site.worker.clone(), inventory);
        let mut processes =
            Processes { site, running: BTreeMap::new(), supervisors: JoinSet::new(), news: mpsc::channel(NEWS) };
        for Survivor { name, grant, kind, result, .. } in survivors {
            match result {
                Some(exit) => roster.add_ended(name, exit),
                None => {
                    processes.follow(folder::key(&name), kind, None);
                    roster.add_running(name, grant);
                }
            }
        }
        Self { roster, processes, probe_at: Instant::now() }
    }

    /// Where the Spark drivers that start here are to find the master.
    pub(crate) fn set_master_url(&mut self, url: String) {
        self.processes.site.spark.master_url = url;
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.roster.inventory()
    }

    pub(crate) fn trouble(&self) -> &str {
        self.roster.trouble()
    }

    /// An executor's folder, and news of its output if there may be more.
    pub(crate) fn output(&self, name: &ExecutorName) -> (Folder, Option<watch::Receiver<()>>) {
        let key = folder::key(name);
        (self.processes.folder(&key), self.processes.running.get(&key).map(|followed| followed.output.clone()))
    }

    /// The folders of the running executors that take input from a client.
    pub(crate) fn taking_input(&self) -> impl Iterator<Item = Folder> {
        let taking = self.processes.running.iter().filter(|(_, followed)| followed.kind == Kind::CommandWithInput);
        taking.map(|(key, _)| self.processes.folder(key))
    }

    /// Acts on desired state, and returns what there is to report.
    pub(crate) fn reconcile(&mut self, desired: Desired) -> Vec<Up> {
        if self.trouble().is_empty() {
            self.probe_at = Instant::now() + PROBE_PAUSE;
        }
        self.roster.reconcile(&mut self.processes, desired)
    }

    /// The whole observed state, with which a link begins.
    pub(crate) fn begin_link(&mut self) -> Vec<ObservedExecutor> {
        // What has ended meanwhile goes in too, so that the master never takes it for running.
        while self.next_news().now_or_never().is_some() {}
        self.roster.begin_link(&self.processes)
    }

    /// Waits for new results or for an executor's end, and returns what there is to report. Safe to cancel.
    pub(crate) async fn next_news(&mut self) -> Vec<Up> {
        tokio::select! {
            Some(joined) = self.processes.supervisors.join_next() => {
                let (key, exit) = joined.expect("supervisors are not cancelled and do not panic");
                self.processes.running.remove(&key);
                self.roster.end(&self.processes, &key, exit)
            }
            Some(news) = self.processes.news.1.recv() => match news {
                News::Results(key) => self.roster.catch_up(&self.processes, &key),
                News::Note(key, note) => self.roster.annotate(&key, note).into_iter().collect(),
            },
            () = sleep_until(self.probe_at), if !self.roster.trouble().is_empty() => {
                self.probe_at = Instant::now() + PROBE_PAUSE;
                self.processes.probe().ok().map(|()| self.roster.end_trouble()).into_iter().collect()
            }
        }
    }

    /// Ends the executors if they are not to outlive this worker. Returns how many are left running.
    pub(crate) async fn leave(mut self) -> usize {
        if self.processes.site.stop_with_worker {
            self.processes.running.values().for_each(|followed| _ = followed.stop.send_replace(true));
            while !self.processes.running.is_empty() {
                self.next_news().await;
            }
        }
        self.processes.running.len()
    }
}
