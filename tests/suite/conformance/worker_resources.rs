//! Which addresses a worker offers, given its settings, scripts and files.

use allot_config::{ConfigError, Problem, Role, Settings, Sources};
use allot_devices::Failure;
use allot_worker::{WorkerError, survey};
use serde_json::{Value, json};

use super::{Answer, family};
use crate::sandbox::Sandbox;

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Writes a script that prints and exits as described, and leaves a trace.
pub(super) fn install_script(sandbox: &Sandbox, name: &str, script: &Value) {
    for output in ["stdout", "stderr"] {
        sandbox.write(&format!("{name}.{output}"), script[output].as_str().unwrap_or_default());
    }
    let body = "touch \"$0.ran\"; cat \"$0.stdout\"; cat \"$0.stderr\" >&2";
    sandbox.executable(name, &format!("#!/bin/sh\n{body}; exit {}\n", script["exit"]));
}

fn refusal(error: WorkerError) -> Answer {
    let WorkerError::Discovery(error) = error else { panic!("{error}") };
    let kind = match error.failure {
        Failure::ScriptMissing => "script_missing",
        Failure::ScriptNotExecutable => "script_not_executable",
        Failure::ScriptFailed => "script_failed",
        Failure::BadOutput => "bad_output",
        Failure::WrongName => "wrong_name",
        Failure::FileMissing => "file_missing",
        Failure::BadFile => "bad_file",
        Failure::NoAddressSource => "no_address_source",
        Failure::TooFewAddresses => "too_few_addresses",
        other => panic!("{other:?}"),
    };
    Answer::error(kind, error)
}

fn bad_setting(error: ConfigError) -> Answer {
    Answer::error(if error.problem == Problem::BadKey { "key_without_suffix" } else { "bad_amount" }, error)
}

/// The addresses by resource, as a worker on a machine without devices would offer them.
pub(super) fn offered(sandbox: &Sandbox, conf: &Value) -> Result<Answer, Answer> {
    let pairs =
        entries(conf).map(|(key, value)| (key.clone(), value.as_str().unwrap().replace("{dir}", &sandbox.path(""))));
    let like_sparks = ["spark.allot.worker.detect=false".into(), "spark.allot.worker.enforce=none".into()];
    let sources = Sources::new(&[Role::Worker]).embedded("case", pairs).conf(&like_sparks);
    let found = survey(&Settings::load(&sources).and_then(|it| it.worker()).map_err(bad_setting)?).map_err(refusal)?;
    let value = (found.inventory.resources.iter())
        .map(|(name, it)| (name.to_string(), it.devices().iter().map(|it| it.address.as_str()).collect::<Value>()));
    Ok(Answer { value: value.collect(), said: found.warnings.join("\n") })
}

fn answer(input: &Value) -> Answer {
    let sandbox = Sandbox::new();
    entries(&input["files"]).for_each(|(name, text)| drop(sandbox.write(name, text.as_str().unwrap())));
    entries(&input["scripts"]).for_each(|(name, script)| install_script(&sandbox, name, script));
    match offered(&sandbox, &input["conf"]) {
        Ok(Answer { value, said }) => {
            let names = entries(&input["scripts"]).map(|(name, _)| name);
            let ran: Vec<_> = names.filter(|name| sandbox.root.join(format!("{name}.ran")).exists()).collect();
            Answer { value: json!({"resources": value, "scripts_run": ran}), said }
        }
        Err(refusal) => refusal,
    }
}

fn amount(input: &Value, name: &str) -> Option<usize> {
    input["conf"][format!("spark.worker.resource.{name}.amount")].as_str()?.parse().ok()
}

/// Whether we offer the first `amount` of what Spark offers, and nothing of a resource whose amount is 0.
fn is_capped(input: &Value, spark: &Value, ours: &Answer) -> bool {
    let capped = entries(&spark["resources"]).filter(|(name, _)| amount(input, name) != Some(0)).map(|(name, all)| {
        (
            name.clone(),
            all.as_array().unwrap().iter().take(amount(input, name).unwrap_or(usize::MAX)).cloned().collect::<Value>(),
        )
    });
    ours.value["resources"] == capped.collect::<Value>()
}

/// Whether we offer every entry of the case's file, however it is wrapped.
fn offers_the_file(input: &Value, ours: &Answer) -> bool {
    let mut pending: Vec<Value> =
        entries(&input["files"]).map(|(_, text)| text.as_str().unwrap().parse().unwrap()).collect();
    let mut expected = json!({});
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(inner) => pending.extend(inner),
            entry => expected[entry["id"]["resourceName"].as_str().unwrap()] = entry["addresses"].clone(),
        }
    }
    is_capped(input, &json!({"resources": expected}), ours)
}

family! { "worker_resources", answer;
    the_amount_is_a_cap: "offer only the configured amount" => is_capped;
    an_amount_of_zero_offers_none: "offer none" => is_capped;
    the_amount_is_optional: "the amount is optional, and .count is an older spelling of it" => |input, _, ours| {
        let mut with_count = input.clone();
        for (name, _) in entries(&ours.value["resources"]) {
            with_count["conf"][format!("spark.worker.resource.{name}.count")] = json!("0");
        }
        entries(&ours.value["resources"]).count() > 0 && answer(&with_count).value["resources"] == json!({})
    };
    a_negative_amount_is_refused: "reject a negative amount" => |_, _, ours| ours.refuses("not negative");
    another_components_entry_gets_a_warning: "warn about entries meant for another component"
        => |_, spark, ours| ours.remarks(spark, "not \"spark.worker\"");
    doubled_brackets_are_read: "read the inner list" => |input, _, ours| offers_the_file(input, ours);
    a_lone_entry_is_read: "read it as a list of one" => |input, _, ours| offers_the_file(input, ours);
    missing_addresses_are_named: "say that the addresses field is missing"
        => |_, _, ours| ours.refuses("\"addresses\" field is missing");
    a_resource_listed_twice_is_refused: "reject a resource that the file lists twice"
        => |_, _, ours| ours.refuses("listed a second time");
    a_repeated_address_is_refused: "reject an address that is listed twice" => |_, _, ours| ours.refuses("listed twice");
    a_name_may_have_dots: "allow dots in a name, or say that they are not allowed"
        => |_, _, ours| entries(&ours.value["resources"]).any(|(name, addresses)| name.contains('.') && *addresses != json!([]));
}
