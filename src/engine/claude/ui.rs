//! claude's interactive interface.
//!
//! Hooks miss Escape and cannot tell a last `Stop` from one that another hook overrules. The session file that
//! claude keeps for `claude agents` says whether it is at work, and the transcript says how the turn ended.

use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::spend::Spending;
use super::tools::{self, Tools, text_of};
use super::{Claude, Settings, launch, state_dir};
use crate::engine::pane::Showing;
use crate::engine::pane::terminal::Screen;
use crate::engine::pane::ui::{self, End, HOOK_TIMEOUT_S, Interface, Policy, Reader, State};
use crate::engine::rpc::{items, string};
use crate::engine::transcript::Transcript;
use crate::engine::{Launch, Output, failure, settings_text};
use crate::model::{Access, Env, Event, Request};
use crate::os::files;
use crate::os::process::Process;

const HOOKS: [&str; 8] = [
    "SessionStart",
    "UserPromptSubmit",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "SubagentStart",
    "Stop",
    "StopFailure",
];

/// Their dialogs ask for a person's choice, not for permission.
const QUESTIONS: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

const START_UP_DIALOGS: &[(&str, &str)] = &[
    ("trust this folder", "claude's question whether to trust this folder"),
    ("custom api key", "claude's question whether to use the API key in the environment"),
    ("text style", "claude's first-run set-up"),
    ("login method", "claude's login"),
    ("bypass permissions", "claude's warning about bypassing permissions"),
    (".mcp.json", "claude's question about the project's MCP servers"),
];

/// How long the transcript or the status line may lag before it is not waited for.
const LAG: Duration = Duration::from_secs(2);

impl Interface for Claude {
    fn start(&self, launch: &Launch<'_>, showing: &Showing, relay: &str) -> (Vec<String>, Env) {
        let own = Settings::read(launch.env).file;
        let handler = json!([{"hooks": [{"type": "command", "command": relay, "timeout": HOOK_TIMEOUT_S}]}]);
        let hooks: Value = HOOKS.into_iter().map(|event| (event, handler.clone())).collect();
        let mut settings = json!({"disableAllHooks": false, "hooks": hooks, "statusLine": status_line(&own, relay)});
        if !launch.ask {
            // depute would allow each of these, but only after its dialog had flashed and taken the person's keys.
            settings["permissions"] = json!({"allow": ["Bash", "Read", "Edit", "Write", "WebFetch", "WebSearch"]});
        }
        if own["tui"].is_null() {
            // A confined claude cannot note that it has offered its other renderer, so it would ask at every start.
            settings["tui"] = "default".into();
        }
        let mut options = Vec::from_iter(launch.system_prompt.map(|text| format!("--append-system-prompt={text}")));
        if launch.access == Access::ReadOnly {
            // The only way to stop the project's hooks that leaves depute's.
            options.push("--setting-sources=user".into());
        }
        let mut env = launch::env(launch);
        if is_trusted(launch.env, &showing.originals) {
            // Skips the question for this process, and saves nothing.
            env.set("CLAUDE_CODE_SANDBOXED", "1");
        }
        (launch::command_line(launch, settings, launch::WANDERING_TOOLS, options), env)
    }

    fn reader(&self, env: &Env, policy: Policy) -> Box<dyn Reader> {
        let sessions = state_dir(env).unwrap_or_default().join("sessions");
        Box::new(Session {
            sessions,
            capped: policy.capped,
            spending: Spending::new(&Value::Null),
            ..Session::default()
        })
    }
}

/// Only the status line is told the cost. The user's own still draws it.
fn status_line(own: &Value, relay: &str) -> Value {
    let mut line = Some(own["statusLine"].clone()).filter(Value::is_object).unwrap_or_default();
    let theirs = line["command"].as_str().unwrap_or(":");
    line["command"] = format!("s=$(cat); printf %s \"$s\" | {relay}; printf %s \"$s\" | (\n{theirs}\n)").into();
    line["type"] = "command".into();
    line
}

fn is_trusted(env: &Env, dirs: &[PathBuf]) -> bool {
    let file = env.dir_or_home("CLAUDE_CONFIG_DIR", "").map(|dir| dir.join(".claude.json"));
    let saved: Value = serde_json::from_str(&settings_text(file)).unwrap_or_default();
    dirs.iter().any(|dir| saved["projects"][&*dir.to_string_lossy()]["hasTrustDialogAccepted"] == true)
}

