//! Conditions on a device's attributes or a worker's labels, such as `gpu.model~A100` or `rack!=b`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::ids::ResourceName;
use crate::resources::{Device, Inventory, Mib, attribute};
use crate::text::quoted;

const MAX_BYTES: usize = 1000;
/// The key for a device's address.
const ADDRESS: &str = "address";
/// The key under which `memory_mib` is compared with a size.
const MEMORY: &str = "memory";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    Is,
    IsNot,
    Has,
    Lacks,
    AtLeast,
    AtMost,
    Above,
    Below,
}

/// Each comes before those that it begins with.
const SIGNS: [(&str, Test); 9] = [
    ("!=", Test::IsNot),
    ("!~", Test::Lacks),
    (">=", Test::AtLeast),
    ("<=", Test::AtMost),
    ("==", Test::Is),
    ("=", Test::Is),
    ("~", Test::Has),
    (">", Test::Above),
    ("<", Test::Below),
];

/// One condition: `RESOURCE.ATTRIBUTE` or `LABEL`, a sign, and a value or several with `|` between them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constraint {
    text: String,
    resource: Option<ResourceName>,
    key: String,
    test: Test,
    /// In lower case, and sizes as a number of MiB.
    values: Vec<String>,
}

/// Text that is not a constraint. The message has the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConstraintError(String);

/// `8.6` as [8, 6].
fn numbers(text: &str) -> Option<Vec<i128>> {
    text.split('.').map(|part| part.parse().ok()).collect()
}

/// As decimals, or part by part if they are versions or either has several points, like 535.104.05.
fn compare(ours: &str, theirs: &str, are_versions: bool) -> Option<Ordering> {
    let (mut a, mut b) = (numbers(ours)?, numbers(theirs)?);
    let length = a.len().max(b.len());
    if length == 2 && !are_versions {
        return ours.parse::<f64>().ok()?.partial_cmp(&theirs.parse().ok()?);
    }
    a.resize(length, 0);
    b.resize(length, 0);
    Some(a.cmp(&b))
}

impl Constraint {
    /// The resource whose devices it is about. Without one it is about the worker.
    pub(crate) fn resource(&self) -> Option<&ResourceName> {
        self.resource.as_ref()
    }

    /// What stands before the sign.
    pub(crate) fn subject(&self) -> String {
        self.resource.as_ref().map_or_else(|| self.key.clone(), |name| format!("{name}.{}", self.key))
    }

    /// Whether it tells apart workers that are otherwise alike.
    pub(crate) fn is_particular(&self) -> bool {
        match self.resource {
            Some(_) => self.key == ADDRESS || attribute::PARTICULAR.contains(&self.key.as_str()),
            None => self.key == Inventory::HOST_LABEL,
        }
    }

    /// What is missing differs from every value but `false`, and is neither more nor less than any.
    fn accepts(&self, found: Option<&str>) -> bool {
        let found = found.or((self.values == ["false"]).then_some("false"));
        let Some(found) = found else { return matches!(self.test, Test::IsNot | Test::Lacks) };
        let mut values = self.values.iter();
        let against = |value| compare(found, value, self.key == attribute::DRIVER);
        let order = || against(&self.values[0]);
        match self.test {
            Test::Is | Test::IsNot => {
                values.any(|it| {
                    found.eq_ignore_ascii_case(it) || (found.contains('.') && against(it) == Some(Ordering::Equal))
                }) == (self.test == Test::Is)
            }
            Test::Has | Test::Lacks => {
                let has = |value: &[u8]| found.as_bytes().windows(value.len()).any(|it| it.eq_ignore_ascii_case(value));
                values.any(|it| has(it.as_bytes())) == (self.test == Test::Has)
            }
            Test::AtLeast => order().is_some_and(Ordering::is_ge),
            Test::AtMost => order().is_some_and(Ordering::is_le),
            Test::Above => order().is_some_and(Ordering::is_gt),
            Test::Below => order().is_some_and(Ordering::is_lt),
        }
    }

    fn value_of<'a>(&self, device: &'a Device) -> Option<Cow<'a, str>> {
        match self.key.as_str() {
            ADDRESS => Some(device.address.as_str().into()),
            MEMORY => device.text(attribute::MEMORY_MIB),
            key => device.text(key),
        }
    }

    pub(crate) fn accepts_device(&self, device: &Device) -> bool {
        self.accepts(self.value_of(device).as_deref())
    }

    pub(crate) fn accepts_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.accepts(labels.get(&self.key).map(String::as_str))
    }

    /// The values that it meets on this worker.
    pub(crate) fn values_in(&self, inventory: &Inventory) -> Vec<String> {
        let Some(name) = &self.resource else { return Vec::from_iter(inventory.labels.get(&self.key).cloned()) };
        let value = |device: &Device| match self.key.as_str() {
            MEMORY => device.memory().map(|it| it.to_string()),
            _ => self.value_of(device).map(Into::into),
        };
        inventory.devices_of(name).iter().filter_map(value).collect()
    }

    /// The keys that it could have named on this worker, and for a label any attribute that it may have meant.
    pub(crate) fn keys_in(&self, inventory: &Inventory) -> Vec<String> {
        let has_key = |(_, it): &(_, &Device)| self.value_of(it).is_some();
        let meant = inventory.devices().filter(has_key).map(|(name, _)| format!("{name}.{}", self.key));
        match &self.resource {
            Some(name) => inventory
                .devices_of(name)
                .iter()
                .flat_map(|device| device.attributes.keys().map(ToString::to_string))
                .collect(),
            None => inventory.labels.keys().cloned().chain(meant).collect(),
        }
    }

    /// Reads several with commas between them.
    pub fn list(text: &str) -> Result<Vec<Self>, ConstraintError> {
        text.split(',').map(str::parse).collect()
    }
}

