//! Teams as an administrator defines them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Mib, ResourceName, User, quoted};

/// The users who are in no team count as one team, whose name is empty.
pub type TeamName = Arc<str>;

pub type Teams = BTreeMap<TeamName, Team>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Team {
    /// What its members are guaranteed between them.
    pub quota: Amounts,
    /// The most that they may hold.
    pub limit: Amounts,
    /// Its weight in the fair share of what is above the quotas.
    pub weight: u32,
    /// A user is in at most one team.
    pub members: BTreeSet<User>,
}

impl Default for Team {
    fn default() -> Self {
        Self { quota: Amounts::default(), limit: Amounts::default(), weight: 1, members: BTreeSet::new() }
    }
}

impl Team {
    /// Fails with the cause and the way out.
    pub fn check(&self) -> Result<(), String> {
        for (kind, quota) in &self.quota.0 {
            if let Some(limit) = self.limit.0.get(kind).filter(|limit| *limit < quota) {
                let (limit, quota) = (kind.words(*limit as f64), kind.words(*quota as f64));
                return Err(format!(
                    "the limit of {limit} is below the quota of {quota}; raise the limit or lower the quota"
                ));
            }
        }
        if self.weight == 0 { Err("the weight is 0; give 1 or more".into()) } else { Ok(()) }
    }
}

/// Anything that a quota can be set on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Named(ResourceName),
    Cores,
    Memory,
}

impl ResourceKind {
    /// Such as `7.5 gpu` or `64 GiB of memory`. Memory is given in MiB.
    pub fn words(&self, amount: f64) -> String {
        match self {
            Self::Memory => format!("{} of memory", Mib(amount as u32)),
            Self::Named(_) | Self::Cores => format!("{} {self}", (amount * 100.0).round() / 100.0),
        }
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Named(name) => name.as_str(),
            Self::Cores => "cpu",
            Self::Memory => "memory",
        })
    }
}

impl FromStr for ResourceKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "cpu" | "cpus" | "cores" => Self::Cores,
            "memory" => Self::Memory,
            "gpus" => Self::Named(ResourceName::gpu()),
            name => Self::Named(name.parse().map_err(|error: crate::NameError| error.to_string())?),
        })
    }
}

/// Whole devices, units, cores and MiB. Reads and prints as `gpu=8,cpu=64,memory=524288m`, or `none`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Amounts(pub BTreeMap<ResourceKind, u64>);

impl FromStr for Amounts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write as in gpu=8 or gpu=8,cpu=64,memory=512g, or none";
        let mut amounts = BTreeMap::new();
        for pair in text.split(',').filter(|_| text.trim() != "none") {
            let (kind, amount) =
                pair.split_once('=').ok_or_else(|| format!("{} is not NAME=AMOUNT; {FORM}", quoted(pair)))?;
            let (kind, amount) = (kind.trim().parse::<ResourceKind>()?, amount.trim());
            let amount = match kind {
                ResourceKind::Memory => amount
                    .parse::<Mib>()
                    .map_err(|problem| format!("memory is {}; {problem}", quoted(amount)))?
                    .0
                    .into(),
                _ => amount
                    .parse::<u32>()
                    .map_err(|_| {
                        format!("{kind} is {}; write a whole number up to {}, such as 8", quoted(amount), u32::MAX)
                    })?
                    .into(),
            };
            if amounts.insert(kind.clone(), amount).is_some() {
                return Err(format!("{kind} is named twice; give one amount"));
            } else if amounts.len() > crate::Inventory::MAX_RESOURCES {
                return Err(format!("it names more than {} resources; name fewer", crate::Inventory::MAX_RESOURCES));
            }
        }
        Ok(Self(amounts))
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(kind, amount): (&ResourceKind, &u64)| match kind {
            ResourceKind::Memory => format!("{kind}={amount}m"),
            _ => format!("{kind}={amount}"),
        };
        let pairs: Vec<_> = self.0.iter().map(pair).collect();
        f.write_str(&if pairs.is_empty() { "none".into() } else { pairs.join(",") })
    }
}
