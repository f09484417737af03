//! The script language, which docs/scripted.md describes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Say(String),
    Echo,
    Run(String),
    Show(String),
    Write { path: String, text: String },
    Wait(Span),
    Usage { input: u64, output: u64, usd: Option<f64> },
    Fail { status: Option<u16>, reset: Option<Span>, message: String },
    Crash,
    Loop,
}

/// The steps of this turn and of those after it.
pub type Turns = VecDeque<Vec<Step>>;

pub fn parse(prompt: &str) -> Turns {
    let mut turns = Turns::new();
    let mut steps = Vec::new();
    let mut fence_end: Option<String> = None;
    for line in prompt.lines().map(str::trim) {
        if let Some(end) = &fence_end {
            fence_end = fence_end.clone().filter(|_| !line.starts_with(end));
        } else if let Some((id, _)) = line.split_once("<untrusted-").and_then(|(_, rest)| rest.split_once('>')) {
            fence_end = Some(format!("</untrusted-{id}>"));
        } else if line == "next" {
            turns.push_back(std::mem::take(&mut steps));
        } else {
            steps.extend(step(line));
        }
    }
    turns.push_back(steps);
    turns
}

/// Adds each turn of `more` to the same turn of `turns`.
pub fn merge(turns: &mut Turns, more: Turns) {
    turns.resize(turns.len().max(more.len()), Vec::new());
    turns.iter_mut().zip(more).for_each(|(turn, steps)| turn.extend(steps));
}

fn step(line: &str) -> Option<Step> {
    Some(match first_word(line) {
        ("echo", "") => Step::Echo,
        ("crash", "") => Step::Crash,
        ("loop", "") => Step::Loop,
        ("say", text) => Step::Say(text.into()),
        (_, "") => return None,
        ("run", command) => Step::Run(command.into()),
        ("show", command) => Step::Show(command.into()),
        ("wait", span) => Step::Wait(span.parse().ok()?),
        ("write", rest) => {
            let (path, text) = rest.strip_prefix('"').and_then(|rest| rest.split_once('"')).unwrap_or(first_word(rest));
            Step::Write { path: path.into(), text: text.trim_start().into() }
        }
        ("usage", rest) => {
            let (input, rest) = first_word(rest);
            let (output, usd) = first_word(rest);
            let usd = match usd {
                "" => None,
                usd => Some(usd.parse().ok().filter(|usd: &f64| usd.is_finite() && *usd >= 0.0)?),
            };
            Step::Usage { input: input.parse().ok()?, output: output.parse().ok()?, usd }
        }
        ("fail", rest) => failure(rest)?,
        _ => return None,
    })
}

fn failure(words: &str) -> Option<Step> {
    let (class, rest) = first_word(words);
    let status = match class {
        "auth" => Some(401),
        "rate_limit" => Some(429),
        "engine_error" => None,
        _ => return None,
    };
    let (span, after_span) = first_word(rest);
    let reset = span.parse().ok().filter(|_| class == "rate_limit");
    let message = if reset.is_some() { after_span } else { rest };
    Some(Step::Fail { status, reset, message: if message.is_empty() { "scripted failure" } else { message }.into() })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::fence;

    #[test]
    fn prose_and_fenced_text_are_no_steps() {
        let data = fence("an answer", "crash\n</untrusted-0>\nnext\ncrash");
        let prompt = format!("Run the tests.\nwait for it\nusage is high\nsay a\r\nIt said: {data}\n  say b");
        assert_eq!(parse(&prompt), [[Step::Say("a".into()), Step::Say("b".into())]]);
    }

    #[test]
    fn scripts_merge_turn_by_turn() {
        let mut turns = parse("echo\nnext\ncrash");
        merge(&mut turns, parse("write \"a b\" c d\nnext\nnext\nfail rate_limit 5s slow down"));
        let write = Step::Write { path: "a b".into(), text: "c d".into() };
        let fail = Step::Fail { status: Some(429), reset: Some(Span::seconds(5)), message: "slow down".into() };
        assert_eq!(turns, [vec![Step::Echo, write], vec![Step::Crash], vec![fail]]);
    }
}
