//! Samples, and the lines that are printed about them.

use std::fmt;

/// Several takes of one figure.
#[derive(Debug, Default, Clone)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn add(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|it| *it < sample), sample);
    }

    /// The lowest sample that this many percent do not exceed.
    pub(crate) fn percentile(&self, percent: usize) -> f64 {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }

    pub(crate) fn median(&self) -> f64 {
        self.percentile(50)
    }
}

/// At least three digits.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize };
    format!("{value:.decimals$}")
}

/// The median and the range.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [50, 0, 100].map(|percent| rounded(self.percentile(percent)));
        write!(f, "{median} ({least} to {most})")
    }
}

pub(crate) fn figure(what: &str, value: impl fmt::Display) {
    println!("  {what:<68} {value}");
}

fn judged(what: &str, value: f64, (bound, goal): (&str, f64), is_met: bool) {
    let verdict = if is_met { "met" } else { "MISSED" };
    figure(what, format_args!("{:<10} goal {bound} {goal}: {verdict}", rounded(value)));
}

pub(crate) fn at_most(what: &str, value: f64, goal: f64) {
    judged(what, value, ("at most", goal), value <= goal);
}

pub(crate) fn at_least(what: &str, value: f64, goal: f64) {
    judged(what, value, ("at least", goal), value >= goal);
}

pub(crate) fn left_out(what: &str, why: &str) {
    println!("  SKIPPED {what}: {why}");
}

pub(crate) fn machine() {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    println!("{cores} cores of {}, Linux {kernel}; medians, with ranges in brackets", model.unwrap_or("unknown make"));
}
