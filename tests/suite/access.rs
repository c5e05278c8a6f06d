//! Tokens and TLS, as people meet them.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::cluster::{Cluster, own_host, until};
use crate::sandbox::{Ended, MASTER, Sandbox, WORKER, assert_has, have};

/// A client under an account that has no master of its own.
fn elsewhere(cluster: &Cluster, args: &[&str], stdin: &str) -> Ended {
    let (mut client, input) = (cluster.client(args), cluster.sandbox.write("stdin", stdin));
    cluster
        .sandbox
        .spawn(client.env("HOME", cluster.sandbox.path("elsewhere")).stdin(File::open(input).unwrap()))
        .finish()
}

#[test]
fn a_new_master_is_closed_and_one_copied_string_opens_it() {
    let mut cluster = Cluster::new("");
    for name in ["admin", "worker"] {
        let mode = fs::metadata(cluster.sandbox.path(&format!("store/{name}.token"))).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
    let login = ["login", &cluster.address.clone()].map(String::from);
    let (login, token) = ([&*login[0], &*login[1]], cluster.new_token(&["ana"]));
    elsewhere(&cluster, &["status"], "").says(1, &["needs a token", "allot login"]);
    elsewhere(&cluster, &["status", "--conf=spark.allot.auth=off"], "").says(1, &["spark.allot.auth"]);
    elsewhere(&cluster, &login, &token[..80]).says(2, &["not a whole token"]);
    elsewhere(&cluster, &login, &Cluster::new("").own_token("admin")).says(1, &["is not the one that made this token"]);
    elsewhere(&cluster, &login, &token).says(0, &["logged in as ana (user)"]);

    let mut worker = cluster.sandbox.command(WORKER, &cluster.worker_args("w", 0, ""));
    worker.env("HOME", cluster.sandbox.path("elsewhere")).env("ALLOT_TOKEN", cluster.own_token("worker"));
    let worker = cluster.sandbox.spawn(worker.env("ALLOT_TOKEN_FILE", "store/worker.token"));
    worker.wait_for_stderr("registered as");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    let script = "env; cat /proc/$PPID/environ";
    for options in [&["run"][..], &["run", "--array", "1"]] {
        let args = [options, &["sh", "-c", script]].concat();
        for seen in [elsewhere(&cluster, &args, ""), cluster.with(&token, &args)] {
            assert!(seen.stdout.contains("ALLOT_APP_ID") && !seen.stdout.contains("ALLOT_TOKEN"), "{seen:?}");
        }
    }
    let secrets = [token, cluster.own_token("admin"), cluster.own_token("worker")];
    for file in ["store/master.db", "store/master.db-wal"].map(|name| fs::read(cluster.sandbox.path(name)).unwrap()) {
        assert!(secrets.iter().all(|secret| !String::from_utf8_lossy(&file).contains(&secret[39..])));
    }
}

#[test]
fn revocation_and_expiry_end_open_streams_and_leave_the_work_running() {
    let mut cluster = Cluster::new("");
    let (ana, rack) = (cluster.new_token(&["ana"]), cluster.new_token(&["rack", "--role", "worker"]));
    cluster.sandbox.write("rack.token", &rack);
    let worker = cluster.worker("w", 0, "spark.allot.token.file=rack.token");
    let mut run = cluster.spawn_with(&ana, &["run", "sh", "-c", &format!("echo begun; {}", until("go"))]);
    run.wait_for_stdout("begun");
    cluster.allot(&["token", "revoke", "ana"]).ok();
    run.finish().says(125, &["revoked", "may still be running"]);
    let brief = cluster.new_token(&["brief", "--user", "ana", "--expires", "2s"]);
    cluster.with(&brief, &["logs", "-f", "0"]).says(1, &["the token brief has expired"]);

    cluster.allot(&["token", "revoke", "rack"]).ok();
    cluster.wait_for_worker(&worker.id, "connected", json!(false));
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.with(&ana, &["status"]).says(1, &["does not know this token"]);
    cluster.sandbox.write("rack.token", cluster.new_token(&["rack", "--role", "worker"]));
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", "0"]).ok();

    let old = cluster.own_token("admin");
    assert_has(&cluster.allot(&["token", "revoke", "admin"]).ok().stdout, &["a new admin.token"]);
    cluster.with(&old, &["status"]).says(1, &["does not know this token"]);
    let listed = cluster.json(&["token", "list"]);
    let listed: Vec<_> = listed.as_array().unwrap().iter().map(|it| json!([it["name"], it["expired"]])).collect();
    assert_eq!(json!(listed), json!([["admin", false], ["brief", true], ["rack", false], ["worker", false]]));
}

#[test]
fn a_token_that_cannot_be_made_is_refused_with_the_way_out() {
    let cluster = Cluster::new("");
    for (args, advice) in [
        (&["../x"][..], "cannot name a token"),
        (&["x", "--user", "a\x1b[2J"], "cannot name a user"),
        (&["admin", "--role", "admin"], "revoke it first"),
        (&["x", "--user", "admin"], "name another"),
        (&["x", "--expires", "0s"], "a token lasts from"),
    ] {
        let ended = cluster.allot(&[&["token", "create"], args].concat());
        ended.says(2, &[advice]);
        assert!(!ended.stderr.contains('\x1b'));
    }
    cluster.allot(&["token", "revoke", "absent"]).says(2, &["allot token list"]);
}

#[test]
fn a_master_out_of_descriptors_names_the_limit_and_serves_again_when_some_are_free() {
    let cluster = Cluster::new("");
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Some(Pid::from_child(&cluster.master.child)), Resource::Nofile, limit).unwrap();
    let connections: Vec<_> = (0..64).map(|_| TcpStream::connect(&cluster.address).unwrap()).collect();
    cluster.master.wait_for_stderr("raise the master's `ulimit -Hn` or LimitNOFILE=");
    drop(connections);
    assert_eq!(cluster.json(&["workers"]), json!([]));
}

