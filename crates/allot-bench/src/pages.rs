//! How long the master takes for each of its pages, asked with curl on loopback.

use allot_config::ADMIN_TOKEN_FILE;

use crate::process;
use crate::site::Site;

/// Each is a description and a path.
pub(crate) const OF_A_LARGE_CLUSTER: &[(&str, &str)] = &[
    ("web: the first page, ms", "/"),
    ("web: its last page of workers, ms", "/?page=1000000"),
    ("web: a search of workers that finds none, ms", "/?q=absent"),
    ("web: the queue, ms", "/queue"),
    ("web: the list of applications, ms", "/apps"),
    ("web: a search of applications that finds none, ms", "/apps?q=absent"),
    ("web: /metrics, ms", "/metrics"),
    ("web: /json/, ms", "/json/"),
];
pub(crate) const OF_A_LONG_HISTORY: &[(&str, &str)] = &[
    ("web: the list of applications, ms", "/apps"),
    ("web: its last page, ms", "/apps?page=1000000"),
    ("web: a range of days, ms", "/apps?from=2020-01-01"),
    ("web: a search that finds few, ms", "/apps?q=rare7"),
    ("web: a search that finds nearly all, ms", "/apps?q=train"),
];
const TIMES: usize = 5;

/// Nothing if there is no curl.
pub(crate) fn time(site: &Site, pages: &[(&'static str, &str)]) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let log = site.master.log()?;
    let address = log.split_once("the web UI is on ").and_then(|(_, rest)| rest.split(';').next()).unwrap_or_default();
    let token = std::fs::read_to_string(site.home().join("store").join(ADMIN_TOKEN_FILE)).unwrap_or("none".into());
    let fetch = |(what, path): (&'static str, &str)| {
        let mut curl = process::command("curl", site.home());
        curl.args(["--fail", "--output", "/dev/null", "--write-out", "%{time_total}", "--oauth2-bearer", token.trim()]);
        Ok((what, process::output(curl.arg(format!("http://{address}{path}")))?.parse::<f64>()? * 1e3))
    };
    pages.repeat(if process::is_installed("curl") { TIMES } else { 0 }).into_iter().map(fetch).collect()
}
