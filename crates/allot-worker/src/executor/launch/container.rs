//! The launch step that gets a container's image, and the command line that starts a task in it.
//!
//! The runtime is started as the task itself would be: below the executor, in its cgroups, under its account and limits.
//! It has no daemon, so the container's processes stay there too, and are waited for like any others.

mod apptainer;
pub(crate) mod cgroups;
mod mounts;
pub(crate) mod pause_process;
mod podman;
mod runtime;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use allot_core::Device;
use allot_proto::executor::v1::Spec;
use allot_proto::words;

use self::mounts::Mounts;
use self::runtime::{Kind, Runtime};
use super::plan::{Plan, Report};
use crate::os::account::Account;

/// In the folder that the work may write in: what this executor has pulled.
const PULLED: &str = "images";
const PATIENCE_WITH_REMOVAL: Duration = Duration::from_secs(5);

/// What all tasks of a command that runs in a container have in common.
pub(super) struct Container {
    runtime: Runtime,
    /// Its id or its file, so that a tag which moves meanwhile changes nothing.
    image: OsString,
    mounts: Mounts,
    has_input: bool,
    has_terminal: bool,
    umask: Option<u32>,
}

/// What is particular to one task.
pub(super) struct Task<'a> {
    /// No other container on this machine has it.
    pub(super) name: String,
    pub(super) variables: BTreeMap<OsString, OsString>,
    /// Those that it may open, each with whether it is an NVIDIA GPU.
    pub(super) devices: &'a [(Device, bool)],
}

impl Container {
    /// Whether the files of other devices are missing in it, so that runtimes do not count those.
    pub(super) fn hides_other_devices(&self) -> bool {
        self.runtime.kind == Kind::Podman
    }

    /// Where it starts on the worker, unless that is only in the image.
    pub(super) fn directory_on_worker(&self) -> Option<&Path> {
        self.mounts.directory_on_worker.as_deref()
    }

    pub(super) fn home(&self) -> &Path {
        &self.mounts.home
    }

    /// The runtime's command up to the task's own words. It is to be made under the task's cgroups and limits.
    pub(super) fn start(&self, task: Task<'_>) -> Command {
        match self.runtime.kind {
            Kind::Podman => podman::run(self, task),
            Kind::Apptainer => apptainer::exec(self, task),
        }
    }

    /// The same for a command beside the task. The option for a terminal, if it needs one, goes before the last word.
    pub(super) fn enter(&self, task: Task<'_>) -> Command {
        match self.runtime.kind {
            Kind::Podman => podman::exec(self, &task),
            Kind::Apptainer => apptainer::exec(self, task),
        }
    }

    /// For a task that was stopped. Podman leaves its container behind if that came while it was starting.
    pub(super) async fn remove(&self, name: &str, account: &Account) {
        if self.runtime.kind == Kind::Podman {
            let _ = tokio::time::timeout(
                PATIENCE_WITH_REMOVAL,
                self.runtime.ask(account, &["rm", "--force", "--ignore", name]),
            )
            .await;
        }
    }

    pub(super) fn warnings(&self, devices: &[(Device, bool)]) -> Option<String> {
        podman::lack_of_driver(devices).filter(|_| self.runtime.kind == Kind::Podman)
    }
}

/// A registry's name as Docker reads it, which podman would ask about.
fn fully_qualified(image: &str) -> String {
    const TRANSPORTS: [&str; 6] =
        ["oci", "oci-archive", "docker-archive", "dir", "containers-storage", "docker-daemon"];
    let has_transport = image.contains("://")
        || image.split_once(':').is_some_and(|(first, rest)| TRANSPORTS.contains(&first) && rest.contains('/'));
    match image.split_once('/') {
        _ if has_transport => image.into(),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => format!("docker://{image}"),
        _ => format!("docker://docker.io/{image}"),
    }
}

