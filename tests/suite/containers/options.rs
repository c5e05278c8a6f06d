//! The options for containers, and what a worker does without a runtime.

use super::site::{Runtime, Site};
use crate::cluster::Cluster;
use crate::sandbox::WORKER;
use crate::sandbox::wait_for;

#[test]
fn a_worker_without_a_runtime_says_what_to_install() {
    let cluster = Cluster::new("");
    let mut worker = cluster.sandbox.command(WORKER, &cluster.worker_args("w", 0, ""));
    let worker = cluster.sandbox.spawn(worker.env("PATH", "/absent"));
    worker.wait_for_stderr("registered as ");
    cluster
        .attach(&["--image", "python"], "true")
        .finish()
        .says(125, &["does not have podman or Apptainer", "install"]);
}

#[test]
fn bad_options_are_refused_with_the_way_out() {
    let cluster = Cluster::new("");
    for (options, words) in [
        (&["--image=--privileged"][..], "write a name such as"),
        (&["--mount", "/data"], "add --image"),
        (&["--image", "x", "--mount", "/a:b"], "SRC[:DST][:ro]"),
        (&["--image", "x", "--mount", "/a:/c", "--mount", "/b:/c"], "something else is mounted there"),
    ] {
        cluster.attach(options, "true").finish().says(125, &[words]);
    }
}

#[test]
fn docker_run_is_warned_of() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for command in [&["docker", "run", "x"][..], &["sh", "-c", "cd x; sudo docker run y"]] {
        cluster.allot(&[&["run", "--detach", "--hold"], command].concat()).says(0, &["`docker run`", "--image"]);
    }
}

#[test]
fn the_stages_of_a_job_have_an_image_or_none() {
    let Some(site) = Site::new(Runtime::PodmanAsRoot) else { return };
    let job = format!(
        r#"
        [[stage]]
        name = "inside"
        image = "{}"
        directory = "/app"
        mount = ".:/out"
        command = ["sh", "-c", "pwd >/out/place; cat /etc/marker >>/out/place"]
        [[stage]]
        name = "outside"
        after = "inside"
        command = ["sh", "-c", "test ! -e /etc/marker && cat place"]
        "#,
        site.image
    );
    site.cluster.project(&[("job.toml", &job)]);
    assert_eq!(site.cluster.spawn_in_project(&["submit", "job.toml"]).finish().ok().stdout, "/app\nin the image\n");
}

#[test]
fn apptainer_runs_an_image_file() {
    let Some(mut site) = Site::new(Runtime::Apptainer) else { return };
    site.cluster.sandbox.run("apptainer", &["build", "project/image.sif", &site.image]).ok();
    site.image = "image.sif".into();
    assert_eq!(site.run(&[], "cat /etc/marker").ok().stdout, "in the image\n");
}

#[test]
fn an_archive_in_the_snapshot_is_run_from_the_copy() {
    let Some(mut site) = Site::new(Runtime::PodmanAsRoot) else { return };
    site.cluster.sandbox.run("mv", &["image.tar", "project"]).ok();
    site.image = "docker-archive:image.tar".into();
    let id = site.detach(&["--snapshot", "--hold"], "test -e /etc/marker");
    site.cluster.sandbox.run("rm", &["project/image.tar"]).ok();
    site.cluster.allot(&["release", &id]).ok();
    site.cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_container_that_is_starting_can_be_entered_and_leaves_nothing_when_killed() {
    let Some(site) = Site::new(Runtime::PodmanAsRoot) else { return };
    for enters in [true, false, false, false] {
        let id = site.detach(&[], "exec sleep 600");
        let runs = |app: &serde_json::Value| app["state"] == "running" && app["preparing"].is_null();
        wait_for("it to run", || Some(site.cluster.json(&["show", &id])).filter(runs));
        if enters {
            assert_eq!(site.cluster.allot(&["exec", &id, "--", "cat", "/etc/marker"]).ok().stdout, "in the image\n");
        }
        site.cluster.allot(&["kill", &id]).ok();
    }
    let containers = std::fs::read_dir(site.on_machine("/var/lib/containers/storage/vfs-containers")).unwrap();
    assert_eq!(containers.flatten().filter(|entry| entry.path().is_dir()).count(), 0);
}
