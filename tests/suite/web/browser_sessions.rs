//! A browser's sign-in in headless Chromium: what a server on another port can do with it, and its ordinary use.
//! Each test runs one function of `tests/browser/sessions.py`.

use super::browser::have_chromium;
use crate::cluster::Cluster;
use crate::sandbox::repository;

fn run_in_chromium(cluster: &Cluster, function: &str, link: &str) {
    let script = repository().join("tests/browser/sessions.py");
    cluster.sandbox.run("python3", &["-B", script.to_str().unwrap(), function, link.trim()]).ok();
}

/// Runs the function against a cluster on which the user `visitor` has run one command.
fn check(scheme: &str, function: &str) {
    if !have_chromium() {
        return;
    }
    let cluster = Cluster::new("");
    let _worker = cluster.worker("node1", 1, "");
    let [visitor, other] = ["visitor", "other"].map(|user| cluster.new_token(&[user]));
    cluster.with(&visitor, &["run", "--name", "private-plan", "sh", "-c", "echo private-output; seq 200"]).ok();
    let link = |token: &str| cluster.with(token, &["ui"]).ok().stdout.trim().replacen("http", scheme, 1);
    let certified = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
    cluster.sandbox.write("other.pem", certified.cert.pem() + &certified.signing_key.serialize_pem());
    cluster.sandbox.write("other.link", link(&other));
    cluster.sandbox.write("visitor.token", &visitor);
    run_in_chromium(&cluster, function, &link(&visitor));
}

#[test]
fn another_port_receives_nothing_that_it_can_replay() {
    check("http", "replay");
}

#[test]
fn another_port_receives_nothing_that_it_can_replay_over_tls() {
    check("https", "replay");
}

#[test]
fn another_port_cannot_fetch_a_page_through_the_browser() {
    check("http", "fetch");
}

#[test]
fn another_port_cannot_frame_a_page() {
    check("http", "frame");
}

#[test]
fn another_port_keeps_no_handle_on_a_window_that_it_opens() {
    check("http", "window");
}

#[test]
fn another_port_cannot_end_a_sign_in_by_planting_cookies() {
    check("http", "plant_cookies");
}

#[test]
fn another_port_cannot_replace_a_sign_in_with_its_own_link() {
    check("http", "keep_sign_in");
}

#[test]
fn the_visitor_can_agree_to_change_the_sign_in() {
    check("http", "change_sign_in");
}

#[test]
fn every_route_opens_in_a_new_tab_at_its_own_address() {
    check("http", "open_in_new_tab");
}

#[test]
fn an_address_from_a_colleague_opens_after_signing_in() {
    check("http", "open_colleagues_address");
}

#[test]
fn reload_and_back_keep_the_scroll_position() {
    check("http", "keep_scroll_position");
}

#[test]
fn signing_out_reaches_every_tab() {
    check("http", "sign_out");
}

#[test]
fn a_sign_in_works_through_a_tunnel_to_localhost() {
    check("http", "tunnel");
}

#[test]
fn without_tokens_the_pages_open_with_no_sign_in() {
    if !have_chromium() {
        return;
    }
    let cluster = Cluster::new("spark.allot.auth off");
    let link = cluster.allot(&["ui", "--conf=spark.allot.auth=off"]).ok().stdout;
    run_in_chromium(&cluster, "open_without_tokens", &link);
}
