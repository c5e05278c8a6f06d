//! What is in a snapshot, and what work finds around it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::changing::KINDS;
use crate::cluster::Cluster;
use crate::sandbox::{assert_has, have};

const LIST: &str = "find . ! -type d | cut -c3- | LC_ALL=C sort | xargs";

#[test]
fn every_kind_of_work_gets_the_directory_as_it_was_at_submission_even_after_a_crash() {
    for (kind, processes) in KINDS {
        let (mut cluster, _worker) = Cluster::with_gpus(0);
        cluster.project(&[("src/version", "first\n")]);
        let script = format!("cat src/version >>{}", cluster.sandbox.path("seen"));
        cluster.in_snapshot(&[kind, &["--detach", "--hold"]].concat(), &script).ok();
        fs::remove_dir_all(cluster.sandbox.path("project")).unwrap();
        cluster.crash_and_restart_master();
        cluster.allot(&["release", "0"]).ok();
        assert_eq!(cluster.lines_in("seen", processes), vec!["first"; processes]);
    }
}

#[test]
fn either_ignore_file_excludes_and_so_do_git_and_virtual_environments() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[
        (".gitignore", "\u{feff}*.log\r\n/data/\r\n"),
        (".allotignore", "secret\n!a.log\n{{name}}\n*.{log,x}\n"),
        ("{{name}}", ""),
        ("sub/.gitignore", "!kept.log"),
        ("a.log", ""),
        ("secret", ""),
        ("data/x", ""),
        ("sub/data/x", ""),
        ("sub/kept.log", ""),
        (".git/HEAD", ""),
        ("any-name/pyvenv.cfg", ""),
        ("conda/conda-meta/history", ""),
    ]);
    let listed = cluster.in_snapshot(&[], LIST).ok().stdout;
    assert_eq!(listed, ".allotignore .gitignore sub/.gitignore sub/data/x sub/kept.log\n");
}

#[test]
fn the_ignore_files_above_a_directory_count_within_its_repository() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[(".git/HEAD", ""), (".gitignore", ".env"), ("sub/.env", ""), ("sub/main.py", "")]);
    assert_eq!(cluster.allot(&["run", "--snapshot=project/sub", "sh", "-c", LIST]).ok().stdout, "main.py\n");
}

#[test]
fn links_within_it_are_kept_and_those_that_lead_out_are_named() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("a/file", "x"), ("b/other", "")]);
    let link = |target: &str, name: &str| symlink(target, cluster.sandbox.path(&format!("project/{name}"))).unwrap();
    link("../a/file", "b/relative");
    link(&cluster.sandbox.path("project/a/file"), "b/absolute");
    link("../../master.conf", "b/out");
    let ended = cluster.in_snapshot(&[], "echo y >a/file; cat b/relative b/absolute; ls b").ok();
    assert_eq!(ended.stdout, "y\ny\nabsolute\nother\nrelative\n");
    assert_has(&ended.stderr, &["\"b/out\" is a link", "outside"]);
    assert_eq!(cluster.read("project/a/file"), "x");
}

#[test]
fn modes_and_times_are_kept() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("key", "k"), ("run", "")]);
    for (name, mode) in [("project/key", 0o600), ("project/run", 0o777)] {
        fs::set_permissions(cluster.sandbox.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    let here = cluster.sandbox.run("sh", &["-c", "cd project; stat -c '%a %y' key run"]).ok().stdout;
    assert_eq!(cluster.in_snapshot(&[], "stat -c '%a %y' key run").ok().stdout, here);
}

#[test]
fn work_starts_at_the_same_place_within_its_copy() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("sub/x", "")]);
    let mut client = cluster.client(&["run", "--snapshot=..", "sh", "-c", "echo ${PWD#$ALLOT_SNAPSHOT_DIR} *"]);
    let ended = cluster.sandbox.spawn(client.current_dir(cluster.sandbox.path("project/sub"))).finish();
    assert_eq!(ended.ok().stdout, "/sub x\n");
}

