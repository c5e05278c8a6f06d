//! The worker's executors, how they are brought in line with the desired state, and what the master is told of them.
//!
//! An executor stays in the table from its launch until the master has its end on record, across restarts of either.
//! Processes and files are the [`ExecutorRuntime`]'s business, so the simulator runs this as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use allot_core::Readiness;
use allot_core::{Address, Exit, Grant, Inventory, Ledger, ResourceName, TaskReport, Used, WorkerId};
use allot_proto::executor::v1::{StopKind, TimeLimits, call};
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{self, Command, Desired, ExecutorName, Goal, ObservedExecutor, ReportedTasks};
use prost::Message;

use crate::disk::executor_dir;
use crate::disk::journal::ExecutorEnd;
use crate::executor::launch::steps::first_step;

/// What an executor is to run.
pub struct Work {
    /// None for a job's tasks, which come as orders.
    pub command: Option<Command>,
    /// The Unix account of its user; may be empty.
    pub account: String,
    /// With a command: which start of that work this is, from 1.
    pub attempt: u32,
}

/// The machine, as far as the executor table needs it. Executors go by the keys of their folders.
pub trait ExecutorRuntime {
    /// Makes the folder of an executor that does not start.
    fn prepare(&mut self, key: &str, runs_tasks: bool) -> io::Result<()>;

    /// Starts the executor in a new folder. Its end is then brought to [`ExecutorTable::end`].
    fn launch(&mut self, name: &ExecutorName, grant: &Grant, work: Work) -> io::Result<()>;

    /// Whether nothing listens on this port.
    fn is_free(&self, _port: u16) -> bool {
        true
    }

    /// Passes a call on to a running executor. All but a stop arrive in order.
    fn tell(&mut self, key: &str, call: call::Kind);

    /// The length of its file of results.
    fn results_bytes(&self, key: &str) -> u64;

    /// The sum of those from `offset` on, or of the first of them.
    fn results(&self, key: &str, offset: u64) -> io::Result<Option<TaskReport>>;

    /// Drops the record of an executor that has ended.
    fn retire(&mut self, key: &str);
}

enum Life {
    Running { grant: Grant, note: String, used: Option<Used>, readiness: Readiness },
    Ended(ExecutorEnd),
}

struct Entry {
    name: ExecutorName,
    life: Life,
    /// How much of its results the master has or has been sent, once it has said so on this link.
    sent_bytes: Option<u64>,
}

impl Entry {
    fn observed(&self, results_bytes: u64) -> ObservedExecutor {
        let observed = ObservedExecutor { name: Some(self.name.clone()), results_bytes, ..Default::default() };
        match &self.life {
            Life::Running { grant, note, used, readiness } => ObservedExecutor {
                preparing: readiness.preparing.as_deref().unwrap_or_default().into(),
                ready: readiness.is_ready,
                grant: Some(grant.into()),
                note: note.clone(),
                used: used.map(Into::into),
                ..observed
            },
            Life::Ended(end) => ObservedExecutor {
                exit: Some(end.exit.clone().into()),
                needed_kill: end.needed_kill,
                used: end.used.map(Into::into),
                has_no_output: end.has_no_output,
                ..observed
            },
        }
    }
}

/// One worker's executors.
pub struct ExecutorTable {
    worker: WorkerId,
    /// The worker's own count of what is held, against which each grant from the master is checked.
    ledger: Ledger,
    table: BTreeMap<String, Entry>,
    trouble: String,
    /// Set when the worker is stopping, and hands every launch back.
    is_closed: bool,
    /// The devices of which some has been given back since that was last asked.
    released: BTreeSet<(ResourceName, Address)>,
}

/// Gives back all of the grant but `kept`, and notes the devices that this frees some of.
fn give_back(ledger: &mut Ledger, released: &mut BTreeSet<(ResourceName, Address)>, grant: &Grant, kept: &Grant) {
    ledger.release(grant);
    ledger.hold(kept);
    let freed = grant.devices().filter(|held| !kept.devices().any(|it| it == *held));
    released.extend(freed.map(|(name, address, _)| (name.clone(), address.clone())));
}

impl ExecutorTable {
    /// With no executor.
    pub fn new(worker: WorkerId, inventory: Inventory) -> Self {
        let (table, trouble, released) = Default::default();
        Self { worker, ledger: Ledger::new(inventory), table, trouble, is_closed: false, released }
    }

