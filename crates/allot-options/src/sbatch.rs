//! A script that was written for Slurm: its `#SBATCH` lines are comments here, so the user is told what to write.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use allot_core::is_interpreter;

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

/// How many processes the directives ask for.
#[derive(Clone, Copy)]
struct Shape {
    nodes: u32,
    members: u32,
    is_array: bool,
}

impl Shape {
    fn of(options: &[(String, String)]) -> Self {
        let value = |wanted| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        let number = |wanted| value(wanted)?.parse::<u32>().ok().filter(|number| *number > 0);
        // An array's task cannot be a gang.
        if value("array").is_some() {
            return Self { nodes: 1, members: 1, is_array: true };
        }
        let nodes = number("nodes").unwrap_or(1);
        let members = number("ntasks").unwrap_or(nodes.saturating_mul(number("ntasks-per-node").unwrap_or(1)));
        Self { nodes, members, is_array: false }
    }

    /// Shares out `copies` times these GPUs, since ours are for each member.
    fn gpu_flags(self, gpus: &str, copies: u32) -> Option<Vec<String>> {
        let mut flags = gpu_flags(gpus);
        let total = flags[1].parse::<u32>().ok()?.checked_mul(copies).filter(|total| total % self.members == 0)?;
        flags[1] = (total / self.members).to_string();
        Some(flags)
    }
}

/// None if there is no such thing here.
fn equivalent(name: &str, value: &str, shape: Shape) -> Option<Vec<String>> {
    let flag = |flag: &str, value: &str| Some(vec![flag.to_owned(), value.to_owned()]);
    let is_number = value.parse::<u64>().is_ok();
    match name {
        "gres" if !value.contains(',') => {
            shape.gpu_flags(value.strip_prefix("gpu")?.trim_start_matches(':'), shape.nodes)
        }
        "gpus-per-node" => shape.gpu_flags(value, shape.nodes),
        "gpus" => shape.gpu_flags(value, 1),
        "gpus-per-task" => Some(gpu_flags(value)),
        "cpus-per-task" => flag("--cpus", value),
        "mem" if value != "0" => {
            flag("--memory", &format!("{}{}", value.to_lowercase(), if is_number { "m" } else { "" }))
        }
        "time" if value == "0" => Some(Vec::new()),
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
            let needs_number = (shape.is_array || shape.members > 1) && !path.contains("{task}");
            flag("--output", &if needs_number { format!("{path}.{{task}}") } else { path })
        }
        "array" | "chdir" => flag(&format!("--{name}"), value),
        "signal" => {
            let signal = value.rsplit(':').next()?;
            let (signal, seconds) = signal.split_once('@').unwrap_or((signal, "60"));
            flag("--signal", &format!("{signal}@{seconds}s"))
        }
        "nodes" | "ntasks" | "ntasks-per-node" if value == "1" || (is_number && !shape.is_array) => Some(Vec::new()),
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
    let shape = Shape::of(&options);
    for (name, value) in &options {
        match equivalent(name, value, shape) {
            Some(words) => flags.extend(words),
            None => others.push(if name.starts_with('-') { name.clone() } else { format!("--{name}") }),
        }
    }
    if shape.members > 1 {
        flags.extend(["--gang".into(), shape.members.to_string()]);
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

pub(crate) fn warning_of_directives(argv: &[OsString], directory: &Path) -> Option<String> {
    let is_script =
        |word: &&OsString| !is_interpreter(&word.to_string_lossy()) && !word.as_encoded_bytes().starts_with(b"-");
    let script = argv.iter().find(is_script)?;
    let (path, mut head) = (directory.join(script), Vec::new());
    let is_text = path.is_file()
        && File::open(path).and_then(|file| BufReader::new(file.take(HEAD_BYTES)).read_until(0, &mut head)).is_ok()
        && !head.contains(&0);
    if is_text { warning(&script.to_string_lossy(), &String::from_utf8_lossy(&head)) } else { None }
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
            ("-N 2 --ntasks-per-node=4 --gres=gpu:4", "--gpus 1 --gang 8"),
            ("--array=1-4 -o %j.out", "{id}.out.{task}"),
            ("--array=1-4 -N 2 -t 0", "--array 1-4; there is no direct equivalent of --nodes"),
            ("--gpus=3 -N 2", "no direct equivalent of --gpus"),
        ] {
            let warning = warning("job.sh", &format!("#SBATCH {directive}")).unwrap();
            assert!(warning.contains(options), "{warning}");
        }
    }
}
