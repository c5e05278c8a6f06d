//! A user's past use: the mean of the share of the cluster that they have held, with older moments weighing less.

use std::time::Duration;

use super::FULL_STANDING;
use crate::Timestamp;

/// 1 in the fixed-point numbers here.
const ONE: u128 = 1 << 60;
const LN_2: u128 = 799_144_290_325_165_979;
/// The mean is finer than a share, so that a millisecond still counts against a half-life of weeks.
const UNITS_PER_SHARE: u128 = ONE / FULL_STANDING;
/// About a millionth of a millionth of the cluster.
const NEGLIGIBLE: u64 = UNITS_PER_SHARE as u64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PastUse {
    /// 2^60 stands for the whole cluster, held for ever.
    pub mean: u64,
    /// When that was so. Zero if nothing has been counted.
    pub at: Timestamp,
}

/// 2 to the power of minus `elapsed / half_life`, by its series, so that every machine gets the same bits.
fn remaining(elapsed: Duration, half_life: Duration) -> u128 {
    let (elapsed, half_life) = (elapsed.as_millis(), half_life.as_millis());
    let exponent = LN_2 * (elapsed % half_life) / half_life;
    let (mut sum, mut term, mut count) = (ONE, ONE, 0);
    while term > 0 {
        count += 1;
        term = term * exponent / ONE / count;
        sum = if count % 2 == 1 { sum - term } else { sum + term };
    }
    sum >> (elapsed / half_life).min(127)
}

impl PastUse {
    /// Counts the time up to now, during which `share` was held. With a half-life of zero, nothing is remembered.
    pub(super) fn advance(&mut self, now: Timestamp, share: u128, half_life: Duration) {
        if half_life.as_millis() == 0 {
            self.mean = 0;
        } else if self.at != Timestamp(0) && self.at < now {
            let (kept, held) = (remaining(now.since(self.at), half_life), share.min(FULL_STANDING) * UNITS_PER_SHARE);
            self.mean = ((u128::from(self.mean) * kept + held * (ONE - kept)) / ONE) as u64;
        }
        self.at = now;
    }

    pub(super) fn share(self) -> u128 {
        u128::from(self.mean) / UNITS_PER_SHARE
    }

    pub(super) fn is_negligible(self) -> bool {
        self.mean < NEGLIGIBLE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decay_agrees_with_floating_point() {
        for elapsed_ms in [0, 1, 999, 1000, 1500, 9999, 70_000, u64::MAX] {
            let kept = remaining(Duration::from_millis(elapsed_ms), Duration::from_secs(1)) as f64 / ONE as f64;
            assert!((kept - 0.5_f64.powf(elapsed_ms as f64 / 1000.0)).abs() < 1e-12, "{elapsed_ms} ms left {kept}");
        }
    }

    #[test]
    fn many_short_steps_count_as_much_as_one_long_one() {
        let (week, share) = (Duration::from_secs(7 * 86_400), FULL_STANDING / 10_000);
        let [mut stepped, mut whole] = [PastUse { mean: 0, at: Timestamp(1) }; 2];
        for ms in 2..=10_000 {
            stepped.advance(Timestamp(ms), share, week);
        }
        whole.advance(Timestamp(10_000), share, week);
        assert!(stepped.mean.abs_diff(whole.mean) < whole.mean / 1000, "{stepped:?} and {whole:?}");
    }
}
