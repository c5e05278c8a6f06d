//! Moving over from YARN.

use serde_json::json;

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Sandbox, WORKER};

fn xml(properties: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property>\n<name>yarn.{name}</name><value>{value}</value></property>\n")
    };
    format!(
        "<?xml version=\"1.0\"?>\n<configuration>{}</configuration>",
        properties.iter().map(property).collect::<String>()
    )
}

#[test]
fn a_request_for_yarns_gpu_type_gets_a_gpu() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let key = "--conf=spark.yarn.executor.resource.yarn.io/gpu.amount=2";
    for more in ["--name=single", "--array=1"] {
        let ended = cluster.allot(&["run", key, more, "printenv", "CUDA_VISIBLE_DEVICES"]).ok();
        assert_eq!((&*ended.stdout, &*ended.stderr), ("0,1\n", ""));
    }
    cluster.allot(&["run", key, "--conf=spark.executor.resource.gpu.amount=1", "true"]).says(125, &["keep one"]);
    cluster.sandbox.run(ALLOT, &["yarn", key]).says(2, &["use spark.executor.resource.gpu.amount"]);
}

#[test]
fn overhead_follows_its_factor_and_off_heap_memory_is_added() {
    let conf = [
        "executor.memory=10g",
        "executor.memoryOverheadFactor=0.4",
        "memory.offHeap.enabled=true",
        "memory.offHeap.size=1g",
        "yarn.am.memoryOverhead=100",
    ];
    let sandbox = Sandbox::new();
    let printed = sandbox
        .spawn(sandbox.command(ALLOT, &["yarn", "--json"]).args(conf.map(|it| format!("--conf=spark.{it}"))))
        .finish()
        .json();
    assert_eq!((&printed["executor"]["memory_mib"], &printed["am"]["memory_mib"]), (&json!(15360), &json!(612)));
}

#[test]
fn a_worker_offers_what_a_node_manager_would() {
    let sandbox = Sandbox::new();
    let check = || {
        sandbox.run(
            WORKER,
            &[
                "--check",
                "--json",
                "--conf",
                "spark.allot.worker.yarnConfDir=.",
                "--conf",
                "spark.allot.worker.detect=false",
            ],
        )
    };
    check().says(2, &["has none of yarn-site.xml"]);
    let site = |gpus| {
        xml(&[
            ("nodemanager.resource-plugins", "yarn.io/gpu, yarn.io/fpga"),
            ("nodemanager.resource-plugins.gpu.allowed-gpu-devices", gpus),
            ("nodemanager.resource-plugins.fpga.allowed-fpga-devices", " 0,<!-- 1, -->2 "),
            ("nodemanager.resource.cpu-vcores", "24"),
            ("nodemanager.resource.memory-mb", "4096"),
            ("nodemanager.resource-type.acme.io/licence", "1"),
        ])
    };
    sandbox.write("yarn-site.xml", site("0:0,3:4"));
    sandbox.write(
        "resource-types.xml",
        xml(&[("resource-types", "acme.io/licence, disk"), ("resource-types.disk.units", "Gi")]),
    );
    let amounts = [
        ("nodemanager.resource-type.acme.io/licence", "5k"),
        ("nodemanager.resource-type.disk", "8"),
        ("nodemanager.resource-type.typo", "1"),
    ];
    sandbox.write("node-resources.xml", xml(&amounts));
    let ended = check();
    ended.says(0, &["node-resources.xml:6: yarn.nodemanager.resource-type.typo is \"1\", which is not offered"]);
    let offer = ended.json();
    assert_eq!(offer["resources"], json!({"gpu": ["0", "3"], "fpga": ["0", "2"]}));
    assert_eq!(
        offer["quantities"],
        json!({"acme.io/licence": {"count": 5, "units": "k"}, "disk": {"count": 8, "units": "Gi"}})
    );
    assert_eq!((&offer["cores"], &offer["memory_mib"]), (&json!(24), &json!(4096)));

    for (text, status, words) in [
        (site("auto"), 0, "leaves the gpu devices to be found, and none was"),
        (site("0,1"), 2, "allowed-gpu-devices is \"0,1\"; write auto, or index:minor pairs"),
        (site("${gpus}"), 2, "variables are not expanded"),
        ("<configuration>".into(), 2, "yarn-site.xml is not XML"),
    ] {
        sandbox.write("yarn-site.xml", text);
        check().says(status, &[words]);
    }
}
