//! The first page of `allot --help`, and the tip for a command that another scheduler has.

use clap::Command;

/// Every subcommand is in one.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Start work", &["run", "submit", "rerun", "spark-submit", "local", "login"]),
    ("Find work", &["ps", "apps", "show", "why", "logs", "cp", "wait", "outcome", "usage", "ui"]),
    ("Change or enter work", &["kill", "hold", "release", "requeue", "update", "signal", "exec", "attach", "forward"]),
    ("See the cluster", &["status", "workers", "devices"]),
    ("For administrators", &["token", "team", "drain", "cordon", "uncordon", "forget", "doctor", "discover", "spark"]),
    ("Without a cluster", &["plan", "replay", "profile", "yarn", "settings", "completions"]),
];

/// Words that people bring from Slurm, Kubernetes and Docker, each after the command that they mean.
const OTHER_WORDS: [(&str, &[&str]); 12] = [
    ("kill", &["cancel", "scancel", "stop", "delete", "rm", "qdel"]),
    ("ps", &["queue", "squeue", "list", "ls", "jobs", "qstat", "top"]),
    ("run", &["srun", "start"]),
    ("run --detach", &["sbatch", "batch", "qsub"]),
    ("run --pty", &["salloc", "shell"]),
    ("apps", &["sacct", "history"]),
    ("workers", &["sinfo", "nodes"]),
    ("team list", &["teams", "quota", "quotas", "sshare"]),
    ("show", &["describe", "inspect", "info"]),
    ("forward", &["port-forward", "tunnel"]),
    ("hold", &["pause", "suspend"]),
    ("update", &["scontrol", "modify", "extend"]),
];

/// Lists the subcommands by who needs them.
pub(super) fn grouped(command: Command) -> Command {
    let header = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{header}{title}:{header:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about).expect("a group names subcommands");
            list += &format!("  {literal}{name:<12}{literal:#}  {about}\n");
        }
        list += "\n";
    }
    let options = format!("{header}Options:{header:#}\n{{options}}\n\n`allot COMMAND --help` describes one command.\n");
    command.help_template(format!("{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{options}"))
}

/// Our command for a word that is none of ours.
pub(super) fn command_for(word: &str) -> Option<&'static str> {
    OTHER_WORDS.iter().find(|(_, words)| words.contains(&word)).map(|(ours, _)| *ours)
}
