//! The kinds of value that keys take. Each parser fails with the way out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use allot_core::{
    Amount, AmountError, Constraint, Cpus, CpusError, Link, Mib, OnWorkerLost, SelectionPolicy, YarnAmount, YarnError,
};

use crate::worker::{Demand, Enforce};

/// Splits `1.5 g` into its number and its unit in lower case.
fn number_and_unit(text: &str) -> (&str, String) {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start().to_ascii_lowercase())
}

/// Reads a size such as `512m`, `4GiB` or `1.5g`, in powers of 1024, rounded down to MiB. Fails with the way out.
pub fn parse_memory(text: &str) -> Result<Mib, String> {
    text.parse()
}

/// For the keys where a bare number is MiB to Spark everywhere.
pub(crate) fn mib_or_size(text: &str) -> Result<Mib, String> {
    text.trim().parse().map(Mib).or_else(|_| parse_memory(text))
}

pub(crate) fn some_memory(text: &str) -> Result<Mib, String> {
    match parse_memory(text)? {
        Mib(0) => Err("that is too small; give at least 1m".into()),
        memory => Ok(memory),
    }
}

pub(crate) fn jvm_memory(text: &str) -> Result<Mib, String> {
    match parse_memory(text)? {
        Mib(..128) => Err("that is too small for a JVM; give at least 128m".into()),
        memory => Ok(memory),
    }
}

/// In bytes. Unlike memory, it may be less than 1 MiB.
pub(crate) fn kept_output(text: &str) -> Result<u64, String> {
    let bytes = match number_and_unit(text) {
        ("0", _) => 0,
        (kib, unit) if ["k", "kb", "kib"].contains(&unit.as_str()) => u64::from(positive(kib)?) << 10,
        _ => u64::from(some_memory(text)?.0) << 20,
    };
    if bytes > 16 << 20 { Err("that is too much; the most is 16m".into()) } else { Ok(bytes) }
}

/// Reads a whole number of seconds, or of the unit that follows it. Fails with the way out.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const FORM: &str =
        "write a positive whole number of seconds, or one with a unit such as 500ms, 30s, 2min, 1h or 7d";
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
    let (number, unit) = number_and_unit(text);
    let micros: u64 = match unit.as_str() {
        "us" => 1,
        "ms" => 1_000,
        "" | "s" => 1_000_000,
        "m" | "min" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return Err(FORM.into()),
    };
    let duration = Duration::from_micros(number.parse::<u64>().map_err(|_| FORM)?.saturating_mul(micros));
    if duration > LONGEST { Err("that is too long; the most is 3650d".into()) } else { Ok(duration) }
}

pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        short if short < Duration::from_millis(100) => Err("it must be positive and at least 100ms".into()),
        timeout => Ok(timeout),
    }
}

/// One beyond which things are deleted, so that days must not be taken for seconds.
pub(crate) fn age(text: &str) -> Result<Duration, String> {
    if number_and_unit(text).1.is_empty() { Err("write it with a unit, such as 365d".into()) } else { timeout(text) }
}

/// None for 0.
pub(crate) fn interval(text: &str) -> Result<Option<Duration>, String> {
    (!parse_duration(text)?.is_zero()).then(|| timeout(text)).transpose()
}

pub(crate) fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("write a whole number from 0 to {}", u32::MAX))
}

pub(crate) fn positive(text: &str) -> Result<u32, String> {
    count(text).ok().filter(|count| *count > 0).ok_or_else(|| format!("write a whole number from 1 to {}", u32::MAX))
}

pub(crate) fn cores(text: &str) -> Result<u32, String> {
    const MOST: u32 = 1_000_000;
    positive(text).ok().filter(|cores| *cores <= MOST).ok_or_else(|| format!("write a whole number from 1 to {MOST}"))
}

pub(crate) fn offered(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| "write a whole number that is not negative; 0 means none".into())
}

pub(crate) fn amount(text: &str) -> Result<Amount, String> {
    let hint = if matches!(parse_memory(text), Ok(Mib(1..))) { ", or use --gpu-memory for a size" } else { "" };
    text.parse().map_err(|error: AmountError| format!("{error}{hint}"))
}

pub(crate) fn share(text: &str) -> Result<Amount, String> {
    let is_part = |amount: &Amount| matches!(amount, Amount::Share(_) | Amount::Whole(1));
    text.parse().ok().filter(is_part).ok_or_else(|| "write a number above 0 and up to 1, such as 0.5 or 1/3".into())
}

/// None if it is negative.
pub(crate) fn limit(text: &str) -> Result<Option<u32>, String> {
    let number = text.trim().parse::<i32>().map_err(|_| "write a whole number, or -1 for no limit")?;
    Ok(number.try_into().ok())
}

pub(crate) fn cpus(text: &str) -> Result<Cpus, String> {
    text.parse().map_err(|error: CpusError| error.to_string())
}

