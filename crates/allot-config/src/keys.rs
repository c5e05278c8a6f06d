//! The one table of keys.

mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{Amount, Constraint, Cpus, Link, Mib, OnWorkerLost, SelectionPolicy, YarnAmount};
use regex_lite::Regex;

use self::Role::{Client, Command, Driven, Driver, Master, Profile, Worker, Yarn};
use self::spec::PLAIN;
pub use self::spec::Role;
pub(crate) use self::spec::{Key, Spec, is_daemon, resource_in};
use crate::values::{self, RecoveryMode};
use crate::{Enforce, LogFormat};

macro_rules! table {
    (
        read { $($id:ident: $type:ty = $name:literal, $parse:ident, $roles:tt, $meaning:literal
            $(, $field:ident: $value:expr)*;)* }
        idle { $($idle_name:literal, $idle_roles:tt, $why:expr $(, $idle_field:ident: $idle_value:expr)*;)* }
    ) => {
        $(pub(crate) static $id: Key<$type> = Key {
            spec: Spec { name: $name, roles: &$roles, meaning: $meaning, $($field: $value,)* ..PLAIN },
            parse: values::$parse,
        };)*
        pub(crate) static ALL: &[&Spec] = &[
            $(&$id.spec,)*
            $(&Spec {
                name: $idle_name,
                idle: Some((&$idle_roles, $why)),
                $($idle_field: $idle_value,)*
                ..PLAIN
            },)*
        ];
    };
}

const OWN_IDS: &str = "ids and names have one form here";
const NO_PORT: &str = "a worker opens no port";

