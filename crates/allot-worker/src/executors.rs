//! The worker's executors, and how they are brought in line with the desired state.
//!
//! An executor stays in the table from its launch until the master has its end on record, across restarts of either.

mod reports;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{Exit, Grant, Inventory, Ledger, WorkerId};
use allot_proto::executor::v1::{SparkSite, Spec};
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{Command, Desired, ExecutorName, Goal, ObservedExecutor, Order};
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::device_locks::DeviceLocks;
use crate::folder::{self, Folder};
use crate::recovery::{self, Survivor};

use crate::supervisor::{self, Supervisor};

/// Supervisors wait while this is full, and their executors go on.
const NEWS: usize = 64;

/// What every executor of this worker has in common.
pub(crate) struct Site {
    pub(crate) worker: WorkerId,
    pub(crate) work_dir: PathBuf,
    pub(crate) locks: DeviceLocks,
    pub(crate) kill_grace: Duration,
    pub(crate) stop_with_worker: bool,
    pub(crate) open_files_limit: Option<u64>,
    pub(crate) spark: SparkSite,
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

enum Life {
    Running {
        grant: Grant,
        kind: Kind,
        stop: watch::Sender<bool>,
        output: watch::Receiver<()>,
        /// Bounded by the master, which grants only so much ahead.
        orders: mpsc::UnboundedSender<Order>,
    },
    Ended(Exit),
}

struct Entry {
    name: ExecutorName,
    life: Life,
    /// How much of its results the master has or has been sent, once it has said so on this link.
    sent_bytes: Option<u64>,
}

impl Entry {
    fn ended(name: ExecutorName, exit: Exit) -> Self {
        Self { name, life: Life::Ended(exit), sent_bytes: None }
    }

    fn observed(&self) -> ObservedExecutor {
        let (grant, exit) = match &self.life {
            Life::Running { grant, .. } => (Some(grant.into()), None),
            Life::Ended(exit) => (None, Some(exit.clone().into())),
        };
        ObservedExecutor { name: Some(self.name.clone()), grant, exit, results_bytes: 0 }
    }
}

pub(crate) struct Executors {
    site: Site,
    /// The worker's own count of what is held, against which each grant from the master is checked.
    ledger: Ledger,
    table: BTreeMap<String, Entry>,
    supervisors: JoinSet<(String, Exit)>,
    /// The executors that may have new results.
    news: (mpsc::Sender<String>, mpsc::Receiver<String>),
}

impl Executors {
    /// Takes over the executors that earlier workers left in the work directory.
    pub(crate) fn recover(site: Site, mut inventory: Inventory, survivors: Vec<Survivor>) -> Self {
        recovery::withhold_renamed(&mut inventory, &survivors, &site.locks);
        let mut this = Self {
            site,
            ledger: Ledger::new(inventory),
            table: BTreeMap::new(),
            supervisors: JoinSet::new(),
            news: mpsc::channel(NEWS),
        };
        for Survivor { name, grant, kind, result, .. } in survivors {
            match result {
                Some(exit) => drop(this.table.insert(folder::key(&name), Entry::ended(name, exit))),
                None => this.follow(name, grant, kind, None),
            }
        }
        this
    }

    fn folder(&self, key: String) -> Folder {
        Folder::new(&self.site.work_dir, key)
    }

    /// Where the Spark drivers that start here are to find the master.
    pub(crate) fn set_master_url(&mut self, url: String) {
        self.site.spark.master_url = url;
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.ledger.inventory()
    }

    /// An executor's folder, and news of its output if there may be more.
    pub(crate) fn output(&self, name: &ExecutorName) -> (Folder, Option<watch::Receiver<()>>) {
        let key = folder::key(name);
        let news = match self.table.get(&key) {
            Some(Entry { life: Life::Running { output, .. }, .. }) => Some(output.clone()),
            _ => None,
        };
        (self.folder(key), news)
    }

    /// The folders of the running executors that take input from a client.
    pub(crate) fn taking_input(&self) -> impl Iterator<Item = Folder> {
        let taking = self
            .table
            .iter()
            .filter(|(_, entry)| matches!(entry.life, Life::Running { kind: Kind::CommandWithInput, .. }));
        taking.map(|(key, _)| self.folder(key.clone()))
    }