pub(crate) fn yarn_amount(text: &str) -> Result<YarnAmount, String> {
    text.parse().map_err(|error: YarnError| error.to_string())
}

pub(crate) fn millionths(text: &str) -> Result<u64, String> {
    let factor = text.trim().parse::<f64>().ok().filter(|factor| *factor > 0.0 && *factor <= 1000.0);
    factor.map(|factor| (factor * 1e6).round() as u64).ok_or_else(|| "write a number above 0, such as 0.1".into())
}

/// Whether the driver runs in the cluster.
pub(crate) fn deploy_mode(text: &str) -> Result<bool, String> {
    one_of(text, &[("client", false), ("cluster", true)])
}

pub(crate) fn port(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| "write a port from 1 to 65535, or 0 for any free one".into())
}

pub(crate) fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let range =
        text.split_once('-').and_then(|(first, last)| Some(first.trim().parse().ok()?..=last.trim().parse().ok()?));
    range
        .filter(|range| *range.start() >= 1024 && !range.is_empty())
        .ok_or("write a range from 1024 up, such as 20000-29999".into())
}

pub(crate) fn host(text: &str) -> Result<String, String> {
    let text = text.trim().trim_start_matches('[').trim_end_matches(']');
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if (is_name && (1..=253).contains(&text.len())) || text.parse::<std::net::Ipv6Addr>().is_ok() {
        Ok(text.into())
    } else {
        Err("write a host name or an IP address, without a port".into())
    }
}

/// An absolute path. `~/` stands for the home folder; anything else that is relative starts at the current one.
pub(crate) fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() || text.starts_with(['"', '\'']) || text.contains(char::is_control) {
        return Err("write a plain path".into());
    }
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => std::path::absolute(text).map_err(|error| format!("write an absolute path ({error})")),
    }
}

pub(crate) fn paths(text: &str) -> Result<Vec<PathBuf>, String> {
    words(text)?.iter().map(|word| path(word)).collect()
}

pub(crate) fn words(text: &str) -> Result<Vec<String>, String> {
    Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect())
}

/// Such as `8,13-14`.
pub(crate) fn shell_words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or("a quote in it is not closed".into())
}

pub(crate) fn container_runtime(text: &str) -> Result<Vec<String>, String> {
    let words = shell_words(text)?;
    let name = words.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    if ["podman", "apptainer"].contains(&name) {
        Ok(words)
    } else {
        Err("begin with podman or apptainer, or with the path of one".into())
    }
}

pub(crate) fn numbers(text: &str) -> Result<BTreeSet<u64>, String> {
    const LONGEST_RANGE: u64 = 1000;
    let mut numbers = BTreeSet::new();
    for word in words(text)? {
        let (first, last) = word.split_once('-').unwrap_or((&word, &word));
        match (first.trim().parse::<u64>(), last.trim().parse::<u64>()) {
            (Ok(first), Ok(last)) if first <= last && last - first < LONGEST_RANGE => numbers.extend(first..=last),
            _ => return Err("write whole numbers, or ranges such as 96-108, with commas between them".into()),
        }
    }
    Ok(numbers)
}

/// What could not be asked for in a constraint is no use.
pub(crate) fn label(text: &str) -> Result<String, String> {
    match text.trim() {
        text if text.is_empty() || text.contains(['!', '=', '~', '<', '>', '|', ',', '&', '"', '\'', '#']) => {
            Err("write some text without ! = ~ < > | , & # or quotes".into())
        }
        text => Ok(text.into()),
    }
}

pub(crate) fn constraints(text: &str) -> Result<Vec<Constraint>, String> {
    Constraint::list(text).map_err(|error| error.to_string())
}

pub(crate) fn link(text: &str) -> Result<Link, String> {
    Ok(text.parse()?)
}

pub(crate) fn on_worker_lost(text: &str) -> Result<OnWorkerLost, String> {
    one_of(text, &[("wait", OnWorkerLost::Wait), ("rerun", OnWorkerLost::Rerun), ("fail", OnWorkerLost::Fail)])
}

/// Whether they are avoided.
pub(crate) fn foreign(text: &str) -> Result<bool, String> {
    one_of(text, &[("avoid", true), ("ignore", false)])
}

/// Which of two words a comma list has.
fn either(text: &str, [first, second]: [&str; 2]) -> Result<(bool, bool), String> {
    let choices = [(first, (true, false)), (second, (false, true)), ("none", (false, false))];
    text.split(',')
        .try_fold((false, false), |all, word| one_of(word, &choices).map(|it| (all.0 || it.0, all.1 || it.1)))
}

