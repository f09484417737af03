//! What all engines share in telling why a turn or a tool failed.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Event, Failure, FailureClass, ToolKind, text};

/// An overload is the provider's trouble and not the account's, so it must not pause the account.
const OVERLOADED: &[&str] = &["overloaded", "high demand", "at capacity", "no capacity"];
const LIMITED: &[&str] = &[
    "rate limit",
    "rate_limit",
    "usage limit",
    "usage_limit",
    "hit your limit",
    "quota",
    "too many requests",
    "resource_exhausted",
    "credit balance",
];
const UNAUTHORIZED: &[&str] = &[
    "unauthorized",
    "unauthenticated",
    "authenticat",
    "not logged in",
    "/login",
    "api key",
    "api_key",
    "token has expired",
    "refresh token",
];
/// EACCES is Landlock's answer, and EPERM that of the macOS sandbox.
const REFUSALS: &[&str] =
    &["permission denied", "read-only file system", "operation not permitted", "eacces:", "permissiondenied:"];
/// The same words, about something other than a file.
const NOT_WRITES: &[&str] = &["publickey", "kill", "socket"];

/// Classes a failed model request: by its HTTP status where that is known, else by the engine's words.
pub fn classify(status: Option<u64>, message: &str) -> Failure {
    let lower = text::head(message, 4000).to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let class = match status.or_else(|| status_in(&lower)) {
        Some(401) => FailureClass::Auth,
        _ if says(OVERLOADED) => FailureClass::EngineError,
        Some(402 | 429) => FailureClass::RateLimit,
        Some(500..) => FailureClass::EngineError,
        _ if says(LIMITED) => FailureClass::RateLimit,
        Some(403) => FailureClass::Auth,
        _ if says(UNAUTHORIZED) => FailureClass::Auth,
        _ => FailureClass::EngineError,
    };
    let reason = match status.filter(|status| !lower.contains(&status.to_string())) {
        Some(status) => format!("HTTP {status}: {}", text::one_line(message, 600)),
        None => text::one_line(message, 600),
    };
    let resets_at = wait_in(&lower).filter(|_| class == FailureClass::RateLimit).and_then(reset_after);
    Failure { resets_at, ..Failure::new(class, reason) }
}

/// The status in "unexpected status 401" or "API Error: 429".
fn status_in(lower: &str) -> Option<u64> {
    let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let labelled = words.windows(2).filter(|pair| matches!(pair[0], "status" | "code" | "error" | "http"));
    labelled.filter_map(|pair| pair[1].parse().ok()).find(|status| (400..600).contains(status))
}

/// The seconds in "try again in 20s" or "will reset after 1h2m3s".
fn wait_in(lower: &str) -> Option<f64> {
    let leads = ["try again in ", "retry in ", "retry after ", "reset after ", "resets in "];
    let rest = leads.iter().find_map(|lead| Some(lower.split_once(lead)?.1))?;
    let words: Vec<&str> = rest.split_whitespace().take(6).collect();
    let parse = |count| words[..count].join(" ").trim_end_matches(['.', ',', ')', '"']).parse::<SignedDuration>().ok();
    (1..=words.len()).rev().find_map(parse).map(|wait| wait.as_secs_f64())
}

