//! The state directory: one SQLite database, and a directory of files for each run.

mod dir;
mod ledgers;
mod queue;
mod runs;
mod schema;

use std::cell::OnceCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use dir::{RunDir, TurnDir};
pub use queue::{Dispatch, overlap};
pub use runs::{Filter, load_answer};

use crate::model::{Because, Error, Result};
use crate::os::files;

const DATABASE: &str = "depute.db";

/// A handle for one thread. It opens nothing until it is used, and only a write creates anything.
pub struct Store {
    root: PathBuf,
    connection: OnceCell<Connection>,
}

impl Store {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), connection: OnceCell::new() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn dir(&self, name: &str) -> RunDir {
        RunDir::new(self.root.join("runs").join(name))
    }

    /// Runs `change` as one transaction, while no other process writes. Calls may nest.
    pub fn write<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let connection = self.open()?;
        if !connection.is_autocommit() {
            return change();
        }
        let _turn = WriteTurn::take(&self.root)?;
        let transaction = rusqlite::Transaction::new_unchecked(connection, rusqlite::TransactionBehavior::Immediate);
        let transaction = transaction.map_err(|cause| self.broken(cause))?;
        let value = change()?;
        transaction.commit().map_err(|cause| self.broken(cause))?;
        Ok(value)
    }

    /// Makes every commit so far survive a power cut. It is apart from `write`, so that no writer waits for a disk.
    pub fn sync(&self) -> Result<()> {
        files::sync(&self.root.join(format!("{DATABASE}-wal")))
    }

    /// Moves the log into the database and starts it anew. That takes four syncs, which no caller should wait for.
    pub fn shorten_log(&self) -> Result<()> {
        self.query("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
        // The first write after a checkpoint is the one that starts the log anew.
        self.execute("PRAGMA application_id = 0", []).map(drop)
    }

    /// Refuses the state of a newer depute, for a reader that needs no database.
    pub fn check_version(&self) -> Result<()> {
        if self.connection.get().is_some() || schema::check_header(&self.root)? {
            return Ok(());
        }
        self.query("PRAGMA user_version", [], |_| Ok(())).map(drop)
    }

    /// Creates the state directory if it is missing, and refuses one that cannot be used.
    pub fn check(&self) -> Result<()> {
        self.write(|| Ok(()))
    }

    fn open(&self) -> Result<&Connection> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection);
        }
        let made = files::create_private_dir(&self.root);
        made.or_refuse(format_args!("cannot use the state directory {}", self.root.display()))
            .map_err(|error| error.hint("set DEPUTE_STATE_DIR to a directory that you can write"))?;
        let connection = schema::open(&self.root)?;
        Ok(self.connection.get_or_init(|| connection))
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.write(|| {
            let statement = self.open()?.prepare_cached(sql);
            statement.and_then(|mut statement| statement.execute(params)).map_err(|cause| self.broken(cause))
        })
    }

    fn query<T>(&self, sql: &str, params: impl Params, read: impl Fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        if self.connection.get().is_none() && !self.root.join(DATABASE).exists() {
            return Ok(Vec::new());
        }
        let statement = self.open()?.prepare_cached(sql);
        let rows = statement.and_then(|mut statement| statement.query_map(params, read)?.collect());
        rows.map_err(|cause| self.broken(cause))
    }

    fn broken(&self, cause: rusqlite::Error) -> Error {
        schema::broken(&self.root, cause)
    }
}

/// Writers line up on a lock of the kernel's, which wakes the next at once; SQLite's own would have them poll.
struct WriteTurn(File);

impl WriteTurn {
    fn take(root: &Path) -> Result<Self> {
        let locked = File::open(root).and_then(|dir| dir.lock().map(|()| dir));
        locked.map(Self).or_fail(format_args!("cannot lock {}", root.display()))
    }
}

impl Drop for WriteTurn {
    fn drop(&mut self) {
        // Closing would not do: a process that another thread is starting may share the descriptor.
        let _ = self.0.unlock();
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).or_fail("cannot store the run")
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, cause.into()))
}
