//! The options of a command that runs in a container.

use std::path::{Path, PathBuf};

use allot_core::quoted;
use allot_proto::v1;

use super::Command;

fn absolute(path: &str, from: &Path) -> String {
    from.join(path).components().collect::<PathBuf>().to_string_lossy().into()
}

/// Reads a name or a path. A relative path begins at `from`.
pub fn parse_image(text: &str, from: &Path) -> String {
    let is_path = text.starts_with(['.', '/']) || (text.ends_with(".sif") && !text.contains(':'));
    match text.split_once(':') {
        _ if is_path => absolute(text, from),
        Some((transport @ ("docker-archive" | "oci-archive"), path)) => format!("{transport}:{}", absolute(path, from)),
        _ => text.into(),
    }
}

/// Reads `SRC[:DST][:ro]`. A relative source begins at `from`. Fails with the way out.
pub fn parse_mount(text: &str, from: &Path) -> Result<v1::Mount, String> {
    let mut parts: Vec<_> = text.split(':').collect();
    let mode = parts.pop_if(|last| text.contains(':') && ["ro", "rw"].contains(last));
    match parts[..] {
        [source] | [source, _] if !source.is_empty() && parts.get(1).is_none_or(|it| it.starts_with('/')) => {
            let source = absolute(source, from);
            let destination = parts.get(1).map_or(source.clone(), |it| (*it).into());
            Ok(v1::Mount { source, destination, read_only: mode == Some("ro") })
        }
        _ => {
            Err(format!("the mount {} is not SRC[:DST][:ro]; write one such as /data or /data:/input:ro", quoted(text)))
        }
    }
}

impl Command {
    /// Docker's daemon starts a container outside the executor.
    pub(super) fn docker_warning(&self) -> Option<String> {
        let line: Vec<_> = self.argv.iter().map(|word| word.to_string_lossy()).collect();
        let words: Vec<_> =
            line.iter().flat_map(|word| word.split([' ', ';', '\n', '('])).filter(|it| !it.is_empty()).collect();
        let starts_container = |at: usize| {
            Path::new(words[at]).ends_with("docker")
                && matches!(words[at + 1..], ["run", ..] | ["container" | "compose", "run" | "up", ..])
        };
        (0..words.len()).any(starts_container).then(|| {
            "`docker run` starts a container that Allot can neither confine nor stop, so it may keep a GPU that is given \
             to other work; use --image instead".into()
        })
    }
}
