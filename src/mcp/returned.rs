//! The results that this server has given, so that a wait that names no session gives each one once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;

use super::call::Call;
use crate::model::Record;

/// By the caller and the time at which the result came, since a run has a new one after each message.
#[derive(Clone, Default)]
pub struct Returned(Arc<Mutex<HashSet<Key>>>);

type Key = (String, String, Timestamp);

impl Call<'_> {
    pub fn note_returned(&self, record: &Record) {
        self.returned.0.lock().unwrap_or_else(PoisonError::into_inner).extend(self.key(record));
    }

    pub fn has_returned(&self, record: &Record) -> bool {
        let returned = self.returned.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.key(record).is_some_and(|key| returned.contains(&key))
    }

    fn key(&self, record: &Record) -> Option<Key> {
        Some((self.context.caller().owner.clone(), record.name.clone(), record.finished_at?))
    }
}
