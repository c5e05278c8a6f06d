//! `{task}`, `{entry}` and `{COLUMN}` in a stage's arguments and output path. Any other braces are ordinary text.

use std::collections::BTreeMap;

pub(crate) const TASK: &[u8] = b"{task}";
pub(crate) const ENTRY: &[u8] = b"{entry}";

/// The entry of a task of a stage with columns.
pub(crate) type Row = BTreeMap<String, String>;

pub(crate) fn mentions(text: &[u8], placeholder: &[u8]) -> bool {
    text.windows(placeholder.len()).any(|window| window == placeholder)
}

/// What follows `{name}`, if the text begins with that.
fn after_placeholder<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    text.strip_prefix(b"{")?.strip_prefix(name.as_bytes())?.strip_prefix(b"}")
}

/// Whether the text begins with something that is taken from a task's line.
pub(crate) fn begins_with_entry(text: &[u8], columns: &[String]) -> bool {
    text.starts_with(ENTRY) || columns.iter().any(|column| after_placeholder(text, column).is_some())
}

/// Whether anything in the text is taken from a task's line.
pub fn uses_entry(text: &[u8], columns: &[String]) -> bool {
    (0..text.len()).any(|at| text[at] == b'{' && begins_with_entry(&text[at..], columns))
}

/// Whether the text differs from task to task.
pub fn has_placeholder(text: &[u8], columns: &[String]) -> bool {
    mentions(text, TASK) || uses_entry(text, columns)
}

/// What is filled in for one task.
pub struct TaskValues<'a> {
    task: u32,
    entry: Option<&'a [u8]>,
    row: Row,
}

impl<'a> TaskValues<'a> {
    /// `columns` are those of the task's command.
    pub fn new(task: u32, entry: Option<&'a [u8]>, columns: &[String]) -> Self {
        let row = entry.filter(|_| !columns.is_empty()).and_then(|entry| serde_json::from_slice(entry).ok());
        Self { task, entry, row: row.unwrap_or_default() }
    }

    /// What is filled in is not looked at again.
    pub fn fill(&self, mut text: &[u8]) -> Vec<u8> {
        let mut filled = Vec::with_capacity(text.len());
        while let Some((first, rest)) = text.split_first() {
            let cell = || self.row.iter().find_map(|(column, cell)| Some((after_placeholder(text, column)?, cell)));
            text = if let Some(rest) = text.strip_prefix(TASK) {
                filled.extend(self.task.to_string().bytes());
                rest
            } else if let Some((rest, entry)) = text.strip_prefix(ENTRY).zip(self.entry) {
                filled.extend(entry);
                rest
            } else if let Some((rest, cell)) = (*first == b'{').then(cell).flatten() {
                filled.extend(cell.bytes());
                rest
            } else {
                filled.push(*first);
                rest
            };
        }
        filled
    }
}

/// Fills `{id}` and `{name}` into an output path, unless a column is called that. A name stays within one part of the
/// path, and brings no placeholder of its own.
pub fn fill_application(pattern: &str, columns: &[String], id: &str, name: &str) -> String {
    let mut name = name.replace(|c: char| matches!(c, '/' | '{' | '}') || c.is_control(), "_");
    if name.chars().all(|c| c == '.') {
        name = name.replace('.', "_");
    }
    let values =
        [("id", id), ("name", &name)].into_iter().filter(|(key, _)| columns.iter().all(|column| column != key));
    values.fold(pattern.into(), |path: String, (key, value)| path.replace(&format!("{{{key}}}"), value))
}