impl FromStr for Constraint {
    type Err = ConstraintError;

    fn from_str(text: &str) -> Result<Self, ConstraintError> {
        const FORM: &str = "write it in quotes, with | between values, as in 'gpu.memory>=40g' or 'host=node3|node4'";
        const MARKS: [char; 5] = ['!', '=', '~', '<', '>'];
        let bad = |problem: &str| ConstraintError(format!("the constraint {} {problem}", quoted(text)));
        if text.len() > MAX_BYTES || text.contains(char::is_control) {
            return Err(bad("is too long or has a control character; write up to 1000 bytes on one line"));
        }
        let (subject, rest) = text.split_at(text.find(MARKS).unwrap_or(text.len()));
        let found = SIGNS.iter().find_map(|(sign, test)| Some((*sign, *test, rest.strip_prefix(sign)?.trim())));
        let (sign, test, value) = found.ok_or_else(|| bad(&format!("has none of = != ~ !~ >= <= > <; {FORM}")))?;
        let subject = subject.trim();
        let (resource, key) = subject.rsplit_once('.').map_or((None, subject), |(name, key)| (Some(name), key));
        let resource = resource.map(str::parse::<ResourceName>).transpose();
        let resource = resource.ok().filter(|_| Inventory::is_key(key));
        let resource = resource.ok_or_else(|| bad(&format!("does not begin with an attribute or a label; {FORM}")))?;
        if value.contains(MARKS) || value.contains([',', '&']) {
            return Err(bad("has more than one sign; give each condition by itself, and put | between values"));
        }
        let is_size = resource.is_some() && key == MEMORY;
        let read = |value: &str| match value.trim().trim_matches(['"', '\'']) {
            "" => Err(bad(&format!("lacks a value; {FORM}"))),
            size if is_size => {
                size.parse::<Mib>().map(|it| it.0.to_string()).map_err(|way| bad(&format!("has no size; {way}")))
            }
            value => Ok(value.to_ascii_lowercase()),
        };
        let values: Vec<_> = value.split('|').map(read).collect::<Result<_, _>>()?;
        match test {
            Test::Has | Test::Lacks if is_size => Err(bad("looks for text in a size; use >= or <=")),
            Test::AtLeast | Test::AtMost | Test::Above | Test::Below
                if !is_size && numbers(&values[0]).is_none() && values[0].parse::<Mib>().is_ok() =>
            {
                let name = resource.as_ref().map_or("gpu", ResourceName::as_str);
                Err(bad(&format!(
                    "compares {subject} with a size, which only {name}.{MEMORY} takes; write {name}.{MEMORY}{sign}{value}"
                )))
            }
            Test::AtLeast | Test::AtMost | Test::Above | Test::Below
                if values.len() > 1 || numbers(&values[0]).is_none() =>
            {
                Err(bad(&format!("compares with what is not a number; write one after {sign}, or use = or ~")))
            }
            _ => Ok(Self { text: format!("{subject}{sign}{value}"), resource, key: key.into(), test, values }),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Attribute::{Flag, Integer, Text};

    fn card() -> Device {
        let attributes = [
            ("model", Text("NVIDIA A100-SXM4".into())),
            ("memory_mib", Integer(40960)),
            ("compute_capability", Text("8.0".into())),
            ("driver", Text("535.104".into())),
            ("firmware", Text("1.10.2".into())),
            ("watts", Text("1.5".into())),
            ("mig", Flag(false)),
        ];
        Device {
            address: 3.into(),
            attributes: attributes.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        }
    }

    #[test]
    fn each_sign_means_what_it_says() {
        let accepts = |text: &str| format!("gpu.{text}").parse::<Constraint>().unwrap().accepts_device(&card());
        let yes = "model~a100; model ~ H100|A100; model='nvidia a100-sxm4'; model!~T4; memory>=40g; memory==40g; \
                   memory<41g; memory_mib>40959; compute_capability>=8; compute_capability<10.0; driver>535.54; \
                   watts>1.25; firmware>1.9; mig=false; shared=false; compute_capability=8; \
                   address=3; colour!=red; colour!~r";
        let no = "model=A100; model!~T4|A100; memory>40g; memory<=39.9g; compute_capability>=8.6; driver>=550; \
                  model>=1; mig!=false; address=0|1; colour=red; colour<1";
        for text in yes.split("; ") {
            assert!(accepts(text), "{text}");
        }
        for text in no.split("; ") {
            assert!(!accepts(text), "{text}");
        }
    }

    #[test]
    fn a_slip_is_refused_with_its_cause() {
        for (text, cause) in [
            ("gpu.memory", "has none of"),
            ("=a", "does not begin"),
            ("gpu.=a", "does not begin"),
            ("my rack=a", "does not begin"),
            ("host=a|", "lacks a value"),
            ("gpu.memory>=40", "needs a unit"),
            ("gpu.memory=>40g", "more than one sign"),
            ("a=1 && b=2", "more than one sign"),
            ("gpu.memory~40g", "text in a size"),
            ("gpu.model>A100", "not a number"),
            ("a=\u{1b}[2J", "control character"),
        ] {
            assert!(text.parse::<Constraint>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_read_prints_as_text_that_reads_the_same(text in "[a. ]{0,5}(memory)?[!=~<>]{1,2}[ 1g.|é'-]{0,6}") {
            if let Ok(constraint) = text.parse::<Constraint>() {
                constraint.accepts_device(&card());
                prop_assert_eq!(constraint.to_string().parse(), Ok(constraint));
            }
        }
    }
}