    /// Acts on desired state, and returns what there is to report.
    pub(crate) fn reconcile(&mut self, desired: Desired) -> Vec<Up> {
        let (mut listed, mut reports) = (BTreeSet::new(), Vec::new());
        for wanted in desired.executors {
            let goal = wanted.goal();
            let name =
                ExecutorName { cluster_id: desired.cluster_id.clone(), app_id: wanted.app_id, index: wanted.index };
            let key = folder::key(&name);
            match (goal, self.table.get(&key), wanted.grant) {
                (Goal::Run, None, Some(grant)) => {
                    if let Err(reason) = self.start(&name, grant, wanted.command) {
                        let exit = Exit::Failed(format!("worker {} could not start it: {reason}", self.site.worker));
                        self.table.insert(key.clone(), Entry::ended(name, exit));
                    }
                    reports.push(Up::Observed(self.table[&key].observed()));
                }
                (Goal::Stop, None, _) => {
                    let entry = Entry::ended(name, Exit::Cancelled);
                    reports.push(Up::Observed(entry.observed()));
                    self.table.insert(key.clone(), entry);
                }
                (Goal::Stop, Some(Entry { life: Life::Running { stop, .. }, .. }), _) => _ = stop.send_replace(true),
                (Goal::Run, Some(Entry { life: Life::Running { orders, .. }, .. }), _) => {
                    wanted.order.into_iter().for_each(|order| drop(orders.send(order)))
                }
                (Goal::Forget, Some(_), _) => self.forget(&key),
                _ => {}
            }
            if let Some(entry) =
                self.table.get_mut(&key).filter(|it| it.sent_bytes.is_none() && wanted.results_offset.is_some())
            {
                entry.sent_bytes = wanted.results_offset;
                reports.append(&mut self.catch_up(&key));
            }
            listed.insert(key);
        }
        if desired.complete {
            let ours = self.table.iter().filter(|(_, entry)| entry.name.cluster_id == desired.cluster_id);
            let unlisted: Vec<_> = ours.map(|(key, _)| key.clone()).filter(|key| !listed.contains(key)).collect();
            unlisted.iter().for_each(|key| self.forget(key));
        }
        reports
    }

    fn start(&mut self, name: &ExecutorName, wire: allot_proto::v1::Grant, command: Option<Command>) -> io::Result<()> {
        let folder = self.folder(folder::key(name));
        let kind = Kind::of(command.as_ref());
        folder.create(kind == Kind::Tasks)?;
        let grant = Grant::try_from(wire.clone()).map_err(io::Error::other)?;
        for (resource, address, share) in grant.devices() {
            if !self.inventory().offers(resource, address) || self.ledger.free_share(resource, address) < Some(share) {
                return Err(io::Error::other(format!("{resource} {address} is in use, or is no longer offered")));
            }
        }

        let spec = Spec {
            open_files_limit: self.site.open_files_limit,
            spark: command.as_ref().is_some_and(|it| it.spark.is_some()).then(|| self.site.spark.clone()),
            name: Some(name.clone()),
            grant: Some(wire),
            command,
            kill_grace_ms: self.site.kill_grace.as_millis() as u64,
            lock_paths: grant
                .devices()
                .flat_map(|(name, address, _)| self.site.locks.paths(name, address))
                .map(|path| path.as_os_str().as_bytes().into())
                .collect(),
            worker_id: self.site.worker.to_string(),
            stop_with_worker: self.site.stop_with_worker,
        };
        let child = supervisor::launch(&folder, &spec)?;
        tracing::info!("started executor {}/{}", name.app_id, name.index);
        self.follow(name.clone(), grant, kind, Some(child));
        Ok(())
    }

    fn follow(&mut self, name: ExecutorName, grant: Grant, kind: Kind, child: Option<Child>) {
        let ((stop, stop_seen), (output_sent, output)) = (watch::channel(false), watch::channel(()));
        let (key, grace) = (folder::key(&name), self.site.kill_grace);
        let supervisor = Supervisor {
            folder: self.folder(key.clone()),
            child,
            grace,
            stop: stop_seen,
            output: output_sent,
            news: self.news.0.clone(),
            runs_tasks: kind == Kind::Tasks,
        };
        let (orders, orders_seen) = mpsc::unbounded_channel();
        self.ledger.hold(&grant);
        self.table.insert(
            key.clone(),
            Entry { name, life: Life::Running { grant, kind, stop, output, orders }, sent_bytes: None },
        );
        self.supervisors.spawn(async move { (key, supervisor.run(orders_seen).await) });
    }

    fn forget(&mut self, key: &str) {
        if let Some(Entry { life: Life::Running { stop, .. }, .. }) = self.table.get(key) {
            // Its end will be reported and acknowledged like any other.
            stop.send_replace(true);
        } else if self.table.remove(key).is_some()
            && let Err(error) = self.folder(key.into()).retire()
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot put away the folder of {key}: {error}");
        }
    }

    /// Ends the executors if they are not to outlive this worker. Returns how many are left running.
    pub(crate) async fn leave(mut self) -> usize {
        if self.site.stop_with_worker {
            for entry in self.table.values() {
                if let Life::Running { stop, .. } = &entry.life {
                    stop.send_replace(true);
                }
            }
            while !self.supervisors.is_empty() {
                self.next_news().await;
            }
        }
        self.supervisors.len()
    }

    fn end(&mut self, key: &str, exit: Exit) {
        let entry = self.table.get_mut(key).expect("a running executor stays in the table");
        tracing::info!(
            "executor {}/{}: {}",
            entry.name.app_id,
            entry.name.index,
            exit.to_string().replace(char::is_control, "?")
        );
        if let Life::Running { grant, .. } = std::mem::replace(&mut entry.life, Life::Ended(exit)) {
            self.ledger.release(&grant);
        }
    }
}
