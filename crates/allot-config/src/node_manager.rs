//! What a YARN NodeManager offers, from its configuration folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allot_core::{Address, Mib, Quantity, ResourceName, YarnAmount, quoted};

use crate::yarn::{DEVICE_TYPES, known_name};
use crate::{ConfigError, Located, Problem, keys, read_text, values};

/// Later files win.
const FILES: [&str; 3] = ["yarn-site.xml", "resource-types.xml", "node-resources.xml"];
const TYPES: &str = "yarn.resource-types";
const AMOUNT: &str = "yarn.nodemanager.resource-type.";
const PLUGINS: &str = "yarn.nodemanager.resource-plugins";

/// The resources in a NodeManager's configuration.
#[derive(Debug, Clone, Default)]
pub struct NodeManager {
    /// The folder.
    pub folder: PathBuf,
    /// `gpu` and `fpga`, if their plug-ins are on: the addresses that are allowed, or `None` for all that are found.
    pub devices: BTreeMap<ResourceName, Option<Vec<Address>>>,
    /// The other types.
    pub quantities: BTreeMap<ResourceName, Quantity>,
    /// What was skipped.
    pub warnings: Vec<String>,
    pub(crate) cores: Option<u32>,
    pub(crate) memory: Option<Mib>,
}

struct Properties(BTreeMap<String, Located<String>>);

fn mistake(message: String) -> ConfigError {
    ConfigError::new(Problem::BadValue(keys::YARN_CONF_DIR.spec.name), message)
}

impl Located<String> {
    fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        let advice = |advice| {
            if self.value.contains("${") { "variables are not expanded, so write the value".into() } else { advice }
        };
        parse(&self.value).map_err(|problem| mistake(format!("{}; {}", self.place, advice(problem))))
    }
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Properties {
    fn add_file(&mut self, path: &Path, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
        let text = read_text(path)?;
        let document = roxmltree::Document::parse(&text).map_err(|error| {
            mistake(format!("{} is not XML that can be read: {error}; fix it there", path.display()))
        })?;
        if document.descendants().any(|node| node.has_tag_name("include")) {
            warnings.push(format!(
                "{} includes other files, which are not read; copy in what they say of resources",
                path.display()
            ));
        }
        for property in document.descendants().filter(|node| node.has_tag_name("property")) {
            let field = |tag| {
                let parts = property.children().find(|node| node.has_tag_name(tag)).map(|node| node.children());
                let text: Option<String> =
                    parts.map(|it| it.filter(|it| it.is_text()).filter_map(|it| it.text()).collect());
                Some(text.as_deref().or(property.attribute(tag))?.trim().to_owned()).filter(|text| !text.is_empty())
            };
            if let Some((name, value)) = field("name").zip(field("value")) {
                // Only what concerns resources: a position costs a pass over the text.
                if name.contains(".resource") {
                    let line = document.text_pos_at(property.range().start).row;
                    let place = format!("{}:{line}: {} is {}", path.display(), name.escape_debug(), quoted(&value));
                    self.0.insert(name, Located { value, place });
                }
            }
        }
        Ok(())
    }

    fn list(&self, name: &str) -> Vec<&str> {
        self.0.get(name).into_iter().flat_map(|property| list(&property.value)).collect()
    }

    /// -1 leaves it to the machine.
    fn number(&self, name: &str, parse: fn(&str) -> Result<u32, String>) -> Result<Option<u32>, ConfigError> {
        self.0.get(name).filter(|it| it.value != "-1").map(|property| property.read(parse)).transpose()
    }

    /// A GPU is listed as `index:minor` and goes by its index; an FPGA is listed by its minor number.
    fn allowed(&self, device: &str) -> Result<Option<Vec<Address>>, ConfigError> {
        let address = |item: &str| match (device, item.split_once(':')) {
            ("gpu", Some((index, minor))) => minor.trim().parse::<u32>().and(index.trim().parse::<u32>()).ok(),
            ("fpga", None) => item.parse().ok(),
            _ => None,
        };
        let parse = |text: &str| {
            let form = if device == "gpu" { "index:minor pairs such as 0:0,1:1" } else { "minor numbers such as 0,1" };
            let addresses: Option<Vec<_>> = list(text).map(|item| address(item).map(Address::from)).collect();
            let is_distinct =
                |all: &Vec<Address>| all.iter().collect::<std::collections::BTreeSet<_>>().len() == all.len();
            addresses.filter(is_distinct).ok_or_else(|| format!("write auto, or {form}, each device once"))
        };
        let property = self.0.get(&format!("{PLUGINS}.{device}.allowed-{device}-devices"));
        property.filter(|it| !it.value.eq_ignore_ascii_case("auto")).map(|it| it.read(parse)).transpose()
    }
}

impl NodeManager {
    pub(crate) fn read(Located { value: folder, place }: Located<PathBuf>) -> Result<Self, ConfigError> {
        let (mut properties, mut ours) = (Properties(BTreeMap::new()), Self::default());
        let files: Vec<_> =
            FILES.iter().map(|name| folder.join(name)).filter(|it| it.try_exists().unwrap_or(true)).collect();
        if files.is_empty() {
            return Err(mistake(format!("{place}, which has none of {}; name Hadoop's conf folder", FILES.join(", "))));
        }
        files.iter().try_for_each(|path| properties.add_file(path, &mut ours.warnings))?;
        let (plugins, types) = (properties.list(PLUGINS), properties.list(TYPES));
        if let Some(own) = types.iter().find(|name| ["memory", "memory-mb", "vcores"].contains(name)) {
            return Err(mistake(format!("{}; {own} is built in, so take it out", properties.0[TYPES].place)));
        }
        for (device, _) in DEVICE_TYPES.iter().filter(|(_, plugin)| plugins.contains(plugin)) {
            ours.devices.insert(known_name(device), properties.allowed(device)?);
        }
        for (name, property) in properties.0.iter().filter_map(|(key, it)| Some((key.strip_prefix(AMOUNT)?, it))) {
            let skipped = match DEVICE_TYPES.iter().find(|(device, yarn_type)| [*device, *yarn_type].contains(&name)) {
                Some((_, plugin)) => format!("devices come from the {plugin} plug-in in {PLUGINS}"),
                None if !types.contains(&name) => format!("{TYPES} does not list it"),
                None => {
                    let YarnAmount { amount, unit } =
                        property.read(|text| YarnAmount::from_yarn(text).map_err(|it| it.to_string()))?;
                    let declared = properties.0.get(&format!("{TYPES}.{name}.units")).filter(|_| unit.is_empty());
                    let units = declared.map_or(unit, |units| &units.value).into();
                    let name = property.read(|_| name.parse().map_err(|error| format!("{error}; rename it")))?;
                    ours.quantities.insert(name, Quantity { count: amount, units });
                    continue;
                }
            };
            ours.warnings.push(format!("{}, which is not offered: {skipped}", property.place));
        }
        ours.cores = properties.number("yarn.nodemanager.resource.cpu-vcores", values::cores)?;
        ours.memory = properties.number("yarn.nodemanager.resource.memory-mb", values::positive)?.map(Mib);
        Ok(Self { folder, ..ours })
    }
}
