//! A root worker on a machine of its own as far as runtimes can tell: its accounts and their state are the test's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::cluster::{Cluster, Worker};
use crate::sandbox::{Ended, Process, WORKER, have, is_alive, repository, send, skip_where_not_permitted, wait_for};

pub(super) const UID: u32 = 61_234;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runtime {
    PodmanAsRoot,
    RootlessPodman,
    Apptainer,
}

pub(super) struct Site {
    pub(super) runtime: Runtime,
    pub(super) image: String,
    pub(super) worker: Option<Worker>,
    /// Holds the mount namespace.
    machine: Process,
    pub(super) cluster: Cluster,
}

/// It stands in front of the runtime, and holds a pull up for as long as the file `slow` exists.
const WRAPPER: &str = r#"#!/bin/sh
case " $* " in *" pull "*) while [ -e ROOT/slow ]; do sleep 0.05; done ;; esac
exec PROGRAM "$@"
"#;

impl Site {
    pub(super) fn new(runtime: Runtime) -> Option<Self> {
        let mut site = Self::without_worker(runtime)?;
        site.start_worker("");
        Some(site)
    }

    pub(super) fn without_worker(runtime: Runtime) -> Option<Self> {
        let cluster = Cluster::new("");
        let (sandbox, name) = (&cluster.sandbox, if runtime == Runtime::Apptainer { "apptainer" } else { "podman" });
        if !rustix::process::geteuid().is_root() || sandbox.run("unshare", &["--mount", "true"]).status != 0 {
            skip_where_not_permitted("mount namespaces and processes of other accounts");
            return None;
        } else if !(have(&[name, "--version"]) && have(&["runc", "--version"]) && have(&["busybox", "true"])) {
            return None;
        }
        fs::set_permissions(&sandbox.root, PermissionsExt::from_mode(0o755)).unwrap();
        sandbox.run(repository().join("tests/containers/build-image.sh").to_str().unwrap(), &[]).ok();
        let (root, program) = (sandbox.root.display(), sandbox.run("which", &[name]).ok().stdout);
        sandbox.executable(name, &WRAPPER.replace("ROOT", &root.to_string()).replace("PROGRAM", program.trim()));
        let boot = format!(
            "mkdir -m 777 project; install -d -o {UID} home; mkdir -p /var/lib/containers
             for place in /run /dev/shm /var/lib/containers; do mount -t tmpfs none $place; done
             install -d -m 700 -o {UID} /run/user/{UID}
             add() {{ (cat /etc/$1; echo $2) >$1; mount --bind $1 /etc/$1; }}
             add passwd tester:x:{UID}:{UID}::{root}/home:/bin/sh; add group tester:x:{UID}:
             add subuid tester:3000000:65536; add subgid tester:3000000:65536
             echo up; exec sleep infinity"
        );
        let machine = sandbox.spawn(&mut sandbox.command("unshare", &["--mount", "sh", "-ec", &boot]));
        machine.wait_for_stdout("up");
        Some(Self { runtime, image: format!("docker-archive:{root}/image.tar"), worker: None, machine, cluster })
    }

    /// A path as the worker's machine has it.
    pub(super) fn on_machine(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", self.machine.child.id())
    }

    /// These options suit a machine that is itself a container or a small virtual one.
    pub(super) fn settings(&self) -> String {
        let podman =
            format!("containerRuntime={} --runtime runc --storage-driver vfs", self.cluster.sandbox.path("podman"));
        let lines = match self.runtime {
            Runtime::PodmanAsRoot => vec![podman],
            Runtime::RootlessPodman => vec![podman, "defaultAccount=tester".into()],
            Runtime::Apptainer => vec![
                format!("containerRuntime={}", self.cluster.sandbox.path("apptainer")),
                "containerOptions=--no-privs".into(),
            ],
        };
        lines.iter().map(|line| format!("spark.allot.worker.{line}\n")).collect()
    }

    pub(super) fn worker_command(&self, args: &[String]) -> Command {
        let (target, directory) =
            (self.machine.child.id().to_string(), format!("--wdns={}", self.cluster.sandbox.root.display()));
        let mut command =
            self.cluster.sandbox.command("nsenter", &["--target", &target, "--mount", &directory, WORKER]);
        command.args(args);
        command
    }

    pub(super) fn start_worker(&mut self, properties: &str) {
        let args = self.cluster.worker_args("w", 1, &(self.settings() + properties));
        let process = self.cluster.sandbox.spawn(&mut self.worker_command(&args));
        self.worker = Some(Worker { id: process.word_after("registered as "), process });
    }

    pub(super) fn args<'a>(&'a self, options: &[&'a str], script: &'a str) -> Vec<&'a str> {
        [&["run", "--image", &self.image], options, &["--", "sh", "-c", script]].concat()
    }

    /// Runs a shell script in the image, from the folder `project`.
    #[track_caller]
    pub(super) fn run(&self, options: &[&str], script: &str) -> Ended {
        self.cluster.spawn_in_project(&self.args(options, script)).finish()
    }

    #[track_caller]
    pub(super) fn detach(&self, options: &[&str], script: &str) -> String {
        self.run(&[options, &["--detach"]].concat(), script).ok().stdout.trim().into()
    }
}

impl Drop for Site {
    /// Podman's cgroups go only if it is left to end its containers, and its pause process has none of our variables.
    fn drop(&mut self) {
        if self.worker.as_mut().is_some_and(|worker| worker.process.child.try_wait().unwrap().is_none()) {
            self.cluster.allot(&["kill", "--mine"]);
        }
        let pause = fs::read_to_string(self.on_machine(&format!("/run/user/{UID}/libpod/tmp/pause.pid")));
        if let Some(pid) = pause.ok().and_then(|pid| pid.parse().ok()).filter(|pid| is_alive(*pid)) {
            send(pid, Signal::KILL);
            wait_for("podman's pause process to end", || (!is_alive(pid)).then_some(()));
        }
    }
}
