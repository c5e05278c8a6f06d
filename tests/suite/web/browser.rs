//! The pages in headless Chromium. Each test starts a cluster, and runs one function of a file in `tests/browser`.

use std::collections::BTreeMap;

use serde_json::json;

use crate::cluster::{Cluster, Worker, until};
use crate::hardware::Machine;
use crate::sandbox::{ALLOT, assert_has, have, repository};

/// Would show as an element, or run, if it were not escaped everywhere.
const MARKUP: &str = "<u id=x>\"'&amp;";

pub(super) fn have_chromium() -> bool {
    have(&["chromedriver", "--version"]) && have(&["python3", "-c", "import selenium"])
}

/// It leaves screenshots in `target/tmp/pages`.
#[test]
fn in_a_browser_the_map_is_live_and_readable_and_users_text_stays_text() {
    if !have_chromium() {
        return;
    }
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    machine.set(0, "name", json!(MARKUP));
    machine.set(0, "utilisation", json!(60));
    let _worker = machine.worker(&cluster, "spark.allot.worker.host=node1");
    let [vision, speech] = ["vision", "speech"].map(|user| cluster.new_token(&[user]));
    let submit = |token: &str, options: &[&str], script: &str| {
        cluster.with(token, &[&["run", "--detach"], options, &["sh", "-c", script, MARKUP]].concat()).ok();
    };
    let first_card = ["--where", "gpu.model~amp"];
    let talk = format!(r#"printf '\033[1m%s\n' "$0"; {}; echo later; {}"#, until("more"), until("end"));
    submit(&vision, &[&["--gpus", "0.5", "--name", MARKUP], &first_card[..]].concat(), &talk);
    submit(&speech, &[&["--gpus", "0.25"], &first_card[..]].concat(), &until("go"));
    submit(&speech, &[&["--gpus", "1", "--name", "blocked"], &first_card[..]].concat(), "true");
    cluster.allot(&["cordon", "node1", "gpu:1", "--reason", MARKUP]).ok();
    let failing = json!(["sh", "-c", "echo \"$0\" >&2; [ {task} != 1 ]", MARKUP]);
    let stages = json!([{"name": "first", "tasks": 3, "command": failing}, {"name": "second", "after": "first", "command": ["true"]}]);
    cluster.allot(&["submit", &cluster.sandbox.write("job.json", json!({"stage": stages}).to_string())]).says(1, &[]);

    cluster.allot(&["team", "set", "research", "--add", "vision"]).ok();

    let script = repository().join("tests/browser/every_page.py");
    let screenshots = concat!(env!("CARGO_TARGET_TMPDIR"), "/pages");
    let mut python = cluster.sandbox.command("python3", &["-B", script.to_str().unwrap(), ALLOT, MARKUP, screenshots]);
    let python = python.env("ALLOT_MASTER", &cluster.address).env("MASTER_PID", cluster.master.child.id().to_string());
    assert_has(&cluster.sandbox.spawn(python).finish().ok().stdout, &["all was as it should be"]);
}

/// A check may end the first of the workers.
type Site = (Cluster, Vec<Worker>);

fn one_worker() -> Site {
    let cluster = Cluster::new("");
    let worker = cluster.worker("node1", 2, "");
    (cluster, vec![worker])
}

fn two_small_workers() -> Site {
    let cluster = Cluster::new("");
    let workers = ["node1", "node2"].map(|name| cluster.worker(name, 0, "spark.allot.worker.cores=2"));
    (cluster, workers.into())
}

fn with_an_fpga() -> Site {
    let cluster = Cluster::new("");
    let entry = |name, count| json!({"id": {"componentName": "spark.worker", "resourceName": name}, "count": count});
    let file = cluster.sandbox.write("devices.json", json!([entry("gpu", 2), entry("fpga", 1)]).to_string());
    let worker = cluster.worker("node1", 0, &format!("spark.worker.resourcesFile={file}"));
    (cluster, vec![worker])
}

fn with_many_cores() -> Site {
    let cluster = Cluster::new("");
    let worker = cluster.worker("node1", 0, "spark.allot.worker.cores=24");
    (cluster, vec![worker])
}

fn without_tokens() -> Site {
    let cluster = Cluster::new("spark.allot.auth off");
    let worker = cluster.worker("node1", 0, "spark.allot.auth=off");
    (cluster, vec![worker])
}

/// `node2` has two models, and `node10` a plain quantity too.
fn two_models() -> Site {
    let cluster = Cluster::new("");
    let id = |name| json!({"componentName": "spark.worker", "resourceName": name});
    let gpus = |models: &[&str]| {
        let attributes: BTreeMap<_, _> =
            (0..).zip(models).map(|(at, model)| (format!("{at}"), json!({"model": model}))).collect();
        json!({"id": id("gpu"), "addresses": attributes.keys().collect::<Vec<_>>(), "attributes": attributes})
    };
    let licences = json!({"id": id("licence"), "count": 5});
    let machines = [("node2", json!([gpus(&["L40S", "A100", "L40S"])])), ("node10", json!([gpus(&["L4"]), licences]))];
    let workers = machines.map(|(name, resources)| {
        let file = cluster.sandbox.write(&format!("{name}.resources"), resources.to_string());
        cluster.worker(name, 0, &format!("spark.worker.resourcesFile={file}"))
    });
    (cluster, workers.into())
}

/// Four cards report their load, and the first of them is busy. The worker `silent` has two that do not.
fn with_a_driver() -> Site {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    machine.set(0, "name", json!("Ampere"));
    machine.set(0, "utilisation", json!(60));
    let workers = vec![machine.worker(&cluster, ""), cluster.worker("silent", 2, "")];
    (cluster, workers)
}

fn check(file: &str, function: &str, start: fn() -> Site, client_options: &[&str]) {
    if !have_chromium() {
        return;
    }
    let ((cluster, workers), script) = (start(), repository().join(format!("tests/browser/{file}.py")));
    let mut python = cluster.sandbox.command("python3", &["-B", script.to_str().unwrap(), function, ALLOT]);
    python
        .args(client_options)
        .env("ALLOT_MASTER", &cluster.address)
        .env("MASTER_PID", cluster.master.child.id().to_string());
    python.env("WORKER_PID", workers[0].process.child.id().to_string());
    cluster.sandbox.spawn(&mut python).finish().ok();
}

/// Makes a module of tests for a file, with a test for each function and the cluster that it needs.
macro_rules! checks {
    ($file:ident: $($function:ident($site:ident)),* $(,)?) => {
        mod $file {
            $(
                #[test]
                fn $function() {
                    super::check(stringify!($file), stringify!($function), super::$site, &[]);
                }
            )*
        }
    };
}

checks! { logs:
    follows_and_holds_still(one_worker),
    pages_back(one_worker),
    searches(one_worker),
    downloads(one_worker),
    draws_as_a_terminal(one_worker),
    opens_any_task_and_attempt(one_worker),
    opens_a_running_task_at_its_end(one_worker),
    opens_any_rank(one_worker),
    keeps_a_scroll_that_comes_with_an_answer(one_worker),
    searches_every_executor_of_a_job(two_small_workers),
    leads_from_a_failed_attempt_to_the_next(one_worker),
    names_the_output_file(one_worker),
    shows_what_becomes_of_the_work(one_worker),
    falls_back_to_the_history(one_worker),
}

checks! { applications:
    shows_each_stage(with_an_fpga),
    shows_the_cards_that_tasks_used(one_worker),
    lists_all_tasks_in_order(with_many_cores),
    says_why_a_gang_failed(one_worker),
    shows_dependencies_ports_and_time_left(one_worker),
    charts_use_beside_what_was_reserved(with_a_driver),
    lists_the_history_by_local_dates(one_worker),
    keeps_the_state_menu_true(one_worker),
    explains_the_queue(one_worker),
    names_who_holds_idle_cards(with_a_driver),
    finds_whole_words_first(one_worker),
}

checks! { cluster_map:
    says_its_age_while_the_master_is_stopped(one_worker),
    says_its_age_while_paused(two_models),
    finds_whole_words_first(two_models),
    names_the_models_of_a_mixed_worker(two_models),
    keeps_the_focus_on_its_worker(two_models),
    has_the_totals_of_status(two_models),
    shows_results_first_on_a_phone(two_models),
    says_that_others_work_is_there(one_worker),
    compares_like_with_like(with_a_driver),
    offers_a_way_on_from_an_error(one_worker),
    signs_out_without_the_master(one_worker),
}

checks! { actions:
    kills_by_keyboard_after_asking(one_worker),
    holds_requeues_and_releases(one_worker),
    changes_limits(one_worker),
    kills_one_task(one_worker),
    cordons_and_drains(one_worker),
    offers_only_what_the_role_allows(one_worker),
    cannot_be_triggered_from_another_port(one_worker),
}

#[test]
fn without_tokens_an_action_cannot_be_triggered_from_another_port() {
    check("actions", "cannot_be_triggered_from_another_port", without_tokens, &["--conf=spark.allot.auth=off"]);
}
