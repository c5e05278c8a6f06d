//! Where the master is, and how to be let in.

use std::fmt;
use std::net::IpAddr;

use crate::credentials::login_masters_file;
use crate::keys::{AUTH, MASTERS};
use crate::sources::Origin;
use crate::text::read_text;
use crate::{ConfigError, Credentials, Settings, values};

/// The host and port of a master.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MasterAddress {
    host: String,
    port: u16,
}

impl MasterAddress {
    /// Reads `host:port`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: values::host(host).ok()?, port: port.parse().ok().filter(|port| *port > 0)? })
    }

    /// Reads a comma list, in which each may begin with `spark://` or `spark+allot://`.
    pub fn parse_list(list: &str) -> Option<Vec<Self>> {
        let address = |text: &str| {
            let text = text.trim().trim_end_matches('/');
            Self::parse(["spark://", "spark+allot://"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text))
        };
        list.split(',').map(address).collect()
    }

    /// The one that is tried if none is named.
    pub fn usual() -> Self {
        MASTERS.spec.default.and_then(Self::parse).expect("the default master is valid")
    }

    /// The same host, with another port.
    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Whether it is this machine by a name that means so everywhere.
    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }
}

impl From<std::net::SocketAddr> for MasterAddress {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for MasterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// The masters of one cluster, with the way in.
#[derive(Debug, Clone)]
pub struct Masters {
    /// To be tried in order; never none.
    pub addresses: Vec<MasterAddress>,
    /// None for plain text.
    pub credentials: Option<Credentials>,
}

impl Masters {
    /// One master.
    pub fn at(address: MasterAddress, credentials: Option<Credentials>) -> Self {
        Self { addresses: vec![address], credentials }
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn is_another_manager(url: &str) -> bool {
    ["yarn", "local", "yarn-client", "yarn-cluster"].contains(&url)
        || ["local[", "local-cluster[", "k8s://", "mesos://"].iter().any(|prefix| url.starts_with(prefix))
}

impl Settings {
    /// The masters to try.
    pub fn masters(&self) -> Result<Masters, ConfigError> {
        Ok(Masters { addresses: self.addresses()?, credentials: self.credentials()? })
    }

    fn addresses(&self) -> Result<Vec<MasterAddress>, ConfigError> {
        let chosen = self.entries(MASTERS.spec.name).find(|entry| {
            matches!(entry.origin, Origin::Flag(_) | Origin::Variable(_)) || !is_another_manager(&entry.value)
        });
        let wants_auth = self.value(&AUTH)?;
        let Some(entry) = chosen else {
            let saved = read_text(&login_masters_file()).ok().filter(|_| wants_auth && !self.is_worker);
            let saved = saved.and_then(|list| MasterAddress::parse_list(&list));
            return Ok(saved.unwrap_or_else(|| vec![MasterAddress::usual()]));
        };
        let masters = MasterAddress::parse_list(&entry.value).ok_or_else(|| {
            entry.reject(
                &MASTERS.spec,
                "write host:port, spark://host:port or spark+allot://host:port; the usual port is 7077",
            )
        })?;
        if !wants_auth && !masters.iter().all(|master| is_loopback(&master.host)) {
            return Err(entry.reject(&MASTERS.spec, "spark.allot.auth=off is for loopback only; remove that setting"));
        }
        Ok(masters)
    }
}