/// Pulls it, unless another process of this executor has.
async fn image(
    spec: &Spec,
    runtime: &Runtime,
    account: &Account,
    name: &str,
    report: Report<'_>,
) -> io::Result<OsString> {
    let folder = account.folder()?.join(PULLED);
    account.act(|| std::fs::create_dir_all(&folder))??;
    let record = folder.join(uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, name.as_bytes()).to_string());
    report(if runtime.kind == Kind::Podman { "looking for the image" } else { words::PULLING });
    match runtime.kind {
        Kind::Podman => podman::pull(spec, runtime, account, name, &record, report).await,
        Kind::Apptainer => apptainer::pull(runtime, account, name, &record).await,
    }
}

/// What was sent in the snapshot is taken from the copy, and anything else from the worker.
fn on_worker(path: &Path, account: &Account, plan: &Plan) -> io::Result<PathBuf> {
    let root = plan.command.snapshot.as_ref().map(|snapshot| allot_snapshot::path_of(&snapshot.root));
    let within = root.and_then(|root| path.strip_prefix(root).ok());
    let copied = plan.copy.as_ref().zip(within).map(|(copy, within)| copy.files.join(within));
    let found = account.act(|| copied.filter(|file| file.exists()))?.unwrap_or(path.into());
    let missing = |error| io::Error::other(format!("{}: {error}", allot_snapshot::shown(path)));
    account.act(|| found.metadata())?.map(|_| found.components().collect()).map_err(missing)
}

/// The image's name, in which the path of an archive is that on the worker.
fn name_on_worker(image: &str, account: &Account, plan: &Plan) -> String {
    let archive = image.split_once(':').filter(|(transport, _)| transport.ends_with("-archive"));
    let moved = |(transport, path): (&str, &str)| {
        Some(format!("{transport}:{}", on_worker(path.as_ref(), account, plan).ok()?.to_str()?))
    };
    archive.and_then(moved).unwrap_or(image.into())
}

pub(super) async fn prepare(spec: &Spec, account: &Account, plan: &mut Plan, report: Report<'_>) -> Result<(), String> {
    let Some(wanted) = plan.command.container.clone() else { return Ok(()) };
    let worker = &spec.worker_id;
    let runtime = Runtime::find(spec, account, wanted.is_path())?;
    let mounts = Mounts::choose(&wanted, account, plan).map_err(|problem| format!("on worker {worker}, {problem}"))?;
    let image = if wanted.is_path() {
        on_worker(wanted.image.as_ref(), account, plan).map(Into::into)
    } else {
        image(spec, &runtime, account, &name_on_worker(&wanted.image, account, plan), report).await
    };
    let image = image.map_err(|error| format!("cannot get its image on worker {worker}: {error}"))?;
    let command = &plan.command;
    let (has_input, has_terminal, umask) = (command.open_stdin, command.terminal.is_some(), command.umask);
    plan.container = Some(Container { runtime, image, mounts, has_input, has_terminal, umask });
    Ok(())
}

pub(super) fn has_leftovers(folder: &Path) -> bool {
    folder.join(PULLED).symlink_metadata().is_ok()
}

pub(super) fn clean_up(folder: &Path) {
    let _ = std::fs::remove_dir_all(folder.join(PULLED));
}

#[cfg(test)]
mod tests {
    use super::fully_qualified;

    #[test]
    fn a_name_means_what_it_does_to_docker() {
        for (name, meant) in [
            ("python:3.12", "docker://docker.io/python:3.12"),
            ("pytorch/pytorch", "docker://docker.io/pytorch/pytorch"),
            ("registry.example/team/x:1", "docker://registry.example/team/x:1"),
            ("box:5000/x", "docker://box:5000/x"),
            ("oci-archive:/images/x.tar", "oci-archive:/images/x.tar"),
            ("oras://registry.example/x", "oras://registry.example/x"),
        ] {
            assert_eq!(fully_qualified(name), meant);
        }
    }
}
