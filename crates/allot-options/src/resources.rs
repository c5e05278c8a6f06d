//! The options that say what a task needs. Each is another way to write a setting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use allot_client::BadInput;
use allot_config::{Role, Sources};
use allot_core::{Amount, Constraint, ConstraintError, Cpus, Criteria, Mib, quoted};
use allot_proto::v1;
use clap::Args;

#[derive(Debug, Args)]
#[command(next_help_heading = "What a task needs")]
pub struct ResourceOptions {
    /// GPUs: whole ones such as 2, or a share of one such as 0.25 or 1/3
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    gpus: Option<String>,
    /// Instead, this much of one GPU's memory, such as 10g: a share of whichever card is chosen
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<String>,
    /// Any resource, in the form of --gpus, as in fpga=1; may repeat
    #[arg(long, value_name = "NAME=X")]
    resource: Vec<String>,
    /// Cores to reserve, such as 4 or 0.5 [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<String>,
    /// Memory to reserve, such as 8g [default: none]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Only such devices or workers: 'gpu.model~A100', 'gpu.memory>=40g', 'host=node3'; may repeat
    #[arg(long = "where", value_name = "EXPR", value_parser = check_constraints)]
    constraints: Vec<String>,
    /// The same as a preference, which is followed if there is room; may repeat, the most important first
    #[arg(long = "prefer", value_name = "EXPR", value_parser = check_constraints)]
    preferences: Vec<String>,
    /// Several devices must have the same model and memory
    #[arg(long)]
    alike: bool,
    /// Several devices must be connected at least this well: direct (NVLink or XGMI), switch or numa [default: any,
    /// and the best that is free]
    #[arg(long, value_name = "HOW")]
    link: Option<String>,
}

fn check_constraints(text: &str) -> Result<String, ConstraintError> {
    Constraint::list(text).map(|_| text.into())
}

fn split_resource(pair: &str) -> Result<(&str, &str), BadInput> {
    pair.split_once('=')
        .ok_or_else(|| BadInput(format!("--resource {pair:?} has no amount; write NAME=X, as in fpga=1")))
}

fn read<T: FromStr<Err: Display>>(flag: &str, text: &str) -> Result<T, BadInput> {
    text.parse().map_err(|problem| BadInput(format!("{flag} is {}; {problem}", quoted(text))))
}

impl ResourceOptions {
    /// These options as changes to what an earlier application asked for. Settings play no part in that.
    pub fn changes(&self) -> Result<Option<v1::ResourceChanges>, BadInput> {
        if self.is_empty() {
            return Ok(None);
        }
        let gpus = self.gpus.iter().map(|text| Ok(("gpu", read("--gpus", text)?)));
        let gpu_memory = self.gpu_memory.iter().map(|text| Ok(("gpu", Amount::Memory(read("--gpu-memory", text)?))));
        let others = self
            .resource
            .iter()
            .map(|pair| split_resource(pair).and_then(|(name, text)| Ok((name, read("--resource", text)?))));
        let mut resources = BTreeMap::new();
        for given in gpus.chain(gpu_memory).chain(others) {
            let (name, amount): (&str, Amount) = given?;
            if resources.insert(name.to_owned(), amount.to_string()).is_some() {
                return Err(BadInput(format!("{name:?} is asked for twice; give one amount")));
            }
        }
        let criteria = Criteria {
            constraints: self.constraints.iter().flat_map(|text| Constraint::list(text)).flatten().collect(),
            preferences: self.preferences.iter().flat_map(|text| Constraint::list(text)).flatten().collect(),
            alike: self.alike,
            link: self.link.as_ref().map(|text| read("--link", text)).transpose()?.unwrap_or_default(),
        };
        Ok(Some(v1::ResourceChanges {
            cpus: self
                .cpus
                .as_ref()
                .map(|text| read::<Cpus>("--cpus", text).map(|_| text.clone()))
                .transpose()?
                .unwrap_or_default(),
            memory_mib: self
                .memory
                .as_ref()
                .map(|text| read::<Mib>("--memory", text))
                .transpose()?
                .map(|memory| memory.0),
            resources,
            criteria: Some((&criteria).into()),
        }))
    }

    pub fn is_empty(&self) -> bool {
        let single = [&self.gpus, &self.gpu_memory, &self.cpus, &self.memory, &self.link];
        self.resource.is_empty()
            && self.constraints.is_empty()
            && self.preferences.is_empty()
            && !self.alike
            && single.iter().all(|flag| flag.is_none())
    }

    pub fn add_to(&self, sources: Sources) -> Result<Sources, BadInput> {
        let mut sources = (sources.flag(Role::Command, "--cpus", self.cpus.as_deref()))
            .flag(Role::Command, "--memory", self.memory.as_deref())
            .flag(Role::Command, "--gpu-memory", self.gpu_memory.as_deref())
            .flag(Role::Command, "--where", (!self.constraints.is_empty()).then_some(&self.constraints.join(",")))
            .flag(Role::Command, "--prefer", (!self.preferences.is_empty()).then_some(&self.preferences.join(",")))
            .flag(Role::Command, "--alike", self.alike.then_some("true"))
            .flag(Role::Command, "--link", self.link.as_deref());
        let mut named = BTreeSet::new();
        if let Some(amount) = &self.gpus {
            named.insert("gpu");
            sources = sources.resource_flag("--gpus", "gpu", amount);
        }
        for pair in &self.resource {
            let (name, amount) = split_resource(pair)?;
            if !named.insert(name) {
                return Err(BadInput(format!("{name:?} is asked for twice; give one amount")));
            }
            sources = sources.resource_flag("--resource", name, amount);
        }
        Ok(sources)
    }
}
