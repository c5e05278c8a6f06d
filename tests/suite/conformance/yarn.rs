//! YARN's container requests, through `allot yarn`.

use serde_json::{Value, json};

use super::{Answer, conf_args, family};
use crate::sandbox::{ALLOT, Sandbox};

const REFUSALS: [(&str, &str); 5] = [
    ("a type that Spark requests itself", "reserved_resource"),
    ("is not a unit", "bad_unit"),
    ("write a whole number", "bad_amount"),
    ("does not end in .amount", "bad_suffix"),
    ("does not know the type", "unknown_type"),
];

fn answer(input: &Value) -> Answer {
    let types: Vec<_> = input["cluster_types"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(ALLOT, &["yarn", "--json", "--resource-types", &types.join(",")]);
    let ended = sandbox.spawn(command.args(conf_args(input))).finish();
    match REFUSALS.iter().find(|(words, _)| ended.status == 2 && ended.stderr.contains(words)) {
        Some((_, kind)) => Answer::error(kind, ended.stderr),
        None => Answer { said: ended.stderr.clone(), value: ended.json() },
    }
}

family! { "yarn", answer;
    a_client_mode_driver_gets_nothing:
        "in client mode the driver is not in the application master, so request nothing for it there"
        => |_, spark, ours| {
            let mut expected = spark.clone();
            expected["am"]["resources"] = json!({});
            ours.remarks(&expected, "in client mode the driver runs where it is started")
        };
    an_unmapped_resource_gets_a_warning: "warn that the resource is not requested from YARN"
        => |_, spark, ours| ours.remarks(spark, "is not requested from YARN");
    the_application_masters_own_amount_wins: "let the explicit application master amount win in client mode"
        => |input, spark, ours| {
            let amount = input["conf"]["spark.yarn.am.resource.yarn.io/gpu.amount"].as_str().unwrap();
            let mut expected = spark.clone();
            expected["am"]["resources"]["yarn.io/gpu"]["amount"] = amount.parse().unwrap();
            ours.value == expected
        };
    milli_gets_a_warning: "warn that m means one thousandth here, not MiB"
        => |_, spark, ours| ours.remarks(spark, "m means one thousandth");
    an_unknown_type_is_refused: "fail the submission when the cluster does not know a requested type"
        => |_, _, ours| ours.refuses("does not know the type yarn.io/gpu");
}
