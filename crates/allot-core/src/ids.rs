//! Names and ids. Each is checked when it is made, so the rest of the code can put it in a list, a variable or a
//! message without further thought.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::text::quoted;

const MAX_NAME_BYTES: usize = 200;

/// Text that cannot serve as a name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the {what} {text} {problem}")]
pub struct NameError {
    what: &'static str,
    text: String,
    problem: &'static str,
}

impl NameError {
    fn new(what: &'static str, text: &str, problem: &'static str) -> Self {
        Self { what, text: quoted(text), problem }
    }
}

fn check<'a>(what: &'static str, text: &'a str, rule: fn(&str) -> Option<&'static str>) -> Result<&'a str, NameError> {
    let problem = if text.trim().is_empty() {
        Some("is blank")
    } else if text.len() > MAX_NAME_BYTES {
        Some("is longer than the limit of 200 bytes")
    } else if text.contains(char::is_control) {
        Some("has a control character in it")
    } else if text.trim() != text {
        Some("begins or ends with a space")
    } else {
        rule(text)
    };
    match problem {
        Some(problem) => Err(NameError::new(what, text, problem)),
        None => Ok(text),
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            /// The name as it was written.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = NameError;

            fn from_str(text: &str) -> Result<Self, NameError> {
                check($what, text, $rule).map(|text| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name!(
    /// A kind of resource, such as `gpu` or `fpga`. Case matters.
    #[derive(PartialOrd, Ord)]
    ResourceName,
    "resource name",
    |text| text.contains(|c: char| c == '=' || c == ',' || c.is_whitespace()).then_some("has a space, '=' or ',' in it")
);
name!(
    /// One device among those of its resource on its worker. A number at its end sorts as a number: `2 < 10`, and
    /// `dfl-port.2 < dfl-port.10`.
    Address,
    "address",
    |text| text.contains(',').then_some("has a comma in it, which separates addresses")
);
name!(
    /// A worker, for as long as it keeps its work directory.
    #[derive(PartialOrd, Ord)]
    WorkerId,
    "worker id",
    |_| None
);

impl ResourceName {
    /// `gpu`.
    pub fn gpu() -> Self {
        Self("gpu".into())
    }
}

impl Borrow<str> for ResourceName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for WorkerId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Address {
    fn sort_key(&self) -> (&[u8], usize, &[u8]) {
        let bytes = self.0.as_bytes();
        let digits = bytes.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (stem, number) = bytes.split_at(bytes.len() - digits);
        (stem, digits, number)
    }
}

impl Ord for Address {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Address {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<u32> for Address {
    fn from(index: u32) -> Self {
        Self(index.to_string().into())
    }
}

/// An application: its place in the order of submission, and the text that users know it by.
///
/// The number alone decides order and equality, so an application can be looked up by it.
#[derive(Debug, Clone)]
pub struct AppId {
    number: u64,
    text: Arc<str>,
}

impl AppId {
    /// The id of the application submitted as `number`.
    pub fn new(number: u64, text: &str) -> Self {
        Self { number, text: text.into() }
    }

    /// Its place in the order of submission.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// What users know it by.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Reads an id that ends in its number, as every id made by a master does.
impl FromStr for AppId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let what = "application id";
        let text = check(what, text, |_| None)?;
        match text.rsplit('-').next().map(str::parse) {
            Some(Ok(number)) => Ok(Self::new(number, text)),
            _ => Err(NameError::new(what, text, "does not end in a number")),
        }
    }
}

impl PartialEq for AppId {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for AppId {}

impl PartialOrd for AppId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for AppId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.number.cmp(&other.number)
    }
}

impl Borrow<u64> for AppId {
    fn borrow(&self) -> &u64 {
        &self.number
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// An executor. Ids are never reused: work that runs again gets the next index.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExecutorId {
    /// The application that it serves.
    pub app: AppId,
    /// Counts from 0 within the application.
    pub index: u32,
}

impl fmt::Display for ExecutorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.app, self.index)
    }
}

/// The name of the user that an application belongs to. It is empty where nobody is told apart.
pub type User = Arc<str>;
