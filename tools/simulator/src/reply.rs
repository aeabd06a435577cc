//! The ways in which a store refuses a request.

use object_store::Error;
use object_store::path::Path;

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Unavailable,
    Timeout,
    Exists,
    NotImplemented,
}

impl Reply {
    pub fn error(self, path: &Path) -> Error {
        let timeout = std::io::Error::from(std::io::ErrorKind::TimedOut);
        match self {
            Reply::Unavailable => Error::Generic { store: "faulty", source: "503".into() },
            Reply::Timeout => Error::Generic { store: "faulty", source: timeout.into() },
            Reply::Exists => Error::AlreadyExists { path: path.to_string(), source: "409".into() },
            Reply::NotImplemented => {
                Error::NotImplemented { operation: "put".into(), implementer: "faulty".into() }
            }
        }
    }
}
