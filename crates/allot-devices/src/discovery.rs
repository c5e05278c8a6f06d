//! Which source speaks for each resource.

use std::collections::BTreeMap;

use allot_config::DiscoverySettings;
use allot_core::{Attribute, Device, Resource, ResourceName, attribute};

use crate::detected::Verdict;
use crate::{Detected, DiscoveryError, Failure, Found, node_manager, resources_file, script, script_output};

/// The result of discovery.
#[derive(Debug, Clone, Default)]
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
        self.resources.insert(name.clone(), Found { name, resource, source, amount, is_lenient: false });
    }

    /// Where only an amount is offered, makes these devices the first to be chosen.
    pub fn prefer(&mut self, is_preferred: impl Fn(&ResourceName, &Device) -> bool) {
        for (name, found) in self.resources.iter_mut().filter(|(_, found)| found.amount.is_some()) {
            if let Resource::Devices(devices) = &mut found.resource {
                devices.sort_by_cached_key(|device| !is_preferred(name, device));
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

fn is_off(settings: &DiscoverySettings, name: &ResourceName) -> bool {
    settings.resources.get(name).and_then(|it| it.amount.as_ref()).is_some_and(|it| it.value == 0)
}

/// What the resources file and the scripts said when they were last asked.
#[derive(Debug)]
pub struct Listed {
    settings: DiscoverySettings,
    given: Discovered,
    latest: Discovered,
}

impl Listed {
    /// Asks about the names that `given` does not have. Blocks while scripts run.
    pub fn read(settings: &DiscoverySettings, given: Discovered) -> Result<Self, DiscoveryError> {
        let mut listed = Self { settings: settings.clone(), given, latest: Discovered::default() };
        listed.latest = listed.ask(|error, _, _| Err(error))?;
        Ok(listed)
    }

    /// Asks again. What a source that now fails said before still holds.
    pub fn read_again(&mut self) {
        let keep = |error, source: &str, found: &mut Discovered| {
            // A warning is one line, and the error has one for each line of a script's stderr.
            found.warnings.push(format!("{error}; what it said before still holds").replace("\n  ", "; "));
            found.resources.extend(self.latest.resources.clone().into_iter().filter(|(_, it)| it.source == source));
            Ok(())
        };
        if let Ok(latest) = self.ask(keep) {
            self.latest = latest;
        }
    }

    fn ask(
        &self,
        on_failure: impl Fn(DiscoveryError, &str, &mut Discovered) -> Result<(), DiscoveryError>,
    ) -> Result<Discovered, DiscoveryError> {
        let (settings, mut found) = (&self.settings, self.given.clone());
        if let Some(file) = &settings.file {
            let source = file.value.display().to_string();
            let listed = found.consult(&file.place, |warnings| resources_file::read(&file.value, warnings));
            for (name, resource) in
                listed.or_else(|error| on_failure(error, &source, &mut found).map(|()| [].into()))?
            {
                if !found.resources.contains_key(&name) {
                    found.insert(settings, name, resource, source.clone());
                }
            }
        }
        for (name, script) in settings.resources.iter().filter_map(|(name, it)| Some((name, it.script.as_ref()?))) {
            let source = script.value.display().to_string();
            if let Some(winner) = found.resources.get(name) {
                found.warnings.push(format!("{}, which is not run: {name} comes from {}", script.place, winner.source));
            } else if !is_off(settings, name) {
                let printed = found.consult(&script.place, |warnings| {
                    script_output::parse(name, &script::run(&script.value, settings.script_timeout)?, warnings)
                });
                match printed {
                    Ok(resource) => found.insert(settings, name.clone(), resource, source),
                    Err(error) => on_failure(error, &source, &mut found)?,
                }
            }
        }
        Ok(found)
    }

    /// All of that, described by the drivers, and what only they and a NodeManager know of. With `is_lenient`, less
    /// than a configured amount is no error.
    pub fn with(&self, detected: &Detected, is_lenient: bool) -> Result<Discovered, DiscoveryError> {
        let (settings, mut found) = (&self.settings, self.latest.clone());
        for (name, it) in &mut found.resources {
            let Resource::Devices(devices) = &mut it.resource else { continue };
            devices.retain_mut(|device| {
                let why = match detected.describe(name, device) {
                    Verdict::Offered => return true,
                    Verdict::Unusable => "it cannot be read, is in MIG mode, or is hidden by a visibility variable",
                    Verdict::Absent => {
                        it.is_lenient = true;
                        "its driver has no such device"
                    }
                };
                found.warnings.push(format!("{name} {} from {} is not offered: {why}", device.address, it.source));
                false
            });
        }
        let is_wanted = |found: &Discovered, name: &_| !found.resources.contains_key(name) && !is_off(settings, name);
        let wanted: Vec<_> = detected.offerings.iter().filter(|it| is_wanted(&found, &it.name)).collect();
        found.warnings.extend(wanted.iter().flat_map(|it| it.warnings.iter().cloned().chain(it.left_out())));
        for (name, resource, source) in
            settings.node_manager.iter().flat_map(|it| node_manager::resources(it, detected))
        {
            match resource {
                _ if !is_wanted(&found, &name) => {}
                Ok(resource) => found.insert(settings, name, resource, source),
                Err(warning) => found.warnings.push(warning),
            }
        }
        found.warnings.extend(settings.node_manager.iter().flat_map(|it| it.warnings.clone()));
        for it in wanted {
            let devices = it.by_default();
            if !devices.is_empty() && is_wanted(&found, &it.name) {
                found.insert(settings, it.name.clone(), Resource::Devices(devices), it.source.into());
            }
        }

        found.resources.retain(|name, _| !is_off(settings, name));
        for (name, it) in &mut found.resources {
            it.is_lenient |= is_lenient;
            if let (Some(is_indivisible), Resource::Devices(devices)) =
                (settings.indivisible.get(name), &mut it.resource)
            {
                for device in devices {
                    device.attributes.insert(attribute::INDIVISIBLE.into(), Attribute::Flag(*is_indivisible));
                }
            }
        }
        for (name, amount) in settings.resources.iter().filter_map(|(name, it)| Some((name, it.amount.as_ref()?))) {
            if amount.value > 0 && !found.resources.contains_key(name) && !is_lenient {
                let mut message = format!(
                    "{}, but no {name} was found; set spark.worker.resource.{name}.discoveryScript, \
                     or list it in spark.worker.resourcesFile",
                    amount.place
                );
                for warning in &found.warnings {
                    message += &format!("\n  {warning}");
                }
                return Err(DiscoveryError::new(Failure::NoAddressSource, message));
            }
        }
        Ok(found)
    }
}
