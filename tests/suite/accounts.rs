//! A root worker, and the accounts that it runs work under.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{assert_has, skip_where_not_permitted, wait_for};

/// With a folder `open` that everyone may write to.
fn as_root(properties: &str) -> Option<(Cluster, Worker)> {
    if !rustix::process::geteuid().is_root() {
        skip_where_not_permitted("processes of other accounts");
        return None;
    }
    let cluster = Cluster::new("");
    fs::create_dir(cluster.sandbox.path("open")).unwrap();
    for (folder, mode) in [("", 0o755), ("open", 0o1777)] {
        fs::set_permissions(cluster.sandbox.path(folder), PermissionsExt::from_mode(mode)).unwrap();
    }
    let worker = cluster.worker("w", 1, &format!("spark.allot.worker.allowRoot=false\n{properties}"));
    Some((cluster, worker))
}

#[test]
fn each_users_work_runs_under_their_account_with_nothing_of_root_left() {
    let Some((cluster, _worker)) = as_root("spark.allot.worker.defaultAccount=nobody") else { return };
    let script = "id -un > /dev/stdout; id -G; grep -E '^(Uid|CapPrm|CapEff)' /proc/self/status; cat /dev/stdin";
    for (options, account) in
        [(&["daemon"][..], "daemon"), (&["x", "--account", "daemon"], "daemon"), (&["y"], "nobody")]
    {
        let token = cluster.new_token(options);
        let [uid, groups] = ["-u", "-G"].map(|flag| cluster.sandbox.run("id", &[flag, account]).ok().stdout);
        let (uids, none) = (format!("\t{}", uid.trim()).repeat(4), "0".repeat(16));
        for kind in [&["run"][..], &["run", "--array", "1"], &["run", "--gang", "1"]] {
            let mut client = cluster.client(&[kind, &["sh", "-c", script]].concat());
            client.env("ALLOT_TOKEN", &token).stdin(fs::File::open(cluster.sandbox.write("empty", "")).unwrap());
            let told = cluster.sandbox.spawn(&mut client).finish().ok().stdout;
            assert_eq!(told, format!("{account}\n{groups}Uid:{uids}\nCapPrm:\t{none}\nCapEff:\t{none}\n"));
        }
    }
    cluster.with(&cluster.new_token(&["root"]), &["run", "id"]).says(125, &["is root", "allowRoot"]);
    cluster
        .spawn_worker("v", 0, "spark.allot.worker.defaultAccount=absent")
        .finish()
        .says(2, &["no account \"absent\""]);
}

#[test]
fn an_administrators_exec_runs_under_the_owners_account_with_nothing_of_root_left() {
    let Some((cluster, _worker)) = as_root("") else { return };
    let token = cluster.new_token(&["daemon"]);
    for kind in [&[][..], &["--array", "1"]] {
        let started = format!("open/started{}", kind.len());
        let script = format!("echo $$ >{started}; sleep 600");
        let id = cluster.with(&token, &[&["run", "--detach"], kind, &["sh", "-c", &script]].concat()).ok().stdout;
        let pid = cluster.sandbox.pid_in(&started);
        cluster.wait_for_tasks(id.trim(), "running", 1);
        let rights = |process: &str| {
            let script = format!("grep -E '^(Uid|Gid|Groups|Cap...):' /proc/{process}/status");
            cluster.allot(&["exec", id.trim(), "sh", "-c", &script]).ok().stdout
        };
        let own = rights(&pid.to_string());
        assert_has(&own, &["CapEff:\t0000000000000000"]);
        // The second is the process that carries its input and output.
        assert_eq!([rights("self"), rights("$PPID")], [own.clone(), own]);
    }
}

#[test]
fn a_home_that_is_closed_to_the_account_gives_way_to_its_own() {
    let Some((cluster, _worker)) = as_root("spark.allot.worker.defaultAccount=nobody") else { return };
    let home_after = |given: &str| {
        let home = format!("HOME={}", cluster.sandbox.path(given));
        cluster.allot(&["run", "--env", &home, "printenv", "HOME"]).ok().stdout
    };
    let own = cluster.sandbox.run("sh", &["-c", "echo ~nobody"]).ok().stdout;
    assert_eq!(home_after("store"), own);
    assert_eq!(home_after("open").trim_end(), cluster.sandbox.path("open"));
}

