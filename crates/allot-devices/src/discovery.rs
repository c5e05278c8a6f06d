//! Which source speaks for each resource, and how many of what it found are offered.

use std::collections::BTreeMap;

use allot_config::{DiscoverySettings, Located};
use allot_core::{Address, Device, Quantity, Resource, ResourceName};

use crate::{DiscoveryError, Failure, node_manager, nvidia, resources_file, script, script_output};

const ADDRESSES_SHOWN: usize = 16;

/// All that one source found of one resource.
#[derive(Debug, Clone)]
pub struct Found {
    name: ResourceName,
    resource: Resource,
    source: String,
    amount: Option<Located<u64>>,
}

/// The result of discovery.
#[derive(Debug, Default)]
pub struct Discovered {
    /// By name.
    pub resources: BTreeMap<ResourceName, Found>,
    /// What was skipped or looks wrong.
    pub warnings: Vec<String>,
}

impl Discovered {
    /// Adds a resource, in place of any of that name, to be offered as the settings say.
    pub fn insert(&mut self, settings: &DiscoverySettings, name: ResourceName, resource: Resource, source: String) {
        let amount = settings.resources.get(&name).and_then(|resource| resource.amount.clone());
        self.resources.insert(name.clone(), Found { name, resource, source, amount });
    }

    /// Where only an amount is offered, makes these devices the first to be chosen.
    pub fn prefer(&mut self, is_preferred: impl Fn(&ResourceName, &Address) -> bool) {
        for (name, found) in self.resources.iter_mut().filter(|(_, found)| found.amount.is_some()) {
            if let Resource::Devices(devices) = &mut found.resource {
                devices.sort_by_cached_key(|device| !is_preferred(name, &device.address));
            }
        }
    }

    /// Runs one source, and puts the setting that named it in front of its warnings and its error.
    fn consult<T>(
        &mut self,
        place: &str,
        source: impl FnOnce(&mut Vec<String>) -> Result<T, DiscoveryError>,
    ) -> Result<T, DiscoveryError> {
        let mut warnings = Vec::new();
        let found = source(&mut warnings).map_err(|error| error.at(place))?;
        self.warnings.extend(warnings.iter().map(|warning| format!("{place}: {warning}")));
        Ok(found)
    }
}

/// Adds what the settings lead to, for the names that `found` does not have yet. Blocks while scripts run.
pub fn discover(settings: &DiscoverySettings, mut found: Discovered) -> Result<Discovered, DiscoveryError> {
    let is_off =
        |name: &str| settings.resources.get(name).and_then(|it| it.amount.as_ref()).is_some_and(|it| it.value == 0);
    if let Some(file) = &settings.file {
        for (name, resource) in found.consult(&file.place, |warnings| resources_file::read(&file.value, warnings))? {
            if !found.resources.contains_key(&name) {
                found.insert(settings, name, resource, file.value.display().to_string());
            }
        }
    }
    for (name, script) in settings.resources.iter().filter_map(|(name, it)| Some((name, it.script.as_ref()?))) {
        if let Some(winner) = found.resources.get(name) {
            found.warnings.push(format!("{}, which is not run: {name} comes from {}", script.place, winner.source));
        } else if !is_off(name.as_str()) {
            let resource = found.consult(&script.place, |warnings| {
                script_output::parse(name, &script::run(&script.value, settings.script_timeout)?, warnings)
            })?;
            found.insert(settings, name.clone(), resource, script.value.display().to_string());
        }
    }
    let wants_cards = settings.detect && !found.resources.contains_key("gpu") && !is_off("gpu");
    let cards = if wants_cards { nvidia::detect(&mut found.warnings) } else { Vec::new() };
    for (name, resource, source) in settings.node_manager.iter().flat_map(|it| node_manager::resources(it, &cards)) {
        match resource {
            _ if found.resources.contains_key(&name) || is_off(name.as_str()) => {}
            Ok(resource) => found.insert(settings, name, resource, source),
            Err(warning) => found.warnings.push(warning),
        }
    }
    found.warnings.extend(settings.node_manager.iter().flat_map(|it| it.warnings.clone()));
    if !cards.is_empty() && !found.resources.contains_key("gpu") {
        found.insert(settings, "gpu".parse().expect("a valid name"), Resource::Devices(cards), "NVML".into());
    }

    found.resources.retain(|name, _| !is_off(name.as_str()));
    for (name, amount) in settings.resources.iter().filter_map(|(name, it)| Some((name, it.amount.as_ref()?))) {
        if amount.value > 0 && !found.resources.contains_key(name) {
            let mut message = format!(
                "{}, but no {name} was found; set spark.worker.resource.{name}.discoveryScript, \
                 or list it in spark.worker.resourcesFile",
                amount.place
            );
            found.warnings.iter().for_each(|warning| message += &format!("\n  {warning}"));
            return Err(DiscoveryError::new(Failure::NoAddressSource, message));
        }
    }
    Ok(found)
}

impl Found {
    /// What to offer: the configured amount or else everything, out of the devices that can be claimed.
    ///
    /// `claim` is asked device by device until there are enough, and fails with who holds the device.
    pub fn select(
        &self,
        mut claim: impl FnMut(&Device) -> Result<(), String>,
        warnings: &mut Vec<String>,
    ) -> Result<Resource, DiscoveryError> {
        let too_few = |amount: &Located<u64>, what: String, advice: &str| {
            let message = format!("{}, but {} found {what}; lower the amount or {advice}", amount.place, self.source);
            Err(DiscoveryError::new(Failure::TooFewAddresses, message))
        };
        let devices = match (&self.resource, &self.amount) {
            (Resource::Devices(devices), _) => devices,
            (Resource::Quantity(all), Some(amount)) if amount.value > all.count => {
                return too_few(amount, format!("a count of {}", all.count), "fix the count");
            }
            (Resource::Quantity(all), amount) => {
                let count = amount.as_ref().map_or(all.count, |amount| amount.value);
                return Ok(Resource::Quantity(Quantity { count, units: all.units.clone() }));
            }
        };
        let (mut offered, mut held) = (Vec::new(), BTreeMap::<String, Vec<&Device>>::new());
        for device in devices {
            if self.amount.as_ref().is_some_and(|amount| offered.len() as u64 == amount.value) {
                break;
            }
            match claim(device) {
                Ok(()) => offered.push(device.clone()),
                Err(holder) => held.entry(holder).or_default().push(device),
            }
        }
        let held = held.into_iter().map(|(holder, devices)| format!("{} {}: {holder}", self.name, listed(&devices)));
        match &self.amount {
            Some(amount) if (offered.len() as u64) < amount.value => {
                let (all, held) = (devices.iter().collect::<Vec<_>>(), held.collect::<Vec<_>>().join("; "));
                let what =
                    format!("{} address{} ({})", all.len(), if all.len() == 1 { "" } else { "es" }, listed(&all));
                if held.is_empty() {
                    too_few(amount, what, "fix the source")
                } else {
                    too_few(amount, format!("{what}, and not all are free ({held})"), "stop the other worker")
                }
            }
            _ => {
                warnings.extend(held.map(|held| format!("not offering {held}")));
                Ok(Resource::Devices(offered))
            }
        }
    }
}

fn listed(devices: &[&Device]) -> String {
    let addresses: Vec<_> = devices.iter().take(ADDRESSES_SHOWN).map(|device| device.address.as_str()).collect();
    addresses.join(", ") + if devices.len() > ADDRESSES_SHOWN { ", ..." } else { "" }
}
