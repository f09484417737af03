//! What the supervisor, the stand-in and the shim say to each other.
//!
//! All that crosses the launcher is short lines of ASCII, since it may put a terminal in the way, or add lines of its own.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::os::confine::Confinement;
use crate::os::{socket, wait};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How a command is to be run.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub confinement: Confinement,
    pub workdir: PathBuf,
    pub scratch: PathBuf,
    pub token: String,
    /// Whether its standard error joins its standard output, in order.
    pub one_stream: bool,
    /// How often to look whether its tools are working.
    pub look_every: Option<Duration>,
}

/// From the supervisor to the stand-in, as an argument.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub launcher: Vec<String>,
    pub terms: Terms,
    /// The descriptor that takes `News`.
    pub news: i32,
}

impl Order {
    pub fn launcher_name(&self) -> &str {
        self.launcher.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
    }
}

/// From the stand-in to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum News {
    Queued(String),
    Started,
    Worked,
    Failed(String),
}

/// The first line from the stand-in to the shim. It goes by pipe, so that no scheduler has to store a secret.
#[derive(Serialize, Deserialize)]
pub struct Work {
    /// The shim that is to do it. A launcher may start several.
    pub shim: String,
    pub terms: Terms,
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// What the arguments name in the private TMPDIR, which the node does not share.
    pub files: Vec<(PathBuf, Bytes)>,
}

/// The further lines. The end of the stream means stop.
#[derive(Serialize, Deserialize)]
pub enum Input {
    Data(Bytes),
    End,
}

/// From the shim to the stand-in.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Hello {
        shim: String,
        version: String,
    },
    Started,
    Stdout(Bytes),
    Stderr(Bytes),
    Worked,
    /// The last line: the command's raw wait status, or why there is none.
    Ended(Result<i32, String>),
}

pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    socket::write_line(&mut to, message).and_then(|()| to.flush())
}

/// Passes on what `source` gives, until it ends. A piece makes a line that no launcher splits: Slurm's limit is 1 KiB.
pub fn each_piece(source: impl Read, mut pass: impl FnMut(Bytes)) {
    wait::each_read(source, |read| read.chunks(720).for_each(|piece| pass(Bytes(piece.to_vec()))));
}
