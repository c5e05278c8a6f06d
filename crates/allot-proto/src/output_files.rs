//! Refuses output paths with which one task would overwrite what another wrote, or write where it was not meant to.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use allot_core::{TaskSet, quoted};

use crate::template::{ENTRY, TASK, TaskValues, begins_with_entry, mentions, uses_entry};
use crate::v1;

/// The output files of a job's stages so far.
#[derive(Default)]
pub(crate) struct OutputFiles {
    /// Paths that differ at most by `{task}`, with the tasks that use them.
    patterns: HashMap<PathBuf, TaskSet>,
    /// Two hashes of each path that is made from a line, since those paths could take far more room than the lines.
    made: HashSet<(u64, u64)>,
}

fn climbs(path: &Path) -> usize {
    path.components().filter(|part| *part == Component::ParentDir).count()
}

impl OutputFiles {
    /// Adds a stage. Fails with the cause and the way out.
    pub(crate) fn add<'a>(
        &mut self,
        command: &v1::Command,
        tasks: &TaskSet,
        entry: impl Fn(u32) -> Option<&'a [u8]>,
    ) -> Result<(), String> {
        const SHARED: &str = "an earlier stage writes the same output files; put this stage's name in the path";
        let Some(pattern) = command.output_path() else { return Ok(()) };
        let (text, directory) = (pattern.as_bytes(), Path::new(command.start_directory()));
        if !uses_entry(text, &command.columns) {
            let (earlier, is_numbered) =
                (self.patterns.entry(directory.join(pattern)).or_default(), mentions(text, TASK));
            if tasks.len() > 1 && !is_numbered {
                return Err(
                    "every task would overwrite the same output file; put {task} in its path, as in out/{task}.log"
                        .into(),
                );
            }
            let mut ours = if is_numbered || tasks.is_empty() { tasks.clone() } else { TaskSet::range(0, 0) };
            let is_shared = !ours.extract(earlier).is_empty();
            earlier.add(&ours);
            return if is_shared { Err(SHARED.into()) } else { Ok(()) };
        }
        let is_one_value = text == ENTRY || command.columns.iter().any(|column| pattern == format!("{{{column}}}"));
        if is_one_value && command.words().contains(&OsStr::new(pattern)) {
            return Err(format!("the output would overwrite the file that the command is given; write {pattern}.log"));
        }
        let unit = if command.columns.is_empty() { "line" } else { "row" };
        for task in tasks.iter() {
            let path =
                PathBuf::from(OsString::from_vec(TaskValues::new(task, entry(task), &command.columns).fill(text)));
            if !begins_with_entry(text, &command.columns) && climbs(&path) > climbs(Path::new(pattern)) {
                let line = quoted(&String::from_utf8_lossy(entry(task).unwrap_or_default()));
                return Err(format!(
                    "{unit} {task} is {line}, whose .. could lead out of the output folder; name the files by {{task}}"
                ));
            }
            let (path, hasher) = (directory.join(path), self.made.hasher());
            if !self.made.insert((hasher.hash_one((0, &path)), hasher.hash_one((1, &path)))) {
                let path = quoted(&path.to_string_lossy());
                return Err(format!(
                    "{unit} {task} would share the output file {path} with another; put {{task}} in its path"
                ));
            }
        }
        Ok(())
    }
}
