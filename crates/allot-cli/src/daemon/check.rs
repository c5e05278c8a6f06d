//! `allot-worker --check` and `allot discover`: discovery with no master and no locks.

use allot_config::{Role, Settings};
use allot_core::{Resource, ResourceName};
use allot_devices::listing_json;
use allot_worker::survey;
use serde_json::json;

use crate::args::{self, SettingsArgs};
use crate::exit::Usage;
use crate::output::console;
use crate::output::json;
use crate::output::tables;

pub(crate) fn check(settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let properties = settings.properties()?;
    let found = survey(&settings.worker()?)?;
    console::warn_all(&found.warnings);
    if as_json {
        let mut report = json::inventory(&(&found.inventory).into());
        report["properties"] = json!(properties);
        return Ok(console::print_json(&report)?);
    }
    Ok(console::print(tables::inventory(&found.inventory))?)
}

/// Reads only the settings that it is given, so that it can itself be a worker's discovery script.
pub(crate) fn discover(name: &str, given: &SettingsArgs) -> anyhow::Result<()> {
    let name: ResourceName = name.parse().map_err(|error| Usage(format!("{error}; use a name such as gpu")))?;
    let mut found = survey(&args::load(&given.only_given(&[Role::Worker]))?.worker()?)?;
    console::warn_all(&found.warnings);
    let resource = found.inventory.resources.remove(&name).unwrap_or_else(|| {
        if !["gpu", "amdgpu", "fpga"].contains(&name.as_str()) {
            console::say(format_args!("warning: only GPUs and FPGAs are detected; {name} needs a script or a file"));
        }
        Resource::Devices(Vec::new())
    });
    Ok(console::print(listing_json(&name, &resource))?)
}
