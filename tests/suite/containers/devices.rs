//! The GPUs and the limits of a container, on device files of the test's own.

use std::fs;

use serde_json::json;

use super::site::{Runtime, Site};
use crate::cgroups::mounts;
use crate::hardware::{Machine, machine_with_device_files};
use crate::sandbox::skip_where_not_permitted;

const UUID: &str = "GPU-00000002-0000-0000-0000-000000000000";

fn with_cards(runtime: Runtime) -> Option<(Site, Machine)> {
    let mut site = Site::without_worker(runtime)?;
    let machine = machine_with_device_files(&site.cluster)?;
    // Every container needs the devices whose numbers those files have. No driver has these.
    let renumber =
        "cd pairs.root/dev; for n in 0 1 2 3; do rm nvidia$n; mknod -m 666 nvidia$n c 60 $n; done; cp -a nvidia? $0";
    site.cluster.sandbox.run("sh", &["-ec", renumber, &site.on_machine("/dev/shm")]).ok();
    let args = machine.worker_args(&site.cluster, &site.settings());
    site.worker = Some(machine.start(&site.cluster, &mut site.worker_command(&args)));
    Some((site, machine))
}

/// The minors of the cards that card 2's container can open, and what it is told. Minors run against indices here.
fn seen(site: &Site, dev: &str) -> String {
    let script = format!(
        "for n in 0 1 2 3; do cat {dev}/nvidia$n 2>&1 | grep -q 'No such device' && printf $n; done
         echo '' $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $FROM_CDI"
    );
    site.run(&["--gpus", "1", "--where", "gpu.address=2"], &script).ok().stdout
}

#[test]
fn a_container_opens_only_its_own_card_even_if_it_has_the_files_of_the_others() {
    for runtime in [Runtime::PodmanAsRoot, Runtime::RootlessPodman, Runtime::Apptainer] {
        let Some((site, _machine)) = with_cards(runtime) else { return };

        assert_eq!(seen(&site, "/dev/shm"), format!("1 {UUID} {UUID}\n"));
    }
}

#[test]
fn podman_is_given_its_card_by_uuid_where_the_driver_is_described() {
    let Some((site, _machine)) = with_cards(Runtime::PodmanAsRoot) else { return };
    let edits = json!({"env": ["FROM_CDI=yes"], "deviceNodes": [{"path": site.cluster.sandbox.path("pairs.root/dev/nvidia1")}]});
    let described =
        json!({"cdiVersion": "0.3.0", "kind": "nvidia.com/gpu", "devices": [{"name": UUID, "containerEdits": edits}]});
    fs::create_dir(site.on_machine("/run/cdi")).unwrap();
    fs::write(site.on_machine("/run/cdi/nvidia.json"), described.to_string()).unwrap();
    assert_eq!(seen(&site, &site.cluster.sandbox.path("pairs.root/dev")), format!("1 {UUID} {UUID} yes\n"));
}

#[test]
fn a_container_is_held_to_the_memory_that_it_has_reserved() {
    for runtime in [Runtime::PodmanAsRoot, Runtime::RootlessPodman, Runtime::Apptainer] {
        let Some(mut site) = Site::without_worker(runtime) else { return };
        if mounts(Some("memory")).is_empty() {
            return skip_where_not_permitted("cgroups with the memory controller of version 1");
        }
        site.start_worker("spark.allot.worker.enforce=memory");
        let take = |mib: u32| {
            site.run(&["--memory", "256m"], &format!("dd if=/dev/zero of=/dev/null count=1 bs={mib}M")).status
        };
        assert_eq!([take(20), take(400)], [0, 137]);
    }
}
