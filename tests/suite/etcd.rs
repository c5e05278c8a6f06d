//! A real etcd with one member, in a sandbox.

use std::net::TcpListener;

use crate::cluster::own_host;
use crate::sandbox::{Ended, Process, Sandbox, have, wait_for};

pub(crate) struct Etcd {
    pub(crate) process: Process,
    pub(crate) url: String,
    args: Vec<String>,
    /// What `etcdctl` needs to get in.
    credentials: Vec<&'static str>,
}

/// Writes an authority `ca.pem`, and `NAME.pem` with `NAME.key` for the server and for a client.
fn make_certificates(sandbox: &Sandbox, host: &str) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let signed =
        format!("{new} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{host}");
    let script = format!(
        "set -e; for name in ca stranger; do {new} -subj /CN=$name -out $name.pem -keyout $name.key; done
         for name in server client; do {signed} -subj /CN=$name -out $name.pem -keyout $name.key; done"
    );
    sandbox.run("sh", &["-c", &script]).ok();
}

impl Etcd {
    pub(crate) fn start(sandbox: &Sandbox, has_tls: bool, more: &[&str]) -> Option<Self> {
        if !(have(&["etcd", "--version"]) && have(&["etcdctl", "version"]) && have(&["openssl", "version"])) {
            return None;
        }
        let host = own_host();
        let ports = [(); 2].map(|()| TcpListener::bind((&*host, 0)).unwrap()).map(|it| it.local_addr().unwrap());
        let (url, peer) =
            (format!("http{}://{}", if has_tls { "s" } else { "" }, ports[0]), format!("http://{}", ports[1]));
        let mut line = format!(
            "--name=one --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=one={peer} --enable-grpc-gateway=false"
        );
        let mut credentials = Vec::new();
        if has_tls {
            make_certificates(sandbox, &host);
            line += " --cert-file=server.pem --key-file=server.key --trusted-ca-file=ca.pem --client-cert-auth";
            credentials.extend(["--cacert=ca.pem", "--cert=client.pem", "--key=client.key"]);
        }
        let args: Vec<_> = line.split(' ').chain(more.iter().copied()).map(String::from).collect();
        let etcd = Self { process: sandbox.spawn(&mut sandbox.command("etcd", &args)), url, args, credentials };
        wait_for("etcd", || (etcd.ctl(sandbox, &["get", "anything"]).status == 0).then_some(()));
        Some(etcd)
    }

    pub(crate) fn start_again(&mut self, sandbox: &Sandbox) {
        self.process = sandbox.spawn(&mut sandbox.command("etcd", &self.args));
    }

    /// The lease is longer than by default, since the tests keep the machine busy.
    pub(crate) fn properties(&self) -> String {
        format!("spark.deploy.recoveryMode ETCD\nspark.allot.etcd.endpoints {}\nspark.allot.etcd.lease 3s\n", self.url)
    }

    #[track_caller]
    pub(crate) fn ctl(&self, sandbox: &Sandbox, args: &[&str]) -> Ended {
        sandbox.run("etcdctl", &[&["--endpoints", &self.url], &*self.credentials, args].concat())
    }

    pub(crate) fn blob_keys(&self, sandbox: &Sandbox) -> Vec<String> {
        let keys = self.ctl(sandbox, &["get", "--prefix", "/allot/log/x/", "--keys-only"]).ok().stdout;
        keys.split_whitespace().map(Into::into).collect()
    }

    /// Those of the entries, without the blobs.
    pub(crate) fn log_keys(&self, sandbox: &Sandbox) -> Vec<String> {
        let keys = self.ctl(sandbox, &["get", "--prefix", "/allot/log/0", "--keys-only"]).ok().stdout;
        keys.split_whitespace().map(Into::into).collect()
    }
}
