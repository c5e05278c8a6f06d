//! `allot yarn`: the containers that Spark would ask YARN for.

use allot_config::Settings;
use allot_core::{YarnAmount, YarnContainer};
use serde_json::{Value, json};

use crate::exit::Usage;
use crate::output::console;
use crate::output::tables;

fn as_json(container: &YarnContainer) -> Value {
    let amount = |YarnAmount { amount, unit }| {
        if unit.is_empty() { json!({"amount": amount}) } else { json!({"amount": amount, "unit": unit}) }
    };
    let resources: Value = container.resources.iter().map(|(name, it)| (name.clone(), amount(*it))).collect();
    json!({"memory_mib": container.memory_mib, "vcores": container.vcores, "resources": resources})
}

fn row(name: &str, container: &YarnContainer) -> Vec<String> {
    let resources = container.resources.iter().map(|(name, it)| format!("{name}={}{}", it.amount, it.unit));
    vec![
        name.into(),
        format!("{} MiB", container.memory_mib),
        container.vcores.to_string(),
        allot_proto::words::joined(resources),
    ]
}

/// `resource_types` is a comma list.
pub(crate) fn yarn(settings: &Settings, resource_types: Option<&str>, json: bool) -> anyhow::Result<()> {
    let types = resource_types
        .map(|list| list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect());
    let requests = settings.yarn()?.requests(types.as_ref()).map_err(|error| Usage(error.to_string()))?;
    console::warn_all(&requests.warnings);
    let rows = [row("application master", &requests.am), row("executor", &requests.executor)];
    Ok(match json {
        true => console::print_json(&json!({"am": as_json(&requests.am), "executor": as_json(&requests.executor)})),
        false => console::print(tables::table(&["CONTAINER", "MEMORY", "VCORES", "RESOURCES"], rows)),
    }?)
}