#[derive(Default)]
struct Session {
    sessions: PathBuf,
    capped: bool,
    file: Option<PathBuf>,
    id: String,
    model: Option<String>,
    /// The conversation's own, then its sub-agents'.
    transcripts: Vec<Transcript>,
    tools: Tools,
    spending: Spending,
    /// The latest total that claude gave, and the conversation that it gave it in.
    total_cost: (f64, String),
    cost: f64,
    unpriced_since: Option<Instant>,
    turn: Turn,
}

#[derive(Default)]
struct Turn {
    /// The latest response's id and text.
    said: (String, String),
    /// What the hooks say of the end, in case the transcript says nothing.
    hooked: Option<End>,
    recorded: Option<End>,
    was_busy: bool,
    resting_since: Option<Instant>,
}

impl Session {
    fn open(&mut self, hook: &Value) {
        self.id = string(&hook["session_id"]).to_owned();
        self.model = hook["model"].as_str().map(String::from).or(self.model.take());
        let path = Path::new(string(&hook["transcript_path"]));
        if self.transcripts.first().is_none_or(|transcript| transcript.path != path) {
            let mut transcript = Transcript::new(path);
            // claude's total goes on from what the conversation had cost before.
            transcript.read(|record| {
                if let Some(total) = record["totalCostUSD"].as_f64() {
                    self.total_cost = (total, self.id.clone());
                }
            });
            self.transcripts = vec![transcript];
        }
    }

    fn price(&mut self, total: f64, out: &mut Output) {
        let (last, id) = &self.total_cost;
        if total < *last && *id == self.id {
            return;
        }
        self.cost += if total < *last { total } else { total - last };
        self.total_cost = (total, self.id.clone());
        self.unpriced_since = None;
        self.spending.cost(self.cost, out);
    }

    fn record(&mut self, record: &Value, out: &mut Output) {
        let (message, is_main) = (&record["message"], record["isSidechain"] != true);
        match string(&record["type"]) {
            "assistant" if record["isApiErrorMessage"] == true && is_main => {
                let failure = failure::classify(record["apiErrorStatus"].as_u64(), &text_of(&message["content"]));
                self.turn.recorded = Some(End::Failed(failure));
            }
            "assistant" if message["model"] != "<synthetic>" => self.response(message, is_main, out),
            "user" => {
                items(&message["content"]).iter().for_each(|block| self.tools.end(block, out));
                if is_main && string(&message["content"][0]["text"]).starts_with("[Request interrupted by user") {
                    self.turn.recorded = Some(End::Interrupted { restored: false });
                }
            }
            "system" if record["subtype"] == "turn_duration" && is_main && self.turn.hooked.is_some() => {
                let answer = Some(self.turn.said.1.clone()).filter(|text| !text.is_empty());
                self.turn.recorded.get_or_insert(End::Answered(answer));
            }
            "cost-state" => record["totalCostUSD"].as_f64().into_iter().for_each(|total| self.price(total, out)),
            _ => {}
        }
    }

    fn response(&mut self, message: &Value, is_main: bool, out: &mut Output) {
        if is_main && self.turn.said.0 != message["id"] {
            self.turn.said = (string(&message["id"]).to_owned(), String::new());
            self.turn.recorded = None;
            self.unpriced_since = Some(Instant::now());
        }
        if let Some(model) = message["model"].as_str().filter(|model| is_main && self.model.as_deref() != Some(model)) {
            self.model = Some(model.to_owned());
            out.events.push(Event::Session { id: self.id.clone(), model: self.model.clone() });
        }
        for block in items(&message["content"]) {
            match string(&block["type"]) {
                "text" if is_main => {
                    self.turn.said.1 += string(&block["text"]);
                    out.events.push(Event::Text { text: string(&block["text"]).to_owned() });
                }
                "tool_use" => self.tools.start(block, out),
                _ => {}
            }
        }
        self.spending.message(message, out);
        // Until the status line has spoken the cost is unknown, not zero. A cap waits for it instead.
        if let Some(Event::Usage(spend)) = out.events.last_mut().filter(|_| self.cost == 0.0 && !self.capped) {
            spend.cost_usd = None;
        }
    }

    /// The file is named for claude's pid, and a wrapper may stand between that and the process that was started.
    fn find_file(&self, engine: u32) -> Option<PathBuf> {
        std::fs::read_dir(&self.sessions).ok()?.flatten().map(|entry| entry.path()).find(|path| {
            let pid = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")?.parse().ok());
            pid.and_then(Process::get).is_some_and(|process| process.session == engine)
        })
    }

