//! Opening the database, and bringing its tables up to this version.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::{DATABASE, WriteTurn};
use crate::model::{Error, Result};

/// The database's `user_version` is how many of these it has had. Add to the end; never change a released one.
const MIGRATIONS: &[&str] = &["
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL COLLATE NOCASE UNIQUE, finished INTEGER NOT NULL, lost INTEGER,
    revision INTEGER NOT NULL DEFAULT 0, owner TEXT, member_of TEXT, parent TEXT, writes_in TEXT, port INTEGER,
    record TEXT, progress TEXT, spec TEXT);
CREATE INDEX unfinished ON runs(id) WHERE NOT finished;
CREATE INDEX losses ON runs(id) WHERE lost;
CREATE INDEX ports ON runs(port) WHERE NOT finished;
CREATE INDEX revisions ON runs(revision);
CREATE INDEX owners ON runs(owner);
CREATE INDEX members ON runs(member_of) WHERE member_of IS NOT NULL;
CREATE INDEX children ON runs(parent) WHERE parent IS NOT NULL;
CREATE TABLE slots (ticket INTEGER PRIMARY KEY, run TEXT UNIQUE, holds INTEGER, lends INTEGER, needs TEXT);
CREATE TABLE ledgers (id TEXT PRIMARY KEY, budget_usd REAL, max_tokens INTEGER) WITHOUT ROWID;
CREATE TABLE charges (ledger TEXT, run TEXT, tokens INTEGER, usd REAL, PRIMARY KEY (ledger, run)) WITHOUT ROWID;
CREATE TABLE pauses (engine TEXT, account TEXT, until INTEGER, reason TEXT, PRIMARY KEY (engine, account)) WITHOUT ROWID;
"];

/// Closing any descriptor of a file drops the process's locks on it, so once SQLite has a database, it alone opens it.
static HAS_OPENED: Mutex<bool> = Mutex::new(false);

/// Checks the `user_version` in the database's header, which touches nothing. False if it cannot tell.
pub(super) fn check_header(root: &Path) -> Result<bool> {
    let (has_opened, mut header) = (HAS_OPENED.lock().unwrap_or_else(PoisonError::into_inner), [0; 64]);
    if !*has_opened {
        let _ = File::open(root.join(DATABASE)).and_then(|database| database.read_exact_at(&mut header, 0));
    }
    match header.last_chunk().filter(|_| header.starts_with(b"SQLite format 3")) {
        Some(version) => known(u32::from_be_bytes(*version), root).map(|_| true),
        None => Ok(false),
    }
}

pub(super) fn open(root: &Path) -> Result<Connection> {
    check_header(root)?;
    *HAS_OPENED.lock().unwrap_or_else(PoisonError::into_inner) = true;
    let broken = |cause| broken(root, cause);
    let connection = Connection::open(root.join(DATABASE)).map_err(broken)?;
    connection.busy_timeout(Duration::from_secs(30)).map_err(broken)?;
    // A checkpoint at every exit would cost each command two syncs. Without it the first to open the database
    // reads the whole log, so each supervisor shortens it as it leaves.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(broken)?;
    if version(&connection, root)? < MIGRATIONS.len() {
        let _turn = WriteTurn::take(root)?;
        connection.pragma_update(None, "journal_mode", "WAL").map_err(broken)?;
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(version(&connection, root)?) {
            let step = format!("BEGIN IMMEDIATE; {migration}; PRAGMA user_version = {}; COMMIT", done + 1);
            connection.execute_batch(&step).map_err(broken)?;
        }
        // This brings the version to the header.
        connection.execute_batch("PRAGMA wal_checkpoint(FULL)").map_err(broken)?;
    }
    let settings = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 512; PRAGMA cache_size = 32";
    connection.execute_batch(settings).map_err(broken)?;
    Ok(connection)
}

fn version(connection: &Connection, root: &Path) -> Result<usize> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    known(version.map_err(|cause| broken(root, cause))?, root)
}

fn known(version: u32, root: &Path) -> Result<usize> {
    let version = version as usize;
    if version > MIGRATIONS.len() {
        let error = Error::refused(format!("the state in {} was written by a newer depute", root.display()));
        return Err(error.hint("upgrade depute, or set DEPUTE_STATE_DIR to another directory"));
    }
    Ok(version)
}

pub(super) fn broken(root: &Path, cause: rusqlite::Error) -> Error {
    let error = Error::failed(format!("cannot use {}: {cause}", root.join(DATABASE).display()));
    let hint = if error.is_out_of_space() { "free some space, then depute recover" } else { "depute doctor" };
    error.hint(hint)
}