    /// What the worker offers.
    pub fn inventory(&self) -> &Inventory {
        self.ledger.inventory()
    }

    pub(crate) fn set_inventory(&mut self, inventory: Inventory) {
        self.ledger.set_inventory(inventory);
    }

    /// From now on nothing is started on these devices, whatever the master says before it has heard of them.
    pub fn bar(&mut self, devices: BTreeSet<(ResourceName, Address)>) {
        self.ledger.bar(devices);
    }

    pub(crate) fn take_released(&mut self) -> BTreeSet<(ResourceName, Address)> {
        std::mem::take(&mut self.released)
    }

    /// The executors that may have processes, each with its key and what it holds.
    pub(crate) fn running(&self) -> impl Iterator<Item = (&str, &ExecutorName, &Grant)> {
        self.table.iter().filter_map(|(key, entry)| match &entry.life {
            Life::Running { grant, .. } => Some((key.as_str(), &entry.name, grant)),
            Life::Ended(_) => None,
        })
    }

    pub(crate) fn name(&self, key: &str) -> Option<&ExecutorName> {
        self.table.get(key).map(|entry| &entry.name)
    }

    pub(crate) fn is_preparing(&self, key: &str) -> bool {
        matches!(
            self.table.get(key),
            Some(Entry { life: Life::Running { readiness: Readiness { preparing: Some(_), .. }, .. }, .. })
        )
    }

    /// Enters an executor that may have processes.
    pub fn add_running(&mut self, name: ExecutorName, grant: Grant) {
        self.ledger.hold(&grant);
        let life = Life::Running { grant, note: String::new(), used: None, readiness: Readiness::default() };
        self.table.insert(executor_dir::key(&name), Entry { name, life, sent_bytes: None });
    }

    /// Enters one that has none.
    pub fn add_ended(&mut self, name: ExecutorName, end: impl Into<ExecutorEnd>) {
        self.table.insert(executor_dir::key(&name), Entry { name, life: Life::Ended(end.into()), sent_bytes: None });
    }

    /// The whole observed state, with which a link begins.
    pub fn begin_link(&mut self, runtime: &impl ExecutorRuntime) -> Vec<ObservedExecutor> {
        for entry in self.table.values_mut() {
            entry.sent_bytes = None;
        }
        self.table.iter().map(|(key, entry)| entry.observed(runtime.results_bytes(key))).collect()
    }

    /// Acts on desired state, and returns what there is to report.
    pub fn reconcile(&mut self, runtime: &mut impl ExecutorRuntime, desired: Desired) -> Vec<Up> {
        let (mut listed, mut reports) = (BTreeSet::new(), Vec::new());
        for wanted in desired.executors {
            let goal = wanted.goal();
            let cluster_id = Some(wanted.cluster_id).filter(|it| !it.is_empty()).unwrap_or(desired.cluster_id.clone());
            let name = ExecutorName { cluster_id, app_id: wanted.app_id, index: wanted.index };
            let key = executor_dir::key(&name);
            match (goal, self.table.get(&key).map(|entry| &entry.life), wanted.grant) {
                (Goal::Run, None, Some(grant)) => {
                    match (!wanted.command.is_empty()).then(|| Command::decode(&*wanted.command)).transpose() {
                        Ok(command) => {
                            let work = Work { command, account: wanted.account, attempt: wanted.attempt };
                            reports.extend(self.start(runtime, name, grant, work));
                        }
                        Err(error) => {
                            self.add_ended(name, Exit::NotStarted(format!("its command cannot be read: {error}")))
                        }
                    }
                    reports.push(Up::Observed(self.table[&key].observed(0)));
                }
                (Goal::Stop, None, _) => {
                    self.add_ended(name, Exit::Cancelled);
                    reports.push(Up::Observed(self.table[&key].observed(0)));
                }
                (Goal::Stop, Some(Life::Running { .. }), _) => {
                    let kind = match (wanted.is_graceful, wanted.follows_time_limit) {
                        (false, _) => StopKind::Term,
                        (true, false) => StopKind::Graceful,
                        (true, true) => StopKind::TimeLimit,
                    };
                    runtime.tell(&key, call::Kind::Stop(kind.into()));
                }
                (Goal::Run, Some(Life::Running { .. }), _) => {
                    if let Some(order) = wanted.order {
                        runtime.tell(&key, call::Kind::Order(order));
                    } else if !wanted.time_limits_ms.is_empty() {
                        runtime.tell(&key, call::Kind::TimeLimits(TimeLimits { ms: wanted.time_limits_ms }));
                    }
                }
                (Goal::Forget, Some(_), _) => self.forget(runtime, &key),
                _ => {}
            }
            if let Some(entry) =
                self.table.get_mut(&key).filter(|it| it.sent_bytes.is_none() && wanted.results_offset.is_some())
            {
                entry.sent_bytes = wanted.results_offset;
                reports.append(&mut self.catch_up(runtime, &key));
            }
            listed.insert(key);
        }
        if !desired.complete {
            return reports;
        }
        for key in self.table.keys().filter(|key| !listed.contains(*key)).cloned().collect::<Vec<_>>() {
            match &self.table[&key] {
                ours if ours.name.cluster_id == desired.cluster_id => self.forget(runtime, &key),
                // Another cluster's work is left alone, but would otherwise wait for its orders for ever.
                Entry { life: Life::Running { .. }, .. } => runtime.tell(&key, call::Kind::LeaveWhenIdle(true)),
                _ => {}
            }
        }
        reports
    }

