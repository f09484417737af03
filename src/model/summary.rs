//! A record's figures in a few words, the same in every front end.

use std::time::Duration;

use jiff::Timestamp;

use super::{Changes, Gate, Kind, Phase, Record, Span, VerifyStatus, text};

impl Record {
    /// From when it left the queue, or while it is there from when it was created.
    pub fn elapsed(&self, now: Timestamp) -> Duration {
        let since = self.started_at.unwrap_or(self.created_at);
        self.finished_at.unwrap_or(now).duration_since(since).try_into().unwrap_or_default()
    }

    /// `1.2k tokens, $0.03`, with each cap after its figure. Empty if nothing is known.
    pub fn spend(&self) -> String {
        let of = |cap: Option<String>| cap.map_or(String::new(), |cap| format!(" of {cap}"));
        let (tokens, limits) = (self.usage.counted(), &self.limits);
        let tokens =
            (tokens > 0).then(|| format!("{}{} tokens", short_count(tokens), of(limits.max_tokens.map(short_count))));
        let cost = self.cost_usd.map(|cost| text::dollars(cost) + &of(limits.budget_usd.map(text::dollars)));
        tokens.into_iter().chain(cost).collect::<Vec<_>>().join(", ")
    }

    /// A run's profile, or what kind of group it is.
    pub fn who(&self) -> String {
        match self.kind {
            Kind::Run => self.profile.clone(),
            Kind::BestOf => format!("best of {}", self.members.len()),
            kind => kind.to_string(),
        }
    }

    /// The name to show under its group or parent, without that one's name in front, unless only a number is left.
    pub fn short_name(&self) -> &str {
        let above = self.group.as_ref().or(self.parent.as_ref());
        let rest = above.and_then(|above| self.name.strip_prefix(above)?.strip_prefix('-'));
        rest.filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(&self.name)
    }

    /// `claude (opus) · 1.2k tokens, $0.03 · 2 files, +10 -3`, printable.
    pub fn facts(&self) -> String {
        let model = self.model.as_ref().map_or(String::new(), |model| format!(" ({model})"));
        let who = self.who() + if self.kind == Kind::Run { &model } else { "" };
        let facts = [who, self.spend(), self.changes.as_ref().map(Changes::summary).unwrap_or_default()];
        text::one_line(&facts.into_iter().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join(" · "), 300)
    }

    /// Its verify and review gates, and whether each passed. None is a gate that has not run.
    pub fn gates(&self) -> impl Iterator<Item = (&'static str, Option<bool>)> {
        let passed = |status| (status != VerifyStatus::Skipped).then_some(status == VerifyStatus::Pass);
        let verify = self.verify.as_ref().map(|verify| ("verify", passed(verify.status)));
        let review = self.review.as_ref().map(|review| ("review", review.gate.map(|gate| gate == Gate::Pass)));
        verify.into_iter().chain(review)
    }

    /// What it is waiting for or doing, or why it failed, on one printable line.
    pub fn doing(&self) -> Option<String> {
        let request = self.request.as_ref().map(|request| match request.is_dialog() {
            true => format!("its pane shows {}", request.detail),
            false => format!("asks for {} {}", request.tool, request.detail),
        });
        let queue = self.queue.as_ref().map(|queue| match queue.position {
            Some(position) => format!("number {position} in the queue: {}", queue.reason),
            None => queue.reason.clone(),
        });
        let doing = self.reason.clone().or(request).or(queue).or(self.activity.clone());
        let phase = self.phase.map(|phase| match phase {
            Phase::Turn => "working".to_owned(),
            Phase::Setup | Phase::Verify => format!("running --{phase}"),
            Phase::Review => "under review".to_owned(),
            Phase::Starting | Phase::Stopping => phase.to_string(),
        });
        doing.or(phase).map(|doing| text::one_line(&doing, 1000))
    }
}

impl Changes {
    /// `2 files, +10 -3`.
    pub fn summary(&self) -> String {
        if self.files.is_empty() {
            return "no changes".to_owned();
        }
        format!("{}, +{} -{}", text::count(self.files.len(), "file"), self.insertions, self.deletions)
    }
}

/// `950`, `1.2k`, `3.4M`.
pub fn short_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
    .replace(".0", "")
}

/// To the second, or under one to the millisecond.
pub fn short_time(time: Duration) -> String {
    Span(if time.as_secs() > 0 { Duration::from_secs(time.as_secs()) } else { time }).to_string()
}