table! {
    read {
        MASTER_HOST: String = "spark.allot.master.host", host, [Master], "The address to listen on.",
            default: Some("127.0.0.1"), flag: Some("--host"), variables: &["SPARK_MASTER_HOST"];
        MASTER_PORT: u16 = "spark.allot.master.port", port, [Master], "The gRPC port; 0 picks a free one.",
            default: Some("7077"), flag: Some("--port"), variables: &["SPARK_MASTER_PORT"];
        WEB: bool = "spark.allot.web.enabled", flag, [Master],
            "Serve the [web UI](../user/web-ui.md), and the routes for [monitoring](../admin/monitoring.md).", default: Some("true");
        WEB_PORT: u16 = "spark.master.ui.port", port, [Master], "The port for those; 0 picks a free one.",
            otherwise: "the first that is free from 8080 on; any, if the gRPC port is 0",
            flag: Some("--webui-port"), variables: &["SPARK_MASTER_WEBUI_PORT"];
        WEB_OPEN: (bool, bool) = "spark.allot.web.open", open_routes, [Master],
            "What anyone may read there, with no token and no TLS: `metrics`, `json`, both with a comma, or `none`.",
            default: Some("none"), reloads: true;
        CERT_FILE: PathBuf = "spark.allot.tls.certFile", path, [Master],
            "The site's own certificate with its chain, as PEM. Clients that go by a token's pin do not need it.",
            reloads: true;
        KEY_FILE: PathBuf = "spark.allot.tls.keyFile", path, [Master], "Its private key, as PEM.", reloads: true;
        MAX_CONNECTIONS: u32 = "spark.allot.master.maxConnectionsPerUser", positive, [Master],
            "The most connections that one user may have. Workers are not limited.", default: Some("1000"),
            reloads: true;
        MAX_CALLS: u32 = "spark.allot.master.maxStreamsPerUser", positive, [Master],
            "Likewise for calls and streams that are open.", default: Some("20000"), reloads: true;
        MAX_PRIORITY: i32 = "spark.allot.scheduler.maxUserPriority", priority, [Master],
            "A higher priority orders only its user's own work, unless an administrator has given it.",
            default: Some("0"), reloads: true;
        MAX_WAITING: u32 = "spark.allot.master.maxWaiting", positive, [Master],
            "The most applications that may wait; further ones are refused.", default: Some("1000000"), reloads: true;
        MAX_WAITING_PER_USER: u32 = "spark.allot.master.maxWaitingPerUser", positive, [Master],
            "Likewise for one user. An array counts as one.", default: Some("100000"), reloads: true;
        IS_FIFO: bool = "spark.allot.scheduler.mode", scheduler_mode, [Master],
            "`FAIR` goes by priority, then by fair share, then by age. `FIFO` goes by age alone. Quotas apply in both modes.",
            default: Some("FAIR");
        WEIGHTS: BTreeMap<String, u32> = "spark.allot.scheduler.weights", weights, [Master],
            "Users' weights in the fair share, such as `ana=2,ci=1`.", otherwise: "1 for everyone", reloads: true;
        MAX_DEVICES: u32 = "spark.allot.scheduler.maxDevicesPerUser", positive, [Master],
            "The most devices that one user may hold, of all resources together.", otherwise: "no limit", reloads: true;
        RESERVE_AFTER: Duration = "spark.allot.scheduler.reserveAfter", parse_duration, [Master],
            "The wait after which freed devices are held for the first blocked application.", default: Some("60s"),
            reloads: true;
        USAGE_HALF_LIFE: Duration = "spark.allot.scheduler.usageHalfLife", parse_duration, [Master],
            "The time after which past use counts half in the fair share; 0 counts only what is held now.",
            default: Some("7d"), reloads: true;
        MIN_RUN_TIME: Duration = "spark.allot.scheduler.minRunTime", parse_duration, [Master],
            "Nothing is [preempted](../user/preemption.md) before it has run for this long.",
            default: Some("5min"), reloads: true;
        DECOMMISSION_TIMEOUT: Duration = "spark.allot.scheduler.decommissionTimeout", parse_duration, [Master],
            "For how long a Spark executor that is preempted may go on with its tasks.",
            default: Some("30s"), reloads: true;
        DEFAULT_TIME_LIMIT: Option<Duration> = "spark.allot.scheduler.defaultTimeLimit", interval, [Master],
            "The time limit of commands, gangs and tasks that are submitted without one.",
            otherwise: "`maxTimeLimit` if that is set, else none", reloads: true;
        MAX_TIME_LIMIT: Option<Duration> = "spark.allot.scheduler.maxTimeLimit", interval, [Master],
            "The longest time limit that anyone but an administrator may ask for.", otherwise: "no limit", reloads: true;
        IDLE_WARNING: Option<Duration> = "spark.allot.scheduler.idleWarning", interval, [Master],
            "Work whose GPUs have all been [idle](../admin/waste.md#idle-gpus) for this long is flagged; 0 for never.",
            default: Some("30min"), reloads: true;
        IDLE_TIMEOUT: Option<Duration> = "spark.allot.scheduler.idleTimeout", interval, [Master],
            "Such work is killed after this long, and is flagged after half of it at the latest.",
            otherwise: "never", reloads: true;
        DEFAULT_PREFER: Vec<Constraint> = "spark.allot.scheduler.defaultPrefer", constraints, [Master],
            "The [preferences](../user/devices.md#preferences) of work that states none, with commas between them.",
            reloads: true;
        WORKER_TIMEOUT: Duration = "spark.worker.timeout", timeout, [Master],
            "Silence after which a worker is lost. Workers send four heartbeats in this time.", default: Some("60s");
        OUTAGE_GRACE: Duration = "spark.allot.master.outageGrace", parse_duration, [Master],
            "How much longer the master waits when most workers, and at least three, are silent together.",
            default: Some("10min"), reloads: true;
        ON_WORKER_LOST: OnWorkerLost = "spark.allot.master.onWorkerLost", on_worker_lost, [Master],
            "What happens to work on a lost worker when its submitter has not chosen: `wait`, `rerun` or `fail`.",
            default: Some("wait"), reloads: true;
        FENCE_SCRIPT: PathBuf = "spark.allot.master.fenceScript", path, [Master],
            "A program that is run with a lost worker's host. Status 0 means that the machine is off, so its \
             work is gone.", reloads: true;
        EVENT_SCRIPT: PathBuf = "spark.allot.master.eventScript", path, [Master],
            "A program that is run for [each event](../admin/events.md), with one line of JSON on its stdin.", reloads: true;
        RECOVERY_MODE: RecoveryMode = "spark.deploy.recoveryMode", recovery_mode, [Master],
            "Where the master's state is: `FILESYSTEM` (or `ROCKSDB`, which means the same), `ETCD` for \
             [several masters](../admin/masters.md), or `NONE`.", default: Some("FILESYSTEM");
        RECOVERY_DIR: PathBuf = "spark.deploy.recoveryDirectory", path, [Master],
            "The folder for the store of `FILESYSTEM`, for the history, and for `admin.token` and `worker.token`.",
            otherwise: "`master` in the state folder";
        ETCD_ENDPOINTS: Vec<String> = "spark.allot.etcd.endpoints", etcd_endpoints, [Master],
            "The members of etcd, as a comma list of `http://host:port` or of `https://host:port`.";
        ETCD_PREFIX: String = "spark.allot.etcd.prefix", etcd_prefix, [Master],
            "Where the cluster's keys are. Each cluster needs its own.", default: Some("/allot");
        ETCD_LEASE: Duration = "spark.allot.etcd.lease", lease, [Master],
            "Silence after which a leader is replaced, in whole seconds from 2 on.", default: Some("2s");
        ETCD_COMPACT: bool = "spark.allot.etcd.compact", flag, [Master],
            "Have etcd drop old revisions, those of its other users too, and free its space when it is full. If false, etcd \
             must compact by itself.",
            default: Some("true");
        ETCD_CA: PathBuf = "spark.allot.etcd.caFile", path, [Master],
            "For `https`: the certificates, as PEM, that etcd's must be signed by.";
        ETCD_CERT: PathBuf = "spark.allot.etcd.certFile", path, [Master], "A client certificate, as PEM.";
        ETCD_KEY: PathBuf = "spark.allot.etcd.keyFile", path, [Master], "Its private key, as PEM.";
        ETCD_USER: String = "spark.allot.etcd.user", text, [Master],
            "An etcd user that may read and write below the prefix.";
        ETCD_PASSWORD: PathBuf = "spark.allot.etcd.passwordFile", path, [Master],
            "A file whose first line is that user's password.";
        RETAINED: u32 = "spark.deploy.retainedApplications", positive, [Master],
            "How many ended applications are remembered at most.", otherwise: "no limit", reloads: true;
        HISTORY_AGE: Duration = "spark.allot.history.maxAge", age, [Master],
            "For how long an ended application stays in [the history](../user/history.md).", default: Some("365d"), reloads: true;
        HISTORY_SIZE: Mib = "spark.allot.history.maxSize", some_memory, [Master],
            "The most that the history takes of the master's disk.",
            otherwise: "10g, or a quarter of the disk if that is less", reloads: true;
        HISTORY_OUTPUT: u64 = "spark.allot.history.outputSize", kept_output, [Master],
            "How much of the end of each executor's output the history keeps, such as `64k`, up to `16m`; 0 for none.",
            default: Some("1m");
        SNAPSHOT_DIR: PathBuf = "spark.allot.snapshot.dir", path, [Master],
            "Where [snapshots](../user/snapshots.md) are kept. Several masters may share it.",
            otherwise: "`snapshots` in the master's folder";
        SNAPSHOT_SIZE: Mib = "spark.allot.snapshot.maxSize", some_memory, [Master],
            "The most that the files of one snapshot may take.", default: Some("1g");
        SNAPSHOT_USER_SIZE: Mib = "spark.allot.snapshot.maxSizePerUser", some_memory, [Master],
            "The most that one user's snapshots take together. Those that have gone unused for longest are deleted first.",
            default: Some("10g");
        SNAPSHOT_AGE: Duration = "spark.allot.snapshot.maxAge", age, [Master],
            "For how long a snapshot is kept for `allot rerun` after its last use.", default: Some("30d");
        PORTS: RangeInclusive<u16> = "spark.allot.master.ports", port_range, [Master],
            "The TCP ports that are granted on each worker, for `--port` and for gangs. Keep them below those that Linux hands out by itself.",
            default: Some("20000-29999"), reloads: true;
        FORGET_AFTER: Option<Duration> = "spark.allot.master.forgetWorkersAfter", interval, [Master],
            "A worker that has been lost or stopped for this long, and for which no work waits, is forgotten; 0 for never.",
            default: Some("7d"), reloads: true;
        DEFAULT_CORES: u32 = "spark.deploy.defaultCores", positive, [Master, Driven],
            "The cap on cores for a Spark application that sets none.", otherwise: "no limit", reloads: true;
        SPREAD_OUT: bool = "spark.deploy.spreadOutApps", flag, [Master, Driven],
            "Spread a Spark application over workers, instead of filling one before the next.",
            default: Some("true"), older: Some("spark.deploy.spreadOut"), reloads: true;
        SELECTION: SelectionPolicy = "spark.deploy.workerSelectionPolicy", selection, [Master, Driven],
            "The order of workers for it: `CORES_FREE_ASC`, `CORES_FREE_DESC`, `MEMORY_FREE_ASC`, \
             `MEMORY_FREE_DESC` or `WORKER_ID`.", default: Some("CORES_FREE_DESC"), reloads: true;
        SPARE_ACCELERATORS: bool = "spark.allot.deploy.spareAccelerators", flag, [Master, Driven],
            "Place a Spark application that needs no device on workers with devices only when the others are full.",
            default: Some("false"), reloads: true;
        EXECUTOR_RETRIES: Option<u32> = "spark.deploy.maxExecutorRetries", limit, [Master],
            "A Spark application fails when this many executors in a row have failed and none is up; -1 never.",
            default: Some("10"), reloads: true;
        DRIVER_TIMEOUT: Duration = "spark.allot.master.driverTimeout", timeout, [Master],
            "Silence after which a driver is taken to be dead, and its executors are stopped.", default: Some("60s");
        REST: bool = "spark.master.rest.enabled", flag, [Master], "Take Spark's REST submissions.",
            otherwise: "on, unless its port is in use or a setting below is refused";
        REST_PORT: u16 = "spark.master.rest.port", port, [Master], "The port for them; 0 picks a free one.",
            default: Some("6066");
        REST_FILTERS: String = "spark.master.rest.filters", text, [Master],
            "Refused while REST submissions are on, since the filters would protect nothing.";
        REST_PATTERNS: String = "spark.master.rest.allowedAppResourcePatterns", text, [Master], "Refused likewise.";
        KILL_ENABLED: bool = "spark.ui.killEnabled", flag, [Master],
            "Whether the web UI has its [actions](../user/web-ui.md#actions), such as kill, hold and drain.",
            default: Some("true"), reloads: true;
        HISTORY_SERVER: String = "spark.master.ui.historyServerUrl", text, [Master],
            "Spark's history server, to which the page of an ended Spark application links.", reloads: true;

        WORKER_HOST: String = "spark.allot.worker.host", host, [Worker],
            "The name that the worker is shown under. If it is set, Spark's processes listen on it.",
            otherwise: "the host name", flag: Some("--host"), variables: &["SPARK_LOCAL_HOSTNAME", "SPARK_LOCAL_IP"];
        WORKER_CORES: u32 = "spark.allot.worker.cores", cores, [Worker], "Cores to offer.",
            otherwise: "all", flag: Some("--cores"), variables: &["SPARK_WORKER_CORES"];
        WORKER_MEMORY: Mib = "spark.allot.worker.memory", some_memory, [Worker], "Memory to offer.",
            otherwise: "all that its machine or container has, less 1 GiB", flag: Some("--memory"), variables: &["SPARK_WORKER_MEMORY"];
        WORK_DIR: PathBuf = "spark.allot.worker.dir", path, [Worker],
            "Holds the worker's id, its executors' records and their logs. One for each worker.",
            otherwise: "`worker-HOSTNAME` in the state folder", flag: Some("--work-dir"),
            variables: &["SPARK_WORKER_DIR"];
        OFFERED: u64 = "spark.worker.resource.{name}.amount", offered, [Worker],
            "Offer this many: the first that no other worker on the host holds. Too few is an error.",
            otherwise: "all that are found", older: Some("spark.worker.resource.{name}.count");
        SCRIPT: PathBuf = "spark.worker.resource.{name}.discoveryScript", path, [Worker],
            "A program that prints the resource's addresses.";
        INDIVISIBLE: bool = "spark.allot.worker.resource.{name}.indivisible", flag, [Worker],
            "Grant no shares of these devices.", otherwise: "each device's attribute `indivisible`";
        RESOURCES_FILE: PathBuf = "spark.worker.resourcesFile", path, [Worker],
            "A JSON file of addresses. For each name it wins over a script, and a script over detection.";
        YARN_CONF_DIR: PathBuf = "spark.allot.worker.yarnConfDir", path, [Worker],
            "A NodeManager's configuration folder, for the cores, memory and resources that no other setting gives.";
        DETECT: bool = "spark.allot.worker.detect", flag, [Worker],
            "Ask the drivers for GPUs and FPGAs, and for their health and load.", default: Some("true");
        DEVICE_ROOT: PathBuf = "spark.allot.worker.deviceRoot", path, [Worker],
            "The folder whose `sys`, `dev` and `proc/driver` detection reads.", default: Some("/");
        DISCOVERY_INTERVAL: Option<Duration> = "spark.allot.worker.discoveryInterval", interval, [Worker],
            "How often discovery is repeated; 0 for never.", default: Some("60s");
        DISCOVERY_TIMEOUT: Duration = "spark.allot.worker.discoveryTimeout", timeout, [Worker],
            "How long a discovery script, or detection, may take.", default: Some("60s");
        LABEL: String = "spark.allot.worker.label.{name}", label, [Worker], "A label for `--where NAME=VALUE`.";
        HEALTH_SCRIPT: PathBuf = "spark.allot.worker.resource.{name}.healthScript", path, [Worker],
            "A program that is given one address, and fails if that device is faulty.";
        HEALTH_INTERVAL: Duration = "spark.allot.worker.health.interval", timeout, [Worker],
            "How often health and load are checked.", default: Some("10s");
        HEALTH_TIMEOUT: Duration = "spark.allot.worker.health.timeout", timeout, [Worker],
            "A driver or a health script that takes longer than this makes its devices faulty.", default: Some("30s");
        CLEAN_CHECKS: u32 = "spark.allot.worker.health.cleanChecks", positive, [Worker],
            "After this many clean checks in a row, a faulty device takes work again.", default: Some("12");
        IGNORED_XIDS: BTreeSet<u64> = "spark.allot.worker.health.ignoredXids", numbers, [Worker],
            "NVIDIA's Xid errors that are no fault of the card.",
            default: Some("8,11,13,14,25,31,32,37-41,43-45,60,63,66-72,75-77,80,82-86,88,89,92-94,96-108,121,126-135,\
                           137,139,141,152,153,157,160-165");
        AVOID_FOREIGN: bool = "spark.allot.worker.foreignProcesses", foreign, [Worker],
            "`avoid` gives out no card that has a process from outside Allot; `ignore` only shows it.",
            default: Some("avoid");
        IGNORED_PROCESSES: Vec<String> = "spark.allot.worker.ignoredProcesses", words, [Worker],
            "Programs that may be on any card.", default: Some("nvidia-cuda-mps-server,nv-hostengine");
        STOPS_OVERUSE: bool = "spark.allot.worker.shareOveruse", overuse, [Worker],
            "What happens to a task that holds more of a card's memory than its share: `warn` or `stop`.",
            default: Some("warn");
        ENFORCE: Enforce = "spark.allot.worker.enforce", enforced, [Worker],
            "What cgroups hold work to, as a comma list: `auto` (devices, if the worker can), `devices`, `memory`, or \
             `none`. It needs root.", default: Some("auto");
        CGROUP_PARENT: PathBuf = "spark.allot.worker.cgroupParent", path, [Worker],
            "The version 2 cgroup below which executors go. It is made if need be.", otherwise: "the worker's own";
        GPU_UUIDS: bool = "spark.allot.gpuUuids", flag, [Worker, Command],
            "Name GPUs by UUID in the visibility variable, as `--gpu-uuids` does. On a worker, for all its work.",
            default: Some("false");
        LOCK_DIR: PathBuf = "spark.allot.worker.lockDir", path, [Worker],
            "Where devices are claimed. It must be the same for every worker on a host.",
            otherwise: "`/run/lock/allot` where everyone may write to it or to `/run/lock`, else `/tmp/allot-locks`";
        KILL_GRACE: Duration = "spark.allot.worker.killGrace", parse_duration, [Worker],
            "From TERM to KILL, for work that has no `--grace` of its own.", default: Some("10s");
        MAX_GRACE: Duration = "spark.allot.worker.maxGrace", parse_duration, [Worker],
            "The longest `--grace` that work gets.", default: Some("10min");
        CGROUPS: bool = "spark.allot.worker.cgroups", flag, [Worker],
            "Put each executor in a cgroup below the worker's own, where that is permitted.", default: Some("true");
        MAX_LOG: Mib = "spark.allot.worker.maxLogSize", some_memory, [Worker],
            "The most that is kept of one log. Beyond that, the oldest half is dropped.", default: Some("1g");
        CONTAINER_RUNTIME: Vec<String> = "spark.allot.worker.containerRuntime", container_runtime, [Worker],
            "The program that runs [containers](../admin/containers.md), with options for all its commands, as in `podman --runtime runc`.",
            otherwise: "`podman` or else `apptainer`, from the worker's PATH";
        CONTAINER_OPTIONS: Vec<String> = "spark.allot.worker.containerOptions", shell_words, [Worker],
            "Further options for each `podman run` or `apptainer exec`, as in `--device /dev/infiniband`.";
        SNAPSHOT_CACHE: Mib = "spark.allot.worker.snapshotCacheSize", some_memory, [Worker],
            "The most that its cache of snapshots takes, besides those used in the last minute.", default: Some("5g");
        CLEANUP: bool = "spark.worker.cleanup.enabled", flag, [Worker],
            "Delete the logs and files of executors that have ended, by the next four keys and when the disk runs short.", default: Some("true");
        CLEANUP_TTL: Duration = "spark.worker.cleanup.appDataTtl", parse_duration, [Worker],
            "How long they are kept after the end.", default: Some("7d");
        CLEANUP_INTERVAL: Duration = "spark.worker.cleanup.interval", timeout, [Worker],
            "How often their age is checked.", default: Some("30min");
        RETAINED_EXECUTORS: u32 = "spark.allot.worker.retainedExecutors", positive, [Worker],
            "Of how many they are kept at most; the oldest go first.", default: Some("10000");
        RETAINED_LOGS: Mib = "spark.allot.worker.retainedLogSize", some_memory, [Worker],
            "How much their logs may take together.", otherwise: "20g, or a quarter of the disk if that is less";
        ALLOW_ROOT: bool = "spark.allot.worker.allowRoot", flag, [Worker],
            "Let a root worker run work as root: that of the account `root`, and that which has no other account. \
             Implied by `--local`, and by `allot local` unless it is set.", default: Some("false");
        DEFAULT_ACCOUNT: String = "spark.allot.worker.defaultAccount", text, [Worker],
            "The Unix account under which a root worker runs the work of users who have none on its machine.";
        SPARK_HOMES: Vec<PathBuf> = "spark.allot.worker.sparkHome", paths, [Worker],
            "Where Spark is; a comma list for several versions. The driver's path is tried after these.",
            variables: &["SPARK_HOME"];
        LOCAL_DIRS: Vec<PathBuf> = "spark.local.dir", paths, [Worker], "Folders for Spark's shuffle files.",
            otherwise: "as `spark-env.sh` says, else in the work directory", variables: &["SPARK_LOCAL_DIRS"];
        REDACTION: Regex = "spark.redaction.regex", pattern, [Worker, Driven],
            "`--check` hides the values of the keys that match, and what matches stays off Spark's command lines.",
            default: Some("(?i)secret|password|token|access[.]?key");

        MASTERS: String = "spark.master", text, [Worker, Client],
            "`host:port`, `spark://host:port` or `spark+allot://host:port`; a comma list for several masters. \
             Other cluster managers' URLs, such as `yarn` and `local[*]`, are passed over. Where it is not set, a \
             client takes the master of its last `allot login`.",
            default: Some("127.0.0.1:7077"), flag: Some("--master"), variables: &["ALLOT_MASTER"];
        AUTH: bool = "spark.allot.auth", auth, [Master, Worker, Client],
            "`token` is [TLS and tokens](../admin/security.md). `off` is plain text with no credential, and is refused beyond \
             loopback.", default: Some("token");
        LOG_FORMAT: LogFormat = "spark.allot.log.format", log_format, [Master, Worker],
            "`text`, or `json` for one object on each line.", default: Some("text"), reloads: true;
        TOKEN_FILE: PathBuf = "spark.allot.token.file", path, [Worker, Client],
            "A file that has the token. `ALLOT_TOKEN` is the token itself, and wins over all but `--conf`.",
            otherwise: "what `allot login` saved, else that of a master on this machine; for a worker also \
                        `/etc/allot/worker.token`",
            variables: &["ALLOT_TOKEN_FILE"];
        CA_FILE: PathBuf = "spark.allot.tls.caFile", path, [Worker, Client],
            "Know the master by its host name and these certificates, as PEM, as behind a proxy.",
            otherwise: "by the token's pin";

        WAIT_FOR_WORKERS: bool = "spark.allot.waitForWorkers", flag, [Command, Driven, Driver],
            "Queue a request that no known worker could ever hold, instead of refusing it.", default: Some("false");
        PRIORITY: i32 = "spark.allot.priority", priority, [Command, Driven, Driver],
            "Higher goes first in the queue; it may be negative. `--priority` wins.", default: Some("0");
        PREEMPTIBLE: bool = "spark.allot.preemptible", flag, [Command, Driven, Driver],
            "Let the work run above its team's quota, and be [preempted](../user/preemption.md). For Spark, this applies to \
             the executors and never to the driver.", default: Some("false");
        MAX_FAILURES: u32 = "spark.task.maxFailures", positive, [Command],
            "How often a task may fail in all. `--retries N` is N + 1 of these, and wins.", default: Some("1");
        TASK_CPUS: Cpus = "spark.task.cpus", cpus, [Command, Profile],
            "Cores for each task, such as `2` or `0.5`. A single command gets whole ones.",
            otherwise: "1; for a single command, `spark.executor.cores` if that is set", flag: Some("--cpus");
        TASK_MEMORY: Mib = "spark.allot.task.memory", parse_memory, [Command, Profile],
            "Memory to reserve for each task.", otherwise: "none", flag: Some("--memory");
        TASK_AMOUNT: Amount = "spark.task.resource.{name}.amount", amount, [Command, Profile],
            "Devices for each task: `2`, `0.25` or `1/3`. `--gpus X` is `--resource gpu=X`.",
            otherwise: "in `allot run`, the executor's amount", older: Some("spark.task.resource.{name}.count"),
            flag: Some("--resource");
        TASK_GPU_MEMORY: Mib = "spark.allot.task.gpuMemory", some_memory, [Command, Profile],
            "In place of an amount of `gpu`: this much of one card's memory.", flag: Some("--gpu-memory");
        WHERE: Vec<Constraint> = "spark.allot.where", constraints, [Command, Driven, Profile],
            "[Constraints](../user/devices.md#by-attribute) on devices and workers, with commas between them.",
            flag: Some("--where");
        PREFER: Vec<Constraint> = "spark.allot.prefer", constraints, [Command, Driven, Profile],
            "[Preferences](../user/devices.md#preferences) in the same form, the most important first.",
            flag: Some("--prefer");
        ALIKE: bool = "spark.allot.alike", flag, [Command, Driven, Profile],
            "Several devices must have the same model and memory.", default: Some("false"), flag: Some("--alike");
        LINK: Link = "spark.allot.link", link, [Command, Driven, Profile],
            "How several devices must be connected at least: `direct`, `switch`, `numa` or `any`.",
            default: Some("any"), flag: Some("--link");
        EXECUTOR_CORES: u32 = "spark.executor.cores", cores, [Command, Driven, Profile, Yarn],
            "Cores for each executor.", otherwise: "what its tasks need; all that it can get for a Spark application";
        EXECUTOR_MEMORY: Mib = "spark.executor.memory", parse_memory, [Command, Driven, Profile, Yarn],
            "Memory to reserve for each executor.", otherwise: "what its tasks need; `1g` for a Spark application";
        EXECUTOR_OVERHEAD: Mib = "spark.executor.memoryOverhead", mib_or_size, [Command, Profile, Yarn],
            "Memory to reserve on top of that. A bare number is MiB.", otherwise: "none; on YARN, by the factor",
            older: Some("spark.yarn.executor.memoryOverhead");
        EXECUTOR_AMOUNT: u64 = "spark.executor.resource.{name}.amount", offered, [Command, Driven, Profile, Yarn],
            "Whole devices for each executor.", otherwise: "what its tasks need; none for a Spark application",
            older: Some("spark.executor.resource.{name}.count");
        EXECUTOR_SCRIPT: String = "spark.executor.resource.{name}.discoveryScript", text, [Command, Profile, Yarn],
            "Kept in the profile and never run: the workers find the addresses.";
        VENDOR: String = "spark.executor.resource.{name}.vendor", text, [Command, Profile, Yarn],
            "Kept in the profile and not used.";
        YARN_EXECUTOR_AMOUNT: YarnAmount = "spark.yarn.executor.resource.{name}.amount", yarn_amount,
            [Command, Driven, Profile, Yarn], "An executor's amount of a YARN type; see [yarn.md](../admin/yarn.md).";
        GPU_TYPE: String = "spark.yarn.resourceGpuDeviceName", text, [Command, Driven, Profile, Yarn],
            "The YARN type that stands for `gpu`.", default: Some("yarn.io/gpu");
        FPGA_TYPE: String = "spark.yarn.resourceFpgaDeviceName", text, [Command, Driven, Profile, Yarn],
            "The YARN type that stands for `fpga`.", default: Some("yarn.io/fpga");
        INSTANCES: u32 = "spark.executor.instances", count, [Command, Driven], "The most executors at one time.",
            otherwise: "no limit";
        MAX_CORES: u32 = "spark.cores.max", positive, [Command, Driven], "The most cores, all executors together.",
            otherwise: "no limit; `spark.deploy.defaultCores` for a Spark application";
        EXECUTOR_SHARE: Amount = "spark.allot.executor.resource.{name}.share", share, [Driven],
            "An executor that asks for one device holds only this part of it, such as `0.5`.", otherwise: "all of it";
        EXECUTOR_GPU_MEMORY: Mib = "spark.allot.executor.gpuMemory", some_memory, [Driven],
            "An executor that asks for one GPU holds only this much of its memory.", otherwise: "all of it";
        SHUFFLE_SERVICE: bool = "spark.shuffle.service.enabled", flag, [Driven],
            "Each worker that gets an executor runs a shuffle service for the application.", default: Some("false");
        SHUFFLE_MEMORY: Mib = "spark.allot.shuffle.service.memory", jvm_memory, [Driven],
            "What that service reserves. Half of it is heap.", default: Some("512m");
        NARROW_GPUS: bool = "spark.allot.narrowGpus", flag, [Driven, Driver],
            "Hide other GPUs with the visibility variable, and give Spark the addresses 0, 1 and so on.",
            default: Some("false");

        DYNAMIC_ALLOCATION: bool = "spark.dynamicAllocation.enabled", flag, [Profile, Driven],
            "Lets a Spark application have profiles with executors of their own. Jobs always may.",
            default: Some("false");
        // No program acts on it. Only `ProfileDefaults::merge` does, for those who call the library.
        MERGE_CONFLICTS: bool = "spark.scheduler.resource.profileMergeConflicts", flag, [], "", default: Some("false"),
            idle: Some((&[Profile], "Spark merges profiles itself, and the stages of a job never merge"));

        DEPLOY_MODE: bool = "spark.submit.deployMode", deploy_mode, [Driver, Yarn],
            "In `cluster` mode the driver runs on a worker.", default: Some("client");
        SUPERVISE: bool = "spark.driver.supervise", flag, [Driver],
            "Start the driver again when it fails. If its worker is lost, follow `spark.allot.master.onWorkerLost`.",
            default: Some("false");
        WAIT_FOR_END: bool = "spark.standalone.submit.waitAppCompletion", flag, [Driver],
            "Stay attached to the driver as `allot run` does, instead of printing its id.", default: Some("false");
        EXECUTOR_OVERHEAD_FACTOR: u64 = "spark.executor.memoryOverheadFactor", millionths, [Yarn],
            "An overhead that is not set is this part of the memory.", otherwise: "`0.1`";
        EXECUTOR_LEAST_OVERHEAD: Mib = "spark.executor.minMemoryOverhead", mib_or_size, [Yarn],
            "And at least this.", otherwise: "`384m`";
        PYTHON_MEMORY: Mib = "spark.executor.pyspark.memory", mib_or_size, [Yarn],
            "Added to each executor, as for a Python application.", default: Some("0");
        OFF_HEAP: bool = "spark.memory.offHeap.enabled", flag, [Yarn], "Add the off-heap size to each executor.",
            default: Some("false");
        OFF_HEAP_SIZE: Mib = "spark.memory.offHeap.size", parse_memory, [Yarn], "That size.", default: Some("0");
        DRIVER_CORES: u32 = "spark.driver.cores", cores, [Driver, Yarn], "Its cores.", default: Some("1");
        DRIVER_MEMORY: Mib = "spark.driver.memory", parse_memory, [Driver, Yarn], "Its memory.", default: Some("1g");
        DRIVER_WHERE: Vec<Constraint> = "spark.allot.driver.where", constraints, [Driver],
            "Constraints on its worker and its devices.";
        DRIVER_OVERHEAD: Mib = "spark.driver.memoryOverhead", mib_or_size, [Yarn], "As for an executor.",
            older: Some("spark.yarn.driver.memoryOverhead");
        DRIVER_OVERHEAD_FACTOR: u64 = "spark.driver.memoryOverheadFactor", millionths, [Yarn], "As for an executor.";
        DRIVER_LEAST_OVERHEAD: Mib = "spark.driver.minMemoryOverhead", mib_or_size, [Yarn], "As for an executor.";
        DRIVER_AMOUNT: u64 = "spark.driver.resource.{name}.amount", offered, [Driver, Yarn],
            "Its devices.", older: Some("spark.driver.resource.{name}.count");
        YARN_DRIVER_AMOUNT: YarnAmount = "spark.yarn.driver.resource.{name}.amount", yarn_amount, [Yarn],
            "Its amount of another YARN type.";
        AM_CORES: u32 = "spark.yarn.am.cores", cores, [Yarn], "In client mode.", default: Some("1");
        AM_MEMORY: Mib = "spark.yarn.am.memory", parse_memory, [Yarn], "In client mode.", default: Some("512m");
        AM_OVERHEAD: Mib = "spark.yarn.am.memoryOverhead", mib_or_size, [Yarn], "As for an executor.";
        YARN_AM_AMOUNT: YarnAmount = "spark.yarn.am.resource.{name}.amount", yarn_amount, [Yarn],
            "The application master's amount of a YARN type in client mode.";
    }
    idle {
        "spark.master.rest.*", [Master], "REST is served on the master's own address, and needs no tuning";
        "spark.deploy.retainedDrivers", [Master], "drivers count towards spark.deploy.retainedApplications";
        "spark.deploy.spreadOutDrivers", [Master], "drivers are packed best fit, like other commands";
        "spark.deploy.maxDrivers", [Master], "any driver that fits is started";
        "spark.deploy.appIdPattern", [Master], OWN_IDS;
        "spark.deploy.appNumberModulo", [Master], OWN_IDS;
        "spark.deploy.driverIdPattern", [Master], OWN_IDS;
        "spark.master.useAppNameAsAppId.enabled", [Master], OWN_IDS;
        "spark.master.useDriverIdAsAppName.enabled", [Master], OWN_IDS;
        "spark.worker.idPattern", [Worker], OWN_IDS;
        "spark.deploy.zookeeper.*", [Master], "several masters use etcd; see spark.allot.etcd.endpoints";
        "spark.dead.worker.persistence", [Master], "see spark.allot.master.forgetWorkersAfter";
        "spark.allot.worker.port", [Worker], NO_PORT, flag: Some("--port"), variables: &["SPARK_WORKER_PORT"];
        "spark.worker.ui.port", [Worker], NO_PORT,
            flag: Some("--webui-port"), variables: &["SPARK_WORKER_WEBUI_PORT"];
        "spark.worker.decommission.signal", [Worker], "use `allot drain`";
        "spark.worker.driverTerminateTimeout", [Worker], "use spark.allot.worker.killGrace";
        "spark.executor.logs.rolling.*", [Worker], "use spark.allot.worker.maxLogSize";
        "spark.worker.resource.{name}.vendor", [Worker], "vendors matter only on Kubernetes";
        "spark.resources.discoveryPlugin", [Worker], "Java plug-ins cannot run here; use a discovery script";
    }
}
