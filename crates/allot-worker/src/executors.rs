//! The worker's executors, and how they are brought in line with the desired state.
//!
//! An executor stays in the table from its launch until the master has its end on record, across restarts of either.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{Exit, Grant, Inventory, Ledger, WorkerId};
use allot_proto::executor::v1::Spec;
use allot_proto::v1::{Command, Desired, ExecutorName, Goal, ObservedExecutor};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::device_locks::DeviceLocks;
use crate::folder::{self, Folder};
use crate::recovery::{self, Survivor};
use crate::supervisor::{self, Supervisor};

/// What every executor of this worker has in common.
pub(crate) struct Site {
    pub(crate) worker: WorkerId,
    pub(crate) work_dir: PathBuf,
    pub(crate) locks: DeviceLocks,
    pub(crate) kill_grace: Duration,
    pub(crate) stop_with_worker: bool,
    pub(crate) open_files_limit: Option<u64>,
}

enum Life {
    Running { grant: Grant, open_stdin: bool, stop: watch::Sender<bool>, output: watch::Receiver<()> },
    Ended(Exit),
}

struct Entry {
    name: ExecutorName,
    life: Life,
}

impl Entry {
    fn observed(&self) -> ObservedExecutor {
        let (grant, exit) = match &self.life {
            Life::Running { grant, .. } => (Some(grant.into()), None),
            Life::Ended(exit) => (None, Some(exit.clone().into())),
        };
        ObservedExecutor { name: Some(self.name.clone()), grant, exit }
    }
}

pub(crate) struct Executors {
    site: Site,
    /// The worker's own count of what is held, against which each grant from the master is checked.
    ledger: Ledger,
    table: BTreeMap<String, Entry>,
    supervisors: JoinSet<(String, Exit)>,
}

impl Executors {
    /// Takes over the executors that earlier workers left in the work directory.
    pub(crate) fn recover(site: Site, mut inventory: Inventory, survivors: Vec<Survivor>) -> Self {
        recovery::withhold_renamed(&mut inventory, &survivors, &site.locks);
        let mut this =
            Self { site, ledger: Ledger::new(inventory), table: BTreeMap::new(), supervisors: JoinSet::new() };
        for Survivor { name, grant, open_stdin, result, .. } in survivors {
            match result {
                Some(exit) => drop(this.table.insert(folder::key(&name), Entry { name, life: Life::Ended(exit) })),
                None => this.follow(name, grant, open_stdin, None),
            }
        }
        this
    }

    fn folder(&self, key: String) -> Folder {
        Folder::new(&self.site.work_dir, key)
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.ledger.inventory()
    }

    pub(crate) fn observed(&self) -> Vec<ObservedExecutor> {
        self.table.values().map(Entry::observed).collect()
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
        let taking =
            self.table.iter().filter(|(_, entry)| matches!(entry.life, Life::Running { open_stdin: true, .. }));
        taking.map(|(key, _)| self.folder(key.clone()))
    }

    /// Acts on desired state, and returns what there is to report.
    pub(crate) fn reconcile(&mut self, desired: Desired) -> Vec<ObservedExecutor> {
        let (mut listed, mut reports) = (BTreeSet::new(), Vec::new());
        for wanted in desired.executors {
            let goal = wanted.goal();
            let name =
                ExecutorName { cluster_id: desired.cluster_id.clone(), app_id: wanted.app_id, index: wanted.index };
            let key = folder::key(&name);
            match (goal, self.table.get(&key), wanted.command) {
                (Goal::Run, None, Some(command)) => {
                    if let Err(reason) = self.start(&name, wanted.grant.unwrap_or_default(), command) {
                        let exit = Exit::Failed(format!("worker {} could not start it: {reason}", self.site.worker));
                        self.table.insert(key.clone(), Entry { name, life: Life::Ended(exit) });
                    }
                    reports.push(self.table[&key].observed());
                }
                (Goal::Stop, None, _) => {
                    let entry = Entry { name, life: Life::Ended(Exit::Cancelled) };
                    reports.push(entry.observed());
                    self.table.insert(key.clone(), entry);
                }
                (Goal::Stop, Some(Entry { life: Life::Running { stop, .. }, .. }), _) => _ = stop.send_replace(true),
                (Goal::Forget, Some(_), _) => self.forget(&key),
                _ => {}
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

    fn start(&mut self, name: &ExecutorName, wire: allot_proto::v1::Grant, command: Command) -> io::Result<()> {
        let folder = self.folder(folder::key(name));
        folder.create()?;
        let grant = Grant::try_from(wire.clone()).map_err(io::Error::other)?;
        for (resource, address, share) in grant.devices() {
            if !self.inventory().offers(resource, address) || self.ledger.free_share(resource, address) < Some(share) {
                return Err(io::Error::other(format!("{resource} {address} is in use, or is no longer offered")));
            }
        }
        let open_stdin = command.open_stdin;
        let spec = Spec {
            open_files_limit: self.site.open_files_limit,
            name: Some(name.clone()),
            grant: Some(wire),
            command: Some(command),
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
        self.follow(name.clone(), grant, open_stdin, Some(child));
        Ok(())
    }

    fn follow(&mut self, name: ExecutorName, grant: Grant, open_stdin: bool, child: Option<Child>) {
        let ((stop, stop_seen), (output_sent, output)) = (watch::channel(false), watch::channel(()));
        let (key, grace) = (folder::key(&name), self.site.kill_grace);
        let supervisor =
            Supervisor { folder: self.folder(key.clone()), child, grace, stop: stop_seen, output: output_sent };
        self.ledger.hold(&grant);
        self.table.insert(key.clone(), Entry { name, life: Life::Running { grant, open_stdin, stop, output } });
        self.supervisors.spawn(async move { (key, supervisor.run().await) });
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
                self.next_end().await;
            }
        }
        self.supervisors.len()
    }

    /// Waits for an executor's last process to go, and returns the report of that. Safe to cancel.
    pub(crate) async fn next_end(&mut self) -> ObservedExecutor {
        let Some(joined) = self.supervisors.join_next().await else {
            return std::future::pending().await;
        };
        let (key, exit) = joined.expect("supervisors are not cancelled and do not panic");
        let entry = self.table.get_mut(&key).expect("a running executor stays in the table");
        tracing::info!(
            "executor {}/{}: {}",
            entry.name.app_id,
            entry.name.index,
            exit.to_string().replace(char::is_control, "?")
        );
        if let Life::Running { grant, .. } = std::mem::replace(&mut entry.life, Life::Ended(exit)) {
            self.ledger.release(&grant);
        }
        entry.observed()
    }
}
