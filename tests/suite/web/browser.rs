//! The pages in headless Chromium. `tests/browser.py` does the looking, and leaves screenshots in `target/tmp/pages`.

use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::hardware::Machine;
use crate::sandbox::{ALLOT, assert_has, have, repository};

/// Would show as an element, or run, if it were not escaped everywhere.
const MARKUP: &str = "<u id=x>\"'&amp;";

#[test]
fn in_a_browser_the_map_is_live_and_readable_and_users_text_stays_text() {
    if !have(&["chromedriver", "--version"]) || !have(&["python3", "-c", "import selenium"]) {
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

    let script = repository().join("tests/browser.py");
    let screenshots = concat!(env!("CARGO_TARGET_TMPDIR"), "/pages");
    let mut python = cluster.sandbox.command("python3", &["-B", script.to_str().unwrap(), ALLOT, MARKUP, screenshots]);
    let python = python.env("ALLOT_MASTER", &cluster.address).env("MASTER_PID", cluster.master.child.id().to_string());
    assert_has(&cluster.sandbox.spawn(python).finish().ok().stdout, &["all was as it should be"]);
}

#[test]
fn long_lists_are_paged_and_searched() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let _workers = [cluster.worker("small", 1, "spark.allot.worker.label.rack=B7"), cluster.worker("large", 70, "")];
    let id = cluster.detach(&["--gpus", "1", "--where", "host=small"], &until("go"));
    for number in 0..55 {
        cluster.detach(&["--gpus", "1", "--where", "host=small", "--name", &format!("Änd-{number}")], "true");
    }
    let count = |path: &str, text: &str| cluster.page(path).matches(text).count();
    assert_eq!((count("/", "class=\"tile "), count("/workers/large", "class=\"tile ")), (65, 70));
    assert_has(&cluster.page("/"), &["and 6 more devices", "All 55 that are waiting"]);
    let hosts = |query: &str| ["small", "large"].map(|host| count(&format!("/?{query}"), &format!(">{host}</a>")));
    for query in ["q=rack%3Db7", "q=admin+SMA", &format!("q={id}")] {
        assert_eq!(hosts(query), [1, 0], "{query}");
    }
    assert_eq!([hosts("show=free"), hosts("show=trouble"), hosts("q=small&show=free")], [[0, 1], [0, 0], [0, 0]]);
    let rows = ["show=waiting", "show=waiting&page=2", "q=%C3%A4nd-5", "show=failed"];
    assert_eq!(rows.map(|query| count(&format!("/apps?{query}"), ">Änd-")), [50, 5, 6, 0]);
}

#[test]
fn a_search_finds_work_by_name_and_a_free_device_of_the_kind_that_it_names() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let entry = |name| json!({"id": {"componentName": "spark.worker", "resourceName": name}, "count": 1});
    let file = cluster.sandbox.write("both.json", json!([entry("gpu"), entry("fpga")]).to_string());
    let _worker = cluster.worker("w", 0, &format!("spark.worker.resourcesFile={file}"));
    cluster.detach(&["--gpus", "1", "--name", "training"], &until("go"));
    let finds = |query| !cluster.page(&format!("/?{query}")).contains("No worker matches");
    assert_eq!(["q=train", "show=free", "show=free&q=fpga+w", "show=free&q=gpu"].map(finds), [true, true, true, false]);
    let other = cluster.new_token(&["other"]);
    assert_has(&cluster.get_with(&other, "/?q=train").body, &["No worker matches"]);
}
