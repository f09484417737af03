//! The table of runs and groups.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rusqlite::{ToSql, params};

use super::{Store, from_json, to_json};
use crate::model::{Because, Error, Kind, Record, Result, Run, text};
use crate::os::files;

/// Which records to list. Every condition that is set must hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    pub unfinished: bool,
    pub lost: bool,
    /// Not saved since this time.
    pub idle_since: Option<jiff::Timestamp>,
    pub owner: Option<&'a str>,
    pub group: Option<&'a str>,
    pub parent: Option<&'a str>,
    pub no_members: bool,
    /// Only the newest so many.
    pub limit: Option<u32>,
}

impl Store {
    pub fn insert(&self, run: &Run) -> Result<()> {
        let Record { name, owner, group, parent, .. } = &run.record;
        self.write(|| {
            let sql = "INSERT INTO runs (name, finished, owner, member_of, parent) VALUES (?, 0, ?, ?, ?)";
            self.execute(sql, params![name, owner, group, parent])?;
            self.save(run)
        })
    }

    /// Stores all of the run but its answer, which is a file.
    pub fn save(&self, run: &Run) -> Result<()> {
        let Run { record, spec, progress } = run;
        let stored = to_json(&Record { answer: None, ..record.clone() })?;
        let writes_in = spec.writes_in.as_ref().and_then(|dir| dir.to_str());
        let sql = "UPDATE runs SET finished = ?, lost = ?, writes_in = ?, record = ?, progress = ?, spec = ?,
                   revision = max(?, (SELECT max(revision) + 1 FROM runs)) WHERE name = ?";
        // The clock keeps revisions growing when the latest has been removed.
        let (progress, spec, now) = (to_json(progress)?, to_json(spec)?, jiff::Timestamp::now().as_microsecond());
        let values =
            params![record.is_finished(), record.is_lost(), writes_in, stored, progress, spec, now, record.name];
        self.execute(sql, values).map(drop)
    }

    /// Stores a finished run and writes its `result.json`. Call it again after changing a finished record.
    pub fn publish(&self, run: &Run) -> Result<()> {
        let dir = self.dir(run.name());
        let mut whole = run.record.clone();
        load_answer(&mut whole);
        self.write(|| {
            self.save(run)?;
            files::write_json(&dir.result(), &whole)?;
            dir.turn(whole.turn).close(&whole)
        })
    }

    pub fn find(&self, name: &str) -> Result<Option<Run>> {
        let found = self.query("SELECT record, spec, progress FROM runs WHERE name = ?", [name], |row| {
            Ok(Run { record: from_json(row, 0)?, spec: from_json(row, 1)?, progress: from_json(row, 2)? })
        });
        Ok(found?.pop())
    }

    /// The run as stored. `supervisor::observe` also notices that it is lost.
    pub fn get(&self, name: &str) -> Result<Run> {
        self.find(name)?.map_or_else(|| Err(self.unknown(name)?), Ok)
    }

    fn unknown(&self, name: &str) -> Result<Error> {
        let names: Vec<String> =
            self.query("SELECT name FROM runs ORDER BY id DESC LIMIT 500", [], |row| row.get(0))?;
        let nearest = text::nearest(name, names.iter().map(String::as_str));
        let hint = nearest.map_or("depute list".to_owned(), |name| format!("`{name}`, or depute list"));
        Ok(Error::refused(format!("there is no run named `{}`", text::one_line(name, 110))).hint(hint))
    }

