//! Amounts of devices, in exact integers.

use std::fmt;
use std::str::FromStr;

use crate::ids::ResourceName;
use crate::resources::Mib;

/// A part of one device, above nothing and at most all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u64);

impl Share {
    /// All of a device: 10^16 units, as in Spark.
    pub const WHOLE: Self = Self(10_u64.pow(Self::DECIMALS as u32));
    const DECIMALS: usize = 16;

    /// The share of that many units, unless that is none or more than a device.
    pub fn from_units(units: u64) -> Option<Self> {
        (1..=Self::WHOLE.0).contains(&units).then_some(Self(units))
    }

    /// Its size in units of 10^-16 of a device.
    pub const fn units(self) -> u64 {
        self.0
    }

    /// The nearest float, for display only.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Self::WHOLE.0 as f64
    }
}

/// Prints text that reads back as the same share: `0.25`, or `1/3` where the decimal would not end.
impl Share {
    /// For what is left of a device: as it displays, or cut to three decimals where that would be long.
    pub(crate) fn roughly(self) -> String {
        match self.to_string() {
            exact if exact.len() <= 8 => exact,
            long if long.starts_with("0.000") => "0.001".into(),
            long => long[..5].into(),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::WHOLE {
            return f.write_str("1");
        }
        let decimal = format!("{:0width$}", self.0, width = Self::DECIMALS);
        let decimal = decimal.trim_end_matches('0');
        if decimal.len() > 8 {
            for below in 3..=100 {
                let above = (self.0 * below).div_ceil(Self::WHOLE.0);
                if above * Self::WHOLE.0 / below == self.0 {
                    return write!(f, "{above}/{below}");
                }
            }
        }
        write!(f, "0.{decimal}")
    }
}

/// How much of a resource is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Amount {
    /// That many whole addresses, or that much of a plain quantity.
    Whole(u64),
    /// Less than all of exactly one address.
    Share(Share),
    /// That much of one device's memory, which becomes a share of whichever device is chosen.
    Memory(Mib),
}

/// Text that is not an amount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// Not a number in any form that we read.
    #[error("write a whole number such as 2, or a share of one device such as 0.25 or 1/3")]
    Malformed,
    /// Above 1 and not whole.
    #[error("a share cannot span devices; ask for a whole number, or for less than 1")]
    Mixed,
    /// Above 0, but rounds down to nothing.
    #[error("that is below the smallest share, 10^-16 of a device; ask for more, or for 0")]
    TooSmall,
    /// Does not fit 64 bits.
    #[error("the number is too large; ask for less")]
    TooLarge,
}

fn digits(text: &str) -> Result<u64, AmountError> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(AmountError::Malformed);
    }
    text.parse().map_err(|_| AmountError::TooLarge)
}

impl Amount {
    /// How many addresses.
    pub(crate) fn count(self) -> u64 {
        if let Self::Whole(count) = self { count } else { 1 }
    }

    /// How much it takes of a device with this memory, if such a device will do. Rounding down cannot oversell the
    /// memory, since a MiB is millions of units.
    pub(crate) fn share_of(self, memory: Option<Mib>) -> Option<Share> {
        match self {
            Self::Whole(_) => Some(Share::WHOLE),
            Self::Share(share) => Some(share),
            Self::Memory(size) => {
                let units = (u128::from(size.0) * u128::from(Share::WHOLE.0)).checked_div(memory?.0.into())?;
                Share::from_units(units.try_into().ok()?)
            }
        }
    }

    /// For telling the larger of two. Memory counts as less than any share.
    pub(crate) fn size(self) -> (u128, Mib) {
        match self {
            Self::Whole(count) => (u128::from(count) * u128::from(Share::WHOLE.0), Mib(0)),
            Self::Share(share) => (share.0.into(), Mib(0)),
            Self::Memory(size) => (0, size),
        }
    }

    /// How many tasks with this amount fit on that many whole addresses of which nothing is known.
    pub(crate) fn times_in(self, addresses: u64) -> u64 {
        let on_each = self.share_of(None).map_or(0, |share| Share::WHOLE.0 / share.0);
        addresses.checked_div(self.count()).unwrap_or(u64::MAX).saturating_mul(on_each)
    }

    /// Such as `2 gpu` or `10 GiB of gpu memory`.
    pub(crate) fn of(self, resource: &ResourceName) -> String {
        match self {
            Self::Memory(size) => format!("{size} of {resource} memory"),
            _ => format!("{self} {resource}"),
        }
    }

    /// `has_fraction` says whether anything followed the whole part before it was rounded down to `units`.
    fn from_parts(whole: u64, has_fraction: bool, units: u64) -> Result<Self, AmountError> {
        match (whole, has_fraction) {
            (_, false) => Ok(Self::Whole(whole)),
            (0, true) => Share::from_units(units).map(Self::Share).ok_or(AmountError::TooSmall),
            (_, true) => Err(AmountError::Mixed),
        }
    }
}

/// Reads `2`, `0.25` or `1/3`. Shares round down, which is why n shares of 1/n always fit one device.
impl FromStr for Amount {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        let text = text.trim();
        if let Some((above, below)) = text.split_once('/') {
            let (above, below) = (digits(above.trim())?, digits(below.trim())?);
            let rest = above.checked_rem(below).ok_or(AmountError::Malformed)?;
            let units = u128::from(rest) * u128::from(Share::WHOLE.0) / u128::from(below);
            return Self::from_parts(above / below, rest != 0, units as u64);
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(AmountError::Malformed);
        }
        let whole = if whole.is_empty() && !fraction.is_empty() { 0 } else { digits(whole)? };
        let units = digits(&format!("{fraction:0<width$.width$}", width = Share::DECIMALS))?;
        Self::from_parts(whole, fraction.bytes().any(|byte| byte != b'0'), units)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(count) => count.fmt(f),
            Self::Share(share) => share.fmt(f),
            Self::Memory(size) => size.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn share(units: u64) -> Result<Amount, AmountError> {
        Ok(Amount::Share(Share(units)))
    }

    #[test]
    fn amounts_are_read_from_their_digits_and_rounded_down() {
        for (text, expected) in [
            ("2", Ok(Amount::Whole(2))),
            (" 2.00 ", Ok(Amount::Whole(2))),
            ("4/2", Ok(Amount::Whole(2))),
            ("0", Ok(Amount::Whole(0))),
            (".5", share(5_000_000_000_000_000)),
            ("0.56", share(5_600_000_000_000_000)),
            ("2/3", share(6_666_666_666_666_666)),
            ("0.99999999999999999999", share(9_999_999_999_999_999)),
            ("0.00000000000000001", Err(AmountError::TooSmall)),
            ("1.5", Err(AmountError::Mixed)),
            ("3/2", Err(AmountError::Mixed)),
            ("99999999999999999999", Err(AmountError::TooLarge)),
        ] {
            assert_eq!(text.parse(), expected, "{text}");
        }
        for text in ["", ".", "-1", "+1", "1/0", "0,5", "1e3", "NaN", "0.5.5", "0.é", "1/2/3"] {
            assert_eq!(text.parse::<Amount>(), Err(AmountError::Malformed), "{text}");
        }
    }

    #[test]
    fn amounts_print_as_people_write_them() {
        for text in ["2", "0.25", "1/3", "2/3", "5/7", "0.123456789"] {
            assert_eq!(text.parse::<Amount>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #[test]
        fn a_printed_share_reads_back_exactly(units in 1..Share::WHOLE.0) {
            prop_assert_eq!(Share(units).to_string().parse(), share(units));
        }
    }
}
