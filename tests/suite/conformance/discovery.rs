//! What a real script's output is read as.

use serde_json::{Value, json};

use super::worker_resources::{install_script, offered};
use super::{Answer, family};
use crate::sandbox::Sandbox;

fn answer(input: &Value) -> Answer {
    let (sandbox, name) = (Sandbox::new(), input["resource"].as_str().unwrap());
    match input["script"].as_str() {
        None => install_script(&sandbox, "script", input),
        Some("not_executable") => drop(sandbox.write("script", "#!/bin/sh\n")),
        Some(_) => {}
    }
    let found = offered(&sandbox, &json!({format!("spark.worker.resource.{name}.discoveryScript"): "{dir}/script"}));
    found.map_or_else(
        |refusal| refusal,
        |Answer { value, said }| Answer { value: json!({"addresses": value[name]}), said },
    )
}

/// The object that the script printed, whatever came before it.
fn printed(input: &Value) -> Value {
    let stdout = input["stdout"].as_str().unwrap();
    stdout[stdout.find('{').unwrap()..].parse().unwrap()
}

family! { "discovery", answer;
    a_count_numbers_the_addresses: "use the count: for gpu and fpga, number the addresses from 0" => |input, _, ours| {
        ours.value["addresses"] == (0..printed(input)["count"].as_u64().unwrap()).map(|n| n.to_string()).collect::<Value>()
    };
    missing_addresses_are_named: "say that the addresses field is missing"
        => |_, _, ours| ours.refuses("\"addresses\" field is missing");
    a_null_address_is_refused: "reject a null address" => |_, _, ours| ours.refuses("the address \"null\"");
    a_fractional_address_is_refused: "reject an address that is a number but not a whole one"
        => |_, _, ours| ours.refuses("nor a whole number");
    a_repeated_address_is_refused: "reject an address that is listed twice" => |_, _, ours| ours.refuses("listed twice");
    a_blank_address_is_refused: "reject a blank address: it is what a failed device query leaves behind"
        => |_, _, ours| ours.refuses("is blank");
    commas_and_outer_spaces_are_refused: "reject an address with a comma or outer spaces"
        => |_, _, ours| ours.refuses("has a comma") || ours.refuses("begins or ends with a space");
    a_banner_is_skipped_with_a_warning: "skip lines before the one JSON object, with a warning"
        => |input, _, ours| ours.remarks(&json!({"addresses": printed(input)["addresses"]}), "output before the JSON object");
    trailing_output_gets_a_warning: "warn about output after the JSON object"
        => |_, spark, ours| ours.remarks(spark, "output after the JSON object");
    a_second_object_is_refused: "reject a second JSON object instead of dropping its addresses"
        => |_, _, ours| ours.refuses("second JSON object");
    a_byte_order_mark_is_skipped: "skip a leading byte order mark"
        => |input, _, ours| ours.value["addresses"] == printed(input)["addresses"] && ours.said.is_empty();
}
