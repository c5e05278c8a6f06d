//! Which addresses each task gets, by the path that a job takes: a worker's devices, an executor's grant, its pool.

use std::collections::BTreeMap;

use allot_core::{Address, Amount, Inventory, Ledger, Request, Resource, TaskPool};
use serde_json::{Value, json};

use super::{Answer, family};

/// Spark takes addresses in text order, and Allot takes 2 before 10. With this at their end they are no numbers.
const AS_TEXT: char = '!';

fn answer(input: &Value) -> Answer {
    let (mut inventory, mut everything) = (Inventory::default(), Request::default());
    for (name, addresses) in input["addresses"].as_object().unwrap() {
        let addresses = addresses.as_array().unwrap().iter();
        let addresses = addresses.map(|it| format!("{}{AS_TEXT}", it.as_str().unwrap()).parse::<Address>().unwrap());
        everything.resources.insert(name.parse().unwrap(), Amount::Whole(addresses.len() as u64));
        inventory.resources.insert(name.parse().unwrap(), Resource::Devices(addresses.map(Into::into).collect()));
    }
    if let Err(error) = inventory.validate() {
        return Answer::error("duplicate_address", error);
    }
    let mut pool = TaskPool::new(&Ledger::new(inventory).allocate(&everything).unwrap());
    let (mut held, mut assigned) = (BTreeMap::new(), json!({}));
    for step in input["steps"].as_array().unwrap() {
        let Some(task) = step["acquire"].as_str() else {
            pool.release(&held.remove(step["release"].as_str().unwrap()).unwrap());
            continue;
        };
        let amounts = (step["amounts"].as_object().unwrap().iter())
            .map(|(name, amount)| (name.parse().unwrap(), amount.as_f64().unwrap().to_string().parse().unwrap()));
        assigned[task] = json!("none");
        if let Some(grant) = pool.acquire(&amounts.collect()) {
            let mut addresses = BTreeMap::<_, Vec<_>>::new();
            grant.devices().for_each(|(name, address, _)| {
                addresses.entry(name.as_str()).or_default().push(address.as_str().trim_end_matches(AS_TEXT))
            });
            assigned[task] = json!(addresses);
            held.insert(task, grant);
        }
    }
    Answer { value: json!({"assigned": assigned}), said: String::new() }
}

family! { "task_assignment", answer;
    shares_that_add_up_to_one_fit: "count shares in exact decimals, so that amounts adding up to 1 fit on one address"
        => |_, _, ours| {
            let assigned = ours.value["assigned"].as_object().unwrap();
            assigned["t1"] == assigned["t2"] && assigned.values().all(|it| it != "none")
        };
    zero_means_not_needed: "treat 0 as 'not needed' and place the task"
        => |_, spark, ours| ours.value["assigned"] == json!({"t1": {}, "t2": spark["assigned"]["t2"]});
    a_repeated_address_is_refused: "reject an address that is listed twice" => |_, _, ours| ours.refuses("listed twice");
}
