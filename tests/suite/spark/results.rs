//! An application's result is its program's.

use super::site::{Site, Spark, script};
use crate::sandbox::assert_has;

#[track_caller]
fn check(program: &str, code: &str, state: &str, reason: &str) {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    site.install();
    site.add_defaults(&format!("spark.master {}\nspark.allot.waitForWorkers true", site.url()));
    site.run_installed(program, &format!("{} {}", script("ends.py"), shlex::try_quote(code).unwrap()));
    site.cluster.allot(&["wait", "0"]);
    let shown = site.cluster.json(&["show", "0"]);
    assert_eq!(shown["state"], state, "{shown}");
    assert_has(shown["reason"].as_str().unwrap(), &[reason]);
}

#[test]
fn spark_4_program_that_stops_its_context_on_the_way_out_of_a_failure_has_failed() {
    check("spark-submit", "try: 1 / 0\nfinally: sc.stop()", "failed", "its driver");
}

#[test]
fn spark_4_plain_python_that_raises_has_failed() {
    check("python3", "1 / 0", "failed", "its Python program raised ZeroDivisionError");
}

#[test]
fn spark_4_plain_python_that_exits_with_a_status_after_stop_has_that_status() {
    check("python3", "sc.stop(); status = 3", "failed", "exited with status 3");
}

#[test]
fn spark_4_plain_python_that_calls_the_builtin_exit_has_that_status() {
    check("python3", "exit(4)", "failed", "exited with status 4");
}

#[test]
fn spark_4_plain_python_that_is_terminated_is_killed() {
    check("python3", "os.kill(os.getpid(), 15)", "killed", "ended by a signal");
}

#[test]
fn spark_4_status_that_cannot_be_seen_is_said_to_be_unknown() {
    let code = "try: sys.exit(3)\nexcept SystemExit: pass\nraise SystemExit(0)";
    check("python3", code, "finished", "Allot cannot know with what status");
}
