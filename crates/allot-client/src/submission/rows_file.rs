//! A CSV file whose rows become tasks. Its first row names the columns.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use allot_config::decode_text;
use allot_core::quoted;
use allot_proto::uses_entry;
use csv::{ReaderBuilder, StringRecord};

use super::lines_file::{read_bytes, source_name};
use super::{Command, Output};
use crate::BadInput;

const RESERVED: [&str; 2] = ["task", "entry"];

/// The content of such a file.
#[derive(Debug, Clone)]
pub struct Rows {
    /// In the order of the file.
    pub columns: Vec<String>,
    /// A JSON object on a line for each row, and a blank line for an empty row.
    pub lines: Vec<u8>,
}

/// Empty names at the end are left in, since a spreadsheet saves every column that was ever formatted.
fn read_header(header: &StringRecord) -> Result<Vec<String>, String> {
    let (names, mut seen): (Vec<_>, _) = (header.iter().map(|name| name.trim().to_owned()).collect(), BTreeSet::new());
    if names.first().is_some_and(|name| name.starts_with("sep=")) {
        return Err("it begins with a sep= line; delete that line, and save it with commas".into());
    }
    for name in names.iter().filter(|name| !name.is_empty()) {
        let separator =
            [(';', "semicolons"), ('\t', "tabs"), ('|', "bars")].into_iter().find(|(mark, _)| name.contains(*mark));
        let shown = quoted(name);
        if let Some((_, word)) = separator {
            return Err(format!("its header {shown} seems to have {word} between the columns; save it with commas"));
        } else if name.parse::<f64>().is_ok() && name.contains(|c: char| c.is_ascii_digit()) {
            return Err(format!(
                "its first row has the number {shown}, so it seems to lack a header; add a row that names the columns"
            ));
        } else if RESERVED.contains(&name.as_str()) {
            return Err(format!(
                "a column is called {shown}, and {{{name}}} has a meaning of its own; rename the column"
            ));
        } else if name.contains(|c: char| c == '{' || c == '}' || c.is_control()) {
            return Err(format!("the column {shown} has a brace or a control character in its name; rename it"));
        } else if !seen.insert(name) {
            return Err(format!("two columns are called {shown}; rename one"));
        }
    }
    Ok(names)
}

fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Rows, String> {
    let mut reader = ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let names = read_header(reader.headers().map_err(|error| error.to_string())?)?;
    let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let (mut lines, mut count, mut has_warned) = (Vec::new(), 0, false);
    // The reader takes a quote that is never closed for a cell that goes on to the end of the file.
    let has_open_quote = text.matches('"').count() % 2 == 1;
    for record in reader.records() {
        let record = record.map_err(|error| error.to_string())?;
        let line = record.position().map_or(0, csv::Position::line);
        if record.iter().all(|cell| cell.trim().is_empty()) {
            lines.push(b'\n');
            continue;
        } else if has_open_quote && record.iter().any(|cell| cell.contains('\n')) {
            return Err(format!(
                "line {line} has a quote that is never closed; close it, and double a quote within a cell"
            ));
        } else if record.len() < width || record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            let cells = record.len();
            return Err(format!(
                "line {line} has {cells} cells and the header has {width}; correct it, and put a cell with a comma in quotes"
            ));
        }
        let mut row = serde_json::Map::new();
        for (position, (name, cell)) in (1..).zip(names.iter().zip(&record)) {
            if name.is_empty() && !cell.is_empty() {
                return Err(format!(
                    "column {position} has values and no name; name it in the first row, or delete it"
                ));
            } else if cell.trim() != cell && !std::mem::replace(&mut has_warned, true) {
                warnings.push(format!(
                    "on line {line}, {} begins or ends with a space, which stays part of it",
                    quoted(cell)
                ));
            }
            row.extend((!name.is_empty()).then(|| (name.clone(), cell.replace("\r\n", "\n").into())));
        }
        lines.extend(serde_json::Value::Object(row).to_string().bytes().chain([b'\n']));
        count += 1;
    }
    if count == 0 {
        return Err("it has no rows below a header, so there is nothing to run; give at least one".into());
    }
    Ok(Rows { columns: names.into_iter().filter(|name| !name.is_empty()).collect(), lines })
}

/// The rows of a file, or of stdin for `-`.
pub fn read_rows(path: &Path, warnings: &mut Vec<String>) -> Result<Rows, BadInput> {
    let (name, mut own_warnings) = (source_name(path), Vec::new());
    let text = decode_text(&read_bytes(path)?)
        .map_err(|line| BadInput(format!("{name}: line {line} is not UTF-8 text; save it as CSV UTF-8")))?;
    let rows = parse(&text, &mut own_warnings).map_err(|problem| BadInput(format!("{name}: {problem}")))?;
    warnings.extend(own_warnings.iter().map(|warning| format!("{name}: {warning}")));
    Ok(rows)
}

impl Rows {
    /// A word in braces that is no column is passed on as it is, which is seldom what was meant. Returns a warning of
    /// that, and fails if a column was plainly meant.
    pub(super) fn check_use(&self, command: &Command) -> Result<Option<String>, String> {
        let arguments = || command.argv.iter().map(|word| word.to_string_lossy().into_owned());
        let columns = self.columns.iter().take(20).map(|column| format!("{{{column}}}")).collect::<Vec<_>>().join(", ");
        // `${NAME}` is a shell's.
        let braced: Vec<_> = arguments().map(|argument| argument.replace("${", "")).collect();
        let names =
            braced.iter().flat_map(|text| text.split('{').skip(1)).filter_map(|rest| Some(rest.split_once('}')?.0));
        let unknown: Vec<_> =
            names.filter(|name| !RESERVED.contains(name) && self.columns.iter().all(|column| column != name)).collect();
        for name in &unknown {
            if let Some(column) = self.columns.iter().find(|column| column.eq_ignore_ascii_case(name)) {
                return Err(format!(
                    "{{{name}}} differs from the column {{{column}}} in upper and lower case; write them alike"
                ));
            }
        }
        let is_word =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
        if let Some(name) = unknown.into_iter().find(is_word) {
            return Ok(Some(format!("{{{name}}} is no column, and is passed on as it is; the columns are {columns}")));
        }
        let output = if let Output::File(pattern) = &command.output { pattern.as_bytes() } else { &[] };
        let mut texts = command.argv.iter().map(|word| word.as_bytes()).chain([output]);
        let is_used =
            texts.any(|text| uses_entry(text, &self.columns)) || arguments().any(|word| word.contains("ALLOT_ENTRY"));
        Ok((!is_used).then(|| format!("the command uses none of {columns}, so a task has its row only in ALLOT_ENTRY")))
    }
}