#[test]
fn the_clients_home_and_path_stay_behind_also_in_a_rerun() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("x", "")]);
    let script = "echo $HOME ${PATH%%:*} ${HF_HOME-none} $SEED";
    for args in [&["run", "--snapshot=project", "/bin/sh", "-c", script][..], &["rerun", "0"]] {
        let mut client = cluster.client(args);
        client.envs([("HOME", "/laptop"), ("PATH", "/opt/tools"), ("HF_HOME", "/laptop/hf"), ("SEED", "7")]);
        client.env("ALLOT_TOKEN", cluster.own_token("admin"));
        let home = cluster.sandbox.root.display();
        assert_eq!(
            cluster.sandbox.spawn(&mut client).finish().ok().stdout,
            format!("{home} {home}/.local/bin none 7\n")
        );
    }
}

#[test]
fn a_rerun_uses_the_same_snapshot_in_a_fresh_copy() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("version", "first\n")]);
    cluster.in_snapshot(&[], "cat version; echo changed >version; exit 1");
    cluster.project(&[("version", "second\n")]);
    assert_eq!(cluster.allot(&["rerun", "0"]).stdout, "first\n");
}

#[test]
fn show_gives_the_commit_and_whether_the_tree_was_dirty() {
    if !have(&["git", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("x", "1")]);
    let commit = "cd project; git init -q; git add x; git -c user.name=t -c user.email=t@invalid commit -qm x; git rev-parse HEAD";
    let commit = cluster.sandbox.run("sh", &["-ec", commit]).ok().stdout;
    for (id, is_dirty) in [("0", false), ("1", true)] {
        cluster.in_snapshot(&[], "true").ok();
        let snapshot = &cluster.json(&["show", id])["snapshot"];
        assert_eq!([&snapshot["git_commit"], &snapshot["git_dirty"]], [&json!(commit.trim()), &json!(is_dirty)]);
        cluster.project(&[("x", "2")]);
    }
}

#[test]
fn above_the_limit_the_refusal_names_the_largest_folders() {
    let cluster = Cluster::new("spark.allot.snapshot.maxSize 2m");
    let mib = "x".repeat(1 << 20);
    cluster.project(&[("data/raw/a", &mib), ("data/raw/b", &mib), ("runs/a", &mib), ("main.py", "")]);
    cluster.in_snapshot(&[], "true").says(125, &["limit of 2", "\"data/raw\" (2", "\"runs\" (1", ".allotignore"]);
    assert_eq!(cluster.count_stored("store/snapshots", "files"), 0);
}

#[test]
fn the_stages_of_a_job_file_share_one_copy_on_a_worker() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let job = r#"
        snapshot = true
        [[stage]]
        name = "first"
        command = ["cp", "sub/in", "sub/between"]
        [[stage]]
        name = "second"
        after = "first"
        gang = 2
        directory = "sub"
        command = ["sh", "-c", "cp between out-$RANK"]
    "#;
    cluster.project(&[("job.toml", job), ("sub/in", "data")]);
    cluster.spawn_in_project(&["submit", "job.toml"]).finish().ok();
    cluster.allot(&["cp", "0:sub/out-1", "."]).ok();
    assert_eq!(cluster.read("out-1"), "data");
    assert!(!cluster.sandbox.root.join("project/sub/between").exists());
}

#[test]
fn a_snapshot_without_files_is_warned_of() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[(".gitignore", "*"), ("main.py", "")]);
    cluster.in_snapshot(&[], "true").says(0, &["has no files", ".gitignore"]);
}

#[test]
fn nothing_is_sent_if_another_directory_may_have_been_meant() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("sub/main.py", "")]);
    cluster.in_snapshot(&["--image", "x", "--chdir", &cluster.sandbox.path("w")], "true").says(125, &["--snapshot=."]);
    cluster.spawn_in_project(&["run", "--snapshot", "sub", "--", "ls"]).finish().says(125, &["--snapshot=sub"]);
}
