//! The variables that tell a task what it was granted, and where it is.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use allot_client::{DEFAULTS_VARIABLE, is_reserved_variable};
use allot_core::{Grant, Holding, Request};
use allot_proto::executor::v1::SlotTask;
use allot_proto::v1::{ExecutorName, GangMember};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde_json::json;

use super::visibility::Visibility;
use crate::disk::executor_dir;
use crate::os::account::Account;
use crate::os::{machine, network};

/// The variable that marks an executor's processes.
pub(crate) const MARKER: &str = "ALLOT_EXECUTOR";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What a site says about a machine in its worker's environment.
const FROM_THE_WORKER: [&str; 4] =
    ["CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"];

/// The environment that all tasks of a command have.
pub(crate) struct Variables<'a>(pub(crate) &'a mut BTreeMap<OsString, OsString>);

impl Variables<'_> {
    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string().into());
    }

    fn set_unless_given(&mut self, name: &str, value: Option<impl Into<OsString>>) {
        if let Some(value) = value {
            self.0.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    /// The same for a value that work which this work submits must not take for its submitter's choice.
    fn set_default(&mut self, name: &str, value: impl ToString) {
        if !self.0.contains_key(OsStr::new(name)) {
            let listed = self.0.get(OsStr::new(DEFAULTS_VARIABLE)).and_then(|it| it.to_str()?.parse().ok());
            let mut listed: serde_json::Value = listed.unwrap_or_default();
            listed[name] = value.to_string().into();
            self.set(DEFAULTS_VARIABLE, listed);
            self.set(name, value);
        }
    }

    /// Removes whatever was submitted about a grant, and adds what the machine and the account are like.
    pub(crate) fn describe_machine(&mut self, account: &Account) {
        self.0.retain(|name, _| !is_reserved_variable(name));
        let is_closed =
            |home: &OsString| matches!(account.act(|| access(home, Access::EXEC_OK)), Ok(Err(Errno::ACCESS)));
        for (name, value) in &account.variables {
            // The submitter's home is often closed to an account that stands in for them.
            if *name == "HOME" && self.0.get(OsStr::new(name)).is_some_and(|given| given != value && is_closed(given)) {
                self.0.remove(OsStr::new(name));
            }
            self.set_unless_given(name, Some(value));
        }
        self.set_unless_given("PATH", Some(std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())));
        self.set_unless_given("HOME", std::env::var_os("HOME"));
        self.set_unless_given("HOSTNAME", Some(machine::host_name()));
        let is_writable = |folder: &OsString| account.may(Access::WRITE_OK, folder.as_ref());
        self.set_unless_given("TMPDIR", std::env::var_os("TMPDIR").filter(is_writable));
        for name in FROM_THE_WORKER {
            if let Ok(value) = std::env::var(name) {
                self.set_default(name, value);
            }
        }
    }

    /// For work that has left its submitter's machine behind. It follows [`Self::describe_machine`].
    pub(crate) fn describe_copy(&mut self, account: &Account, top: &Path, start: Option<&Path>, brings_no_path: bool) {
        self.0.insert("ALLOT_SNAPSHOT_DIR".into(), top.into());
        self.0.extend(start.map(|start| ("PWD".into(), start.into())));
        let home = PathBuf::from(self.0.get(OsStr::new("HOME")).cloned().unwrap_or_default());
        if brings_no_path && home.is_absolute() {
            // That is where uv and `pip install --user` put their programs.
            let workers = std::env::split_paths(&self.0[OsStr::new("PATH")]);
            let path = std::env::join_paths([home.join(".local/bin")].into_iter().chain(workers));
            self.0.extend(path.map(|path| ("PATH".into(), path)));
        }
        // An account such as `nobody` has no home, and most tools want one for their caches.
        if !account.may(Access::WRITE_OK, &home) {
            self.0.extend(account.stand_in_home().map(|home| ("HOME".into(), home.into())));
        }
    }

    /// Takes back what [`Self::describe_machine`] has added and only holds outside a container. `named` were set for the
    /// command.
    pub(crate) fn describe_container(&mut self, home: &Path, named: &[String]) {
        let is_named = |name: &str| named.iter().any(|it| it == name);
        for name in ["HOME", "PATH", "TMPDIR"].into_iter().filter(|name| !is_named(name)) {
            self.0.remove(OsStr::new(name));
        }
        self.0.remove(OsStr::new("PWD"));
        self.set_unless_given("HOME", Some(home));
    }

    /// `each` is what one task has reserved.
    pub(crate) fn describe_work(&mut self, name: &ExecutorName, stage: Option<&str>, each: &Request) {
        self.set("ALLOT_APP_ID", &name.app_id);
        if let Some(stage) = stage.filter(|name| !name.is_empty()) {
            self.set("ALLOT_STAGE", stage);
        }
        self.set(MARKER, executor_dir::key(name));
        self.set("ALLOT_CPUS", each.cores);
        self.set("ALLOT_MEMORY_MIB", each.memory.0);
        // Only in this order does CUDA number the cards as NVML does.
        self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        self.set_default("OMP_NUM_THREADS", each.cores.max(1));
        // Or Python holds its output back for a pipe, and loses it when it is stopped.
        self.set_default("PYTHONUNBUFFERED", 1);
    }

    /// What `torchrun` tells a worker process. Without `shares_machine`, each member is told that it is a machine of
    /// its own, since local rank 0 is then the only one that names its card.
    pub(crate) fn describe_member(&mut self, app_id: &str, member: &GangMember, shares_machine: bool) {
        let (local, group) = match shares_machine {
            true => ((member.local_rank, member.local_grants.len()), (member.group_rank, member.group_size)),
            false => ((0, 1), (member.rank, member.size)),
        };
        self.set("RANK", member.rank);
        self.set("WORLD_SIZE", member.size);
        self.set("LOCAL_RANK", local.0);
        self.set("LOCAL_WORLD_SIZE", local.1);
        self.set("GROUP_RANK", group.0);
        self.set("GROUP_WORLD_SIZE", group.1);
        self.set("ROLE_NAME", "default");
        self.set("ROLE_RANK", member.rank);
        self.set("ROLE_WORLD_SIZE", member.size);
        self.set("MASTER_ADDR", &member.address);
        self.set("MASTER_PORT", member.port);
        self.set("TORCHELASTIC_RUN_ID", app_id);
        self.set("TORCHELASTIC_RESTART_COUNT", member.attempt);
        self.set("TORCHELASTIC_MAX_RESTARTS", member.retries);
        // There is no agent, so rank 0 is to host the store.
        self.set("TORCHELASTIC_USE_AGENT_STORE", "False");
        self.set_default("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1);
        if let Some(interface) = interface_to_others(member) {
            // Gloo would otherwise listen on what its own host name resolves to, which is often loopback or nothing.
            self.set_default("GLOO_SOCKET_IFNAME", interface);
        }
    }
}

fn interface_to_others(member: &GangMember) -> Option<String> {
    let towards_first = member.address.parse().ok().and_then(network::source_towards);
    network::interface_with(towards_first.or_else(|| member.own_address.parse().ok())?)
}

/// What one task is told on top of that.
pub(crate) fn of_task(task: &SlotTask) -> impl Iterator<Item = (&'static str, OsString)> {
    let numbers = [("ALLOT_TASK_ID", task.task), ("ALLOT_ATTEMPT", task.attempt)];
    let entry = task.entry.clone().map(|entry| ("ALLOT_ENTRY", OsString::from_vec(entry)));
    numbers.into_iter().map(|(name, number)| (name, number.to_string().into())).chain(entry)
}

/// What it is told of its addresses.
pub(crate) fn of_grant(grant: &Grant, visibility: &Visibility) -> Vec<(String, String)> {
    let mut env = Vec::new();
    let mut set = |name: &str, value: &str| env.push((name.to_owned(), value.to_owned()));
    let mut all = serde_json::Map::new();
    for (resource, holding) in &grant.resources {
        let (plain, described) = match holding {
            Holding::Quantity(count) => (count.to_string(), json!({"count": count})),
            Holding::Devices(shares) => {
                let mut devices: Vec<_> = shares.keys().map(|address| visibility.device(resource, address)).collect();
                devices.sort_by_cached_key(|device| device.current_address());
                let inside: Vec<_> = devices.iter().map(|device| visibility.address_inside(device, grant)).collect();
                let outside: Vec<_> = devices.iter().map(|device| device.current_address().to_string()).collect();
                // A task has the same share of each.
                let share = shares.values().next().map(|share| share.to_f64());
                let mut described = json!({"addresses": inside, "share": share});
                if inside != outside {
                    described["host_addresses"] = json!(outside);
                }
                (inside.join(","), described)
            }
        };
        let suffix = resource.as_str().to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        set(&format!("ALLOT_RESOURCE_{suffix}"), &plain);
        all.insert(resource.to_string(), described);
    }
    set("ALLOT_RESOURCES", &serde_json::Value::Object(all).to_string());
    for (name, value) in visibility.variables(grant) {
        set(name, &value);
    }
    env
}