    fn status(&mut self, engine: u32) -> Option<State> {
        self.file = self.file.take().or_else(|| self.find_file(engine));
        let session: Value = files::read_json(self.file.as_ref()?).ok()?;
        Some(match (session["status"].as_str()?, string(&session["waitingFor"])) {
            ("busy", _) => State::Busy,
            ("waiting", "permission prompt") => State::Asking,
            ("waiting", "input needed") => State::Dialog("a question from claude".into()),
            ("waiting", _) => State::Dialog("one of claude's dialogs".into()),
            _ if self.id.is_empty() => State::Starting,
            _ => State::Idle,
        })
    }
}

impl Reader for Session {
    fn hook(&mut self, hook: &Value, out: &mut Output) -> Option<Request> {
        let said = || hook["last_assistant_message"].as_str().map(String::from);
        let tool = string(&hook["tool_name"]);
        match string(&hook["hook_event_name"]) {
            "SessionStart" => self.open(hook),
            "SubagentStart" => {
                let name = format!("subagents/agent-{}.jsonl", string(&hook["agent_id"]));
                let path = Path::new(string(&hook["transcript_path"])).with_extension("").join(name);
                if self.transcripts.iter().all(|transcript| transcript.path != path) {
                    self.transcripts.push(Transcript::new(path));
                }
            }
            "PermissionRequest" if !QUESTIONS.contains(&tool) => {
                let (kind, detail) = (tools::kind(tool), tools::detail(&hook["tool_input"]));
                return Some(Request { id: String::new(), tool: tool.to_owned(), kind, detail });
            }
            "Stop" => (self.turn.hooked, self.turn.recorded) = (Some(End::Answered(said())), None),
            "StopFailure" => self.turn.hooked = Some(End::Failed(failure::classify(None, &said().unwrap_or_default()))),
            // The status line can come before `SessionStart`, and so before the earlier cost is known.
            _ if hook["session_id"] != self.id => {}
            _ => hook["cost"]["total_cost_usd"].as_f64().into_iter().for_each(|total| self.price(total, out)),
        }
        None
    }

    fn decision(&mut self, hook: &Value, refusal: Option<&str>, out: &mut Output) -> Value {
        out.events.extend(
            refusal.map(|why| {
                ui::denied(tools::kind(string(&hook["tool_name"])), tools::detail(&hook["tool_input"]), why)
            }),
        );
        ui::permission(refusal)
    }

    fn begin(&mut self, out: &mut Output) {
        self.turn = Turn::default();
        out.events.push(Event::Session { id: self.id.clone(), model: self.model.clone() });
    }

    fn look(&mut self, engine: u32, screen: &Screen, out: &mut Output) -> Option<State> {
        let state = self.status(engine);
        match state {
            Some(State::Busy | State::Asking) => (self.turn.was_busy, self.turn.resting_since) = (true, None),
            Some(State::Dialog(_)) if self.turn.hooked.is_none() => self.turn.resting_since = None,
            Some(_) => drop(self.turn.resting_since.get_or_insert_with(Instant::now)),
            None => {}
        }
        let mut transcripts = mem::take(&mut self.transcripts);
        transcripts.iter_mut().for_each(|transcript| transcript.read(|record| self.record(&record, out)));
        self.transcripts = transcripts;
        state.or_else(|| self.id.is_empty().then(|| ui::start_up_dialog(screen, START_UP_DIALOGS)))
    }

    fn end(&mut self, _: &mut Output) -> Option<End> {
        let rested = self.turn.resting_since.filter(|_| !self.owes_a_price())?.elapsed();
        // Escape before the first output leaves no trace but the status.
        let unrecorded = self.turn.was_busy.then_some(End::Interrupted { restored: true });
        self.turn.recorded.take().or_else(|| self.turn.hooked.clone().or(unrecorded).filter(|_| rested > LAG))
    }

    fn owes_a_price(&self) -> bool {
        self.capped && self.unpriced_since.is_some_and(|since| since.elapsed() < LAG)
    }

    fn restores_a_stopped_prompt(&self) -> bool {
        true
    }

    fn alters(&self, text: &str) -> Option<&'static str> {
        text.contains('\t').then_some("claude's input box turned the message's tabs into spaces")
    }
}