#[test]
fn directories_programs_and_outputs_are_opened_with_the_users_rights() {
    let Some((cluster, _worker)) = as_root("") else { return };
    let (sandbox, token) = (&cluster.sandbox, cluster.new_token(&["nobody"]));
    let run = |options: &[&str]| cluster.with(&token, &[&["run"], options].concat());
    sandbox.write("precious", "kept");
    std::os::unix::fs::symlink("../precious", sandbox.path("open/link")).unwrap();
    for path in ["precious", "open/link", "new/log"] {
        run(&["--output", path, "echo"]).says(125, &["cannot write", "Permission denied"]);
    }
    assert_eq!(fs::read_to_string(sandbox.path("precious")).unwrap(), "kept");
    sandbox.run("mkfifo", &["-m", "666", "open/pipe"]).ok();
    run(&["--output", "open/pipe", "echo"]).says(125, &["cannot write"]);
    run(&["--chdir", "/proc/self/cwd", "cat", "spec"]).says(125, &["Permission denied"]);
    run(&["--chdir", "store", "true"]).says(125, &["cannot start in", "Permission denied"]);
    fs::set_permissions(sandbox.executable("roots", "#!/bin/sh"), PermissionsExt::from_mode(0o700)).unwrap();
    run(&["./roots"]).says(125, &["Permission denied"]);
    run(&["--array", "1", "--output", "open/logs/{task}", "echo"]).ok();
    assert!(["open/logs", "open/logs/1"].iter().all(|it| fs::metadata(sandbox.path(it)).unwrap().uid() != 0));
    cluster.with(&cluster.new_token(&["ana"]), &["run", "true"]).says(125, &["no account \"ana\"", "defaultAccount"]);
}

#[tokio::test]
async fn work_has_a_folder_of_its_own_and_cannot_touch_its_executor_or_any_record() {
    let Some((cluster, _worker)) = as_root("spark.allot.worker.retainedExecutors=1") else { return };
    let (root, token) = (cluster.sandbox.path(""), cluster.new_token(&["nobody"]));
    let script = format!(
        "touch mine && echo $USER; ln -s {root}/store link; mkfifo ../spark-local-dirs; kill -0 $PPID; ls {root}/w/live; cat {root}/w/key; \
         cat {root}/store/worker.token; {}",
        until(&format!("{root}/go"))
    );
    let env = [("ALLOT_TEST_SANDBOX".into(), cluster.sandbox.root.to_str().unwrap().into())].into();
    let command =
        allot_proto::v1::Command { argv: ["sh", "-c", &script].map(Into::into).into(), env, ..Default::default() };
    let client = allot_client::Client::new(&cluster.masters(&token), |_| {});
    client.submit(allot_proto::v1::SubmitRequest { command: Some(command), ..Default::default() }).await.unwrap();
    cluster.sandbox.write("go", "");
    let logs = cluster.allot(&["logs", "-f", "0"]).ok();
    assert_eq!((&*logs.stdout, logs.stderr.matches("Permission denied").count()), ("nobody\n", 3), "{logs:?}");
    assert_has(&logs.stderr, &["not permitted"]);
    cluster.with(&token, &["run", "true"]).ok();
    wait_for("its folder to go", || {
        (fs::read_dir(cluster.sandbox.path("w/homes")).unwrap().count() == 0).then_some(())
    });
    assert!(cluster.sandbox.root.join("store/master.db").exists());
}

#[test]
fn a_root_worker_refuses_a_work_directory_of_another_account() {
    let Some((cluster, _worker)) = as_root("") else { return };
    fs::create_dir(cluster.sandbox.path("theirs")).unwrap();
    std::os::unix::fs::chown(cluster.sandbox.path("theirs"), Some(1), None).unwrap();
    let ended = cluster.spawn_worker("theirs", 0, "spark.allot.worker.allowRoot=false").finish();
    ended.says(1, &["is not root's", "a new folder"]);
}

#[test]
fn a_snapshot_is_unpacked_as_its_user_and_closed_to_other_accounts() {
    let Some((cluster, _worker)) = as_root("") else { return };
    cluster.project(&[("sub/x", "secret")]);
    let script = "find . -printf '%u\\n' | uniq; pwd -P; echo >written";
    let told =
        cluster.with(&cluster.new_token(&["daemon"]), &["run", "--snapshot=project", "sh", "-c", script]).ok().stdout;
    let (owners, copy) = told.trim().split_once('\n').unwrap();
    assert_eq!(owners, "daemon");
    let script = format!("cat {copy}/sub/x || ls w/cache");
    assert_eq!(
        cluster.with(&cluster.new_token(&["bin"]), &["run", "sh", "-c", &script]).stderr.matches("denied").count(),
        2
    );
    cluster.allot(&["cp", "0:written", "."]).ok();
}
