//! The launch step that gives work its private copy of a snapshot, unless an earlier attempt or another task has.

mod unpack;

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use allot_proto::executor::v1::Spec;
use allot_proto::executor::v1::preparation_request::Kind;
use allot_proto::v1::Snapshot;
use allot_snapshot::{blocking, path_of};

use super::ask_worker::ask_worker;
use super::plan::{CopyInUse, Plan, Report};
use crate::disk::private_copy::PrivateCopy;
use crate::disk::{cache, executor_dir};
use crate::os::account::Account;

const PAUSE_WHILE_ANOTHER_UNPACKS: Duration = Duration::from_millis(10);

async fn make_copy(spec: &Spec, account: &Account, id: &str, copy: &PrivateCopy, report: Report<'_>) -> io::Result<()> {
    let work_dir = executor_dir::own_work_dir()?;
    let cache = cache::store(&work_dir);
    let _cached = loop {
        let (store, wanted) = (cache.clone(), id.to_owned());
        match blocking(move || store.lock_shared().and_then(|lock| store.touch(&wanted).map(|()| lock))).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => report("fetching the snapshot"),
            held => break held?,
        }
        ask_worker(&work_dir, spec, Kind::FetchSnapshot(id.into())).await.map_err(io::Error::other)?;
    };
    report("unpacking the snapshot");
    loop {
        match copy.try_begin_unpacking()? {
            _ if copy.is_whole() => return Ok(()),
            Some(lock) => return unpack::run(cache, id, account, copy, lock).await,
            None => tokio::time::sleep(PAUSE_WHILE_ANOTHER_UNPACKS).await,
        }
    }
}

async fn enter(
    spec: &Spec,
    account: &Account,
    snapshot: &Snapshot,
    plan: &mut Plan,
    report: Report<'_>,
) -> io::Result<()> {
    let cluster_id = spec.name.as_ref().map_or("", |name| &name.cluster_id);
    let copy = PrivateCopy::of(&executor_dir::own_work_dir()?, cluster_id, &snapshot.copy_of);
    let (files, wanted) = (copy.files(), copy.clone());
    let _use = blocking(move || wanted.begin_use()).await?;
    if !copy.is_whole() {
        make_copy(spec, account, &snapshot.id, &copy, report).await?;
    }
    let within = Path::new(plan.command.start_directory()).strip_prefix(path_of(&snapshot.root)).ok();
    if let Some(within) = within.filter(|path| path.components().all(|part| part != Component::ParentDir)) {
        let directory: PathBuf = files.components().chain(within.components()).collect();
        // It may have been left out of the snapshot. If it cannot be made, that shows when the work starts.
        let _ = account.act(|| std::fs::create_dir_all(&directory))?;
        plan.command.raw_directory = directory.into_os_string().into_vec();
    }
    plan.copy = Some(CopyInUse { files, _use });
    Ok(())
}

pub(super) async fn prepare(spec: &Spec, account: &Account, plan: &mut Plan, report: Report<'_>) -> Result<(), String> {
    let Some(snapshot) = plan.command.snapshot.clone() else { return Ok(()) };
    let entered = enter(spec, account, &snapshot, plan, report).await;
    entered.map_err(|error| format!("cannot copy its snapshot to worker {}: {error}", spec.worker_id))
}