    /// A device that has just failed or gone is no failure of the work, which the master then places anew.
    fn check(&self, grant: v1::Grant) -> Result<Grant, Exit> {
        let failed = |reason: String| Exit::NotStarted(format!("worker {} could not start it: {reason}", self.worker));
        let grant = Grant::try_from(grant).map_err(|error| failed(error.to_string()))?;
        for (resource, address, share) in grant.devices() {
            if self.ledger.free_share(resource, address) < Some(share) {
                return Err(failed(format!("{resource} {address} is in use")));
            } else if !self.inventory().offers(resource, address) || self.ledger.is_barred(resource, address) {
                return Err(Exit::Cancelled);
            }
        }
        Ok(grant)
    }

    /// A port that is in use is no failure of the work, which gets others next time.
    fn check_ports(&self, runtime: &impl ExecutorRuntime, grant: &Grant, work: &Work) -> Result<(), Exit> {
        let has_no_rendezvous = work.command.iter().flat_map(|it| &it.gang).any(|member| member.port == 0);
        if has_no_rendezvous || grant.ports.contains(&0) {
            tracing::warn!("handing an executor back that was given no port; spark.allot.master.ports may be too few");
            return Err(Exit::Cancelled);
        }
        match grant.ports.iter().find(|port| self.ledger.holds_port(**port) || !runtime.is_free(**port)) {
            Some(port) => {
                tracing::info!("handing an executor back, because port {port} is in use");
                Err(Exit::Cancelled)
            }
            None => Ok(()),
        }
    }

    /// A machine that cannot start anything gives the work back and asks for no more. Otherwise it would always be the
    /// one with room, and would fail the whole queue.
    fn start(
        &mut self,
        runtime: &mut impl ExecutorRuntime,
        name: ExecutorName,
        grant: v1::Grant,
        work: Work,
    ) -> Option<Up> {
        let (runs_tasks, preparing) = (work.command.is_none(), first_step(work.command.as_ref()).map(Into::into));
        let checked = if self.is_closed { Err(Exit::Cancelled) } else { self.check(grant) };
        let checked = checked.and_then(|grant| self.check_ports(runtime, &grant, &work).map(|()| grant));
        let launched = checked.map(|grant| runtime.launch(&name, &grant, work).map(|()| grant));
        if !matches!(launched, Ok(Ok(_))) {
            let _ = runtime.prepare(&executor_dir::key(&name), runs_tasks);
        }
        match launched {
            Ok(Ok(grant)) => {
                let key = executor_dir::key(&name);
                self.add_running(name, grant);
                // The caller reports it.
                self.note_readiness(&key, Readiness { preparing, is_ready: false });
            }
            Err(exit) => self.add_ended(name, exit),
            Ok(Err(error)) => {
                self.add_ended(name, Exit::Cancelled);
                return Some(self.begin_trouble(&error));
            }
        }
        None
    }

    /// The machine cannot start executors for now. Returns what there is to report.
    pub(crate) fn begin_trouble(&mut self, error: &io::Error) -> Up {
        self.trouble = format!("cannot start executors: {error}; check its work directory and its limits");
        tracing::warn!("{}", self.trouble);
        Up::Trouble(self.trouble.clone())
    }

