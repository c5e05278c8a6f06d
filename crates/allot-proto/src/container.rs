//! The container that a command runs in.

use std::collections::BTreeSet;
use std::path::Path;

use allot_core::quoted;

use crate::{Invalid, v1};

const MAX_MOUNTS: usize = 100;
const MAX_TEXT_BYTES: usize = 4096;

fn is_plain(text: &str) -> bool {
    text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control)
}

impl v1::Container {
    /// Whether the image is a file or a directory on the worker, as Apptainer has them.
    pub fn is_path(&self) -> bool {
        self.image.starts_with('/')
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let is_name = self.image.starts_with(|c: char| c.is_ascii_alphanumeric()) && !self.image.contains(' ');
        if !(is_plain(&self.image) && (is_name || self.is_path())) {
            let image = quoted(&self.image);
            return Err(Invalid(format!(
                "the image is {image}; write a name such as python:3.12, or the path of a .sif file"
            )));
        } else if self.mounts.len() > MAX_MOUNTS {
            return Err(Invalid(format!(
                "a container may have {MAX_MOUNTS} mounts; mount a directory that has them all"
            )));
        }
        let mut places = BTreeSet::new();
        for v1::Mount { source, destination, .. } in &self.mounts {
            let problem = match Path::new(destination) {
                _ if ![source, destination].iter().all(|path| path.starts_with('/') && is_plain(path)) => {
                    "both must be absolute paths"
                }
                place if place.parent().is_none() => "choose a place below /",
                place if !places.insert(place) => "something else is mounted there",
                _ => continue,
            };
            return Err(Invalid(format!("cannot mount {} at {}: {problem}", quoted(source), quoted(destination))));
        }
        Ok(())
    }
}
