//! What `.gitignore` and `.allotignore` exclude. Each kind is judged alone, so one cannot bring back what the other
//! excludes.

use std::io;
use std::path::Path;
use std::rc::Rc;

use allot_config::{lines, read_text};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

const FILE_NAMES: [&str; 2] = [".gitignore", ".allotignore"];

/// For each kind, the files that apply to one directory, the outermost first.
#[derive(Clone, Default)]
pub(super) struct Exclusions([Vec<Rc<Gitignore>>; 2]);

/// To git a brace is a character like any other, and to the library it begins a list of alternatives.
fn with_plain_braces(pattern: &str) -> String {
    let (mut plain, mut is_escaped) = (String::new(), false);
    for character in pattern.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            plain.push('\\');
        }
        plain.push(character);
        is_escaped = character == '\\' && !is_escaped;
    }
    plain
}

fn read(directory: &Path, file: &Path) -> io::Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(directory);
    for (number, line) in (1..).zip(lines(&read_text(file).map_err(io::Error::other)?)) {
        let unusable = |error| io::Error::other(format!("{}:{number}: {error}; correct that line", file.display()));
        builder.add_line(None, &with_plain_braces(line)).map_err(unusable)?;
    }
    builder.build().map_err(io::Error::other)
}

impl Exclusions {
    /// Those of the directories above this one, up to the top of its git repository if it is in one.
    pub(super) fn above(directory: &Path) -> io::Result<Self> {
        let depth = directory.ancestors().position(|it| it.join(".git").exists()).unwrap_or(0);
        let above: Vec<_> = directory.ancestors().skip(1).take(depth).collect();
        above.into_iter().rev().try_fold(Self::default(), |all, directory| all.within(directory))
    }

    /// These, and the directory's own.
    pub(super) fn within(&self, directory: &Path) -> io::Result<Self> {
        let mut all = self.clone();
        for (files, name) in all.0.iter_mut().zip(FILE_NAMES) {
            let file = directory.join(name);
            if file.is_file() {
                files.push(read(directory, &file)?.into());
            }
        }
        Ok(all)
    }

    /// The innermost file that has a pattern for it decides.
    pub(super) fn excludes(&self, path: &Path, is_directory: bool) -> bool {
        self.0.iter().any(|files| {
            let mut verdicts = files.iter().rev().map(|file| file.matched(path, is_directory));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        })
    }
}
