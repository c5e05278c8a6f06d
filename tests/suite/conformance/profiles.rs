//! Resource profiles: default ones through `allot profile` as well, and all through the settings and the builder.

use allot_config::{Problem, Role, Settings, Sources};
use allot_core::{AmountError, Mib, ProfileError, ResourceProfile};
use serde_json::{Value, json};

use super::{Answer, by_value, conf_args, family};
use crate::sandbox::{ALLOT, Sandbox};

fn refusal(error: ProfileError) -> Answer {
    let kind = match error {
        ProfileError::CpusExceedCores(..) => "task_cpus_exceed_cores",
        ProfileError::TaskExceedsExecutor(..) => "task_exceeds_executor",
        ProfileError::ExecutorLacksResource(_) => "executor_lacks_resource",
        ProfileError::NeedsDynamicAllocation => "needs_dynamic_allocation",
        ProfileError::Conflict => "profile_conflict",
        _ => "other",
    };
    Answer::error(kind, error)
}

fn build(given: &Value) -> Result<ResourceProfile, Answer> {
    let (side, mut builder) = (|name| given[name].as_object().into_iter().flatten(), ResourceProfile::builder());
    for (key, value) in side("executor") {
        let count = value.as_u64().unwrap();
        builder = match key.as_str() {
            "cores" => builder.executor_cores(count as u32),
            "memory_mib" => builder.executor_memory(Mib(count as u32)),
            name => builder.executor_resource(name.parse().unwrap(), count),
        };
    }
    for (key, value) in side("task") {
        let text = value.as_f64().unwrap().to_string();
        let bad = |error| Answer::error(if error == AmountError::Mixed { "bad_fraction" } else { "bad_amount" }, error);
        builder = match key.as_str() {
            "cpus" => builder.task_cpus(Some(text.parse().map_err(|error| Answer::error("bad_task_cpus", error))?)),
            name => builder.task_resource(name.parse().unwrap(), text.parse().map_err(bad)?),
        };
    }
    builder.build().map_err(refusal)
}

fn describe(profile: &ResourceProfile) -> Value {
    let (executor, task) = (profile.executor(), profile.task());
    let number = |text: String| text.parse::<Value>().unwrap();
    let executor: Value = (executor.resources.iter().map(|(name, it)| (name.as_str(), json!(it.amount))))
        .chain(executor.cores.map(|cores| ("cores", json!(cores))))
        .chain(executor.memory.map(|memory| ("memory_mib", json!(memory.0))))
        .collect();
    let task: Value = (task.resources.iter().map(|(name, amount)| (name.as_str(), number(amount.to_string()))))
        .chain(task.cpus.map(|cpus| ("cpus", number(cpus.to_string()))))
        .collect();
    json!({"executor": executor, "task": task})
}

fn through_the_library(input: &Value) -> Result<Value, Answer> {
    let conf: Vec<_> = conf_args(input).into_iter().filter(|arg| arg != "--conf").collect();
    let defaults = Settings::load(&Sources::new(&[Role::Profile]).conf(&conf)).unwrap().profile_defaults();
    let defaults = defaults.map_err(|error| match error.problem.clone() {
        Problem::Profile(error) => refusal(error),
        Problem::BadValue("spark.task.cpus") => Answer::error("bad_task_cpus", error),
        _ if error.to_string().contains(&AmountError::Mixed.to_string()) => Answer::error("bad_fraction", error),
        _ => Answer::error("bad_amount", error),
    })?;
    let mut value = json!({});
    let profile = match input["kind"].as_str().unwrap() {
        "default" => defaults.profile,
        "merge" => {
            let all = input["profiles"].as_array().unwrap().iter().map(build).collect::<Result<Vec<_>, _>>()?;
            let merged = defaults.merge(&all).map_err(refusal)?;
            value["merged"] = describe(&merged);
            defaults.complete(&merged).map_err(refusal)?
        }
        _ => defaults.complete(&build(&input["profile"])?).map_err(refusal)?,
    };
    let slots = profile.slots().map_err(refusal)?;
    (value["max_tasks"], value["limiting"]) = (json!(slots.max_tasks), json!(slots.limiting));
    value["cores_known"] = json!(slots.cores_known);
    Ok(by_value(value))
}

fn answer(input: &Value) -> Answer {
    let ours = through_the_library(input).map_or_else(|refusal| refusal, |value| Answer { value, said: String::new() });
    if input["kind"] == "default" {
        let sandbox = Sandbox::new();
        let ended = sandbox.spawn(sandbox.command(ALLOT, &["profile", "--json"]).args(conf_args(input))).finish();
        match ours.value.get("error") {
            Some(_) => ended.says(2, &[&ours.said]),
            None => {
                let printed = ended.json();
                assert!(ours.value.as_object().unwrap().iter().all(|(key, value)| printed[key] == *value), "{printed}");
            }
        }
    }
    ours
}

fn gives(ours: &Answer, max_tasks: &Value, limiting: &str) -> bool {
    ours.value["max_tasks"] == *max_tasks && ours.value["limiting"] == limiting
}

/// The answer when `change` has been made to the input.
fn answer_with(input: &Value, change: impl FnOnce(&mut Value)) -> Value {
    let mut input = input.clone();
    change(&mut input);
    answer(&input).value
}

family! { "profiles", answer;
    a_share_above_half_takes_an_address: "accept any fraction up to 1 (one task per address), as task-only profiles do"
        => |input, _, ours| {
            let in_conf = input["conf"]["spark.executor.resource.gpu.amount"].as_str().map(|it| it.parse().unwrap());
            gives(ours, &in_conf.unwrap_or(input["profile"]["executor"]["gpu"].clone()), "gpu")
        };
    a_negative_amount_is_refused: "reject a negative amount" => |_, _, ours| ours.refuses("amount is \"-");
    division_is_exact: "divide in exact decimal arithmetic, which gives 100000"
        => |_, _, ours| gives(ours, &json!(100_000), "gpu");
    a_profiles_own_cores_count: "count the profile's own cores even when spark.executor.cores is unset"
        => |input, spark, ours| {
            let with_cores = answer_with(input, |it| it["conf"]["spark.executor.cores"] = json!("64"));
            ours.value != *spark && ours.value == with_cores
        };
    task_only_profiles_inherit_under_dynamic_allocation:
        "take the executor's resources from the default profile, as is done without dynamic allocation"
        => |input, _, ours| {
            let without = answer_with(input, |it| it["conf"]["spark.dynamicAllocation.enabled"] = json!("false"));
            ours.value["limiting"] == "gpu" && ours.value == without
        };
    zero_means_not_needed: "treat 0 as 'not needed', as the default profile does" => |input, _, ours| {
        let without = answer_with(input, |it| it["profile"]["task"].as_object_mut().unwrap().retain(|_, it| *it != 0));
        ours.value["limiting"] == "cpus" && ours.value == without
    };
    equal_profiles_do_not_conflict: "profiles with equal contents do not conflict"
        => |input, _, ours| ours.value["merged"] == by_value(input["profiles"][0].clone());
}
