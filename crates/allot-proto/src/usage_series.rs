//! Bringing samples of an executor's use down to fewer, longer periods.

use crate::v1::{UsageReading, UsageSample};

/// Each is weighted by the length of its period.
fn mean(samples: &[UsageSample], reading: fn(&UsageSample) -> Option<UsageReading>) -> Option<UsageReading> {
    let mean_of = |value: fn(UsageReading) -> Option<f32>| {
        let known = samples.iter().filter_map(|it| Some((f64::from(value(reading(it)?)?), it.duration_ms as f64)));
        let (sum, ms) = known.fold((0., 0.), |(sum, all_ms), (value, ms)| (sum + value * ms, all_ms + ms));
        (ms > 0.).then(|| (sum / ms) as f32)
    };
    Some(UsageReading { reserved: mean_of(|it| Some(it.reserved))?, used: mean_of(|it| it.used) })
}

/// Merges neighbours, so that about `count` periods of equal length cover the same time.
pub fn thin_out(samples: &[UsageSample], count: u64) -> Vec<UsageSample> {
    let times = || samples.iter().map(|sample| sample.unix_ms);
    let (first, last) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
    let period = |sample: &UsageSample| (sample.unix_ms - first) / ((last - first) / count + 1);
    let mut groups: Vec<_> = samples.chunk_by(|a, b| period(a) == period(b)).collect();
    // The clock has been set back and forth.
    if groups.len() as u64 > 2 * count {
        groups = samples.chunks(samples.len().div_ceil(count as usize)).collect();
    }
    let merge = |group: &[UsageSample]| UsageSample {
        unix_ms: group[group.len() - 1].unix_ms,
        duration_ms: group.iter().map(|sample| sample.duration_ms).sum(),
        gpus: mean(group, |it| it.gpus),
        gpu_memory: mean(group, |it| it.gpu_memory),
        cores: mean(group, |it| it.cores),
        memory: mean(group, |it| it.memory),
    };
    groups.into_iter().map(merge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merged_period_has_the_mean_over_the_time_that_was_measured() {
        let sample = |unix_ms, duration_ms, used| UsageSample {
            unix_ms,
            duration_ms,
            gpus: Some(UsageReading { reserved: 2., used }),
            ..Default::default()
        };
        let samples = [sample(1000, 1000, Some(2.)), sample(4000, 3000, Some(1.)), sample(5000, 1000, None)];
        assert_eq!(thin_out(&samples, 1), [sample(5000, 5000, Some(1.25))]);
    }
}
