//! The keys of a job file. Any other is refused.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};
use serde_untagged::UntaggedEnumVisitor;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, with a list of stages")]
pub(super) struct JobFile {
    pub(super) name: Option<String>,
    pub(super) stop_after: Option<u64>,
    #[serde(default)]
    pub(super) preemptible: bool,
    /// True for the directory that the job starts in, or else a directory.
    pub(super) snapshot: Option<Scalar>,
    /// For the stages that have none of their own.
    pub(super) image: Option<String>,
    /// For every stage that has an image.
    #[serde(alias = "mounts")]
    pub(super) mount: Option<Either<Vec<String>>>,
    #[serde(default)]
    pub(super) env: Table<Scalar>,
    /// For the stages that have no executor of their own.
    pub(super) executor: Option<Executor>,
    #[serde(default, alias = "stages")]
    pub(super) stage: Vec<Stage>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a stage, begun by [[stage]]")]
pub(super) struct Stage {
    pub(super) name: String,
    pub(super) command: Either<Vec<Scalar>>,
    pub(super) tasks: Option<Scalar>,
    pub(super) each_line: Option<String>,
    pub(super) each_row: Option<String>,
    pub(super) gang: Option<NonZeroU32>,
    pub(super) grace: Option<Scalar>,
    pub(super) signal: Option<Scalar>,
    pub(super) after: Option<Either<Vec<String>>>,
    pub(super) task: Option<Task>,
    pub(super) executor: Option<Executor>,
    pub(super) max_running: Option<u32>,
    pub(super) retries: Option<u32>,
    pub(super) time_limit: Option<Scalar>,
    pub(super) output: Option<String>,
    pub(super) directory: Option<String>,
    #[serde(alias = "ports")]
    pub(super) port: Option<Either<Vec<String>>>,
    #[serde(default)]
    pub(super) restart: bool,
    pub(super) image: Option<String>,
    #[serde(alias = "mounts")]
    pub(super) mount: Option<Either<Vec<String>>>,
    pub(super) health: Option<String>,
    pub(super) health_timeout: Option<Scalar>,
    #[serde(default)]
    pub(super) env: Table<Scalar>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of what a task needs")]
pub(super) struct Task {
    pub(super) cpus: Option<Scalar>,
    pub(super) memory: Option<Scalar>,
    pub(super) gpus: Option<Scalar>,
    #[serde(default)]
    pub(super) resources: Table<Scalar>,
    pub(super) gpu_memory: Option<Scalar>,
    #[serde(rename = "where")]
    pub(super) constraints: Option<Either<Vec<String>>>,
    pub(super) prefer: Option<Either<Vec<String>>>,
    #[serde(default)]
    pub(super) alike: bool,
    pub(super) link: Option<Scalar>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of what an executor needs")]
pub(super) struct Executor {
    pub(super) cores: Option<u32>,
    pub(super) memory: Option<Scalar>,
    pub(super) memory_overhead: Option<Scalar>,
    pub(super) gpus: Option<u64>,
    #[serde(default)]
    pub(super) resources: Table<Either<ExecutorResource>>,
    pub(super) instances: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a number, or a table with an amount")]
pub(super) struct ExecutorResource {
    pub(super) amount: u64,
    #[serde(alias = "discoveryScript")]
    pub(super) discovery_script: Option<String>,
    pub(super) vendor: Option<String>,
}

/// Text, a number or a truth value, as text.
#[derive(Debug)]
pub(super) struct Scalar {
    pub(super) text: String,
    /// False for a number with a point, whose digits as they were written are lost.
    pub(super) is_exact: bool,
    pub(super) is_quoted: bool,
}

/// A short form and a long one.
#[derive(Debug)]
pub(super) enum Either<B> {
    Short(Scalar),
    Long(B),
}

impl Either<Vec<String>> {
    pub(super) fn texts(given: Option<&Self>) -> Vec<String> {
        match given {
            Some(Self::Short(one)) => vec![one.text.clone()],
            Some(Self::Long(many)) => many.clone(),
            None => Vec::new(),
        }
    }
}

fn bare<B>(value: impl ToString, is_exact: bool) -> Either<B> {
    Either::Short(Scalar { text: value.to_string(), is_exact, is_quoted: false })
}

impl<'de, B: Deserialize<'de>> Deserialize<'de> for Either<B> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("text or a number")
            .string(|text| Ok(Self::Short(Scalar { text: text.into(), is_exact: true, is_quoted: true })))
            .bool(|flag| Ok(bare(flag, true)))
            .i64(|number| Ok(bare(number, true)))
            .u64(|number| Ok(bare(number, true)))
            .f64(|number| Ok(bare(number, false)))
            .seq(|list| list.deserialize().map(Self::Long))
            .map(|table| table.deserialize().map(Self::Long))
            .deserialize(input)
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Either::<de::IgnoredAny>::deserialize(input)? {
            Either::Short(scalar) => Ok(scalar),
            Either::Long(_) => Err(de::Error::custom("write text in quotes, or a number")),
        }
    }
}

/// Names and values. JSON itself would let a name come twice.
#[derive(Debug)]
pub(super) struct Table<T>(pub(super) BTreeMap<String, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a table of names and values")
            .map(|mut entries| {
                let mut table = BTreeMap::new();
                while let Some((name, value)) = entries.next_entry::<String, T>()? {
                    if table.insert(name.clone(), value).is_some() {
                        return Err(de::Error::custom(format!("{name:?} is given twice")));
                    }
                }
                Ok(Self(table))
            })
            .deserialize(input)
    }
}
