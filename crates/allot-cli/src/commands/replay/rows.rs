//! A trace from a CSV file, with one command or gang in each row.

use std::fmt::Display;
use std::time::Duration;

use allot_core::{Amount, AppSpec, Demand, Mib, Request, ResourceName, TracedWork, quoted};
use csv::{ReaderBuilder, StringRecord, Trim};

const REQUIRED: [&str; 4] = ["user", "submit", "duration", "gpus"];

struct Row<'a> {
    header: &'a [String],
    cells: &'a StringRecord,
}

impl Row<'_> {
    /// None if the column is missing or the cell is empty.
    fn optional<T, E: Display>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        let cell = self.header.iter().zip(self.cells).find(|(name, cell)| *name == column && !cell.is_empty());
        cell.map(|(_, text)| parse(text).map_err(|problem| format!("{column} is {}; {problem}", quoted(text))))
            .transpose()
    }

    fn required<T, E: Display>(&self, column: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, String> {
        self.optional(column, parse)?.ok_or_else(|| format!("{column} is empty; fill it in, or delete the row"))
    }

    fn work(&self) -> Result<TracedWork, String> {
        let gpus = Some(self.required("gpus", str::parse::<Amount>)?).filter(|amount| *amount != Amount::Whole(0));
        let request = Request {
            cores: self.optional("cpus", whole)?.unwrap_or(1),
            memory: self.optional("memory", str::parse::<Mib>)?.unwrap_or_default(),
            resources: gpus.map(|amount| (ResourceName::gpu(), amount)).into_iter().collect(),
            ..Request::default()
        };
        let truth = |text: &str| text.to_lowercase().parse::<bool>().map_err(|_| "write true or false");
        let spec = AppSpec {
            user: self.required("user", str::parse::<String>)?.into(),
            priority: self.optional("priority", whole)?.unwrap_or(0),
            is_preemptible: self.optional("preemptible", truth)?.unwrap_or(false),
            ..Demand::Gang { request: request.into(), size: self.optional("gang", whole)?.unwrap_or(1) }.into()
        };
        Ok(TracedWork {
            submitted_at: self.required("submit", seconds)?,
            duration: self.required("duration", seconds)?,
            spec,
        })
    }
}

fn whole<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "write a whole number")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("write a number of seconds, such as 90 or 1.5")
}

pub(super) fn read(text: &str) -> Result<Vec<TracedWork>, String> {
    let mut reader = ReaderBuilder::new().trim(Trim::All).flexible(true).from_reader(text.as_bytes());
    let header: Vec<_> = reader.headers().map_err(|error| error.to_string())?.iter().map(str::to_lowercase).collect();
    if let Some(missing) = REQUIRED.iter().find(|column| !header.iter().any(|name| name == *column)) {
        let found = quoted(&header.join(","));
        return Err(format!(
            "its first line is {found}, with no column {missing}; begin with {}, with commas between them",
            REQUIRED.join(",")
        ));
    }
    let mut trace = Vec::new();
    for cells in reader.records() {
        let cells = &cells.map_err(|error| error.to_string())?;
        if cells.iter().any(|cell| !cell.is_empty()) {
            let line = cells.position().map_or(0, csv::Position::line);
            if cells.len() != header.len() {
                return Err(format!(
                    "line {line} has {} cells and the header has {}; correct it",
                    cells.len(),
                    header.len()
                ));
            }
            trace.push(Row { header: &header, cells }.work().map_err(|problem| format!("line {line}: {problem}"))?);
        }
    }
    Ok(trace)
}
