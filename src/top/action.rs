//! What a key can do to a run: whether it applies, what to ask first, and the call to `ops`.

use crate::engine::pane::has_interface;
use crate::model::{Error, Kind, Record, Request, Result, Status, text};
use crate::ops::collect::{self, Outcome};
use crate::ops::{Context, kill, read, recover, select, send};

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Send(String),
    Approve(Request),
    Deny(Request, String),
    Kill,
    Recover,
    Select,
    Collect,
    Attach { interrupt: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub name: String,
    pub verb: Verb,
}

fn is_undecided(record: &Record) -> bool {
    record.kind == Kind::BestOf && record.winner.is_none()
}

/// The keys that apply to this run, each with its word and its verb.
pub fn offered(record: &Record) -> Vec<(char, &'static str, Verb)> {
    let (is_run, request) = (record.kind == Kind::Run, record.request.clone());
    let can_land = record.status == Status::Ok && (record.branch.is_some() || !is_run) && !is_undecided(record);
    let all = [
        request.clone().map(|request| ('a', "approve", Verb::Approve(request))),
        request.map(|request| ('d', "deny", Verb::Deny(request, String::new()))),
        is_run.then(|| ('s', "send", Verb::Send(String::new()))),
        record.is_lost().then_some(('r', "recover", Verb::Recover)),
        (is_undecided(record) && record.is_finished()).then_some(('w', "winner", Verb::Select)),
        can_land.then_some(('c', "collect", Verb::Collect)),
        (!record.is_finished()).then_some(('x', "kill", Verb::Kill)),
        (is_run && record.session_id.is_some() && has_interface(record.engine))
            .then(|| ('o', "attach", Verb::Attach { interrupt: !record.is_finished() })),
    ];
    all.into_iter().flatten().collect()
}

/// Why one of the keys above does not apply.
pub fn why_not(key: char, record: &Record) -> Option<String> {
    let why = match key {
        'a' | 'd' => "is not waiting for an approval",
        's' | 'o' if record.kind != Kind::Run => "is a group, which has no conversation",
        'o' if !has_interface(record.engine) => "is on an engine whose interface depute cannot open",
        'o' => "has no conversation yet",
        'c' if record.status != Status::Ok => "has not ended ok",
        'c' if is_undecided(record) => "has no winner yet: w selects one",
        'w' => "is not a finished best-of-N that lacks a winner",
        'c' => "has no branch: its changes are already in place",
        'r' => "is not lost",
        'x' => "has finished",
        _ => return None,
    };
    Some(format!("{} {why}", record.name))
}

impl Action {
    /// What the person must answer first. `target` is where a collect would land.
    pub fn question(&self, target: &str) -> String {
        let name = &self.name;
        match &self.verb {
            Verb::Send(_) => format!("Send to {name}:"),
            Verb::Approve(request) => format!("Allow {name} this?\n{} {}", request.tool, request.detail),
            Verb::Deny(..) => format!("Deny {name}'s request. A reason, if any:"),
            Verb::Kill => format!("Kill {name} and all that it started?"),
            Verb::Recover => format!("Take up {name} where it was lost?"),
            Verb::Select => format!("Rank the attempts of {name}, and make the best its winner?"),
            Verb::Collect => format!("Merge {name} into {target}?"),
            Verb::Attach { .. } => format!("Interrupt {name} and open its conversation?"),
        }
    }

    /// The text that the person types, for a verb that takes some.
    pub fn typed(&mut self) -> Option<&mut String> {
        match &mut self.verb {
            Verb::Send(text) | Verb::Deny(_, text) => Some(text),
            _ => None,
        }
    }

    pub fn under_way(&self) -> String {
        let doing = match self.verb {
            Verb::Send(_) => "sending to",
            Verb::Approve(_) | Verb::Deny(..) => "answering",
            Verb::Kill => "killing",
            Verb::Recover => "recovering",
            Verb::Select => "ranking",
            Verb::Collect => "collecting",
            Verb::Attach { .. } => "attaching to",
        };
        format!("{doing} {}", self.name)
    }

    /// The branch and directory that a collect would land in.
    pub fn target(&self, context: &Context) -> Result<String> {
        let options = collect::Collect { report_only: true, ..Default::default() };
        let found = collect::collect(context, std::slice::from_ref(&self.name), &options, &|_| {})?;
        Ok(format!("{} in {}", found.target, found.directory.display()))
    }

    /// Says what came of it. This may take long.
    pub fn perform(&self, context: &Context) -> Result<String> {
        let name = &self.name;
        match &self.verb {
            Verb::Send(text) => {
                let sent = send::send(context, name, &send::Send { text: Some(text.clone()), ..Default::default() })?;
                let note = sent.receipt.note.map_or(String::new(), |note| format!(": {note}"));
                Ok(format!("{name} {}, for turn {}{note}", sent.delivery, sent.receipt.turn))
            }
            Verb::Approve(request) => self.decide(context, request, true, ""),
            Verb::Deny(request, reason) => self.decide(context, request, false, reason.trim()),
            Verb::Kill => kill::kill(context, name).map(|record| format!("{name} ended as {}", record.state())),
            Verb::Recover => {
                let recoveries = recover::recover(context, std::slice::from_ref(name), false)?;
                recoveries.into_iter().find_map(|it| it.error).map_or(Ok(format!("{name} is taken up")), Err)
            }
            Verb::Select => {
                let selected = select::select(context, name, &Default::default(), Default::default(), &|_| {})?;
                let won = selected.winner.as_ref().map(|winner| format!("the winner is {winner}"));
                let said = won.into_iter().chain(selected.warnings).collect::<Vec<_>>().join("; ");
                if selected.winner.is_some() { Ok(said) } else { Err(Error::failed(said).within("no winner")) }
            }
            Verb::Collect => self.collect(context),
            Verb::Attach { interrupt } => super::terminal::attach(name, *interrupt),
        }
    }

    fn decide(&self, context: &Context, shown: &Request, allow: bool, reason: &str) -> Result<String> {
        if read::record(context, &self.name, None)?.request.as_ref() != Some(shown) {
            return Err(Error::refused(format!("{} is no longer asking for that", self.name)));
        }
        let request = send::decide(context, &self.name, allow, (!reason.is_empty()).then(|| reason.to_owned()))?;
        let what = text::one_line(&format!("{} {}", request.tool, request.detail), 200);
        Ok(format!("{} {what}", if allow { "approved" } else { "denied" }))
    }

    fn collect(&self, context: &Context) -> Result<String> {
        let collected = collect::collect(context, std::slice::from_ref(&self.name), &Default::default(), &|_| {})?;
        let outcome = |run: &collect::Landed| {
            let what = match (run.outcome, &run.error) {
                (_, Some(error)) => format!("did not land: {error}"),
                (Outcome::Landed, _) => format!("landed on {}", collected.target),
                (Outcome::Conflict, _) => format!("conflicts in {}", text::some_of(&run.files, 5)),
                (Outcome::VerifyFailed, _) => "fails verify on the merged tree, and did not land".to_owned(),
                (Outcome::Nothing, _) => "has nothing new to land".to_owned(),
                _ => "was not tried".to_owned(),
            };
            [format!("{} {what}", run.name)].into_iter().chain(run.warnings.clone())
        };
        let said = collected.runs.iter().flat_map(outcome).collect::<Vec<_>>().join("; ");
        if collected.is_ok() { Ok(said) } else { Err(Error::failed(said)) }
    }
}
