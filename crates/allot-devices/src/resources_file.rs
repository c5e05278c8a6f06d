//! `spark.worker.resourcesFile`.

use std::collections::BTreeMap;
use std::path::Path;

use allot_config::{TextError, read_text};
use allot_core::{Resource, ResourceName, quoted};

use crate::listing::Listing;
use crate::{DiscoveryError, Failure};

const COMPONENT: &str = "spark.worker";
const FORM: &str =
    r#"write it like [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0"]}]"#;

/// Besides Spark's flat list, this takes a lone entry, and a list in doubled brackets.
fn entries(text: &str) -> serde_json::Result<Vec<Listing>> {
    let mut opening = text.chars().filter(|c| !c.is_whitespace());
    match (opening.next(), opening.next()) {
        (Some('{'), _) => serde_json::from_str(text).map(|entry| vec![entry]),
        (Some('['), Some('[')) => serde_json::from_str(text).map(|it: Vec<Vec<_>>| it.into_iter().flatten().collect()),
        _ => serde_json::from_str(text),
    }
}

pub(crate) fn read(
    path: &Path,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<ResourceName, Resource>, DiscoveryError> {
    let text = read_text(path).map_err(|error| {
        let is_missing = matches!(&error, TextError::Io(_, error) if error.kind() == std::io::ErrorKind::NotFound);
        DiscoveryError::new(if is_missing { Failure::FileMissing } else { Failure::BadFile }, error.to_string())
    })?;
    let entries = entries(&text).map_err(|error| {
        DiscoveryError::new(Failure::BadFile, format!("the file is not a list of resources: {error}; {FORM}"))
    })?;

    let mut resources = BTreeMap::new();
    for (number, entry) in (1..).zip(entries) {
        let bad = |problem: String| DiscoveryError::new(Failure::BadFile, format!("in entry {number}, {problem}"));
        let id = |field: &str| {
            let text = entry.id.as_ref().and_then(|id| id.get(field)?.as_str());
            text.ok_or_else(|| bad(format!("\"id\" is missing or has no \"{field}\"; {FORM}")))
        };
        let (component, name) = (id("componentName")?, id("resourceName")?);
        if component != COMPONENT {
            let (component, name) = (quoted(component), quoted(name));
            warnings.push(format!("entry {number} ({name}) is skipped: it is for {component}, not \"{COMPONENT}\""));
            continue;
        }
        let name: ResourceName = name.parse().map_err(|error| bad(format!("{error}; use a name such as gpu")))?;
        let resource = entry.into_resource(&name, warnings).map_err(&bad)?;
        if resources.insert(name.clone(), resource).is_some() {
            return Err(bad(format!("{name} is listed a second time; put all its addresses in one entry")));
        }
    }
    Ok(resources)
}
