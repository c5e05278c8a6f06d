//! `allot discover`: this machine's devices, found with no master and no locks.

use allot_client::BadInput;
use allot_config::{Demand, Role};
use allot_core::{Resource, ResourceName};
use allot_devices::listing_json;
use allot_worker::survey;
use clap::Args;

use crate::output::console;
use crate::settings::{self, SettingsArgs};

#[derive(Debug, Args)]
pub(super) struct DiscoverArgs {
    /// The resource, such as gpu
    name: String,
}

/// Reads only the settings that it is given, so that it can itself be a worker's discovery script.
pub(super) fn discover(args: &DiscoverArgs, given: &SettingsArgs) -> anyhow::Result<()> {
    let name: ResourceName = args.name.parse().map_err(|error| BadInput(format!("{error}; use a name such as gpu")))?;
    let mut worker = settings::load(&given.only_given(&[Role::Worker]))?.worker()?;
    worker.enforce.devices = Demand::No;
    let mut found = survey(&worker)?;
    console::warn_all(&found.warnings);
    let resource = found.inventory.resources.remove(&name).unwrap_or_else(|| {
        if !["gpu", "amdgpu", "fpga"].contains(&name.as_str()) {
            console::warn(format_args!("only GPUs and FPGAs are detected; {name} needs a script or a file"));
        }
        Resource::Devices(Vec::new())
    });
    Ok(console::print(listing_json(&name, &resource))?)
}
