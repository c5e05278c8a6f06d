//! The name of a command that was given none: its script's, or else its program's.
//!
//! Viewers see names and no arguments, so a word becomes a name only if it is plainly a script, a module or a program.

use allot_core::is_interpreter;

const SCRIPT_ENDINGS: [&str; 9] = [".py", ".sh", ".R", ".r", ".jl", ".js", ".pl", ".rb", ".ipynb"];
/// Programs that start another, which their arguments name.
const LAUNCHERS: [&str; 11] =
    ["env", "uv", "poetry", "pixi", "conda", "micromamba", "accelerate", "deepspeed", "mpirun", "timeout", "nice"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];

fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "_-./+".contains(c))
}

fn is_script(word: &str) -> bool {
    is_plain(word) && SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn starts_another(program: &str) -> bool {
    is_interpreter(program) || LAUNCHERS.contains(&file_name(program))
}

/// The first script that a shell's command text runs, or else its only program.
fn named_in(text: &str) -> Option<&str> {
    let commands = text.split([';', '&', '|', '\n']).map(|command| command.split_whitespace().collect::<Vec<_>>());
    let commands: Vec<_> = commands.filter(|words| !words.is_empty()).collect();
    let is_telling = |words: &&Vec<&str>| commands.len() == 1 || starts_another(words[0]) || is_script(words[0]);
    commands.iter().find(is_telling).filter(|words| is_plain(words[0])).map(|words| default_name(words))
}

pub(super) fn default_name<'a>(words: &[&'a str]) -> &'a str {
    let program = file_name(words.first().unwrap_or(&""));
    if !starts_another(program) {
        return program;
    }
    let (is_launcher, is_shell) = (LAUNCHERS.contains(&program), SHELLS.contains(&program));
    let takes_module = program.starts_with("python") || program == "torchrun";
    // A word after an option is that option's value, or the script. If it was the script, what follows is private.
    let mut may_be_private = false;
    for (position, word) in words.iter().copied().enumerate().skip(1) {
        let (previous, next) = (words[position - 1], words.get(position + 1).copied());
        let follows_option = previous.starts_with('-') && !previous.contains('=');
        let is_text_option = word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        let is_number = word.starts_with(|c: char| c.is_ascii_digit()) && !is_script(word);
        match word {
            _ if is_text_option && is_shell && !may_be_private => return next.and_then(named_in).unwrap_or(program),
            "-c" | "-e" if !is_shell && !is_launcher => break,
            "-m" if takes_module && !may_be_private => return next.filter(|it| is_plain(it)).unwrap_or(program),
            _ if word.starts_with('-') || is_number => {}
            _ if is_launcher && (word.contains('=') || ["run", "launch"].contains(&word)) => {}
            _ if may_be_private && follows_option => {}
            _ if is_script(word) || (is_launcher && is_interpreter(word)) => return default_name(&words[position..]),
            _ if follows_option => may_be_private = true,
            _ if may_be_private || !is_plain(word) => break,
            _ => return default_name(&words[position..]),
        }
    }
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_named_after_what_it_runs_and_never_after_a_value() {
        for (line, name) in [
            ("python train.py --lr 0.1", "train.py"),
            ("/opt/venv/bin/python3.11 -u -W ignore src/train.py", "train.py"),
            ("python -m lab.train --config a.py", "lab.train"),
            ("torchrun --nproc_per_node 4 ddp.py", "ddp.py"),
            ("uv run python eval.py", "eval.py"),
            ("env TOKEN=secret.py python fit.py", "fit.py"),
            ("bash jobs/nightly", "nightly"),
            ("bash -lc 'cd run && python fit.py'", "fit.py"),
            ("sh -c 'sleep 5'", "sleep"),
            ("sh -c 'cd run; make'", "sh"),
            ("sh -c 'TOKEN=secret curl x'", "sh"),
            ("sh -c ''", "sh"),
            ("python -c 'import x' secret.py", "python"),
            ("./infer model.py", "infer"),
            ("bash", "bash"),
            ("timeout 60 ./train -m secret", "train"),
            ("nice ./fetch --token abc.sh", "fetch"),
            ("nice -5 ./fetch --token abc.sh secret", "nice"),
            ("bash -x job -c secret", "bash"),
            ("sh -c 'echo python secret'", "echo"),
            ("conda run -n lab python fit.py", "fit.py"),
            ("accelerate launch --num_processes 4 --multi_gpu fit.py", "fit.py"),
        ] {
            let words = shlex::split(line).unwrap();
            assert_eq!(default_name(&words.iter().map(String::as_str).collect::<Vec<_>>()), name, "{line}");
        }
    }
}
