//! A client that shares no disk with the worker, and cannot reach it.

use std::path::Path;

use crate::sandbox::{ALLOT, Sandbox, have, repository, skip_where_not_permitted};

/// What the script in `tests/laptop` prints, unless it has to be skipped.
fn printed_by(script: &str, tool: &[&str]) -> Option<String> {
    let sandbox = Sandbox::new();
    if !have(&["ip", "-V"]) || !have(tool) {
        return None;
    } else if sandbox.run("unshare", &["--net", "--uts", "--mount", "true"]).status != 0 {
        skip_where_not_permitted("network namespaces");
        return None;
    }
    let path = format!("{}:{}", Path::new(ALLOT).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = sandbox.command("unshare", &["--net", "python3", "-B"]);
    command.arg(repository().join("tests/laptop").join(script)).env("PATH", path);
    Some(sandbox.spawn(&mut command).finish().ok().stdout)
}

#[test]
fn jupyterlab_and_its_kernels_are_reached_through_the_master_across_a_restart() {
    let Some(printed) = printed_by("notebook.py", &["python3", "-c", "import jupyterlab, websocket"]) else { return };
    assert_eq!(printed, "attempt 1\nattempt 2\n");
}

#[test]
fn a_uv_project_runs_on_a_worker_that_cannot_see_it_and_its_results_come_back() {
    let Some(printed) = printed_by("train_with_uv.py", &["uv", "--version"]) else { return };
    assert_eq!(printed, ".venv has the laptop's files: False\ntrained\n");
}
