//! The `.deb` and the tarball, unpacked and installed.

use std::fs;
use std::path::Path;

use crate::cgroups::cgroup_of;
use crate::sandbox::{ALLOT, Sandbox, assert_has, have, repository, skip_where_not_permitted};

/// Returns the paths of the tarball and the `.deb`, which are in the folder `packages`.
fn build(sandbox: &Sandbox) -> [String; 2] {
    let mut script = sandbox.command(repository().join("scripts/package").to_str().unwrap(), &["packages"]);
    let printed = sandbox
        .spawn(script.env("COMPRESSION", "1").env("WHEEL", "no").env("ALLOT_BIN", Path::new(ALLOT).parent().unwrap()))
        .finish()
        .ok()
        .stdout;
    printed.lines().map(String::from).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn both_packages_unpack_to_programs_that_run_a_job_with_their_manuals_beside_them() {
    if !have(&["dpkg-deb", "--version"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let [tarball, deb] = build(&sandbox);
    sandbox.run("dpkg-deb", &["--raw-extract", &deb, "deb"]).ok();
    sandbox.run("tar", &["-xf", &tarball, "--strip-components=1", "--one-top-level=tar"]).ok();
    assert_eq!(fs::read_to_string(sandbox.path("deb/DEBIAN/conffiles")).unwrap(), "/etc/allot/allot.conf\n");
    for (prefix, settings) in [("deb/usr", "deb/etc/allot/allot.conf"), ("tar", "tar/etc/allot/allot.conf")] {
        let path = |name: &str| sandbox.path(&format!("{prefix}/{name}"));
        let job = ["submit", "--local", "--fake=gpu=2,fpga=1", &path("share/doc/allot/docs/examples/pipeline.toml")];
        let ended = sandbox.run(&path("bin/allot"), &[&job[..], &["--properties-file", settings]].concat()).ok();
        assert_has(&ended.stdout, &["total"]);
        assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);

        for (page, option) in [("allot-run", "pty"), ("allot-token-create", "role"), ("allot-worker", "check")] {
            let text = sandbox.run("zcat", &[&path(&format!("share/man/man1/{page}.1.gz"))]).ok().stdout;
            assert_has(&text, &[&format!(".TH {page} 1"), &format!("\\-\\-{option}")]);
        }
        let complete = ". \"$0\"; COMP_WORDS=(allot run --pt); COMP_CWORD=2; _allot allot --pt run; echo $COMPREPLY";
        let completed = sandbox.run("bash", &["-c", complete, &path("share/bash-completion/completions/allot")]);
        assert_eq!(completed.ok().stdout, "--pty\n");
        assert_has(&sandbox.run(&path("share/allot/start-master.sh"), &["--help"]).ok().stdout, &["--webui-port"]);
    }
}

#[test]
fn under_a_real_systemd_the_guide_gives_a_cluster_whose_work_outlives_restarts_upgrades_and_removal() {
    let tools = ["dpkg-deb", "systemd-analyze", "sudo", "curl", "setpriv"];
    if !tools.iter().all(|tool| have(&[tool, "--version"])) || !have(&["ip", "-V"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let trial =
        "mount -t tmpfs none tmp && cd tmp && mkdir u w r && mount -t overlay x -o lowerdir=/,upperdir=u,workdir=w r";
    let may_contain = sandbox.run("unshare", &["--mount", "--net", "--cgroup", "sh", "-c", trial]).status == 0;
    let is_open = |cgroup: &std::path::PathBuf| rustix::fs::access(cgroup, rustix::fs::Access::WRITE_OK).is_ok();
    let Some(cgroup) = cgroup_of(std::process::id() as i32).filter(|it| may_contain && is_open(it)) else {
        return skip_where_not_permitted("containers with cgroups of their own");
    };
    build(&sandbox);
    let script = repository().join("tests/systemd/main.py");
    let words = ["--net", "python3", "-B", script.to_str().unwrap(), "packages", cgroup.to_str().unwrap()];
    // It has a patience of its own for each step, and cleans up when that ends.
    let ended = sandbox.command("unshare", &words).output().unwrap();
    assert_has(&String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()), &["the work outlived it all"]);
    assert!(ended.status.success());
}
