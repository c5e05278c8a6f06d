//! What a starting worker finds of the executors that earlier workers left in its work directory.

use std::io;
use std::path::Path;
use std::time::Duration;

use allot_core::Grant;
use allot_proto::executor::v1::Spec;
use allot_proto::v1::ExecutorName;

use super::process_runtime::{HeldDevices, Kind};
use super::{cleanup, orphans};
use crate::disk::executor_dir::{self, ExecutorDir};
use crate::disk::journal::{ExecutorEnd, History};
use crate::disk::work_dir::LIVE;
use crate::os::cgroup::Cgroup;

/// An executor that runs, or whose end the master has yet to hear of.
pub(crate) struct RecoveredExecutor {
    pub(crate) name: ExecutorName,
    pub(crate) held_devices: HeldDevices,
    pub(crate) grant: Grant,
    pub(crate) kind: Kind,
    pub(crate) kill_grace: Duration,
    /// Set if it has ended. The master may know that already, and may have given its devices to the next.
    pub(crate) result: Option<ExecutorEnd>,
}

impl RecoveredExecutor {
    fn new(spec: Spec, history: &History) -> Option<Self> {
        let result = history.end();
        Some(Self {
            held_devices: HeldDevices::of(&spec)?,
            name: spec.name?,
            grant: history.kept.clone().or(spec.grant)?.try_into().ok()?,
            kind: Kind::of(spec.command.as_ref()),
            kill_grace: Duration::from_millis(spec.kill_grace_ms),
            result,
        })
    }
}

/// Also clears away the folders that describe no executor.
pub(crate) fn find_executors(work_dir: &Path) -> io::Result<Vec<RecoveredExecutor>> {
    let mut recovered = Vec::new();
    for entry in std::fs::read_dir(work_dir.join(LIVE))? {
        let folder = ExecutorDir::new(work_dir, entry?.file_name().to_string_lossy().into());
        if !folder.live.is_dir() {
            continue;
        }
        let is_alive = orphans::is_locked(&folder);
        let history = History::read(&folder.live)?;
        match executor_dir::read_spec(&folder.live).ok().and_then(|spec| RecoveredExecutor::new(spec, &history)) {
            Some(executor) if is_alive || history.boot.is_some() => recovered.push(executor),
            None if is_alive => {
                let path = folder.live.display();
                return Err(io::Error::other(format!("the executor in {path} runs, but its record is damaged")));
            }
            // The worker died while putting it away.
            None if folder.has_output() => {
                folder.retire()?;
                cleanup::clean_up_in_background(folder);
            }
            // It never ran. The master will ask for it again.
            _ => {
                if let Some(cgroup) =
                    executor_dir::read_spec(&folder.live).ok().and_then(|spec| Cgroup::at(&spec.cgroup))
                {
                    cgroup.remove();
                }
                std::fs::remove_dir_all(&folder.live)?;
            }
        }
    }
    Ok(recovered)
}