pub(crate) fn enforced(text: &str) -> Result<Enforce, String> {
    let none = Enforce { devices: Demand::No, memory: false };
    let choices = [
        ("auto", Enforce { devices: Demand::IfPossible, ..none }),
        ("devices", Enforce { devices: Demand::Yes, ..none }),
        ("memory", Enforce { memory: true, ..none }),
        ("none", none),
    ];
    text.split(',').try_fold(none, |all, word| {
        let more = one_of(word, &choices)?;
        Ok(Enforce { devices: all.devices.max(more.devices), memory: all.memory || more.memory })
    })
}

pub(crate) fn overuse(text: &str) -> Result<bool, String> {
    one_of(text, &[("warn", false), ("stop", true)])
}

pub(crate) fn open_routes(text: &str) -> Result<(bool, bool), String> {
    either(text, ["metrics", "json"])
}

pub(crate) fn log_format(text: &str) -> Result<crate::LogFormat, String> {
    one_of(text, &[("text", crate::LogFormat::Text), ("json", crate::LogFormat::Json)])
}

pub(crate) fn pattern(text: &str) -> Result<regex_lite::Regex, String> {
    regex_lite::Regex::new(text).map_err(|error| format!("write a regular expression ({error})"))
}

pub(crate) fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| format!("write one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")))
}

pub(crate) fn flag(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

pub(crate) fn selection(text: &str) -> Result<SelectionPolicy, String> {
    one_of(
        text,
        &[
            ("CORES_FREE_ASC", SelectionPolicy::CoresFreeAsc),
            ("CORES_FREE_DESC", SelectionPolicy::CoresFreeDesc),
            ("MEMORY_FREE_ASC", SelectionPolicy::MemoryFreeAsc),
            ("MEMORY_FREE_DESC", SelectionPolicy::MemoryFreeDesc),
            ("WORKER_ID", SelectionPolicy::WorkerId),
        ],
    )
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecoveryMode {
    Filesystem,
    Etcd,
    None,
}

pub(crate) fn recovery_mode(text: &str) -> Result<RecoveryMode, String> {
    use RecoveryMode::{Etcd, Filesystem, None};
    if text.trim().eq_ignore_ascii_case("ZOOKEEPER") {
        return Err("Allot has no ZooKeeper mode; for several masters write ETCD, and set \
                    spark.allot.etcd.endpoints"
            .into());
    }
    one_of(text, &[("FILESYSTEM", Filesystem), ("ROCKSDB", Filesystem), ("ETCD", Etcd), ("NONE", None)])
}

/// URLs of one scheme. As for `etcdctl`, a bare `host:port` is plain HTTP.
pub(crate) fn etcd_endpoints(text: &str) -> Result<Vec<String>, String> {
    let url = |text: &str| {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let address = crate::MasterAddress::parse(rest.trim_end_matches('/'))?;
        ["http", "https"].contains(&scheme).then(|| format!("{scheme}://{address}"))
    };
    let urls: Option<Vec<_>> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(url).collect();
    let urls = urls.filter(|urls| !urls.is_empty()).ok_or("write a comma list such as http://a:2379,http://b:2379")?;
    match urls.iter().all(|url| url.starts_with("https") == urls[0].starts_with("https")) {
        true => Ok(urls),
        false => Err("use https for all of them or for none".into()),
    }
}

pub(crate) fn etcd_prefix(text: &str) -> Result<String, String> {
    let prefix = text.trim().trim_end_matches('/');
    match !prefix.is_empty() && prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c)) {
        true => Ok(prefix.into()),
        false => Err("write a path of letters, digits, dots and dashes, such as /allot/lab".into()),
    }
}

pub(crate) fn lease(text: &str) -> Result<Duration, String> {
    let is_granted = |lease: &Duration| lease.subsec_nanos() == 0 && (2..=3600).contains(&lease.as_secs());
    parse_duration(text).ok().filter(is_granted).ok_or_else(|| "write whole seconds from 2s to 1h".into())
}

/// Whether credentials are wanted.
pub(crate) fn auth(text: &str) -> Result<bool, String> {
    one_of(text, &[("token", true), ("off", false)])
}

pub(crate) fn scheduler_mode(text: &str) -> Result<bool, String> {
    one_of(text, &[("FAIR", false), ("FIFO", true)])
}

pub(crate) fn priority(text: &str) -> Result<i32, String> {
    text.parse().map_err(|_| "write a whole number, such as 10 or -1".into())
}

pub(crate) fn weights(text: &str) -> Result<BTreeMap<String, u32>, String> {
    let mut weights = BTreeMap::new();
    for pair in text.split(',') {
        let (user, weight) = pair.split_once('=').ok_or("write USER=WEIGHT, with commas between them")?;
        if weights.insert(user.trim().to_owned(), positive(weight.trim())?).is_some() || user.trim().is_empty() {
            return Err("name each user once, as in ana=2,ci=1".into());
        }
    }
    Ok(weights)
}
