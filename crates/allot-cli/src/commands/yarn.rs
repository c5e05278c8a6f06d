//! `allot yarn`: the containers that Spark would ask YARN for.

use std::collections::BTreeMap;

use allot_client::BadInput;
use allot_config::Role;
use allot_core::{YarnAmount, YarnContainer};
use clap::Args;
use serde::Serialize;

use super::global_options::GlobalOptions;
use crate::output::{Format, console, tables};
use crate::settings;

#[derive(Debug, Args)]
pub(super) struct YarnArgs {
    /// The types that YARN knows besides memory and vcores; any other is refused [default: all]
    #[arg(long, value_name = "A,B")]
    resource_types: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct RequestsJson {
    am: ContainerJson,
    executor: ContainerJson,
}

#[derive(Serialize)]
struct ContainerJson {
    memory_mib: u64,
    vcores: u32,
    resources: BTreeMap<String, AmountJson>,
}

#[derive(Serialize)]
struct AmountJson {
    amount: u64,
    #[serde(skip_serializing_if = "str::is_empty")]
    unit: &'static str,
}

impl From<&YarnContainer> for ContainerJson {
    fn from(container: &YarnContainer) -> Self {
        let amount = |YarnAmount { amount, unit }| AmountJson { amount, unit };
        let resources = container.resources.iter().map(|(name, it)| (name.clone(), amount(*it))).collect();
        Self { memory_mib: container.memory_mib, vcores: container.vcores, resources }
    }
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

pub(super) fn yarn(args: &YarnArgs, global: &GlobalOptions) -> anyhow::Result<()> {
    let settings = settings::load(&global.sources(&[Role::Yarn]))?;
    let split = |list: &str| list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect();
    let types = args.resource_types.as_deref().map(split);
    let requests = settings.yarn()?.requests(types.as_ref()).map_err(|error| BadInput(error.to_string()))?;
    console::warn_all(&requests.warnings);
    let json = || RequestsJson { am: (&requests.am).into(), executor: (&requests.executor).into() };
    let rows = [row("application master", &requests.am), row("executor", &requests.executor)];
    Ok(args.format.print(json, || tables::table(&["CONTAINER", "MEMORY", "VCORES", "RESOURCES"], rows))?)
}