/// The time that is `seconds` from now, as in a `Retry-After` header.
pub fn reset_after(seconds: f64) -> Option<Timestamp> {
    Timestamp::now().checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

/// A time in seconds since 1970, if it is still to come.
pub fn reset_at(unix_seconds: i64) -> Option<Timestamp> {
    Timestamp::from_second(unix_seconds).ok().filter(|time| *time > Timestamp::now())
}

/// What the standard error of an engine that exited shows beyond a crash.
pub fn from_stderr(stderr: &str) -> Option<Failure> {
    let rejections = ["unknown option", "unknown argument", "unexpected argument", "unrecognized", "invalid value"];
    let rejected = stderr.lines().find(|line| rejections.iter().any(|words| line.to_lowercase().contains(words)));
    if let Some(line) = rejected {
        let reason = format!("the engine rejected its arguments: {}", text::one_line(line, 300));
        return Some(Failure::new(FailureClass::EngineError, reason).permanent());
    }
    // Earlier lines may be about errors that the engine got over.
    let last = stderr.lines().rev().find(|line| !line.trim().is_empty())?;
    Some(classify(None, last)).filter(|failure| failure.class != FailureClass::EngineError)
}

pub fn unknown_conversation(id: &str, evidence: &str) -> Failure {
    let reason = format!("the engine cannot continue conversation {id}: {}", text::one_line(evidence, 300));
    Failure::new(FailureClass::EngineError, reason).permanent()
}

/// `Event::Denied`, if a tool's output shows that the system refused it a file. A command can succeed after a
/// refusal, so pass its output either way; pass an edit's only if it failed. Only the end is read.
pub fn denial(kind: ToolKind, output: &str) -> Option<Event> {
    if kind == ToolKind::Read {
        return None;
    }
    text::tail(output, 8000).lines().find_map(|line| {
        let lower = line.to_ascii_lowercase();
        let at = REFUSALS.iter().find_map(|words| lower.find(words))?;
        // Error messages put the words after a colon or an error number; prose and source code seldom do.
        let is_message = at == 0 || [": ", "] "].iter().any(|lead| lower[..at].ends_with(lead));
        let is_write = !NOT_WRITES.iter().any(|word| lower.split([' ', ':', '(', ')', ',']).any(|it| it == *word));
        let refused = kind == ToolKind::Edit || (is_message && is_write);
        refused.then(|| Event::Denied { kind, path: path_in(line, at), detail: text::one_line(line, 300) })
    })
}

/// The quoted path in an error message, or else the one just before the words at `refusal`.
fn path_in(line: &str, refusal: usize) -> Option<String> {
    let quoted = [('\'', '\''), ('‘', '’'), ('"', '"'), ('`', '`')].into_iter().find_map(|(open, close)| {
        let (before, _) = line.rsplit_once(close)?;
        Some(before.rsplit_once(open)?.1)
    });
    let bare = || {
        let before = line[..refusal].strip_suffix(": ")?.rsplit(": ").next()?;
        let after = line[refusal..].split_once(": ").map(|(_, rest)| rest).filter(|rest| rest.contains('/'));
        after
            .or_else(|| before.find(" /").map(|at| &before[at + 1..]))
            .or_else(|| if before.starts_with('/') { Some(before) } else { before.rsplit(' ').next() })
    };
    quoted.or_else(bare).filter(|path| !path.is_empty()).map(|path| text::head(path, 300).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overload_is_not_a_rate_limit() {
        for (status, message, expected) in [
            (Some(401), "no", FailureClass::Auth),
            (None, "unexpected status 401 Unauthorized", FailureClass::Auth),
            (Some(400), "API key not valid", FailureClass::Auth),
            (Some(429), "slow down", FailureClass::RateLimit),
            (Some(403), "quota exceeded", FailureClass::RateLimit),
            (Some(429), "The engine is overloaded", FailureClass::EngineError),
            (Some(500), "the quota service is down", FailureClass::EngineError),
            (None, "the prompt has 429 images", FailureClass::EngineError),
        ] {
            assert_eq!(classify(status, message).class, expected, "{message}");
        }
    }

    #[test]
    fn a_stated_wait_becomes_the_reset() {
        let before = Timestamp::now();
        let reset = classify(Some(429), "Your quota will reset after 1h2m3s. Sorry").resets_at.unwrap();
        assert!((3723..4000).contains(&reset.duration_since(before).as_secs()));
    }

    #[test]
    fn denials_name_their_path() {
        for (output, expected) in [
            ("touch: cannot touch '/a b/c': Permission denied", "/a b/c"),
            ("ok\n/bin/bash: line 1: /a b/c: Permission denied\nmore", "/a b/c"),
            ("sh: 1: cannot create out.txt: Read-only file system", "out.txt"),
            ("zsh:1: operation not permitted: /a/b", "/a/b"),
            ("PermissionError: [Errno 13] Permission denied: '/a/b'", "/a/b"),
            ("EACCES: permission denied, open '/a/b'", "/a/b"),
        ] {
            let Some(Event::Denied { path, .. }) = denial(ToolKind::Execute, output) else { panic!("{output}") };
            assert_eq!(path.as_deref(), Some(expected));
        }
        for output in
            ["git@host: Permission denied (publickey).", "kill: (1): Operation not permitted", "if permission denied"]
        {
            assert_eq!(denial(ToolKind::Execute, output), None);
        }
    }
}
