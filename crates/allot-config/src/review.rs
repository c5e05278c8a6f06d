//! Warnings about keys: those that have no effect, those set twice, and near misses of ours.
//!
//! A site's whole `spark-defaults.conf` must load quietly, so a key in a file that is nothing like ours gets no remark.

use crate::keys::{self, ALL, Spec, resource_in};
use crate::sources::{Entry, Origin};
use crate::values::RecoveryMode;
use crate::{Role, Settings};

const NEAR: usize = 2;

pub(crate) fn warnings(settings: &Settings, roles: &[Role]) -> Vec<String> {
    let warning = |entry: &Entry| {
        let remark = match ALL.iter().find(|spec| spec.matches(&entry.key)) {
            Some(spec) => about_known(settings, entry, spec, roles),
            None => about_unknown(entry, roles),
        }?;
        Some(match &entry.origin {
            Origin::Flag(name) | Origin::Variable(name) => format!("{name} {remark}"),
            origin => format!("{origin}: {} {remark}", entry.key.escape_debug()),
        })
    };
    settings.winners().filter_map(warning).collect()
}

fn about_known(settings: &Settings, entry: &Entry, spec: &Spec, roles: &[Role]) -> Option<String> {
    if !spec.is_for(roles) {
        return match spec.idle_for(roles) {
            Some(why) => Some(format!("has no effect: {why}")),
            _ if matches!(entry.origin, Origin::Conf | Origin::Embedded(_)) => {
                Some("has no effect: it is not read here".into())
            }
            _ => None,
        };
    }
    let is_for_etcd = spec.name.starts_with("spark.allot.etcd.");
    if is_for_etcd && settings.value(&keys::RECOVERY_MODE).is_ok_and(|mode| mode != RecoveryMode::Etcd) {
        return Some("has no effect: spark.deploy.recoveryMode is not ETCD".into());
    } else if spec.name.starts_with("spark.allot.tls.") && settings.value(&keys::AUTH).is_ok_and(|is_on| !is_on) {
        return Some("has no effect: spark.allot.auth is off".into());
    }
    let resource = spec.spellings().find_map(|spelling| resource_in(spelling, &entry.key)).unwrap_or_default();
    let winner = settings.entry(spec, resource)?;
    (winner.layer == entry.layer && winner.key != entry.key && winner.value != entry.value)
        .then(|| format!("has no effect: it is an older spelling of {}, which is set too", winner.key.escape_debug()))
}

fn about_unknown(entry: &Entry, roles: &[Role]) -> Option<String> {
    let key = entry.key.as_str();
    let is_daemon = keys::is_daemon(roles);
    let was_typed = entry.origin == Origin::Conf;
    let word = if key == "export" { entry.value.split('=').next().unwrap_or_default() } else { key };
    if let Some(spec) = ALL.iter().find(|spec| spec.is_for(roles) && spec.variables.contains(&word)) {
        return Some(format!("has no effect: {word} is an environment variable; did you mean {}?", spec.name));
    }
    let is_ours = ["spark.allot.", "spark.worker.resource."].iter().any(|prefix| key.starts_with(prefix));
    let distance = |known: &str| match known.replacen("allot.", "", 1) == key {
        true => 0,
        false if known.len().abs_diff(key.len()) > NEAR => usize::MAX,
        false => strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase()),
    };
    let candidates = ALL.iter().filter(|spec| was_typed || (is_daemon && is_ours) || spec.is_for(roles));
    let nearest = (candidates.flat_map(|spec| spec.spellings()).filter_map(|spelling| reading(spelling, key)))
        .filter(|known| !known.ends_with('*'))
        .map(|known| (distance(&known), known))
        .filter(|(distance, _)| *distance <= NEAR)
        .min();
    match nearest {
        Some((_, known)) => Some(format!("is not a setting; did you mean {}?", known.escape_debug())),
        None if was_typed || (is_ours && (is_daemon || matches!(entry.origin, Origin::Inherited(_)))) => {
            Some("has no effect: Allot does not read it".into())
        }
        None => None,
    }
}

/// The spelling as the writer of `key` may have meant it: with their own resource name in place of `{name}`.
fn reading(spelling: &str, key: &str) -> Option<String> {
    let Some((prefix, _)) = spelling.split_once("{name}") else { return Some(spelling.into()) };
    let depth = prefix.matches('.').count();
    let (name, _suffix) = key.splitn(depth + 1, '.').nth(depth)?.rsplit_once('.')?;
    Some(spelling.replace("{name}", name))
}
