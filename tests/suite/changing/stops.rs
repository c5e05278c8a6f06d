//! `--signal` and `--grace`.

use super::KINDS;
use crate::cluster::Cluster;
use crate::sandbox::assert_has;

/// A program with a data loader, which it needs in order to save. Either notes any signal that it gets.
const TRAINER: &str = r#"
    [ "$ALLOT_ATTEMPT" = 1 ] || exit 0
    sh -c 'trap "echo loader USR1 >>signals" USR1; trap "echo loader TERM >>signals; exit" TERM
           echo >>started; while :; do sleep 0.05; done' &
    loader=$!
    trap 'sleep 0.2; kill -0 $loader && echo saved >>saves; exit 0' USR1
    trap 'echo main TERM >>signals; wait $loader; exit 0' TERM
    echo >>started; wait
"#;

#[test]
fn a_requeue_signals_the_main_process_alone_for_every_kind() {
    for (kind, count) in KINDS {
        let (cluster, _worker) = Cluster::with_gpus(0);
        let id = cluster.detach(&[kind, &["--signal", "USR1"]].concat(), TRAINER);
        cluster.lines_in("started", 2 * count);
        cluster.allot(&["requeue", &id]).ok();
        cluster.allot(&["wait", &id]).ok();
        assert_eq!(cluster.lines_in("saves", count), vec!["saved"; count]);
        assert_eq!(cluster.lines_in("signals", count), vec!["loader TERM"; count]);
    }
}

#[test]
fn a_kill_sends_term_to_all_in_spite_of_a_signal() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--signal", "USR1"], TRAINER);
    cluster.lines_in("started", 2);
    cluster.allot(&["kill", &id]).ok();
    assert_eq!(cluster.lines_in("signals", 2), ["loader TERM", "main TERM"]);
}

#[test]
fn a_kill_cuts_a_graceful_stop_short() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "trap 'echo >saving' USR1; echo >started; while :; do sleep 0.05; done";
    let id = cluster.detach(&["--signal", "USR1", "--grace", "10min"], script);
    cluster.lines_in("started", 1);
    cluster.allot(&["requeue", &id]).ok();
    cluster.lines_in("saving", 1);
    assert_has(&cluster.allot(&["kill", &id]).ok().stdout, &["signal 15"]);
}

#[test]
fn a_program_that_saves_and_exits_ahead_of_its_limit_has_not_finished() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let ended = cluster.attach(&["--time-limit", "1h", "--signal", "USR1@3599s"], TRAINER).finish();
    ended.says(143, &["after the signal that warns of its time limit"]);
    assert_eq!(cluster.lines_in("saves", 1), ["saved"]);
}

#[test]
fn an_extension_while_a_program_saves_does_not_make_its_exit_a_finish() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "trap 'echo >saving' USR1; trap 'exit 0' USR2; while :; do sleep 0.05; done";
    let id = cluster.detach(&["--time-limit", "1h", "--signal", "USR1@3599s"], script);
    cluster.lines_in("saving", 1);
    cluster.allot(&["update", &id, "--time-limit", "+1h"]).ok();
    cluster.allot(&["signal", &id, "USR2"]).ok();
    cluster.allot(&["wait", &id]).says(143, &["time limit"]);
}

#[test]
fn a_requeue_after_the_warning_signals_again_and_waits_only_for_the_grace_period() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "[ $ALLOT_ATTEMPT = 1 ] || exit 0; trap 'echo >>saves' USR1; while :; do sleep 0.05; done";
    let id = cluster.detach(&["--time-limit", "1h", "--signal", "USR1@3599s", "--grace", "1s"], script);
    cluster.lines_in("saves", 1);
    cluster.allot(&["requeue", &id]).ok();
    cluster.lines_in("saves", 2);
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_slow_member_goes_on_saving_after_a_quick_one_has_left() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "trap '[ $RANK = 1 ] || { sleep 1 && echo saved >saves; }; exit 0' USR1; sleep 600 & wait";
    cluster
        .attach(&["--gang", "2", "--time-limit", "1h", "--signal", "USR1@3599s"], script)
        .finish()
        .says(143, &["time limit"]);
    assert_eq!(cluster.lines_in("saves", 1), ["saved"]);
}

#[test]
fn a_grace_period_takes_the_place_of_the_workers() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.killGrace=10ms");
    let id = cluster.detach(&["--grace", "1min"], "trap 'sleep 0.5; exit 7' TERM; echo >started; sleep 600 & wait");
    cluster.lines_in("started", 1);
    assert_has(&cluster.allot(&["kill", &id]).ok().stdout, &["status 7"]);
}

#[test]
fn a_grace_period_is_cut_to_the_sites_limit_with_a_warning() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.killGrace=10ms\nspark.allot.worker.maxGrace=100ms");
    let ended = cluster.attach(&["--grace", "1h", "--time-limit", "500ms"], "trap '' TERM; sleep 600").finish();
    ended.says(143, &["its grace period is 100ms", "maxGrace", "KILL was needed"]);
}

#[test]
fn a_signal_that_could_never_do_its_job_is_refused() {
    let cluster = Cluster::new("");
    for (options, words) in [
        (&["--signal", "USR1@5min"][..], "ahead of a time limit, and there is none"),
        (&["--signal", "USR1@1h", "--time-limit", "1h"], "sent at the start"),
        (&["--signal", "KILL"], "no program can act on"),
    ] {
        cluster.attach(options, "true").finish().says(125, &[words]);
    }
}
