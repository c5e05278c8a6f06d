//! What the master serves over HTTP, asked with curl.

mod actions;
mod browser;
mod browser_sessions;
mod lists;
mod monitoring;
mod sign_in;

use crate::cluster::Cluster;
use crate::sandbox::{Process, Sandbox};

pub(crate) struct Reply {
    pub(crate) status: u32,
    head: String,
    pub(crate) body: String,
}

/// Follows no redirection unless told to.
#[track_caller]
pub(crate) fn fetch(sandbox: &Sandbox, url: &str, options: &[&str]) -> Reply {
    let text = sandbox.run("curl", &[&["--silent", "--show-error", "--include", url], options].concat()).ok().stdout;
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

pub(crate) fn web_url(master: &Process, path: &str) -> String {
    format!("http://{}{path}", master.word_after("the web UI is on ").trim_end_matches(';'))
}

impl Cluster {
    #[track_caller]
    fn get(&self, path: &str, options: &[&str]) -> Reply {
        fetch(&self.sandbox, &web_url(&self.master, path), options)
    }

    #[track_caller]
    fn get_with(&self, token: &str, path: &str) -> Reply {
        self.get(path, &["--oauth2-bearer", token])
    }

    #[track_caller]
    pub(crate) fn page(&self, path: &str) -> String {
        let reply = self.get_with(&self.own_token("admin"), path);
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.body
    }
}
