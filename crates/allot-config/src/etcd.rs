//! How masters reach etcd.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::keys::{self, Key};
use crate::{ConfigError, Settings, read_text};

/// Text that stays out of debug output.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(crate) String);

impl Secret {
    /// The text itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// `spark.allot.etcd.*`, with the files that they name read in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdSettings {
    /// URLs, never none.
    pub endpoints: Vec<String>,
    /// What the cluster's keys begin with, before a slash.
    pub prefix: String,
    /// Silence after which a leader is replaced.
    pub lease: Duration,
    /// Whether to have etcd drop old revisions.
    pub compact: bool,
    /// The trusted certificates. Set if and only if TLS is used.
    pub authority: Option<String>,
    /// A client certificate and its key.
    pub identity: Option<(String, Secret)>,
    /// A user and its password.
    pub login: Option<(String, Secret)>,
}

impl Settings {
    /// The text of the file that the key names, which must have `mark` in it.
    fn file_with(&self, key: &Key<PathBuf>, mark: &str) -> Result<Option<String>, ConfigError> {
        let Some(entry) = self.entry(&key.spec, "") else { return Ok(None) };
        match read_text(&entry.parse(key)?.value) {
            Err(error) => Err(entry.reject(&key.spec, &error.to_string())),
            Ok(text) if text.trim().is_empty() => Err(entry.reject(&key.spec, "that file is empty; name another")),
            Ok(text) if text.contains(mark) => Ok(Some(text)),
            Ok(_) => {
                Err(entry.reject(&key.spec, &format!("that file has no line that ends in {mark}; name a PEM file")))
            }
        }
    }

    pub(crate) fn etcd(&self) -> Result<EtcdSettings, ConfigError> {
        let needs = [
            (&keys::RECOVERY_MODE.spec, &keys::ETCD_ENDPOINTS.spec),
            (&keys::ETCD_CERT.spec, &keys::ETCD_KEY.spec),
            (&keys::ETCD_KEY.spec, &keys::ETCD_CERT.spec),
            (&keys::ETCD_CERT.spec, &keys::ETCD_CA.spec),
            (&keys::ETCD_USER.spec, &keys::ETCD_PASSWORD.spec),
            (&keys::ETCD_PASSWORD.spec, &keys::ETCD_USER.spec),
        ];
        for (key, needed) in needs {
            if let Some(entry) = self.entry(key, "").filter(|_| self.entry(needed, "").is_none()) {
                return Err(entry.reject(key, &format!("set {} too", needed.name)));
            }
        }
        let endpoints = self.optional(&keys::ETCD_ENDPOINTS)?.unwrap_or_default();
        let authority = self.file_with(&keys::ETCD_CA, "CERTIFICATE-----")?;
        if let Some(entry) = self.entry(&keys::ETCD_ENDPOINTS.spec, "")
            && endpoints.iter().any(|url| url.starts_with("https") != authority.is_some())
        {
            let advice = match authority {
                Some(_) => "spark.allot.etcd.caFile is set, so begin each with https://",
                None => "for https, set spark.allot.etcd.caFile too",
            };
            return Err(entry.reject(&keys::ETCD_ENDPOINTS.spec, advice));
        }
        let key = self.file_with(&keys::ETCD_KEY, "PRIVATE KEY-----")?.map(Secret);
        let first_line = |text: String| Secret(text.lines().next().unwrap_or_default().into());
        Ok(EtcdSettings {
            endpoints,
            prefix: self.value(&keys::ETCD_PREFIX)?,
            lease: self.value(&keys::ETCD_LEASE)?,
            compact: self.value(&keys::ETCD_COMPACT)?,
            authority,
            identity: self.file_with(&keys::ETCD_CERT, "CERTIFICATE-----")?.zip(key),
            login: self.optional(&keys::ETCD_USER)?.zip(self.file_with(&keys::ETCD_PASSWORD, "")?.map(first_line)),
        })
    }
}
