//! Where a client or a worker gets its token.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::keys::{AUTH, CA_FILE, TOKEN_FILE};
use crate::sources::Origin;
use crate::{ConfigError, MasterAddress, Problem, Settings, Token, read_text, state_dir};

/// The file in a master's folder that has the token for administrators.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// The one that has the token for workers.
pub const WORKER_TOKEN_FILE: &str = "worker.token";

/// The folder of `allot-master.service`.
const SERVICE_FOLDER: &str = "/var/lib/allot/master";
/// Where an administrator puts a copy on the other machines.
const SITE_WORKER_TOKEN: &str = "/etc/allot/worker.token";

/// Where the account's masters leave links to their folders, so that its clients find a token wherever that is.
pub fn own_masters_dir() -> PathBuf {
    state_dir().join("masters")
}

/// Where `allot login` keeps the token for this master.
pub fn login_file(master: &MasterAddress) -> PathBuf {
    state_dir().join("logins").join(format!("{}.token", master.to_string().replace('/', "_")))
}

/// Where `allot login` keeps the masters that it was last run for.
pub fn login_masters_file() -> PathBuf {
    state_dir().join("master.address")
}

/// Writes a file, such as a token, so that it appears whole, and only its owner can read it or the folders that are
/// made for it. A file that is right already keeps the mode that it has been given.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|found| found == content.as_ref()) {
        return Ok(());
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::Builder::new().prefix(".allot-draft-").tempfile_in(folder).map_err(|it| it.kind())?;
    draft.write_all(content.as_ref())?;
    Ok(draft.persist(path).map(drop)?)
}

#[derive(Debug, Clone)]
enum Source {
    Given(Token),
    /// With where it was named.
    File(PathBuf, String),
    /// What `allot login` has saved, and the file of this name in the folders of the account's own masters.
    Saved(&'static str),
}

/// How to prove oneself to a master, and to tell that it is the real one.
#[derive(Debug, Clone)]
pub struct Credentials {
    source: Source,
    authority: Option<String>,
}

fn read_token(path: &Path) -> Result<Token, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    text.parse().map_err(|error| format!("{}: {error}", path.display()))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

impl Credentials {
    /// This token and no other.
    pub fn new(token: Token) -> Self {
        Self { source: Source::Given(token), authority: None }
    }

    /// The same, but with this token.
    pub fn with(self, token: Token) -> Self {
        Self { source: Source::Given(token), ..self }
    }

    /// The certificates, as PEM, that the master's must be signed by. Without them it is known by a token's pin.
    pub fn authority(&self) -> Option<&str> {
        self.authority.as_deref()
    }

    /// The token that a setting or a variable names, if one does, or why it cannot be read.
    pub fn named(&self) -> Option<Result<Token, String>> {
        match &self.source {
            Source::Given(token) => Some(Ok(token.clone())),
            Source::File(path, place) => Some(read_token(path).map_err(|problem| format!("{place}: {problem}"))),
            Source::Saved(_) => None,
        }
    }

    /// The tokens that may be for this master, the likeliest first. Files are read each time, since they may have been
    /// written or replaced since. Fails with the cause and the way out.
    pub fn tokens(&self, master: &MasterAddress) -> Result<Vec<Token>, String> {
        let Source::Saved(name) = self.source else { return self.named().into_iter().collect() };
        let login = login_file(master);
        // Only a pin can tell which of the others is this master's.
        let logins = login.parent().filter(|_| self.authority.is_none()).map(entries).unwrap_or_default();
        let folders = entries(&own_masters_dir()).into_iter().chain([state_dir().join("master")]);
        let folders = folders.chain([SERVICE_FOLDER.into()]);
        let own = folders.filter(|_| self.authority.is_none()).map(|folder| folder.join(name));
        let logins = [login].into_iter().chain(logins).filter(|_| name == ADMIN_TOKEN_FILE);
        let copy = (name == WORKER_TOKEN_FILE).then(|| SITE_WORKER_TOKEN.into());
        Ok(logins.chain(copy).chain(own).filter_map(|path| read_token(&path).ok()).collect())
    }

    /// What to say when none of its tokens is for the master that has answered.
    pub fn way_out(&self, master: &MasterAddress) -> String {
        let stranger = |place: &str| {
            format!(
                "the master at {master} is not the one that made {place}, or its key was replaced; check the address, or \
                 get a token from it"
            )
        };
        match &self.source {
            Source::Given(_) => stranger("this token"),
            Source::File(path, _) => stranger(&format!("the token in {}", path.display())),
            Source::Saved(WORKER_TOKEN_FILE) => format!(
                "the master at {master} needs a token; copy {WORKER_TOKEN_FILE} from its folder to \
                 {SITE_WORKER_TOKEN}, or name the copy in spark.allot.token.file"
            ),
            Source::Saved(_) => format!(
                "the master at {master} needs a token; get one from its administrator (`allot token create`), and \
                 run `allot login {master}`"
            ),
        }
    }
}

impl Settings {
    /// None if authentication is off.
    pub(crate) fn credentials(&self) -> Result<Option<Credentials>, ConfigError> {
        if !self.value(&AUTH)? {
            return Ok(None);
        }
        let is_typed = self.entry(&TOKEN_FILE.spec, "").is_some_and(|it| matches!(it.origin, Origin::Conf));
        let source = match (self.token.as_ref().filter(|_| !is_typed), self.located(&TOKEN_FILE)?) {
            (Some(token), _) => Source::Given(
                token.clone().map_err(|error| ConfigError::new(Problem::BadKey, format!("ALLOT_TOKEN: {error}")))?,
            ),
            (None, Some(file)) => Source::File(file.value, file.place),
            (None, None) => Source::Saved(if self.is_worker { WORKER_TOKEN_FILE } else { ADMIN_TOKEN_FILE }),
        };
        let authority = self.optional(&CA_FILE)?.map(|path| read_text(&path)).transpose()?;
        Ok(Some(Credentials { source, authority }))
    }
}
