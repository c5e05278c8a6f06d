//! What a request asks of its worker and its devices, besides amounts.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::ids::ResourceName;
use crate::resources::Constraint;

/// How well two devices of one worker are connected, best first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// NVLink or XGMI.
    Direct,
    /// Below one PCIe switch.
    Switch,
    /// On one NUMA node.
    Numa,
    /// In any way.
    #[default]
    Any,
}

impl FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "direct" | "nvlink" | "xgmi" => Self::Direct,
            "switch" => Self::Switch,
            "numa" => Self::Numa,
            "any" => Self::Any,
            _ => return Err("write one of direct (or nvlink or xgmi), switch, numa, any"),
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::Switch => "switch",
            Self::Numa => "numa",
            Self::Any => "any",
        })
    }
}

/// Which workers and devices will do. By default, any.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Criteria {
    /// All must hold. One about a resource holds for each device that is granted of it, and so says nothing where none
    /// is asked for.
    pub constraints: BTreeSet<Constraint>,
    /// Whether several devices of one resource must have the same model and memory.
    pub alike: bool,
    /// The worst connection that any two of them may have.
    pub link: Link,
    /// The most important first. Each is followed if there is room at the time of placement.
    pub preferences: Vec<Constraint>,
}

impl Criteria {
    /// The constraints on devices of this resource, or with none those on the worker.
    pub(crate) fn about<'a>(&'a self, resource: Option<&'a ResourceName>) -> impl Iterator<Item = &'a Constraint> {
        self.constraints.iter().filter(move |it| it.resource() == resource)
    }

    /// Whether it tells apart workers or devices that are of one kind.
    pub(crate) fn is_particular(&self) -> bool {
        self.constraints.iter().any(Constraint::is_particular)
    }

    /// Whether it matters which devices go together.
    pub(crate) fn binds_sets(&self) -> bool {
        self.alike || self.link < Link::Any
    }

    /// The stricter of each.
    #[must_use]
    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.constraints.extend(other.constraints.iter().cloned());
        if self.preferences.is_empty() {
            self.preferences.clone_from(&other.preferences);
        }
        Self { alike: self.alike || other.alike, link: self.link.min(other.link), ..self }
    }

    /// What `place` gives with as many preferences as possible among the constraints. None if none can be followed.
    ///
    /// The site's preferences apply unless there are others.
    pub(crate) fn with_preferences<T>(&self, of_site: &[Constraint], place: impl Fn(&Self) -> Option<T>) -> Option<T> {
        let mut best: Option<(Self, T)> = None;
        for preference in if self.preferences.is_empty() { of_site } else { &self.preferences } {
            let mut narrower = best.as_ref().map_or(self, |(followed, _)| followed).clone();
            narrower.constraints.insert(preference.clone());
            best = place(&narrower).map(|placed| (narrower, placed)).or(best);
        }
        best.map(|(_, placed)| placed)
    }

    /// A constraint on a resource that is not among these, which is likely a slip.
    pub fn idle(&self, is_asked_for: impl Fn(&ResourceName) -> bool) -> Option<(&Constraint, &ResourceName)> {
        self.constraints
            .iter()
            .chain(&self.preferences)
            .find_map(|it| Some((it, it.resource().filter(|name| !is_asked_for(name))?)))
    }

    /// What is asked of a set of devices, in words.
    pub(crate) fn of_sets(&self) -> impl Iterator<Item = String> {
        let link = match self.link {
            Link::Direct => Some("joined by NVLink or XGMI"),
            Link::Switch => Some("on one PCIe switch or closer"),
            Link::Numa => Some("on one NUMA node or closer"),
            Link::Any => None,
        };
        self.alike.then_some("of one kind").into_iter().chain(link).map(String::from)
    }
}

/// Nothing, or such as ` (gpu.model~A100, of one kind)`.
impl fmt::Display for Criteria {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self
            .constraints
            .iter()
            .map(ToString::to_string)
            .chain(self.of_sets())
            .chain(self.preferences.iter().map(|preference| format!("preferably {preference}")))
            .collect();
        if parts.is_empty() { Ok(()) } else { write!(f, " ({})", parts.join(", ")) }
    }
}
