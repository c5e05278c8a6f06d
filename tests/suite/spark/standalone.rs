//! The quick part of `scripts/compare-standalone`.

use std::path::Path;

use super::site::Spark;
use crate::sandbox::{ALLOT, Sandbox, assert_has, have, repository, skip_where_not_permitted};

#[test]
fn spark_4_gives_an_idle_application_the_same_on_its_own_daemons_and_on_ours() {
    let Some(spark) = Spark::installed("4").filter(|_| have(&["ip", "-V"]) && have(&["curl", "--version"])) else {
        return;
    };
    let sandbox = Sandbox::new();
    if sandbox.run("unshare", &["--net", "--uts", "--mount", "true"]).status != 0 {
        return skip_where_not_permitted("network namespaces");
    }
    let path = format!("{}:{}", Path::new(ALLOT).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = sandbox.command("unshare", &["--net", "python3", "-B"]);
    command.arg(repository().join("tests/standalone/main.py")).arg(spark.bin.parent().unwrap()).arg("idle");
    command.env("PATH", path).env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    // It has a patience of its own for each step.
    let ended = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert_has(&printed, &["idle: as expected", r#"["sum 49995000 map tasks 8\n", "sum 49995000 map tasks 8\n"]"#]);
}
