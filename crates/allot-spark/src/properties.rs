//! Spark's settings as a map, on their way from one process to another.

use std::collections::BTreeMap;
use std::fmt::Write;

use allot_config::{ConfigError, Role, Settings, Sources, SparkSettings};

use crate::SparkError;

pub(crate) type Properties = BTreeMap<String, String>;

pub(crate) fn read(properties: &Properties, roles: &[Role]) -> Result<Settings, ConfigError> {
    Settings::load(&Sources::new(roles).inherited("Spark's settings", properties.clone()))
}

/// An application's settings, and what they say about its executors.
pub(crate) fn read_application(properties: &Properties) -> Result<(Settings, SparkSettings), SparkError> {
    let all = read(properties, &[Role::Driven])?;
    let executors = all.spark()?;
    Ok((all, executors))
}

pub(crate) fn is_true(properties: &Properties, key: &str) -> bool {
    properties.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// For each `.count` of a resource that has no `.amount`, the setting as Spark wants it.
pub(crate) fn amounts_for_counts(properties: &Properties) -> Properties {
    let prefixes = ["spark.executor.resource.", "spark.driver.resource.", "spark.task.resource."];
    let of_resources = properties.iter().filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
    of_resources
        .filter_map(|(key, value)| Some((format!("{}.amount", key.strip_suffix(".count")?), value.clone())))
        .filter(|(key, _)| !properties.contains_key(key))
        .collect()
}

/// A properties file in plain ASCII, which reads back the same whatever the text.
pub(crate) fn to_file(properties: &Properties) -> String {
    let escaped = |text: &str| {
        text.encode_utf16().fold(String::new(), |mut out, unit| {
            let _ =
                match u8::try_from(unit).ok().filter(|byte| byte.is_ascii_alphanumeric() || b"./-_,+".contains(byte)) {
                    Some(byte) => write!(out, "{}", char::from(byte)),
                    None => write!(out, "\\u{unit:04x}"),
                };
            out
        })
    };
    properties.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_from_the_file() {
        let texts = [("spark.a b=c:d", "x\nspark.master=local # \\ é😀"), ("#spark.e", "!\"$f\"")];
        let properties: Properties = texts.map(|(key, value)| (key.into(), value.into())).into();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, to_file(&properties)).unwrap();
        assert_eq!(Settings::load(&Sources::new(&[]).file(file.path())).unwrap().unredacted(), properties);
    }
}
