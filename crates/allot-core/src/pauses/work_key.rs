//! What counts as the same work.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::ids::User;
use crate::resources::Request;

/// Programs that say nothing about the work without their script. Versions are left out of the names.
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", "env", "python", "torchrun", "Rscript", "julia", "node", "perl", "ruby"];

/// Whether the program, with or without its path and its version, runs a script that its arguments name.
pub fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// Equal for the commands of one sweep: the program, its script and the directory's parent, with all numbers left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signature(u64);

impl Signature {
    pub fn of(argv: &[String], directory: &str) -> Self {
        let without_numbers = |text: &str| text.replace(|c: char| c.is_ascii_digit() || c == '.', "");
        let program = without_numbers(argv.first().map_or("", String::as_str));
        let mut hasher = DefaultHasher::new();
        // A sweep often has a directory for each run.
        let parent = directory.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent);
        (&program, without_numbers(parent)).hash(&mut hasher);
        if is_interpreter(&program)
            && let Some(script) = argv[1..].iter().find(|argument| !argument.starts_with('-'))
        {
            // Of a script that is given as text, the program that it begins with and that one's script.
            for word in script.split_whitespace().take(2) {
                without_numbers(word).hash(&mut hasher);
            }
        }
        Self(hasher.finish())
    }

    /// Work that needs other kinds of resources fails for other reasons.
    pub(crate) fn with_resources_of(self, request: &Request) -> Self {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for (name, _) in request.amounts() {
            name.as_str().hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WorkKey {
    /// The tasks of one stage of the application with this number, or with stage 0 a driver's executors.
    Stage(u64, usize),
    /// One user's commands and gangs.
    Commands(User, Signature),
}

impl WorkKey {
    pub(super) const FIRST: Self = Self::Stage(0, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(argv: &[&str], directory: &str) -> Signature {
        Signature::of(&argv.iter().map(ToString::to_string).collect::<Vec<_>>(), directory)
    }

    #[test]
    fn the_commands_of_a_sweep_are_the_same_work() {
        let first = signature(&["python3", "-u", "train.py", "--model", "resnet"], "/runs/1");
        assert_eq!(first, signature(&["python3", "train.py", "--model", "vit"], "/runs/f3a9"));
    }

    #[test]
    fn another_script_is_other_work() {
        assert_ne!(signature(&["python", "train.py"], "/a"), signature(&["python", "test.py"], "/a"));
        assert_ne!(signature(&["sh", "-c", "python a.py"], "/a"), signature(&["sh", "-c", "python b.py"], "/a"));
    }

    #[test]
    fn a_directory_under_another_parent_is_other_work() {
        assert_ne!(signature(&["./run"], "/speech/runs"), signature(&["./run"], "/vision/runs"));
    }
}
