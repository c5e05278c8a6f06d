//! Podman's command lines.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;

use std::path::Path;
use std::process::Command;

use allot_core::{Device, attribute};
use allot_proto::executor::v1::Spec;
use allot_proto::executor::v1::preparation_request::Kind;
use allot_proto::words;
use rustix::process::{Resource, getrlimit};

use super::runtime::Runtime;
use super::{Container, Task, cgroups, fully_qualified};
use crate::devices::inventory::files_to_open;
use crate::disk::executor_dir;
use crate::executor::launch::ask_worker::ask_worker;
use crate::executor::launch::plan::Report;
use crate::os::account::Account;

const LABEL: &str = "allot.executor";
/// The variables that would change what `podman run` itself does. None of them holds a secret.
const OWN_VARIABLES: [&str; 25] = [
    "CONTAINERS_CONF",
    "CONTAINERS_CONF_OVERRIDE",
    "CONTAINERS_HELPER_BINARY_DIR",
    "CONTAINERS_REGISTRIES_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "DBUS_SESSION_BUS_ADDRESS",
    "HOME",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOGNAME",
    "PATH",
    "PODMAN_NO_PAUSE_PROCESS",
    "PODMAN_USERNS",
    "REGISTRY_AUTH_FILE",
    "STORAGE_DRIVER",
    "STORAGE_OPTS",
    "TMPDIR",
    "USER",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];
/// Where podman looks for descriptions of devices, by the Container Device Interface.
const CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
const CDI_KIND: &str = "nvidia.com/gpu";
/// Where the hook is that older versions of NVIDIA's toolkit use instead.
const HOOK_FOLDERS: [&str; 2] = ["/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"];

/// Returns the image's id, and writes that into `record`. An image that the account has already is not pulled again.
pub(super) async fn pull(
    spec: &Spec,
    runtime: &Runtime,
    account: &Account,
    image: &str,
    record: &Path,
    report: Report<'_>,
) -> io::Result<OsString> {
    if let Ok(id) = account.act(|| fs::read_link(record))? {
        return Ok(id.into());
    }
    if runtime.is_rootless {
        ask_worker(&executor_dir::own_work_dir()?, spec, Kind::StartPodman(true)).await.map_err(io::Error::other)?;
    }
    // Podman removes a container itself, unless it is killed.
    let _ = runtime
        .ask(account, &["container", "prune", "--force", "--filter", &format!("label={LABEL}"), "--filter", "until=1h"])
        .await;
    let id = match runtime.ask(account, &["image", "inspect", "--format", "{{.Id}}", image]).await {
        Ok(id) => id,
        Err(_) => {
            report(words::PULLING);
            runtime.ask(account, &["pull", "--quiet", &fully_qualified(image)]).await?
        }
    };
    if runtime.is_rootless {
        // The first container that keeps the account's id may have the whole image copied, which is no running time.
        let container = runtime.ask(account, &["create", "--userns", "keep-id", "--label", LABEL, &id, "true"]).await?;
        runtime.ask(account, &["rm", &container]).await?;
    }
    let _ = account.act(|| std::os::unix::fs::symlink(&id, record))?;
    Ok(id.into())
}

fn is_mentioned_in(folders: &[&str], text: &str) -> bool {
    let mut files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    files.any(|file| fs::read_to_string(file.path()).is_ok_and(|content| content.contains(text)))
}

/// Says so if nothing brings NVIDIA's driver into a container that has such a GPU.
pub(super) fn lack_of_driver(devices: &[(Device, bool)]) -> Option<String> {
    let needs_driver = devices.iter().any(|(device, is_nvidia)| *is_nvidia && device.text(attribute::UUID).is_some());
    (needs_driver && !is_mentioned_in(&CDI_FOLDERS, CDI_KIND) && !is_mentioned_in(&HOOK_FOLDERS, "nvidia")).then(|| {
        "its container lacks NVIDIA's driver until an administrator runs `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` on its worker".into()
    })
}

fn device_options(devices: &[(Device, bool)]) -> Vec<String> {
    let has_cdi = devices.iter().any(|(_, is_nvidia)| *is_nvidia) && is_mentioned_in(&CDI_FOLDERS, CDI_KIND);
    let mut names = BTreeSet::new();
    for (device, is_nvidia) in devices {
        match device.text(attribute::UUID).filter(|_| *is_nvidia && has_cdi) {
            Some(uuid) => drop(names.insert(format!("{CDI_KIND}={uuid}"))),
            None => names.extend(
                device
                    .list(attribute::NODES)
                    .into_iter()
                    .chain(files_to_open(device))
                    .filter(|it| Path::new(it).exists()),
            ),
        }
    }
    names.into_iter().map(|name| format!("--device={name}")).collect()
}

/// Podman would set its own, which may be more than the task may have.
fn limit_options() -> [String; 2] {
    let most_processes = fs::read_to_string("/proc/sys/kernel/pid_max").ok().and_then(|it| it.trim().parse().ok());
    [("nofile", Resource::Nofile, None), ("nproc", Resource::Nproc, most_processes)].map(|(name, resource, most)| {
        let limit = getrlimit(resource);
        let [soft, hard] =
            [limit.current, limit.maximum].map(|it| it.into_iter().chain(most).min().map_or(-1, |it: u64| it as i64));
        format!("--ulimit={name}={soft}:{hard}")
    })
}

pub(super) fn run(container: &Container, task: Task<'_>) -> Command {
    let Container { runtime, mounts, .. } = container;
    let mut command = runtime.command();
    command.args(["run", "--rm", "--replace", "--pull=never", "--name", &task.name, "--label", LABEL]);
    // With the machine's process numbers, the driver's reports on a GPU's processes stay true.
    command.args(["--network=host", "--cgroupns=host", "--pid=host", "--uts=host"]);
    command.args(["--security-opt=label=disable", "--http-proxy=false", "--entrypoint=", "--detach-keys="]);
    command.args((!mounts.has("/dev/shm")).then_some("--volume=/dev/shm:/dev/shm")).args(mounts.options());
    command.args(limit_options()).args(device_options(task.devices));
    command.args(container.umask.map(|mask| format!("--umask={mask:04o}")));
    command.args(container.has_input.then_some("--interactive"));
    command.args(if container.has_terminal {
        &["--tty", "--log-driver=none"][..]
    } else {
        &["--log-driver=passthrough"]
    });
    if runtime.is_rootless {
        command.args(["--userns=keep-id", "--group-add=keep-groups"]);
    } else {
        command.args(["--user=0:0", "--pids-limit=0", "--cgroups=no-conmon", "--cgroup-parent"]).arg(cgroups::parent());
    }
    if let Some(directory) = &mounts.directory {
        command.arg("--workdir").arg(directory);
    }
    for (name, value) in task.variables {
        // A value is kept off the command line, which every account can read, unless podman would act on it itself.
        if OWN_VARIABLES.iter().any(|own| name == *own) {
            command.arg("--env").arg([name, value].join("=".as_ref()));
        } else {
            command.arg("--env").arg(&name).env(name, value);
        }
    }
    command.args(&runtime.options).arg(&container.image);
    command
}

pub(super) fn exec(container: &Container, task: &Task<'_>) -> Command {
    let mut command = container.runtime.command();
    command.args(["exec", "--interactive", "--detach-keys=", &task.name]);
    command
}
