//! Which variables of the submitter's are not the work's to have.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use allot_proto::v1;
use allot_snapshot::path_of;

/// Lists the variables that a worker has set for want of a value from the submitter, as a JSON object.
pub const DEFAULTS_VARIABLE: &str = "ALLOT_DEFAULTS";

/// In these lists, a `*` at either end of a name stands for any text.
const RESERVED: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ALLOT_APP_ID",
    "ALLOT_TASK_ID",
    "ALLOT_ENTRY",
    "ALLOT_STAGE",
    "ALLOT_ATTEMPT",
    "ALLOT_CPUS",
    "ALLOT_MEMORY_MIB",
    "ALLOT_RESOURCES",
    "ALLOT_RESOURCE_*",
    "ALLOT_PORT_*",
    "ALLOT_SNAPSHOT_DIR",
    "ALLOT_TOKEN",
    "ALLOT_TOKEN_FILE",
    "ALLOT_EXECUTOR",
    DEFAULTS_VARIABLE,
];

/// How other vendors' runtimes are told their devices.
const OF_DEVICES: &[&str] = &[
    "*_VISIBLE_DEVICES",
    "*_VISIBLE_CHIPS",
    "*_VISIBLE_CORES",
    "*_VISIBLE_MODULES",
    "CUDA_MPS_*",
    "FURIOSA_DEVICES",
    "NEURON_RT_NUM_CORES",
    "ONEAPI_DEVICE_SELECTOR",
    "RBLN_DEVICES",
    "SYCL_DEVICE_FILTER",
    "TPU_ACCELERATOR_TYPE",
    "TPU_CHIPS_PER_*",
    "TPU_HOST_BOUNDS",
    "TPU_NAME",
    "TPU_PROCESS_*",
    "TPU_TOPOLOGY",
    "TPU_WORKER_*",
    "ZE_AFFINITY_MASK",
];

/// What Allot, `torchrun`, MPI and other schedulers tell a process about its job.
const OF_A_JOB: &[&str] = &[
    "ALLOT_CORES",
    "ALLOT_EXECUTOR_ID",
    "ALLOT_PROFILE_ID",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NCCL_COMM_ID",
    "NODE_RANK",
    "PET_*",
    "RANK",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
    "TORCHELASTIC_*",
    "WORLD_SIZE",
    "JSM_NAMESPACE_*",
    "LSB_*",
    "MV2_COMM_WORLD_*",
    "NSLOTS",
    "OMPI_COMM_WORLD_*",
    "PBS_*",
    "PMI_*",
    "PMIX_*",
    "SGE_TASK_*",
    "SLURM_*",
    "SLURMD_*",
    "SPARK_EXECUTOR_DIRS",
];

/// The machine's name and scratch space, and the sockets of a login or a service on it.
const OF_A_MACHINE: &[&str] = &[
    "HOST",
    "HOSTNAME",
    "SPARK_LOCAL_HOSTNAME",
    "SPARK_LOCAL_IP",
    "TEMP",
    "TEMPDIR",
    "TMP",
    "TMPDIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "KRB5CCNAME",
    "NOTIFY_SOCKET",
    "SSH_AGENT_PID",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "STY",
    "TMUX",
    "TMUX_PANE",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "XDG_SEAT",
    "XDG_SESSION_*",
    "XDG_VTNR",
];

/// Who the submitter is on their machine, and what is installed there.
const OF_A_LOGIN: &[&str] = &[
    "HOME",
    "LOGNAME",
    "MAIL",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHELL",
    "USER",
    "XDG_*",
    "_",
    "CONDA_*",
    "CPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CURL_CA_BUNDLE",
    "DYLD_*",
    "JAVA_HOME",
    "LD_*",
    "LIBRARY_PATH",
    "MAMBA_*",
    "MANPATH",
    "PKG_CONFIG_PATH",
    "PYENV_*",
    "PYTHONHOME",
    "PYTHONPATH",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VIRTUAL_ENV*",
];

fn is_among(patterns: &[&str], name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    patterns.iter().any(|pattern| match pattern.as_bytes() {
        [b'*', end @ ..] => name.ends_with(end),
        [start @ .., b'*'] => name.starts_with(start),
        whole => name == whole,
    })
}

/// Whether only Allot may set the variable, because it names a grant, a task, an executor or a credential.
pub fn is_reserved_variable(name: &OsStr) -> bool {
    is_among(RESERVED, name)
}

/// Whether the variable describes the machine or the grant that this process has. It may still be set on purpose.
pub(super) fn describes_the_submitter(name: &OsStr, value: &OsStr) -> bool {
    let is_default = |defaults: String| {
        let defaults: BTreeMap<String, String> = serde_json::from_str(&defaults).unwrap_or_default();
        defaults.iter().any(|(default_name, default)| name == default_name.as_str() && value == default.as_str())
    };
    [OF_DEVICES, OF_A_JOB, OF_A_MACHINE].iter().any(|patterns| is_among(patterns, name))
        || std::env::var(DEFAULTS_VARIABLE).is_ok_and(is_default)
}

/// For a command that brings its own code: drops the inherited variables that hold only on the submitter's machine.
/// Those are the ones about its login and its tools, and any that names a place in its home or in the snapshot.
pub fn drop_machine_variables(command: &mut v1::Command) {
    if !command.needs_preparation() || command.spark.is_some() {
        return;
    }
    let home = command.env.get("HOME").map(PathBuf::from);
    let root = command.snapshot.as_ref().map(|snapshot| path_of(&snapshot.root).to_owned());
    let places: Vec<_> = home.into_iter().chain(root).filter(|place| place.parent().is_some()).collect();
    let is_local = |value: &str| std::env::split_paths(value).any(|path| places.iter().any(|it| path.starts_with(it)));
    let named = &command.named_variables;
    let holds_in_copy =
        |name: &str, value: &str| name == "PYTHONPATH" && std::env::split_paths(value).all(|path| path.is_relative());
    command.env.retain(|name, value| {
        named.contains(name) || holds_in_copy(name, value) || !(is_among(OF_A_LOGIN, name.as_ref()) || is_local(value))
    });
}
