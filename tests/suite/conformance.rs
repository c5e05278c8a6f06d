//! The cases in `tests/conformance`, or in `ALLOT_CONFORMANCE_DIR`, through the production code.
//!
//! An ordinary case must give Spark's answer. A case flagged `spark_quirk` goes to the test for its `better` behaviour.

mod discovery;
mod placement;
mod profiles;
mod properties;
mod task_assignment;
mod worker_resources;
mod yarn;

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::sandbox::repository;

#[derive(Debug, Deserialize)]
struct Case {
    id: String,
    input: Value,
    /// Spark's answer.
    expect: Value,
    #[serde(default)]
    spark_quirk: bool,
    #[serde(default)]
    better: String,
}

/// What Allot makes of a case.
#[derive(Debug)]
struct Answer {
    /// In the shape of `expect`.
    value: Value,
    /// Warnings, errors and reasons.
    said: String,
}

fn cases(family: &str) -> Vec<Case> {
    let folder = std::env::var_os("ALLOT_CONFORMANCE_DIR").map_or("tests/conformance".into(), PathBuf::from);
    let text = std::fs::read_to_string(repository().join(folder).join(format!("{family}.jsonl"))).unwrap();
    text.lines().filter(|line| !line.trim().is_empty()).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Makes `1.0` equal to `1`.
fn by_value(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields.into_iter().map(|(key, field)| (key, by_value(field))).collect(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap().to_string().parse().unwrap(),
        other => other,
    }
}

/// A case's settings as `--conf` arguments.
fn conf_args(input: &Value) -> Vec<String> {
    let pairs =
        input["conf"].as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", value.as_str().unwrap()));
    pairs.flat_map(|pair| ["--conf".into(), pair]).collect()
}

fn agrees_with_spark(family: &str, answer: fn(&Value) -> Answer, betters: &[&str]) {
    let cases = cases(family);
    assert!(!cases.is_empty());
    let mut failures = Vec::new();
    for case in &cases {
        let Answer { value, said } = answer(&case.input);
        if case.spark_quirk && !betters.contains(&&*case.better) {
            failures.push(format!("{}: no test for {:?}", case.id, case.better));
        } else if !case.spark_quirk && value != by_value(case.expect.clone()) {
            failures.push(format!("{}: expected {}, got {value}\n  {said}", case.id, case.expect));
        }
    }
    assert!(failures.is_empty(), "{} of {} cases:\n{}", failures.len(), cases.len(), failures.join("\n"));
}

/// Declares a family's tests: one for the ordinary cases, and one for each `better` behaviour. The latter checks every
/// case that has that behaviour, given the input, Spark's answer and ours.
macro_rules! family {
    ($family:literal, $answer:ident; $($name:ident: $better:literal => $check:expr;)*) => {
        #[test]
        fn ordinary_cases_agree_with_spark() {
            super::agrees_with_spark($family, $answer, &[$($better),*]);
        }

        $(#[test]
        fn $name() {
            let check: fn(&Value, &Value, &Answer) -> bool = $check;
            let cases: Vec<_> = super::cases($family).into_iter().filter(|it| it.spark_quirk && it.better == $better).collect();
            assert!(!cases.is_empty() || std::env::var_os("ALLOT_CONFORMANCE_DIR").is_some(), "no case has this behaviour");
            for case in cases {
                let ours = $answer(&case.input);
                assert!(check(&case.input, &case.expect, &ours), "{}: {ours:?}", case.id);
            }
        })*
    };
}
use family;

impl Answer {
    fn error(kind: &str, said: impl ToString) -> Self {
        Self { value: serde_json::json!({"error": kind}), said: said.to_string() }
    }

    /// Whether the input was refused, in words that include these.
    fn refuses(&self, words: &str) -> bool {
        self.value.get("error").is_some() && self.said.contains(words)
    }

    /// Whether the result is Spark's, with a remark that includes these words.
    fn remarks(&self, spark: &Value, words: &str) -> bool {
        self.value == *spark && self.said.contains(words)
    }
}
