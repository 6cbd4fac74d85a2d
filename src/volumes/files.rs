//! Reading the directories in which drivers describe volumes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;

use super::error::Error;

/// A directory that is not there has no entries.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = fs::read_dir(dir).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    match listed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|cause| Error::List { dir: dir.to_owned(), cause }),
    }
}

pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T, Error> {
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(file)?)?) };
    read().map_err(|cause| Error::Damaged { file: file.to_owned(), cause })
}
