//! A script that was written for Slurm: its `#SBATCH` lines are comments here, so the user is told what to write.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use allot_core::is_interpreter;

use crate::output::console;

/// Slurm reads its lines only before the first command.
const HEAD_BYTES: u64 = 64 << 10;
const SHORT_OPTIONS: [(&str, &str); 12] = [
    ("-G", "gpus"),
    ("-c", "cpus-per-task"),
    ("-t", "time"),
    ("-J", "job-name"),
    ("-o", "output"),
    ("-a", "array"),
    ("-d", "dependency"),
    ("-D", "chdir"),
    ("-N", "nodes"),
    ("-n", "ntasks"),
    ("-w", "nodelist"),
    ("-H", "hold"),
];

/// Each option of the directives by its long name, with its value.
fn options(script: &str) -> Vec<(String, String)> {
    let mut options = Vec::<(String, String)>::new();
    let lines = script.lines().filter_map(|line| line.trim_start_matches('\u{feff}').strip_prefix("#SBATCH"));
    for word in lines.flat_map(shlex::Shlex::new) {
        let short = SHORT_OPTIONS.iter().find_map(|(short, long)| Some((*long, word.strip_prefix(short)?)));
        match (word.strip_prefix("--"), short, options.last_mut()) {
            (Some(long), _, _) => {
                let (name, value) = long.split_once('=').unwrap_or((long, ""));
                options.push((name.into(), value.into()));
            }
            (_, Some((name, value)), _) => options.push((name.into(), value.into())),
            (_, _, Some((_, value))) if value.is_empty() && !word.starts_with('-') => *value = word,
            _ => options.push((word, String::new())),
        }
    }
    options
}

/// `gpus` is `N` or `MODEL:N`.
fn gpu_flags(gpus: &str) -> Vec<String> {
    match gpus.rsplit_once(':') {
        Some((model, count)) => vec!["--gpus".into(), count.into(), "--where".into(), format!("gpu.model~{model}")],
        None if gpus.parse::<u32>().is_ok() => vec!["--gpus".into(), gpus.into()],
        None if gpus.is_empty() => gpu_flags("1"),
        None => gpu_flags(&format!("{gpus}:1")),
    }
}

/// Slurm's `--gpus` is for all nodes together, and ours for each member.
fn gpus_for_each(gpus: &str, nodes: u32) -> Option<String> {
    let (model, count) = gpus.split_at(gpus.rfind(':').map_or(0, |colon| colon + 1));
    count.parse::<u32>().ok().filter(|count| count % nodes == 0).map(|count| format!("{model}{}", count / nodes))
}

/// None if there is no such thing here.
fn equivalent(name: &str, value: &str, nodes: u32) -> Option<Vec<String>> {
    let flag = |flag: &str, value: &str| Some(vec![flag.to_owned(), value.to_owned()]);
    let is_number = value.parse::<u64>().is_ok();
    match name {
        "gres" if !value.contains(',') => Some(gpu_flags(value.strip_prefix("gpu")?.trim_start_matches(':'))),
        "gpus" if nodes > 1 => Some(gpu_flags(&gpus_for_each(value, nodes)?)),
        "gpus" | "gpus-per-node" | "gpus-per-task" => Some(gpu_flags(value)),
        "cpus-per-task" => flag("--cpus", value),
        "mem" if value != "0" => {
            flag("--memory", &format!("{}{}", value.to_lowercase(), if is_number { "m" } else { "" }))
        }
        // One number is minutes to Slurm, and two are minutes and seconds.
        "time" if is_number => flag("--time-limit", &format!("{value}min")),
        "time" if !value.contains('-') && value.matches(':').count() == 1 => {
            flag("--time-limit", &format!("00:{value}"))
        }
        "time" => flag("--time-limit", value),
        "job-name" => flag("--name", value),
        "output" => {
            let placeholders = [("%j", "{id}"), ("%A", "{id}"), ("%a", "{task}"), ("%x", "{name}")];
            let path = placeholders.iter().fold(value.to_owned(), |path, (theirs, ours)| path.replace(theirs, ours));
            // Each member of a gang needs a file of its own.
            flag("--output", &if nodes > 1 && !path.contains("{task}") { format!("{path}.{{task}}") } else { path })
        }
        "array" | "chdir" => flag(&format!("--{name}"), value),
        "signal" => {
            let signal = value.rsplit(':').next()?;
            let (signal, seconds) = signal.split_once('@').unwrap_or((signal, "60"));
            flag("--signal", &format!("{signal}@{seconds}s"))
        }
        "nodes" | "ntasks" if value == "1" => Some(Vec::new()),
        "nodes" if is_number => flag("--gang", value),
        "nodelist" if !value.contains('[') => flag("--where", &format!("host={}", value.replace(',', "|"))),
        "dependency" => match value.split_once(':')? {
            ("afterok", ids) => flag("--after", &ids.replace(':', ",")),
            ("afterany", ids) => flag("--after-any", &ids.replace(':', ",")),
            _ => None,
        },
        "hold" => Some(vec!["--hold".into()]),
        _ => None,
    }
}

fn warning(name: &str, script: &str) -> Option<String> {
    let (options, mut flags, mut others) = (options(script), Vec::new(), Vec::new());
    let nodes = options.iter().find(|(name, _)| name == "nodes").and_then(|(_, count)| count.parse().ok()).unwrap_or(1);
    for (name, value) in &options {
        match equivalent(name, value, nodes) {
            Some(words) => flags.extend(words),
            None => others.push(if name.starts_with('-') { name.clone() } else { format!("--{name}") }),
        }
    }
    let mut warning = format!("the #SBATCH lines of {name} have no effect here");
    if !flags.is_empty() {
        warning += &format!("; give these options to `allot run`: {}", allot_proto::words::command_line(&flags));
    }
    if !others.is_empty() {
        warning += &format!("; there is no direct equivalent of {}", others.join(", "));
    }
    (!options.is_empty()).then_some(warning)
}

pub(super) fn warn_of_directives(argv: &[OsString], directory: &Path) {
    let is_script =
        |word: &&OsString| !is_interpreter(&word.to_string_lossy()) && !word.as_encoded_bytes().starts_with(b"-");
    let Some(script) = argv.iter().find(is_script) else { return };
    let (path, mut head) = (directory.join(script), Vec::new());
    if path.is_file()
        && File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok()
        && !head.contains(&0)
    {
        warning(&script.to_string_lossy(), &String::from_utf8_lossy(&head)).into_iter().for_each(console::warn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_totals_and_defaults_are_carried_over() {
        for (directive, options) in [
            ("--signal=B:USR1", "--signal USR1@60s"),
            ("--signal=USR1@300", "--signal USR1@300s"),
            ("--gpus=8 -N 2", "--gpus 4 --gang 2"),
            ("-N 2 -o o-%j.out", "o-{id}.out.{task}"),
            ("--gpus=3 -N 2", "no direct equivalent of --gpus"),
        ] {
            let warning = warning("job.sh", &format!("#SBATCH {directive}")).unwrap();
            assert!(warning.contains(options), "{warning}");
        }
    }
}
