//! The state that work starts in: what comes from its submitter, what from its worker, and what from its grant.

use std::collections::BTreeMap;

use crate::cluster::{Cluster, Worker};
use crate::sandbox::{ALLOT, WORKER, assert_has};

/// The options for a command, an array and a gang.
const KINDS: [&[&str]; 3] = [&[], &["--array", "1"], &["--gang", "1"]];

/// What the script prints when it is submitted from a shell that has run the preamble.
#[track_caller]
fn printed(cluster: &Cluster, preamble: &str, options: &[&str], script: &str) -> String {
    let shell = ["-c", &format!("{preamble}; exec \"$@\""), "bash", ALLOT, "run"].map(String::from);
    let mut command = cluster.sandbox.command("bash", &shell);
    command.args(options).args(["--", "bash", "-c", script]).env("ALLOT_MASTER", &cluster.address);
    cluster.sandbox.spawn(&mut command).finish().ok().stdout.trim_end().into()
}

fn variables(listing: &str) -> BTreeMap<&str, &str> {
    listing.lines().filter_map(|line| line.split_once('=')).collect()
}

/// A worker that is started by this program, which is given its command line.
fn worker_under(cluster: &Cluster, wrapper: &[&str]) -> Worker {
    let mut command = cluster.sandbox.command(wrapper[0], &wrapper[1..]);
    let process = cluster.sandbox.spawn(command.arg(WORKER).args(cluster.worker_args("w", 0, "")));
    Worker { id: process.word_after("registered as "), process }
}

fn worker_after(cluster: &Cluster, preamble: &str) -> Worker {
    worker_under(cluster, &["bash", "-c", &format!("{preamble}; exec \"$@\""), "bash"])
}

#[test]
fn addresses_are_chosen_and_listed_as_numbers() {
    let (cluster, _worker) = Cluster::with_gpus(16);
    for kind in KINDS {
        let told = printed(
            &cluster,
            "true",
            &[kind, &["--gpus", "12"]].concat(),
            "echo $CUDA_VISIBLE_DEVICES $ALLOT_RESOURCE_GPU",
        );
        assert_eq!(told, "0,1,2,3,4,5,6,7,8,9,10,11 0,1,2,3,4,5,6,7,8,9,10,11");
    }
}

#[test]
fn the_members_of_a_gang_have_their_cards_in_the_order_of_their_ranks() {
    let (cluster, _worker) = Cluster::with_gpus(16);
    let told =
        printed(&cluster, "true", &["--gang", "4", "--gpus", "1"], "[ $RANK != 0 ] || echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(told, "0,1,2,3");
}

#[test]
fn work_that_a_gang_submits_has_nothing_of_the_gangs() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let direct = printed(&cluster, "true", &[], "env");
    let nested = format!("[ $RANK != 0 ] || {ALLOT} run -- bash -c env");
    let nested = printed(&cluster, "true", &["--gang", "2", "--gpus", "1", "--cpus", "4"], &nested);
    let [mut direct, mut nested] = [&direct, &nested].map(|listing| variables(listing));
    for own in ["ALLOT_APP_ID", "ALLOT_EXECUTOR", "SHLVL"] {
        assert_ne!((direct.remove(own), nested.remove(own)), (None, None));
    }
    assert_eq!(nested, direct);
}

#[test]
fn what_a_site_says_of_one_machine_does_not_follow_work_to_another() {
    let cluster = Cluster::new("");
    let _workers = [worker_after(&cluster, "export NCCL_SOCKET_IFNAME=ib0,ib1"), cluster.worker("other", 0, "")];
    let script = format!(
        "echo $NCCL_SOCKET_IFNAME; {ALLOT} run --where host=other -- sh -c 'echo ${{NCCL_SOCKET_IFNAME-unset}}'"
    );
    assert_eq!(printed(&cluster, "true", &["--where", "host=w"], &script), "ib0,ib1\nunset");
}

#[test]
fn no_vendors_or_schedulers_grant_is_passed_on() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let names = "HABANA_VISIBLE_MODULES ZE_AFFINITY_MASK NEURON_RT_VISIBLE_CORES TPU_VISIBLE_CHIPS ASCEND_RT_VISIBLE_DEVICES \
                 SLURM_NTASKS OMPI_COMM_WORLD_RANK NODE_RANK SSH_AUTH_SOCK XDG_RUNTIME_DIR CUDA_MPS_PIPE_DIRECTORY";
    let preamble = format!("for name in {names} MY_RANK; do export $name=theirs; done");
    assert_eq!(printed(&cluster, &preamble, &[], "env | grep =theirs"), "MY_RANK=theirs");
}

#[test]
fn such_a_variable_can_be_passed_on_purpose() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    assert_eq!(printed(&cluster, "export DISPLAY=:7", &["--env", "DISPLAY"], "echo $DISPLAY"), ":7");
}

#[test]
fn the_host_name_and_the_temporary_folder_are_the_workers() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let told =
        printed(&cluster, "export HOSTNAME=login1 TMPDIR=/only/on/login1", &[], "printenv HOSTNAME; dirname $(mktemp)");
    assert_eq!(
        told,
        format!("{}\n{}", rustix::system::uname().nodename().to_string_lossy(), cluster.sandbox.path("tmp"))
    );
}

#[test]
fn the_number_of_threads_follows_the_grant() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for kind in KINDS {
        let options = [kind, &["--cpus", "3", "--memory", "2g"]].concat();
        assert_eq!(
            printed(&cluster, "true", &options, "echo $OMP_NUM_THREADS $ALLOT_CPUS $ALLOT_MEMORY_MIB"),
            "3 3 2048"
        );
    }
}

