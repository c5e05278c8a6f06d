//! The name of a command that was given none: its script's, or else its program's.
//!
//! Viewers see names and no arguments, so a word becomes a name only if it is plainly a script, a module or a program.

use allot_core::is_interpreter;

const SCRIPT_ENDINGS: [&str; 9] = [".py", ".sh", ".R", ".r", ".jl", ".js", ".pl", ".rb", ".ipynb"];
/// Programs that start another, which their arguments name.
const LAUNCHERS: [&str; 10] =
    ["uv", "poetry", "pixi", "conda", "micromamba", "accelerate", "deepspeed", "mpirun", "timeout", "nice"];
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

/// The first script that a shell's command text names, or else the program that it begins with.
fn named_in(text: &str) -> Option<&str> {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c == ';').filter(|word| !word.is_empty()).collect();
    let is_launcher = |word: &&str| is_interpreter(word) || LAUNCHERS.contains(&file_name(word));
    let program = words.iter().position(is_launcher).unwrap_or(0);
    let name = Some(default_name(&words[program..]));
    name.filter(|name| {
        !name.is_empty()
            && is_plain(words[program])
            && (program > 0 || !text.contains([';', '&', '\n']) || is_script(name))
    })
}

pub(super) fn default_name<'a>(words: &[&'a str]) -> &'a str {
    let Some((program, arguments)) = words.split_first() else { return "" };
    let program = file_name(program);
    if !is_interpreter(program) && !LAUNCHERS.contains(&program) {
        return program;
    }
    for (position, word) in arguments.iter().enumerate() {
        let value = arguments.get(position + 1).copied();
        let is_text_option = word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        match *word {
            _ if is_text_option && SHELLS.contains(&program) => return value.and_then(named_in).unwrap_or(program),
            "-c" | "-e" if !SHELLS.contains(&program) => break,
            "-m" => return value.filter(|module| is_plain(module)).unwrap_or(program),
            _ if is_script(word)
                || (position == 0 && is_interpreter(program) && is_plain(word) && !is_interpreter(word)) =>
            {
                return file_name(word);
            }
            _ => {}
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
        ] {
            let words = shlex::split(line).unwrap();
            assert_eq!(default_name(&words.iter().map(String::as_str).collect::<Vec<_>>()), name, "{line}");
        }
    }
}
