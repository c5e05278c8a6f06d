//! The processors that one task needs, which may be a fraction.

use std::fmt;
use std::str::FromStr;

/// A number of cores above nothing, exact to nine decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(u64);

/// Text that is not a number of cpus.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("write a number above 0 and up to {}, such as 2 or 0.5", Cpus::MOST)]
pub struct CpusError;

impl Cpus {
    /// What a task gets unless it says otherwise.
    pub(crate) const ONE: Self = Self(10_u64.pow(Self::DECIMALS as u32));
    const DECIMALS: usize = 9;
    const MOST: u64 = 1_000_000;

    /// The whole cores that this many tasks need together.
    pub fn cores_for(self, tasks: u32) -> u32 {
        (u128::from(self.0) * u128::from(tasks)).div_ceil(Self::ONE.0.into()).try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn tasks_in(self, cores: u32) -> u64 {
        u64::from(cores) * Self::ONE.0 / self.0
    }
}

impl Default for Cpus {
    fn default() -> Self {
        Self::ONE
    }
}

/// Rounds down, so that three tasks of 0.3333333333 fit one core.
impl FromStr for Cpus {
    type Err = CpusError;

    fn from_str(text: &str) -> Result<Self, CpusError> {
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err(CpusError);
        }
        let units = format!("{whole}{fraction:0<width$.width$}", width = Self::DECIMALS).parse().ok();
        units.filter(|units| (1..=Self::MOST * Self::ONE.0).contains(units)).map(Self).ok_or(CpusError)
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:0width$}", self.0 / Self::ONE.0, self.0 % Self::ONE.0, width = Self::DECIMALS);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}