#[test]
fn a_task_is_told_its_own_cores_and_not_its_executors() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    assert_eq!(printed(&cluster, "true", &["--array", "1-2", "--cpus", "2"], "echo $OMP_NUM_THREADS"), "2\n2");
}

#[test]
fn the_submitters_own_number_of_threads_is_kept() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    assert_eq!(printed(&cluster, "export OMP_NUM_THREADS=7", &[], "echo $OMP_NUM_THREADS"), "7");
}

#[test]
fn python_loses_no_output_when_it_is_stopped() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let program = "import os, signal; print('epoch 1'); os.kill(os.getpid(), signal.SIGTERM)";
    assert_eq!(cluster.allot(&["run", "python3", "-c", program]).stdout, "epoch 1\n");
}

#[test]
fn every_soft_limit_is_the_submitters() {
    let cluster = Cluster::new("");
    let _worker = worker_after(&cluster, "ulimit -Sn 1024 -Ss 4096");
    let preamble = "ulimit -Sn 4096 -Ss 16384 -St 500 -Sf 90000 -Sv 9000000 -Sd 8000000 -Su 9000 -Sq 1000 -Si 900";
    let list = "ulimit -Sa | grep -v 'file locks'";
    let expected = cluster.sandbox.run("bash", &["-c", &format!("{preamble}; {list}")]).ok().stdout;
    for kind in KINDS {
        assert_eq!(printed(&cluster, preamble, kind, list), expected.trim_end());
    }
}

#[test]
fn a_limit_goes_only_as_far_as_the_workers_hard_one() {
    let cluster = Cluster::new("");
    let _worker = worker_after(&cluster, "ulimit -n 2000");
    assert_eq!(printed(&cluster, "ulimit -Sn 4096", &[], "ulimit -Sn"), "2000");
}

#[test]
fn the_usual_limit_on_open_files_gives_way_to_the_workers_and_a_chosen_one_does_not() {
    let cluster = Cluster::new("");
    let _worker = worker_after(&cluster, "ulimit -Sn 4000");
    assert_eq!(printed(&cluster, "ulimit -Sn 1024", &[], "ulimit -Sn"), "4000");
    assert_eq!(printed(&cluster, "ulimit -Sn 512", &[], "ulimit -Sn"), "512");
}

#[test]
fn the_limit_on_locked_memory_is_not_lowered() {
    let cluster = Cluster::new("");
    let _worker = worker_after(&cluster, "ulimit -Sl 64");
    assert_eq!(printed(&cluster, "ulimit -Sl 32", &[], "ulimit -Sl"), "64");
}

#[test]
fn a_clean_environment_has_the_workers_limits() {
    let cluster = Cluster::new("");
    let _worker = worker_after(&cluster, "ulimit -Sn 1500");
    assert_eq!(printed(&cluster, "ulimit -Sn 4096", &["--clean-env"], "ulimit -Sn"), "1500");
}

#[test]
fn a_limit_on_file_size_does_not_cut_the_log() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = printed(&cluster, "ulimit -Sf 1", &["--detach"], "head -c 100000 /dev/zero");
    assert_eq!(cluster.allot(&["logs", "-f", &id]).ok().bytes.len(), 100_000);
}

#[test]
fn no_signal_is_ignored_or_blocked_because_the_worker_has_it_so() {
    let cluster = Cluster::new("");
    let _worker =
        worker_under(&cluster, &["env", "--ignore-signal=HUP,INT,USR1,ALRM,TSTP,RTMIN", "--block-signal=USR2,WINCH"]);
    for kind in KINDS {
        let status = cluster.allot(&[&["run"], kind, &["--", "cat", "/proc/self/status"]].concat()).ok().stdout;
        let mask = |name| u64::from_str_radix(&status.split_once(name).unwrap().1[..16], 16).unwrap();
        // The C library has a use of its own for 32 and 33.
        assert_eq!((mask("SigIgn:\t") & !(0b11 << 31), mask("SigBlk:\t")), (0, 0));
    }
}

#[test]
fn a_gang_is_told_what_torchrun_would_tell_it() {
    let cluster = Cluster::new("");
    let _workers = ["a", "b"].map(|name| cluster.worker(name, 3, ""));
    let told = printed(&cluster, "true", &["--gang", "4", "--gpus", "1", "--retries", "2"], "[ $RANK != 3 ] || env");
    let expected = [
        "\nLOCAL_RANK=1\n",
        "\nLOCAL_WORLD_SIZE=2\n",
        "\nGROUP_RANK=1\n",
        "\nGROUP_WORLD_SIZE=2\n",
        "\nROLE_RANK=3\n",
        "\nROLE_WORLD_SIZE=4\n",
        "\nTORCHELASTIC_RUN_ID=app-",
        "\nTORCHELASTIC_RESTART_COUNT=0\n",
        "\nTORCHELASTIC_MAX_RESTARTS=2\n",
    ];
    assert_has(&format!("\n{told}\n"), &expected);
}

#[test]
fn members_with_shares_get_a_card_each() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let told = printed(&cluster, "true", &["--gang", "2", "--gpus", "0.5", "--tag"], "echo $ALLOT_RESOURCE_GPU");
    assert_has(&told, &["[0] 0", "[1] 1"]);
}

#[test]
fn members_that_must_share_a_card_are_warned_and_each_is_a_machine_of_its_own() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let ended =
        cluster.attach(&["--gang", "2", "--gpus", "0.5", "--tag"], "echo $GROUP_RANK/$GROUP_WORLD_SIZE").finish();
    ended.says(0, &["is on gpu 0 too, which NCCL refuses"]);
    assert_has(&ended.stdout, &["[0] 0/2", "[1] 1/2"]);
}
