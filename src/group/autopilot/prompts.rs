//! What an autopilot says to its planner and its tracks, and what it wants back.

use serde_json::{Value, json};

use super::tracks::MOST_TRACKS;
use crate::group::plan::TrackKind;
use crate::model::template::escape;
use crate::model::text;

pub(super) fn planner(task: &str, allowed: &[&str]) -> String {
    let bounds = match allowed {
        [] => String::new(),
        _ => format!("\n- All paths must stay within: {}", allowed.join(", ")),
    };
    format!(
        "Decide how the task below should be shared among coding agents. Read as much of the repository as that \
takes. Do not do the task, and change nothing.

Set `delegate` to false, with no tracks, if the task is tiny, stays in one file, only asks for an explanation, or is \
a chain in which every step needs the one before. One agent will then do all of it.

Otherwise set it to true and give the fewest tracks that can work independently, {MOST_TRACKS} at most:
- A `worker` edits files in a checkout of its own. An `explorer` reads and reports.
- `paths` lists the files, directories or globs that a worker may change, from the repository's top level, with its \
tests and any lock files. Any other change fails the track. An explorer has none.
- Workers that run at the same time must not share a path. If two must change one file, put one `after` the other.
- `after` names the tracks whose edits and reports a track needs. It starts once they have finished.
- `task` is for an agent that has not seen this conversation: the goal, the names and interfaces that it must share \
with other tracks, and how it can tell that it is done.
- `name` is one short word.{bounds}

The tracks are merged, checked and reviewed afterwards, so plan no track for that.

The task:
{task}"
    )
}

pub(super) fn objection(problems: &str) -> String {
    format!("Those tracks cannot run.\n{}\nAnswer again in the same form.", text::fence("what is wrong", problems))
}

pub(super) fn split_schema() -> Value {
    let strings = json!({"type": "array", "items": {"type": "string"}});
    let track = json!({
        "name": {"type": "string"}, "kind": {"type": "string", "enum": ["worker", "explorer"]},
        "task": {"type": "string"}, "paths": strings, "after": strings,
    });
    let track = json!({"type": "object", "properties": track, "required": ["name", "kind", "task"]});
    let properties = json!({"delegate": {"type": "boolean"}, "reason": {"type": "string"}, "tracks": {"type": "array", "items": track}});
    json!({"type": "object", "properties": properties, "required": ["delegate", "reason"]})
}

/// A track's prompt, as a template.
pub(super) fn track(kind: TrackKind, own: &str, whole: &str, paths: &[String], after: &[String]) -> String {
    let scope = match kind {
        TrackKind::Worker => format!(
            "Change only these paths, from the repository's top level: {}\nKeep the edits small. Run the checks that \
             apply to them, and say so if you could not.",
            paths.join(", ")
        ),
        TrackKind::Explorer => "Change nothing. Give a file and line for each claim.".to_owned(),
    };
    let whole: Vec<String> = whole.lines().map(|line| format!("> {line}")).collect();
    let prompt = escape(&format!(
        "{own}\n\n{scope}\nStart no other agents.\n\nThis is one track of a larger task, whose other parts are not \
         yours:\n{}",
        whole.join("\n")
    ));
    after
        .iter()
        .fold(prompt, |prompt, name| format!("{prompt}\n\nThe track {name} reported:\n{{{{structured:{name}}}}}"))
}

/// A track's report. depute adds `agent_id` and `files_changed`.
pub fn report_schema() -> Value {
    let list = |what: &str| json!({"type": "array", "items": {"type": "string"}, "description": what});
    let check = json!({"command": {"type": "string"}, "passed": {"type": "boolean"}});
    let properties = json!({
        "summary": {"type": "string", "description": "What you changed and why, or what you found"},
        "files_read": list("The files that you relied on"),
        "checks": {"type": "array", "items": {"type": "object", "properties": check, "required": ["command", "passed"]}},
        "blockers": list("What stopped you, and open questions"),
        "risks": list("What could break, and what other tracks must know"),
        "next_actions": list("What should be done next"),
    });
    let required = ["summary", "files_read", "checks", "blockers", "risks", "next_actions"];
    json!({"type": "object", "properties": properties, "required": required})
}