    /// Why it cannot start executors; empty if it can.
    pub fn trouble(&self) -> &str {
        &self.trouble
    }

    /// Starts nothing from now on. Returns the report that makes the master place no more work here.
    pub fn close(&mut self, reason: &str) -> Up {
        self.is_closed = true;
        self.trouble = reason.into();
        Up::Trouble(self.trouble.clone())
    }

    /// Whether it has trouble that may pass.
    pub(crate) fn may_recover(&self) -> bool {
        !self.trouble.is_empty() && !self.is_closed
    }

    /// The machine seems well again. Returns what there is to report.
    pub fn end_trouble(&mut self) -> Up {
        self.trouble.clear();
        Up::Trouble(String::new())
    }

    fn forget(&mut self, runtime: &mut impl ExecutorRuntime, key: &str) {
        if let Some(Entry { life: Life::Running { .. }, .. }) = self.table.get(key) {
            // Its end will be reported and acknowledged like any other.
            runtime.tell(key, call::Kind::Stop(StopKind::Term.into()));
        } else if self.table.remove(key).is_some() {
            runtime.retire(key);
        }
    }

    /// The executor's last process is gone. Returns what there is to report.
    pub fn end(&mut self, runtime: &impl ExecutorRuntime, key: &str, end: impl Into<ExecutorEnd>) -> Vec<Up> {
        let end = end.into();
        let entry = self.table.get_mut(key).expect("a running executor stays in the table");
        let ExecutorName { app_id, index, .. } = &entry.name;
        tracing::info!("executor {app_id}/{index}: {}", end.exit.to_string().replace(char::is_control, "?"));
        if let Life::Running { grant, .. } = std::mem::replace(&mut entry.life, Life::Ended(end)) {
            give_back(&mut self.ledger, &mut self.released, &grant, &Grant::default());
        }
        self.catch_up(runtime, key)
    }

    /// Notes what its owner should know of a running executor.
    pub(crate) fn annotate(&mut self, key: &str, text: String) -> Option<Up> {
        let entry = self.table.get_mut(key)?;
        let Life::Running { note, .. } = &mut entry.life else { return None };
        *note = text;
        Some(Up::Observed(entry.observed(0)))
    }

    /// Notes how near a running executor is to doing its work.
    pub(crate) fn note_readiness(&mut self, key: &str, now: Readiness) -> Option<Up> {
        let entry = self.table.get_mut(key)?;
        let Life::Running { readiness, .. } = &mut entry.life else { return None };
        (std::mem::replace(readiness, now) != *readiness).then(|| Up::Observed(entry.observed(0)))
    }

    /// Notes what a running executor has used so far.
    pub(crate) fn note_used(&mut self, key: &str, measured: Used) -> Option<Up> {
        let entry = self.table.get_mut(key)?;
        let Life::Running { used, .. } = &mut entry.life else { return None };
        *used = Some(measured);
        Some(Up::Observed(entry.observed(0)))
    }

    /// The executor's results that the master has not been sent, and then its end if it has ended.
    pub fn catch_up(&mut self, runtime: &impl ExecutorRuntime, key: &str) -> Vec<Up> {
        let mut reports = Vec::new();
        let Some(entry) = self.table.get_mut(key) else { return reports };
        let unreadable = |error: &io::Error| tracing::warn!("cannot read the results of {key}: {error}");
        while let Some(sent) = entry.sent_bytes.filter(|sent| *sent < runtime.results_bytes(key))
            && let Ok(Some(report)) = runtime.results(key, sent).inspect_err(unreadable)
        {
            // A restarted worker may be reading of a grant that has shrunk further since.
            if let (Life::Running { grant, .. }, Some(kept)) = (&mut entry.life, &report.kept)
                && grant.includes(kept)
            {
                give_back(&mut self.ledger, &mut self.released, &std::mem::replace(grant, kept.clone()), kept);
            }
            entry.sent_bytes = Some(report.bytes.end);
            reports.push(Up::Tasks(ReportedTasks { name: Some(entry.name.clone()), report: Some((&report).into()) }));
        }
        if matches!(entry.life, Life::Ended(_)) {
            reports.push(Up::Observed(entry.observed(entry.sent_bytes.unwrap_or_else(|| runtime.results_bytes(key)))));
        }
        reports
    }
}
