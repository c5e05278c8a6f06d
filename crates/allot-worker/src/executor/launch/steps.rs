//! What is done before work starts and undone after it has ended, the same for a command and for a job's tasks.
//!
//! A step prepares once for a command, and once for each stage in each slot process. It keeps what it needs for its
//! clean-up in the folder that the work may write in, because the executor may be killed and the worker then cleans up.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use allot_proto::executor::v1::Spec;
use allot_proto::v1::Command;

use super::plan::{Plan, Report};
use super::spark;
use super::{container, snapshot};
use crate::disk::executor_dir::ExecutorDir;
use crate::os::account::Account;

#[derive(Clone, Copy)]
enum Step {
    Snapshot,
    Spark,
    Container,
}

/// In the order of preparing. Cleaning up goes backwards.
const STEPS: [Step; 3] = [Step::Snapshot, Step::Spark, Step::Container];

impl Step {
    /// Does nothing for work that has no need of this step. It may be cancelled at any point.
    async fn prepare(self, spec: &Spec, account: &Account, plan: &mut Plan, report: Report<'_>) -> Result<(), String> {
        match self {
            Self::Snapshot => snapshot::prepare(spec, account, plan, report).await,
            Self::Spark => spark::prepare(spec, account, plan).await,
            Self::Container => container::prepare(spec, account, plan, report).await,
        }
    }

    fn has_leftovers(self, folder: &Path) -> bool {
        match self {
            Self::Snapshot => false,
            Self::Spark => spark::has_leftovers(folder),
            Self::Container => container::has_leftovers(folder),
        }
    }

    /// Runs as the work's account, and may run more than once.
    fn clean_up(self, folder: &Path, key: &str) {
        match self {
            Self::Snapshot => {}
            Self::Spark => spark::clean_up(folder, key),
            Self::Container => container::clean_up(folder),
        }
    }
}

/// Fails with the cause and the way out.
pub(super) async fn prepare(
    spec: &Spec,
    account: &Account,
    command: Command,
    report: Report<'_>,
) -> Result<Plan, String> {
    let mut plan = Plan { command, sees_all_gpus: false, warnings: Vec::new(), copy: None, container: None };
    allot_client::drop_machine_variables(&mut plan.command);
    for step in STEPS {
        step.prepare(spec, account, &mut plan, report).await?;
    }
    Ok(plan)
}

/// What an executor is said to do from its first moment, if its command has anything to be prepared.
pub(crate) fn first_step(command: Option<&Command>) -> Option<&'static str> {
    command.filter(|command| command.needs_preparation()).map(|_| "starting")
}

fn has_leftovers_in(folder: &Path) -> bool {
    STEPS.iter().any(|step| step.has_leftovers(folder))
}

fn clean_up_in(folder: &Path, key: &str) {
    for step in STEPS.iter().rev() {
        step.clean_up(folder, key);
    }
}

/// For the executor process, once no process of its work is left. It may take a while.
pub(crate) fn clean_up_own(spec: &Spec, key: &str) -> io::Result<()> {
    let home = spec.accounts.as_ref().map(|accounts| Path::new(OsStr::from_bytes(&accounts.home)));
    if has_leftovers_in(Path::new(".")) || home.is_some_and(has_leftovers_in) {
        let account = Account::of(spec).map_err(io::Error::other)?;
        let folder = account.folder()?;
        account.act(|| clean_up_in(&folder, key))?;
    }
    Ok(())
}

/// Whether [`clean_up_retired`] has anything to do, which it has only if the executor process was killed or is still
/// cleaning up.
pub(crate) fn has_leftovers(dir: &ExecutorDir) -> bool {
    has_leftovers_in(&dir.ended) || has_leftovers_in(&dir.home)
}

/// For the worker, once the executor's folder is among the ended ones. It may take a while.
pub(crate) fn clean_up_retired(dir: &ExecutorDir) -> io::Result<()> {
    if has_leftovers_in(&dir.ended) {
        clean_up_in(&dir.ended, &dir.key);
    }
    if has_leftovers_in(&dir.home) {
        // The work may have written the list of what is to be deleted.
        Account::owning(&dir.home)?.act(|| clean_up_in(&dir.home, &dir.key))?;
    }
    Ok(())
}