    /// Oldest first, as stored, without answers.
    pub fn records(&self, filter: Filter) -> Result<Vec<Record>> {
        let mut sql = String::from("SELECT record FROM runs WHERE 1");
        let flags =
            [(filter.unfinished, "NOT finished"), (filter.lost, "lost"), (filter.no_members, "member_of IS NULL")];
        sql.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, condition)| format!(" AND {condition}")));
        if let Some(time) = filter.idle_since {
            sql += &format!(" AND id IN (SELECT id FROM runs WHERE revision <= {})", time.as_microsecond());
        }
        let mut values: Vec<&dyn ToSql> = Vec::new();
        for (column, value) in [("owner", &filter.owner), ("member_of", &filter.group), ("parent", &filter.parent)] {
            if let Some(value) = value {
                sql += &format!(" AND {column} = ?");
                values.push(value);
            }
        }
        sql += &format!(" ORDER BY id DESC LIMIT {}", filter.limit.map_or(-1, i64::from));
        let mut records = self.query(&sql, &*values, |row| from_json(row, 0))?;
        records.reverse();
        Ok(records)
    }

    /// The records saved after `revision`, each with its own, in that order. No revision is negative.
    pub fn records_since(&self, revision: i64) -> Result<Vec<(Record, i64)>> {
        let sql = "SELECT record, revision FROM runs WHERE revision > ? ORDER BY revision";
        self.query(sql, [revision], |row| Ok((from_json(row, 0)?, row.get(1)?)))
    }

    pub fn count(&self) -> Result<usize> {
        Ok(self.query("SELECT count(*) FROM runs", [], |row| row.get::<_, u32>(0))?.pop().unwrap_or(0) as usize)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        self.query("SELECT name FROM runs", [], |row| row.get(0))
    }

    /// The runs that a group or its members started, such as judges.
    pub fn started_within(&self, group: &str) -> Result<Vec<Record>> {
        let sql = "SELECT record FROM runs WHERE member_of IS NOT ?1
                   AND parent IN (SELECT name || '' FROM runs WHERE member_of = ?1 UNION SELECT ?1) ORDER BY id";
        self.query(sql, [group], |row| from_json(row, 0))
    }

    /// Makes a group's spend that of its members and of what was started within it.
    pub fn add_up(&self, group: &mut Record) -> Result<()> {
        let mut runs = self.records(Filter { group: Some(&group.name), ..Filter::default() })?;
        runs.extend(self.started_within(&group.name)?.into_iter().filter(|record| record.kind == Kind::Run));
        group.add_up(&runs);
        Ok(())
    }

    /// The unfinished runs that write in a caller's directory, with that directory.
    pub fn writers(&self) -> Result<Vec<(String, PathBuf)>> {
        let sql = "SELECT name, writes_in FROM runs WHERE NOT finished AND writes_in IS NOT NULL";
        self.query(sql, [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?.into())))
    }

    /// Gives the run this port, unless another unfinished run has it.
    pub fn claim_port(&self, name: &str, port: u16) -> Result<bool> {
        let sql = "UPDATE runs SET port = ?2 WHERE name = ?1
                   AND NOT EXISTS (SELECT 1 FROM runs WHERE NOT finished AND port = ?2)";
        Ok(self.execute(sql, params![name, port])? > 0)
    }

    /// Deletes a finished run and all its files. Its charges stay while its ledger has another run.
    pub fn remove(&self, seen: &Run) -> Result<()> {
        let name = seen.name();
        let dir = self.dir(name);
        let trash = self.root.join("trash");
        let aside = trash.join(crate::model::new_token());
        self.write(|| {
            let run = self.get(name)?;
            run.record.check_finished()?;
            if run.spec.token != seen.spec.token {
                return Err(
                    Error::refused(format!("`{name}` has just worked again")).hint(format!("depute reap {name}"))
                );
            }
            self.execute("DELETE FROM runs WHERE name = ?", [name])?;
            run.spec.ledgers.iter().try_for_each(|ledger| self.drop_ledger_if_unused(ledger))?;
            match files::create_private_dir(&trash).and_then(|()| fs::rename(dir.path(), &aside)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                moved => moved.or_fail(format_args!("cannot remove {}", dir.path().display())),
            }
        })?;
        // This also takes what an interrupted removal left.
        for entry in fs::read_dir(&trash).into_iter().flatten().flatten() {
            let _ = files::remove_tree(&entry.path());
        }
        Ok(())
    }
}

/// Fills in the whole answer from its file.
pub fn load_answer(record: &mut Record) {
    if record.answer.is_none() {
        record.answer = record.answer_file.as_ref().and_then(|file| fs::read_to_string(file).ok());
    }
}
