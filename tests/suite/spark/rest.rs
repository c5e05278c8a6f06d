//! Spark's REST protocol by hand.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::cluster::{Cluster, own_host};
use crate::sandbox::{MASTER, Sandbox, assert_has};

/// A master without workers, on which drivers wait.
struct Rest {
    cluster: Cluster,
    address: String,
    admin: String,
}

impl Rest {
    fn new() -> Self {
        let cluster = Cluster::new("");
        Self { address: cluster.master.word_after("submissions on "), admin: cluster.own_token("admin"), cluster }
    }

    /// As `curl -d` sends it, with no word of JSON.
    fn text(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        write!(socket, "{line} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// `call` is such as `status/ID`. An empty token is none.
    fn call(&self, token: &str, call: &str, body: Value) -> (u16, Value) {
        let method = if call.starts_with("status") { "GET" } else { "POST" };
        let header = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
        let (status, text) = self.text(&format!("{method} /v1/submissions/{call}"), &header, &body.to_string());
        (status, serde_json::from_str(&text).unwrap())
    }

    fn create(&self, token: &str) -> String {
        let body = json!({"appResource": "/app.jar", "sparkProperties": {"spark.allot.waitForWorkers": true}});
        self.call(token, "create", body).1["submissionId"].as_str().unwrap().into()
    }

    fn state(&self, id: &str) -> Value {
        self.call(&self.admin, &format!("status/{id}"), json!({})).1["driverState"].clone()
    }
}

#[test]
fn filters_are_refused_where_rest_is_asked_for_and_otherwise_keep_it_off() {
    let filtered = ["--conf", "spark.master.rest.enabled=true", "--conf", "spark.master.rest.filters=Jws"];
    Sandbox::new().run(MASTER, &filtered).says(2, &["Allot does not enforce it"]);
    let cluster = Cluster::new("spark.master.rest.filters Jws");
    let _worker = cluster.worker("w", 0, "");
    assert!(!cluster.master.wait_for_stderr("registered").contains("REST"));
}

#[test]
fn a_port_in_use_stops_the_master_only_if_rest_was_asked_for() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    let taken = TcpListener::bind((&*host, 0)).unwrap();
    let port = format!("--conf=spark.master.rest.port={}", taken.local_addr().unwrap().port());
    let words = ["--host", &host, "--port", "0", &port];
    let master = sandbox.spawn(&mut sandbox.command(MASTER, &words));
    assert_has(&master.wait_for_stderr("listening on"), &["REST submissions are off"]);
    let required = [&words[..], &["--conf=spark.master.rest.enabled=true"]].concat();
    sandbox.run(MASTER, &required).says(1, &["another spark.master.rest.port"]);
}

#[test]
fn mistakes_are_answered_in_sparks_form() {
    let rest = Rest::new();
    let create = |body| rest.call(&rest.admin, "create", body);
    let message = |body| create(body).1["message"].as_str().unwrap().to_owned();
    assert_eq!(rest.text("POST /v1/submissions/create", "Origin: http://example.org\r\n", "{}").0, 403);
    assert_eq!(message(json!({"appArgs": "hunter2"})), "a field has the wrong type at line 1, column 20; correct it");
    assert_has(&message(json!({})), &["no application was named"]);
    assert_has(
        &message(json!({"appResource": "/a.jar", "appArgs": ["{{REGION}}"]})),
        &["{{REGION}}", "send the value"],
    );
    let (status, refused) = create(json!({"appResource": "/app.jar"}));
    assert_eq!((status, &refused["success"]), (200, &json!(false)));
    assert_has(refused["message"].as_str().unwrap(), &["no worker has registered"]);
}

#[test]
fn numbers_and_truth_values_are_taken_as_text() {
    let rest = Rest::new();
    let settings = json!({"spark.driver.cores": 2, "spark.allot.waitForWorkers": true});
    let body = json!({"appResource": "/app.jar", "appArgs": [10, false], "sparkProperties": settings});
    let id = rest.call(&rest.admin, "create", body).1["submissionId"].clone();
    let shown = rest.cluster.json(&["show", id.as_str().unwrap()]);
    assert_eq!(shown["command"], json!(["spark-submit", "/app.jar", "10", "false"]));
    assert_has(shown["reason"].as_str().unwrap(), &["2 cores"]);
}

#[test]
fn python_is_submitted_as_a_command_line() {
    let rest = Rest::new();
    let words = ["-c", "spark.authenticate.secret=hunter2", "-c", "spark.allot.waitForWorkers=true", "/app.py", "x"];
    let body = json!({"mainClass": "org.apache.spark.deploy.SparkSubmit", "appResource": "", "appArgs": words});
    rest.call(&rest.admin, "create", body);
    assert_eq!(rest.cluster.json(&["show", "0"])["command"], json!(["spark-submit", "/app.py", "x"]));
}

#[test]
fn each_call_follows_the_roles() {
    let rest = Rest::new();
    let id = rest.create(&rest.admin);
    let [user, viewer, worker] =
        ["user", "viewer", "worker"].map(|it| rest.cluster.new_token(&[&format!("a-{it}"), "--role", it]));
    let public = id.rsplit_once('-').unwrap().0;
    let calls = ["create".into(), format!("status/{public}"), format!("kill/{public}"), "killall".into()];
    for (token, expected) in
        [("", [401; 4]), (&user, [400, 403, 403, 200]), (&viewer, [403, 200, 403, 403]), (&worker, [403; 4])]
    {
        assert_eq!(calls.each_ref().map(|call| rest.call(token, call, json!({})).0), expected);
    }
    assert_eq!(rest.state(&id), "SUBMITTED");
    assert_eq!(rest.text("GET /v1/submissions/readyz", "", "").0, 200);
    assert_eq!(rest.text(&format!("GET /{}/v1/submissions/status/{public}", rest.admin), "", "").0, 200);
}

#[test]
fn the_id_that_the_submitter_is_told_opens_that_one_driver_also_after_a_restart() {
    let mut rest = Rest::new();
    let (id, other) = (rest.create(&rest.admin), rest.create(&rest.admin));
    rest.cluster.master.stop(rustix::process::Signal::KILL);
    rest.cluster.start_master();
    rest.address = rest.cluster.master.word_after("submissions on ");
    let secret = id.rsplit_once('-').unwrap().1;
    for forged in [format!("{}-{secret}", other.rsplit_once('-').unwrap().0), format!("{id}0"), format!("{id}/../1")] {
        assert_eq!(rest.call("", &format!("kill/{forged}"), json!({})).0, 401, "{forged}");
    }
    assert_eq!(rest.call("", &format!("killall/{id}"), json!({})).0, 401);
    assert_eq!(rest.call("", &format!("kill/{id}"), json!({})).1["success"], true);
    assert_has(
        &rest.text(&format!("GET /v1/submissions/status/{id}"), "", "").1,
        &["\n  \"driverState\" : \"KILLED\",\n"],
    );
    assert_eq!(rest.state(&other), "SUBMITTED");
    let told = [
        rest.cluster.json(&["apps"]).to_string(),
        rest.cluster.page("/json/"),
        rest.cluster.master.wait_for_stderr(""),
    ];
    assert!(!told.concat().contains(secret));
}

#[test]
fn only_drivers_are_killed_and_killall_keeps_to_the_callers_own() {
    let rest = Rest::new();
    let ana = rest.cluster.new_token(&["ana"]);
    let (hers, other) = (rest.create(&ana), rest.create(&rest.admin));
    let command = rest.cluster.with(&ana, &["run", "--detach", "--conf=spark.allot.waitForWorkers=true", "true"]);
    let command = command.ok().stdout.trim().to_owned();
    assert_eq!(rest.call(&ana, "killall", json!({})).1["success"], true);
    assert_eq!([rest.state(&hers), rest.state(&other)], ["KILLED", "SUBMITTED"]);
    for id in [&hers, "absent", &command] {
        assert_eq!(rest.call(&ana, &format!("kill/{id}"), json!({})).1["success"], false);
    }
    assert_eq!(rest.cluster.state(&command), "waiting");
}