#[test]
fn with_auth_off_everything_is_plain_text() {
    let cluster = Cluster::new("spark.allot.auth off");
    let _worker = cluster.worker("w", 0, "spark.allot.auth=off");
    assert_eq!(cluster.allot(&["run", "--conf=spark.allot.auth=off", "echo", "in"]).ok().stdout, "in\n");
    cluster.allot(&["status"]).says(1, &["does not speak TLS", "spark.allot.auth=off"]);
    cluster.allot(&["token", "create", "a", "--conf=spark.allot.auth=off"]).says(2, &["takes no tokens"]);
    assert!(!cluster.sandbox.root.join("store/admin.token").exists());
}

#[test]
fn a_master_without_a_store_keeps_its_own_tokens() {
    let mut cluster = Cluster::new("spark.deploy.recoveryMode NONE");
    let token = cluster.own_token("admin");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.with(&token, &["status"]).ok();
}

#[test]
fn a_sites_certificate_serves_those_who_trust_it_and_pins_still_hold() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    let [site, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([host.clone()]).unwrap());
    for (name, pem) in
        [("site.crt", site.cert.pem()), ("site.key", site.signing_key.serialize_pem()), ("other.crt", other.cert.pem())]
    {
        sandbox.write(name, pem);
    }
    let master = |cert: &str| {
        let conf = [format!("tls.certFile={cert}"), "tls.keyFile=site.key".into()]
            .map(|it| format!("--conf=spark.allot.{it}"));
        sandbox.spawn(&mut sandbox.command(MASTER, &["-h", &host, "-p", "0", &conf[0], &conf[1]]))
    };
    master("other.crt").finish().says(2, &["the key does not go with the certificate"]);
    let master = master("site.crt");
    let cluster = Cluster { address: master.word_after("listening on "), master, sandbox };
    let token = cluster.new_token(&["ana"]);
    cluster.with(&token, &["status", "--conf=spark.allot.tls.caFile=site.crt"]).ok();
    cluster.with(&token, &["status", "--conf=spark.allot.tls.caFile=other.crt"]).says(1, &["invalid peer certificate"]);
    if have(&["grpcurl", "-version"]) {
        let line = crate::guides::blocks("docs/admin/security.md")[1].replace("site-ca.pem", "site.crt");
        let line = line.replace("master.example.org:7077", &cluster.address).replace("GetStatus", "GetCaller");
        assert_eq!(
            cluster.sandbox.run("sh", &["-c", &format!("TOKEN={token}\n{line}")]).json()["token"]["user"],
            "ana"
        );
    }

    cluster.sandbox.write("site.crt", other.cert.pem());
    cluster.master.signal(rustix::process::Signal::HUP);
    cluster.master.wait_for_stderr("the settings stay as they were");
    cluster.sandbox.write("site.key", other.signing_key.serialize_pem());
    cluster.master.signal(rustix::process::Signal::HUP);
    cluster.master.wait_for_stderr("reloaded");
    cluster.with(&token, &["status", "--conf=spark.allot.tls.caFile=other.crt"]).ok();
}
