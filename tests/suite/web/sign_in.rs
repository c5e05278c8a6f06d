//! Who gets in, and what they see.

use rustix::process::Signal;

use super::{fetch, web_url};
use crate::cluster::{Cluster, own_host};
use crate::sandbox::{MASTER, Sandbox, assert_has, have};

const GUARDED: [&str; 11] = [
    "/",
    "/queue",
    "/teams",
    "/apps",
    "/apps/0",
    "/apps/0/tasks",
    "/apps/0/logs",
    "/workers/w",
    "/json/",
    "/metrics",
    "/other",
];

#[test]
fn all_but_health_needs_a_token_and_a_sign_in_lasts_exactly_as_long_as_its_token() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (mut cluster, _worker) = Cluster::with_gpus(1);
    for path in GUARDED {
        assert_eq!(cluster.get(path, &[]).status, 401, "{path}");
        assert_eq!(cluster.get_with(&cluster.own_token("worker"), path).status, 403, "{path}");
    }
    assert_eq!(["/healthz", "/readyz", "/static/any/live.js"].map(|path| cluster.get(path, &[]).status), [200; 3]);
    assert_eq!(cluster.get("/static/../json/", &["--path-as-is"]).status, 401);

    let token = cluster.new_token(&["guest"]);
    let link = cluster.with(&token, &["ui"]).ok().stdout;
    assert!(!link.contains(token.rsplit('-').next().unwrap()));
    let welcome = fetch(&cluster.sandbox, link.trim(), &[]);
    assert_has(&welcome.head, &["default-src 'none'"]);
    let pass = welcome.body.split_once(r#"data-session=""#).unwrap().1.split('"').next().unwrap();
    let status =
        |cluster: &Cluster, pass: &str| cluster.get("/", &["--header", &format!("Allot-Session: {pass}")]).status;
    assert_eq!((status(&cluster, pass), status(&cluster, link.trim().split_once('=').unwrap().1)), (200, 401));
    assert_eq!(cluster.get_with(pass, "/").status, 401);
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert_eq!(status(&cluster, pass), 200);
    cluster.allot(&["token", "revoke", "guest"]).ok();
    cluster.new_token(&["guest"]);
    assert_eq!(status(&cluster, pass), 401);

    assert_has(&cluster.get("/apps/3?x=1", &[]).body, &[r#"name="next" value="/apps/3?x=1""#]);
    for (next, location) in [("/apps/3", "/apps/3"), ("//elsewhere.example", "/"), ("/apps%0A", "/")] {
        let form = format!("token={}&next={next}", cluster.own_token("admin"));
        assert_has(&cluster.get("/sign-in", &["--data", &form]).body, &[&format!(r#"data-next="{location}""#)]);
    }
    let web_port = web_url(&cluster.master, "").replace("http://", "--master=");
    cluster.with(&cluster.own_token("admin"), &["status", &web_port]).says(1, &["that port serves web pages"]);
    let form = format!("token={}", cluster.own_token("admin"));
    let post = |site| cluster.get("/sign-in", &["--data", &form, "--header", &format!("Sec-Fetch-Site: {site}")]);
    assert_eq!(["same-origin", "same-site", "cross-site"].map(|site| post(site).status), [200, 403, 403]);
}

#[test]
fn a_navigation_gets_the_same_empty_page_at_every_address_and_a_program_a_refusal() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    cluster.allot(&["run", "true"]).ok();
    let (browser, java) = ("Accept: text/html,application/xhtml+xml,*/*;q=0.8", "Accept: text/html, image/gif, */*");
    let loader = cluster.get("/", &["--header", browser]).body;
    assert_has(&loader, &[r#"id="loader""#]);
    for path in GUARDED {
        assert_eq!(cluster.get(path, &["--header", browser]).body, loader, "{path}");
        assert_eq!(cluster.get(path, &["--header", java]).status, 401, "{path}");
    }
}

#[test]
fn a_user_sees_only_their_own_work_and_a_viewer_no_arguments_or_output() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let (owner, other) = (cluster.new_token(&["owner"]), cluster.new_token(&["other"]));
    let viewer = cluster.new_token(&["viewer", "--role", "viewer"]);
    let script = "echo secret-$((1+1)) >&2; exit 1";
    assert_eq!(cluster.with(&owner, &["run", "--name", "plan-b", "--array", "1", "sh", "-c", script]).status, 1);
    let seen = |token: &str, word: &str| -> Vec<_> {
        let paths = GUARDED.into_iter().chain(["/apps?q=plan"]);
        paths.filter(|path| cluster.get_with(token, path).body.contains(word)).collect()
    };
    assert_eq!(seen(&owner, "secret-2"), ["/apps/0", "/apps/0/logs"]);
    assert_eq!(seen(&viewer, "plan-b"), ["/apps", "/apps/0", "/apps/0/tasks", "/json/", "/apps?q=plan"]);
    assert_eq!([seen(&viewer, "secret"), seen(&other, "secret"), seen(&other, "plan-b")].concat(), [""; 0]);

    let quiet = cluster.spawn_with(&owner, &["run", "sh", "-c", "echo started; exec sleep 600"]);
    quiet.wait_for_stdout("started");
    let finds_owner = |token: &String| !cluster.get_with(token, "/?q=owner").body.contains("No worker matches");
    assert_eq!([&owner, &viewer, &other].map(finds_owner), [true, true, false]);
}

#[test]
fn odd_addresses_get_an_answer_and_not_a_crash() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    cluster.allot(&["run", "--array", "1", "echo"]).ok();
    for (path, status) in [
        ("/?page=-1&show=x&q=%ff%00", 200),
        ("/apps?page=18446744073709551615", 200),
        ("/apps/0/logs?offset=18446744073709551615", 200),
        ("/apps/0/logs?executor=9", 404),
        ("/apps/0/logs?executor=x", 400),
        ("/apps/7", 404),
        ("/apps/0/logs?task=2", 400),
        ("/apps/0/logs?task=1&attempt=4294967295", 200),
        ("/apps/0/logs?task=1&at=18446744073709551615&q=%ff", 200),
        ("/apps/0/logs?stage=%3Cb%3E", 400),
        ("/apps/0/tasks?first=4294967295&page=18446744073709551615", 200),
        ("/apps/0/tasks?first=2&last=1", 400),
        ("/apps?from=yesterday", 400),
        ("/apps?from=2026-02-01&to=2026-01-01", 400),
        ("/queue?page=0", 200),
        ("/teams?period=%3Cb%3E", 200),
        ("/workers/%3Cb%3E", 404),
    ] {
        let reply = cluster.get_with(&cluster.own_token("admin"), path);
        assert_eq!(
            (reply.status, reply.body.contains("<b>") && status != 200),
            (status, false),
            "{path} {}",
            reply.body
        );
    }
}

#[test]
fn without_tokens_it_answers_only_to_the_names_of_loopback() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("spark.allot.auth off");
    let link = cluster.allot(&["ui", "--conf=spark.allot.auth=off"]).ok().stdout;
    assert_eq!(link.trim(), web_url(&cluster.master, "/"));
    assert_has(&cluster.get("/", &[]).body, &["No worker has registered"]);
    for host in ["rebound.example".into(), "a".repeat(300)] {
        assert_eq!(cluster.get("/json/", &["--header", &format!("Host: {host}")]).status, 403);
    }
}

#[test]
fn only_a_port_that_was_asked_for_must_be_free_and_the_ui_can_be_turned_off() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    let taken = std::net::TcpListener::bind((&*host, 8080));
    let start =
        |more: &[&str]| sandbox.spawn(&mut sandbox.command(MASTER, &[&["-h", &host, "-p", "7177"], more].concat()));
    start(&["--webui-port", "8080"]).finish().says(1, &[":8080", "choose another --webui-port"]);
    assert!(web_url(&start(&[]), "").starts_with(&format!("http://{host}:808")));
    drop(taken);
    Cluster::new("spark.allot.web.enabled false").allot(&["ui"]).says(2, &["set spark.allot.web.enabled"]);
}
