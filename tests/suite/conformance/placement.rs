//! Spark's placement rules, through `allot plan`.

use serde_json::{Value, json};

use super::{Answer, family};
use crate::sandbox::{ALLOT, Sandbox};

fn answer(input: &Value) -> Answer {
    let sandbox = Sandbox::new();
    let ended = sandbox.run(ALLOT, &["plan", "--json", &sandbox.write("plan.json", input.to_string())]);
    let mut value: Value = ended.stdout.parse().unwrap();
    assert_eq!(ended.status, if value.get("error").is_some() { 2 } else { 0 });
    let waiting = value.as_object_mut().unwrap().remove("waiting").unwrap_or_default();
    Answer { value, said: format!("{}{waiting}", ended.stderr) }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

family! { "placement", answer;
    executor_instances_is_honoured: "honour spark.executor.instances, or warn that it has no effect" => |input, _, ours| {
        let limit = |app: &Value| app["conf"]["spark.executor.instances"].as_str().map(|it| it.parse::<usize>().unwrap());
        let placed = |app: &Value| items(&ours.value["executors"]).filter(|it| it["app"] == app["id"]).count();
        items(&input["apps"]).all(|app| limit(app).is_none_or(|limit| placed(app) == limit))
    };
    what_never_fits_is_told_which_need: "tell the submitter which need no worker can meet"
        => |_, spark, ours| ours.remarks(spark, "no known worker could ever hold") && ours.said.contains(": needs ");
    a_cap_below_one_executor_is_refused: "reject a core cap smaller than one executor"
        => |_, _, ours| ours.refuses("of one executor");
    stranded_devices_get_a_warning: "warn that the executor takes every core and leaves the other addresses unusable"
        => |_, spark, ours| ours.remarks(spark, "takes every free core") && ours.said.contains("unusable");
    accelerator_workers_can_be_spared: "offer a policy that keeps apps without accelerators off accelerator workers"
        => |input, spark, ours| {
            let mut sparing = input.clone();
            sparing["master_conf"]["spark.allot.deploy.spareAccelerators"] = json!("true");
            let is_in_the_way = |executor: &Value| {
                let worker = items(&input["workers"]).find(|worker| worker["id"] == executor["worker"]).unwrap();
                executor["resources"] == json!({}) && worker["resources"] != json!({})
            };
            let in_the_way = |plan: &Value| items(&plan["executors"]).filter(|it| is_in_the_way(it)).count();
            ours.value == *spark && in_the_way(&answer(&sparing).value) < in_the_way(spark)
        };
    a_repeated_address_is_refused: "reject an address that is listed twice" => |_, _, ours| ours.refuses("listed twice");
}
