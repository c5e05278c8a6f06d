//! A device is free only when its last process is gone: with cgroups, and for an ordinary account without them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{Access, access};
use rustix::process::Signal;

use crate::cgroups::{cgroup_of, executor_cgroup};
use crate::cluster::{Cluster, until};
use crate::sandbox::{Process, WORKER, have, is_alive, send, skip_where_not_permitted, wait_for};

const ESCAPERS: [&str; 5] = ["deaf", "session", "bare", "closed", "all"];
const FOR_EVER: &str = r#"forever='while [ -d "$0" ]; do sleep 0.05; done'"#;
/// Leaves the session after a double fork, and has no environment, no inherited descriptor and no ear for TERM.
const SHED_ALL: &str =
    r#"env -i PATH="$PATH" setsid bash -c "trap '' TERM; for fd in {100..109}; do exec {fd}>&-; done;"#;

/// Starts children that ignore TERM, leave the session after a double fork, drop their environment, drop their
/// descriptors too, and do all that.
fn escapers() -> String {
    format!(
        r#"{FOR_EVER}
        sh -c "trap '' TERM; echo \$\$ >deaf; $forever" "$PWD" &
        (setsid sh -c "echo \$\$ >session; $forever" "$PWD" &)
        (env -i PATH="$PATH" setsid sh -c "trap '' TERM; echo \$\$ >bare; $forever" "$PWD" &)
        (env -i PATH="$PATH" bash -c "exec 100>&- 101>&-; echo \$\$ >closed; $forever" "$PWD" &)
        ({SHED_ALL} echo \$\$ >all; $forever" "$PWD" &)
        echo $PPID >parent; echo $$ >main"#
    )
}

struct Site {
    worker: Process,
    cluster: Cluster,
    has_cgroups: bool,
}

fn start_worker(cluster: &Cluster, has_cgroups: bool) -> Process {
    let is_root = rustix::process::geteuid().is_root();
    // Root need not switch them off, since it gives up the right to them.
    let properties =
        format!("spark.allot.worker.killGrace=300ms\nspark.allot.worker.cgroups={}", has_cgroups || is_root);
    let (sandbox, args) = (&cluster.sandbox, cluster.worker_args("w", 1, &properties));
    let mut command = sandbox.command(WORKER, &args);
    if is_root && !has_cgroups {
        fs::set_permissions(&sandbox.root, fs::Permissions::from_mode(0o777)).unwrap();
        sandbox.run("install", &["-m", "755", WORKER, "allot-worker"]).ok();
        command = sandbox.command("setpriv", &["--reuid=65534", "--regid=65534", "--clear-groups", "./allot-worker"]);
        command.args(args).env("ALLOT_TOKEN", cluster.own_token("worker"));
    }
    let worker = sandbox.spawn(&mut command);
    worker.wait_for_stderr("registered as");
    worker
}

impl Site {
    fn new(has_cgroups: bool) -> Option<Self> {
        if has_cgroups && cgroup_of(std::process::id() as i32).is_none_or(|own| access(own, Access::WRITE_OK).is_err())
        {
            skip_where_not_permitted("a cgroup");
            return None;
        }
        let cluster = have(&["setpriv", "--version"]).then(|| Cluster::new(""))?;
        Some(Self { worker: start_worker(&cluster, has_cgroups), cluster, has_cgroups })
    }

    /// Ends a command that has escapers in some way, and lets the next holder of the GPU judge whether they are gone.
    /// Returns the command's status.
    #[track_caller]
    fn next_holder_finds_nobody(&mut self, options: &[&str], end: impl FnOnce(&mut Self, &str)) -> i32 {
        let cluster = &self.cluster;
        let files = ESCAPERS.iter().chain(&["go", "parent", "main"]);
        files.for_each(|name| drop(fs::remove_file(cluster.sandbox.path(name))));
        let first = cluster.detach(&[&["--gpus", "1"], options].concat(), &format!("{}; {}", escapers(), until("go")));
        let pids = ESCAPERS.map(|name| cluster.sandbox.pid_in(name));
        let cgroup = executor_cgroup(pids[0]);
        // A time limit may be up already.
        assert!(
            options.contains(&"--time-limit")
                || (pids.into_iter().all(is_alive) && cgroup.is_some() == self.has_cgroups)
        );
        let states = pids.map(|pid| format!("/proc/{pid}/status")).join(" ");
        let second = cluster.detach(&["--gpus", "1"], &format!("! grep -s '^State:.[^Z]' {states} | grep ."));
        end(self, &first);
        self.cluster.allot(&["wait", &second]).ok();
        wait_for("the cgroup to be removed", || cgroup.as_ref().is_none_or(|it| !it.exists()).then_some(()));
        self.cluster.allot(&["wait", &first]).status
    }

    fn kill(&self, file: &str) {
        send(self.cluster.sandbox.pid_in(file), Signal::KILL);
    }

    /// Leaves a process behind that has also changed the limit by which it could be known, and kills the executor.
    fn leave_a_stranger(&self) -> (String, i32, String) {
        let script = format!(
            r#"{FOR_EVER}; ({SHED_ALL} ulimit -x 7; echo \$\$ >stranger; $forever" "$PWD" &); echo $PPID >parent; {}"#,
            until("never")
        );
        let first = self.cluster.detach(&["--gpus", "1"], &script);
        let stranger = self.cluster.sandbox.pid_in("stranger");
        let second =
            self.cluster.detach(&["--gpus", "1"], &format!("! grep -s '^State:.[^Z]' /proc/{stranger}/status"));
        self.kill("parent");
        (first, stranger, second)
    }
}

fn every_end_takes_the_whole_tree(site: &mut Site) {
    for kind in [&[][..], &["--array", "1-1"]] {
        assert_eq!(site.next_holder_finds_nobody(kind, |site, _| drop(site.cluster.sandbox.write("go", ""))), 0);
        assert_eq!(site.next_holder_finds_nobody(kind, |site, _| site.kill("main")), 128 + 9);
        site.next_holder_finds_nobody(kind, |site, id| assert_eq!(site.cluster.json(&["kill", id])["state"], "killed"));
        // For an array this is its slot process.
        assert_eq!(site.next_holder_finds_nobody(kind, |site, _| site.kill("parent")), 125);
    }
    assert_eq!(site.next_holder_finds_nobody(&["--time-limit", "3s"], |_, _| {}), 128 + 15);
    let kill_executor_and_lane = |site: &mut Site, _: &str| {
        let slot = site.cluster.sandbox.pid_in("parent");
        let stat = fs::read_to_string(format!("/proc/{slot}/stat")).unwrap();
        send(slot, Signal::STOP);
        send(stat.rsplit(')').next().unwrap().split(' ').nth(2).unwrap().parse().unwrap(), Signal::KILL);
        // The kernel may have hung it up already, as a stopped process whose group is orphaned.
        let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(slot).unwrap(), Signal::KILL);
    };
    assert_eq!(site.next_holder_finds_nobody(&["--array", "1-1"], kill_executor_and_lane), 125);
    let while_the_worker_is_down = |site: &mut Site, _: &str| {
        site.worker.stop(Signal::KILL);
        site.kill("parent");
        site.worker = start_worker(&site.cluster, site.has_cgroups);
    };
    assert_eq!(site.next_holder_finds_nobody(&[], while_the_worker_is_down), 125);
}

