//! Properties files, sizes and durations.

use allot_config::{ConfigError, Problem, Role, Settings, Sources, parse_duration};
use serde_json::{Value, json};

use super::{Answer, family};
use crate::sandbox::Sandbox;

fn load(bytes: &[u8]) -> Result<Settings, ConfigError> {
    let sandbox = Sandbox::new();
    Settings::load(&Sources::new(&[Role::Worker]).file(sandbox.write("case.conf", bytes).as_ref()))
}

fn file(input: &Value) -> Answer {
    let hex =
        |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    let bytes: Vec<u8> = input["hex"].as_str().map_or_else(|| input["text"].as_str().unwrap().into(), hex);
    match load(&bytes) {
        Ok(settings) => Answer {
            value: json!({"properties": settings.properties().unwrap()}),
            said: settings.warnings().join("\n"),
        },
        Err(error) if error.problem == Problem::BadUnicodeEscape => Answer::error("bad_unicode_escape", error),
        Err(error) => Answer::error("unreadable", error),
    }
}

fn with(key: &str, text: &str) -> Settings {
    Settings::load(&Sources::new(&[]).embedded("case", [(key.into(), text.into())])).unwrap()
}

fn measured(unit: &str, result: Result<u64, impl ToString>, said: &mut String) -> Value {
    match result.map_err(|error| error.to_string()) {
        Ok(number) => json!({unit: number}),
        Err(error) => {
            *said += &error;
            json!({"error": if error.contains("too small") { "too_small" } else { "bad_value" }})
        }
    }
}

/// Allot has one syntax for sizes and one for durations, so the contrasting keys get the same parsers.
fn answer(input: &Value) -> Answer {
    let (text, mut said) = (input["text"].as_str().unwrap_or_default(), String::new());
    let value = match input["kind"].as_str().unwrap() {
        "file" => return file(input),
        "memory" => {
            let executor = with("spark.executor.memory", text).driven().map(|it| it.executor_memory.0.into());
            let worker = with("spark.allot.worker.memory", text).worker().map(|it| it.memory.unwrap().0.into());
            let executor = measured("mib", executor, &mut said);
            json!({"executor": executor, "executor_on_yarn": executor, "worker": measured("mib", worker, &mut said)})
        }
        _ => {
            let worker =
                with("spark.worker.timeout", text).master(|_| "unused".into()).map(|it| it.worker_timeout.as_secs());
            let network = measured("seconds", parse_duration(text).map(|it| it.as_secs()), &mut said);
            json!({"worker_timeout": measured("seconds", worker, &mut said), "network_timeout": network})
        }
    };
    Answer { value, said }
}

/// Whether the worker's size is what floating point makes of the text.
fn is_read_as_size(input: &Value, ours: &Answer) -> bool {
    let text = input["text"].as_str().unwrap().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    let power = "kmgtp".find(&unit[..1]).unwrap() as i32 - 1;
    ours.value["worker"]["mib"] == (number.trim().parse::<f64>().unwrap() * 1024_f64.powi(power)) as u64
}

fn refuses_all(ours: &Answer, key: &str, words: &str) -> bool {
    ours.value[key].get("error").is_some() && ours.said.contains(words)
}

family! { "properties", answer;
    a_blank_after_a_backslash_gets_a_warning: "warn that blank space after a backslash stops the line from continuing"
        => |_, spark, ours| ours.remarks(spark, "stops the line from continuing");
    an_eaten_backslash_gets_a_warning: "warn about a backslash that is dropped or turned into a control character"
        => |_, spark, ours| ours.remarks(spark, "write \\\\ for a backslash");
    a_non_ascii_space_gets_a_warning: "warn about a non-ASCII space in a key"
        => |_, spark, ours| ours.remarks(spark, "non-ASCII space");
    a_byte_order_mark_is_skipped: "skip a leading byte order mark"
        => |_, spark, ours| ours.value == spark.to_string().replace('\u{feff}', "").parse::<Value>().unwrap();
    a_repeated_key_gets_a_warning: "keep the last value, and warn with both line numbers"
        => |_, spark, ours| ours.remarks(spark, "it is set on line ") && ours.said.contains(" and on line ");
    quotes_are_kept_and_pointed_at: "keep the quotes, but point at them when the value is then rejected"
        => |_, spark, ours| {
            let mut quoted = spark["properties"].as_object().unwrap().values().filter_map(Value::as_str).filter(|it| it.starts_with(['"', '\'']));
            let rejection = |value| with("spark.allot.worker.cores", value).worker().unwrap_err().to_string();
            ours.value == *spark && quoted.all(|value| rejection(value).contains("the quotes are part of the value"))
        };
    a_trailing_comment_gets_a_warning: "keep the text, but warn that a comment must start its own line"
        => |_, spark, ours| ours.remarks(spark, "a comment must start its own line");
    bad_utf8_is_refused_with_its_line: "reject the file, naming the line that is not UTF-8"
        => |input, _, ours| {
            let bytes = input["hex"].as_str().unwrap().as_bytes().chunks(2);
            let line = 1 + bytes.take_while(|byte| byte[0] < b'8').filter(|byte| byte == b"0a").count();
            ours.refuses(&format!("case.conf:{line}: this line is not UTF-8"))
        };
    a_space_may_come_before_the_unit: "accept a space before the unit" => |input, _, ours| is_read_as_size(input, ours);
    a_size_may_be_a_decimal: "accept a decimal size" => |input, _, ours| is_read_as_size(input, ours);
    a_bare_size_needs_a_unit: "ask for a unit" => |_, _, ours| refuses_all(ours, "executor", "needs a unit");
    a_huge_size_is_refused: "reject a size that does not fit, instead of wrapping around"
        => |_, _, ours| refuses_all(ours, "worker", "does not fit");
    the_worker_timeout_takes_units: "accept a duration with a unit for the worker timeout too"
        => |_, spark, ours| ours.value["worker_timeout"] == spark["network_timeout"];
    a_timeout_must_be_positive: "reject a timeout that is not positive"
        => |_, _, ours| refuses_all(ours, "worker_timeout", "positive");
}
