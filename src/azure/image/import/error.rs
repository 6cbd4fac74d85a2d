//! Why an import has stopped.

use super::source::BadFile;
use crate::azure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file {0}")]
    File(BadFile),
    #[error(transparent)]
    Azure(#[from] azure::Error),
    /// Something of the same name is in the way. It has the fix.
    #[error("{0}")]
    Conflict(String),
    #[error("Azure has left {name} in the state {state}")]
    Unfinished { name: String, state: String },
}

impl From<BadFile> for Error {
    fn from(error: BadFile) -> Self {
        Self::File(error)
    }
}