#[test]
fn with_cgroups_nothing_escapes() {
    let Some(mut site) = Site::new(true) else { return };
    every_end_takes_the_whole_tree(&mut site);
    let (first, _, second) = site.leave_a_stranger();
    site.cluster.allot(&["wait", &second]).ok();
    site.cluster.allot(&["wait", &first]).says(125, &["its executor process died"]);
}

#[test]
fn without_cgroups_what_cannot_be_proved_ours_keeps_the_device_out_of_use() {
    let Some(mut site) = Site::new(false) else { return };
    every_end_takes_the_whole_tree(&mut site);
    let (first, stranger, second) = site.leave_a_stranger();
    let is_named = |site: &Site| {
        let why = site.cluster.allot(&["why", &first]).stdout;
        (why.contains("its devices stay out of use") && why.contains(&stranger.to_string())).then_some(())
    };
    wait_for("the stranger to be named", || is_named(&site));
    site.worker.stop(Signal::KILL);
    site.worker = start_worker(&site.cluster, false);
    wait_for("the stranger to be named again", || is_named(&site));
    assert!(is_alive(stranger) && site.cluster.state(&second) == "waiting");
    send(stranger, Signal::KILL);
    site.cluster.allot(&["wait", &second]).ok();

    // One that is younger than the spare executor, but a clock tick older than its work.
    let sandbox = &site.cluster.sandbox;
    crate::spares::spare(&site.cluster);
    let account = if rustix::process::geteuid().is_root() { "--reuid=65534" } else { "--no-new-privs" };
    let args = [account, "bash", "-c", "ulimit -x 7; sleep 0.02; echo ready; exec sleep 600"];
    let bystander = sandbox.spawn(&mut sandbox.command("setpriv", &args));
    bystander.wait_for_stdout("ready");
    assert_eq!(site.next_holder_finds_nobody(&[], |site, _| site.kill("parent")), 125);
}
