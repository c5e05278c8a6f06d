//! The benchmarks at a hundredth of their size. They check their own results; no figure is judged here.

use std::io::Write;
use std::path::Path;
use std::process::Command;

const VERDICT: &str = " goal at ";

/// Returns what they have printed, in which each must have such a `figure`.
fn run(benchmarks: &[&str], figure: &str, spark_python: Option<&Path>) -> String {
    let program = Path::new(env!("CARGO_BIN_EXE_allot-bench"));
    assert!(program.with_file_name("allot-master").exists(), "the programs are not built; use scripts/test");
    let mut bench = Command::new(program);
    bench.args(benchmarks).args(["--rounds", "1", "--shrink", "100", "--bin"]).arg(program.parent().unwrap());
    let output =
        bench.args(spark_python.into_iter().flat_map(|it| [Path::new("--spark-python"), it])).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    for section in stdout.split("\n\n").skip(1) {
        assert!(section.contains(figure) && !section.contains("NaN"), "{section}");
    }
    assert_eq!(stdout.split("\n\n").count(), benchmarks.len() + 1, "{stdout}");
    stdout
}

fn skip(notice: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{notice}");
    std::io::stderr().write_all(format!("\n*** SKIPPED: {notice} ***\n").as_bytes()).unwrap();
}

#[test]
fn the_benchmarks_that_need_no_other_program_run_to_their_end() {
    run(
        &["tasks", "latency", "idle", "queue", "changes", "growth", "history", "scale", "placement", "snapshots"],
        VERDICT,
        None,
    );
}

#[test]
fn packing_is_compared_with_best_fit() {
    run(&["packing"], "with best fit", None);
}

#[test]
fn tasks_run_on_a_slow_disk_and_on_etcd() {
    let printed = run(&["stores"], "10 ms commits, seconds", None);
    if !printed.contains("etcd, seconds") {
        skip("etcd is not on the PATH; .ci/run installs it");
    }
}

#[test]
fn simulated_workers_send_output() {
    run(&["scale-output"], VERDICT, None);
}

#[test]
fn simulated_workers_follow_a_takeover() {
    if Command::new("etcd").arg("--version").output().is_err() {
        return skip("etcd is not on the PATH; .ci/run installs it");
    }
    run(&["takeover"], VERDICT, None);
}

#[test]
fn spark_4_runs_beside_allot() {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/spark-4/bin/python3");
    if !python.exists() || Command::new("java").arg("-version").output().is_err() {
        return skip("Spark 4 or Java is missing; scripts/test installs Spark");
    }
    let printed = run(&["tasks", "spark"], VERDICT, Some(&python));
    assert!(printed.contains("Spark standalone, warm executor, seconds"), "{printed}");
}
