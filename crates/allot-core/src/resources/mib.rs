//! Sizes of memory.

use std::fmt;
use std::str::FromStr;

/// Memory in mebibytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mib(pub u32);

/// Exact, so that two different sizes never look alike in a refusal.
impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib > 0 && mib % 1024 == 0 => write!(f, "{} GiB", mib / 1024),
            mib => write!(f, "{mib} MiB"),
        }
    }
}

/// Reads a size such as `512m`, `4GiB` or `1.5g`, in powers of 1024, rounded down. Fails with the way out.
impl FromStr for Mib {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write a size with a unit, such as 512m or 1.5g";
        const TOO_LARGE: &str = "that does not fit; a size must be below 4096t";
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
        if whole.is_empty() || fraction.is_empty() || fraction.contains('.') {
            return Err(FORM.into());
        }
        let shift = match unit.trim_start().to_ascii_lowercase().as_bytes() {
            [] if number == "0" => 0,
            // Spark takes a bare number as bytes in one place and as MiB in another.
            [] => return Err(format!("it needs a unit, such as {number}m or {number}g")),
            b"b" => 0,
            [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
                10 * (1 + b"kmgtp".iter().position(|known| known == prefix).ok_or(FORM)?)
            }
            _ => return Err(FORM.into()),
        };
        let fraction = &fraction[..fraction.len().min(12)];
        let scaled: u128 = format!("{whole}{fraction}").parse().map_err(|_| TOO_LARGE)?;
        let bytes = scaled.checked_mul(1 << shift).ok_or(TOO_LARGE)? / 10_u128.pow(fraction.len() as u32);
        u32::try_from(bytes >> 20).map(Self).map_err(|_| TOO_LARGE.into())
    }
}
