//! The files of an application in cluster mode that are on the submitter's machine. They travel in a snapshot, each
//! under its absolute path, and the driver's worker points Spark at its copy.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use allot_proto::v1;
use allot_proto::v1::spark_launch::Role;
use percent_encoding::percent_decode_str;

use crate::submit::{items, uri};

/// A keytab is a secret, and stays where it is.
const UPLOADED_LISTS: [&str; 4] = ["spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles"];

/// The path that an item names on this machine, if it does, and its `#NAME`. `local:` names a file on the workers.
fn local_path(item: &str) -> Option<(String, &str)> {
    let Some(rest) = item.strip_prefix("file:") else { return item.starts_with('/').then(|| (item.into(), "")) };
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (path, name) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
    path.starts_with('/').then(|| (percent_decode_str(path).decode_utf8_lossy().into(), name))
}

/// The same path without `..`, which a copy cannot follow.
fn without_parents(path: &Path) -> PathBuf {
    let parts: Vec<_> = path.components().collect();
    let (head, tail) =
        parts.split_at(parts.iter().rposition(|part| *part == Component::ParentDir).map_or(0, |at| at + 1));
    PathBuf::from_iter(head).canonicalize().unwrap_or_default().join(PathBuf::from_iter(tail))
}

/// None unless the path, which may have `*` in it, names files that can be read, and nothing else.
fn files_at(path: &Path) -> Option<Vec<PathBuf>> {
    let files = match path.to_str()? {
        pattern if pattern.contains('*') && !path.exists() => {
            glob::glob(pattern).ok()?.collect::<Result<_, _>>().ok()?
        }
        _ => vec![path.to_owned()],
    };
    let is_readable = |file: &PathBuf| file.is_file() && std::fs::File::open(file).is_ok();
    (!files.is_empty() && files.iter().all(is_readable)).then_some(files)
}

/// The position of the application among the words of a driver's command.
fn resource_position(argv: &[String]) -> usize {
    if argv.get(1).is_some_and(|word| word == "--class") { 3 } else { 1 }
}

/// Marks the driver's local files as uploaded, and returns them. They are to become the command's snapshot.
pub fn mark_uploads(command: &mut v1::Command) -> BTreeSet<PathBuf> {
    let mut all = BTreeSet::new();
    let Some(Role::Driver(driver)) = command.spark.as_mut().and_then(|spark| spark.role.as_mut()) else { return all };

    let mut mark = |item: &str| {
        let Some((path, name)) = local_path(item) else { return item.to_owned() };
        let path = without_parents(Path::new(&path));
        let Some(files) = files_at(&path) else { return item.to_owned() };
        let item = located(&path, name);
        all.extend(files);
        driver.uploaded.push(item.clone());
        item
    };
    for (_, list) in driver.properties.iter_mut().filter(|(key, _)| UPLOADED_LISTS.contains(&key.as_str())) {
        *list = items(list).map(&mut mark).collect::<Vec<_>>().join(",");
    }
    let position = resource_position(&command.argv);
    if let Some(resource) = command.argv.get_mut(position) {
        *resource = mark(resource);
    }
    all
}

fn located(path: &Path, name: &str) -> String {
    let path = path.to_string_lossy();
    if name.is_empty() && !path.contains([',', '#']) { path.into() } else { uri(&path, name) }
}

fn has_same_content(one: &Path, other: &Path) -> bool {
    let length = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    length(one).is_some() && length(one) == length(other) && std::fs::read(one).ok() == std::fs::read(other).ok()
}

/// On the worker: points a driver's command at the copy of its files.
///
/// A Python program may import or read what lies beside it on a shared disk. So it runs in its own place if it is
/// there unchanged, and otherwise has that folder on its path.
pub(crate) fn use_copy(command: &mut v1::Command, copy: &Path) {
    let Some(Role::Driver(driver)) = command.spark.as_mut().and_then(|spark| spark.role.as_mut()) else { return };
    let in_copy = |item: &str| {
        let (path, name) = local_path(item).filter(|_| driver.uploaded.iter().any(|uploaded| uploaded == item))?;
        Some((copy.join(path.trim_start_matches('/')), name.to_owned()))
    };
    for (_, list) in driver.properties.iter_mut().filter(|(key, _)| UPLOADED_LISTS.contains(&key.as_str())) {
        let moved = |item| in_copy(item).map_or_else(|| item.into(), |(path, name)| located(&path, &name));
        *list = items(list).map(moved).collect::<Vec<String>>().join(",");
    }
    let position = resource_position(&command.argv);
    let Some(resource) = command.argv.get_mut(position) else { return };
    let Some(((copied, _), (original, _))) = in_copy(resource).zip(local_path(resource)) else { return };
    let (original, is_python) = (PathBuf::from(original), copied.extension().is_some_and(|it| it == "py"));
    if is_python && has_same_content(&original, &copied) {
        return;
    }
    *resource = located(&copied, "");
    if let Some(folder) = original.parent().filter(|_| is_python && original.exists()) {
        command.env.entry("PYTHONPATH".into()).or_insert_with(|| folder.to_string_lossy().into());
    }
}
