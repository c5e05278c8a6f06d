//! Reads what a discovery script printed: one JSON object, perhaps with chatter around it.

use allot_core::{Resource, ResourceName, quoted};
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use crate::listing::Listing;
use crate::{DiscoveryError, Failure, is_gpu, is_gpu_uuid};

/// The offset of the first line that opens a JSON object.
fn object_start(text: &str) -> Option<usize> {
    let mut offset = 0;
    text.split_inclusive('\n').find_map(|line| {
        offset += line.len();
        line.trim_start().starts_with('{').then(|| offset - line.trim_start().len())
    })
}

/// Scripts often wrap whatever a tool prints, such as `No devices were found`, `[N/A]` or `ERROR`. No address has a
/// space, and a GPU's is a number, a UUID, a bus id or a device file.
fn could_be_address(name: &ResourceName, text: &str) -> bool {
    // A bus id has colons, and so has `Error:255`.
    let is_status = text.starts_with('-')
        || (text.contains([':', '=']) && !text.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c)));
    let names_a_card =
        is_gpu_uuid(text) || text.starts_with('/') || (text.contains(|c: char| c.is_ascii_digit()) && !is_status);
    let has_marks_of_prose =
        text.contains(|c: char| c.is_whitespace() || "[]()!".contains(c)) || text.ends_with([':', '.']);
    !has_marks_of_prose && (names_a_card || !is_gpu(name))
}

pub(crate) fn parse(
    name: &ResourceName,
    output: &[u8],
    warnings: &mut Vec<String>,
) -> Result<Resource, DiscoveryError> {
    let bad = |problem: String| DiscoveryError::new(Failure::BadOutput, problem);
    let form = format!("it must print one object, like {{\"name\": \"{name}\", \"addresses\": [\"0\", \"1\"]}}");
    let text = allot_config::decode_text(output)
        .map_err(|line| bad(format!("line {line} of the script's output is not UTF-8 text; {form}")))?;
    let is_list = serde_json::from_str::<Vec<IgnoredAny>>(&text).is_ok();
    let Some(start) = object_start(&text).filter(|_| !is_list) else {
        let printed = if text.trim().is_empty() { "nothing".into() } else { quoted(text.trim()) };
        return Err(bad(format!("the script printed {printed}; {form}")));
    };

    let (before, rest) = text.split_at(start);
    let mut objects = Deserializer::from_str(rest).into_iter::<Listing>();
    let listing = (objects.next().expect("there is at least a brace")).map_err(|error| {
        bad(format!("the script printed {}, which is not valid: {error}; {form}", quoted(rest.trim())))
    })?;
    let after = &rest[objects.byte_offset()..];
    if object_start(after.trim_start_matches(',')).is_some() {
        return Err(bad(format!("the script printed a second JSON object, {}; {form}", quoted(after.trim()))));
    }
    for (side, noise) in [("before", before), ("after", after)] {
        if !noise.trim().is_empty() {
            warnings.push(format!(
                "output {side} the JSON object was skipped: {}; send it to stderr",
                quoted(noise.trim())
            ));
        }
    }

    match listing.name.as_ref().and_then(|name| name.as_str()) {
        None => Err(bad(format!("the script's output has no \"name\"; {form}"))),
        Some(printed) if printed != name.as_str() => Err(DiscoveryError::new(
            Failure::WrongName,
            format!("the script describes {printed:?}, not \"{name}\"; make its \"name\" and the key agree"),
        )),
        Some(_) => {
            let resource =
                listing.into_resource(name, warnings).map_err(|it| bad(format!("in the script's output, {it}")))?;
            match resource.devices().iter().find(|device| !could_be_address(name, device.address.as_str())) {
                Some(device) => Err(bad(format!(
                    "the script lists {}, which reads like a message and not like an address; make it fail when its \
                     tool does",
                    quoted(device.address.as_str())
                ))),
                None => Ok(resource),
            }
        }
    }
}
