//! codex's interactive interface. The rollout says how a turn ended; an API error fires no hook.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Codex, settings, spend, thread};
use crate::engine::pane::Showing;
use crate::engine::pane::terminal::Screen;
use crate::engine::pane::ui::{self, End, HOOK_TIMEOUT_S, Interface, Policy, Reader, State};
use crate::engine::rpc::{items, string};
use crate::engine::transcript::Transcript;
use crate::engine::{Launch, Output, failure};
use crate::model::{Env, Event, McpMode, Request, ToolKind, text};

/// Each event's name in the settings, and in the key of its hook's trust.
const HOOKS: [(&str, &str); 4] = [
    ("UserPromptSubmit", "user_prompt_submit"),
    ("PreToolUse", "pre_tool_use"),
    ("PermissionRequest", "permission_request"),
    ("PostToolUse", "post_tool_use"),
];

const START_UP_DIALOGS: &[(&str, &str)] = &[
    ("trust this folder", "codex's question whether to trust this folder"),
    ("review hooks", "codex's review of new hooks"),
    ("try new model", "codex's offer of a newer model"),
    ("sign in with", "codex's login"),
    ("session directory", "codex's choice of a directory to resume in"),
];

impl Interface for Codex {
    fn start(&self, launch: &Launch<'_>, showing: &Showing, relay: &str) -> (Vec<String>, Env) {
        let (own, agent) = (settings(launch.env), launch.agent);
        // The shared daemon would run the turn outside the run's confinement, and go on after the pane has closed.
        let fixed = ["--no-daemon", "--sandbox=danger-full-access", "--ask-for-approval=on-request"];
        let mut argv = agent.command.clone();
        argv.extend(launch.resume.into_iter().flat_map(|id| ["resume", id]).chain(fixed).map(String::from));
        argv.extend(agent.model.iter().map(|model| format!("--model={model}")));
        let mut set = |key: &str, value: Value| {
            argv.extend(toml::Value::try_from(value).map(|value| format!("--config={key}={value}")));
        };
        thread::switched_off(launch).for_each(|key| set(key, false.into()));
        set("features.hooks", true.into());
        set("check_for_update_on_startup", false.into());
        if launch.capped {
            // A recap is a model request that no rollout records.
            set("tui.auto_recap", false.into());
        }
        set("approvals_reviewer", "user".into());
        agent.effort.iter().for_each(|effort| set("model_reasoning_effort", effort.as_str().into()));
        if let Some(text) = launch.system_prompt {
            set("developer_instructions", thread::instructions(&own, text).into());
        }
        if let Some(servers) = own["mcp_servers"].as_object().filter(|_| launch.mcp == McpMode::None) {
            set("mcp_servers", servers.keys().map(|name| (name, json!({"enabled": false}))).collect());
        }
        let trust = |dir: &PathBuf| own["projects"][&*dir.to_string_lossy()]["trust_level"].as_str();
        if let Some(level) = showing.originals.iter().find_map(trust) {
            let top = launch.workdir.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(launch.workdir);
            set("projects", json!({top.to_string_lossy(): {"trust_level": level}}));
        }
        let mut trusted = json!({});
        for (event, key) in HOOKS {
            let mut hook = json!({"async": false, "command": relay, "timeout": HOOK_TIMEOUT_S, "type": "command"});
            if launch.ask && event == "PreToolUse" {
                hook["statusMessage"] =
                    format!("Waiting for `depute approve {0}` or `depute deny {0}`", showing.name).into();
            }
            // Giving the hash trusts these hooks alone, for this process.
            let mut hashed = json!({"event_name": key, "hooks": [&hook]});
            hashed.sort_all_objects();
            let hash = format!("sha256:{:x}", Sha256::digest(hashed.to_string()));
            trusted[format!("/<session-flags>/config.toml:{key}:0:0")] = json!({"trusted_hash": hash});
            set(&format!("hooks.{event}"), json!([{"hooks": [hook]}]));
        }
        set("hooks.state", trusted);
        argv.extend(agent.args.iter().cloned());
        (argv, launch.env.clone())
    }

    fn reader(&self, _: &Env, policy: Policy) -> Box<dyn Reader> {
        Box::new(Session { policy, ..Session::default() })
    }
}

#[derive(Default)]
struct Session {
    policy: Policy,
    rollout: Option<Transcript>,
    running: HashMap<String, (ToolKind, String)>,
    turn: String,
    end: Option<End>,
}

impl Session {
    /// Also after `/new` and `/resume`. What the rollout holds by then is history.
    fn follow(&mut self, hook: &Value, out: &mut Output) {
        let path = Path::new(string(&hook["transcript_path"]));
        if self.rollout.as_ref().is_none_or(|rollout| rollout.path != path) {
            self.rollout = Some(Transcript::from_now(path));
        }
        let model = hook["model"].as_str().map(String::from);
        out.events.push(Event::Session { id: string(&hook["session_id"]).to_owned(), model });
    }

    fn record(&mut self, record: &Value, out: &mut Output) {
        let (payload, item) = (&record["payload"], &record["payload"]["item"]);
        out.events.extend(spend::in_record(record).map(Event::Usage));
        match string(&payload["type"]) {
            "item_completed" if item["type"] == "AgentMessage" => {
                let text = items(&item["content"]).iter().map(|block| string(&block["text"])).collect();
                out.events.push(Event::Text { text });
            }
            "item_completed" => self.tool_end(item, out),
            _ if payload["turn_id"] != self.turn => {}
            "turn_aborted" => self.end = Some(End::Interrupted { restored: false }),
            "task_complete" => {
                self.end = Some(match payload["error"]["message"].as_str() {
                    Some(message) => End::Failed(failure::classify(None, message)),
                    None => End::Answered(payload["last_agent_message"].as_str().map(String::from)),
                });
            }
            _ => {}
        }
    }

    fn tool_end(&mut self, item: &Value, out: &mut Output) {
        let id = string(&item["id"]);
        let Some((mut kind, mut detail)) = self.running.remove(id) else { return };
        if kind == ToolKind::Execute && item["type"] == "FileChange" {
            // A patch that was written as a shell command has had a second hook, under another id.
            for (inner, patch) in self.running.extract_if(|_, (kind, _)| *kind == ToolKind::Edit) {
                out.tool_end(&inner, item["status"] != "failed", "");
                (kind, detail) = patch;
            }
        }
        let ok = item["status"] != "failed" && item["exit_code"].as_i64().is_none_or(|code| code == 0);
        let output = ["aggregated_output", "stderr"].iter().find_map(|key| item[key].as_str()).unwrap_or_default();
        out.tool_end(id, ok, output);
        out.events.extend(match kind {
            ToolKind::Edit if !ok => Some(ui::denied(kind, detail, "codex could not write")),
            ToolKind::Execute => failure::denial(kind, output),
            _ => None,
        });
    }
}

fn describe(hook: &Value) -> Request {
    let (tool, input) = (string(&hook["tool_name"]), &hook["tool_input"]);
    let (tool, kind, detail) = match tool {
        "Bash" => ("shell", ToolKind::Execute, string(&input["command"]).to_owned()),
        "apply_patch" => {
            let headers = string(&input["command"]).lines().filter_map(|line| line.strip_prefix("*** "));
            let paths: Vec<&str> = headers.filter_map(|header| Some(header.split_once(": ")?.1)).collect();
            (tool, ToolKind::Edit, paths.join(", "))
        }
        _ => (tool, ToolKind::Other, text::head(&input.to_string(), 2000).to_owned()),
    };
    Request { id: string(&hook["tool_use_id"]).to_owned(), tool: tool.to_owned(), kind, detail }
}

impl Reader for Session {
    fn hook(&mut self, hook: &Value, out: &mut Output) -> Option<Request> {
        match string(&hook["hook_event_name"]) {
            "UserPromptSubmit" if hook["agent_id"].is_null() => {
                self.turn = string(&hook["turn_id"]).to_owned();
                self.follow(hook, out);
            }
            "PermissionRequest" => return Some(describe(hook)),
            "PreToolUse" => {
                let request = describe(hook);
                let Request { id, tool, kind, detail } = request.clone();
                // The interface has no policy that asks before every change, so this hook does the asking.
                let acts = kind != ToolKind::Other || tool.starts_with("mcp__");
                let asks = (self.policy.ask && acts) || (self.policy.read_only && kind == ToolKind::Edit);
                if acts {
                    self.running.insert(id.clone(), (kind, detail.clone()));
                    out.events.push(Event::ToolStart { id, tool, kind, detail });
                }
                return asks.then_some(request);
            }
            _ => {}
        }
        None
    }

    fn decision(&mut self, hook: &Value, refusal: Option<&str>, out: &mut Output) -> Value {
        let Request { id, kind, detail, .. } = describe(hook);
        if let Some(why) = refusal {
            self.running.remove(&id).iter().for_each(|_| out.tool_end(&id, false, why));
            out.events.push(ui::denied(kind, detail, why));
        }
        if hook["hook_event_name"] == "PermissionRequest" {
            return ui::permission(refusal);
        }
        refusal.map_or(Value::Null, |why| {
            let output =
                json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why});
            json!({"hookSpecificOutput": output})
        })
    }

    fn begin(&mut self, _: &mut Output) {
        self.end = None;
    }

    /// No file says whether a dialog is open. The cursor does: only a text field shows it.
    fn look(&mut self, _: u32, screen: &Screen, out: &mut Output) -> Option<State> {
        if let Some(mut rollout) = self.rollout.take() {
            rollout.read(|record| self.record(&record, out));
            self.rollout = Some(rollout);
        }
        let is_new = self.rollout.is_none();
        let spins = screen.title.contains(|c| ('\u{2800}'..='\u{28ff}').contains(&c));
        Some(match screen.cursor_is_hidden {
            _ if screen.title.contains("Action Required") => State::Dialog("a question from codex".into()),
            true if is_new && screen.title.is_empty() => ui::start_up_dialog(screen, START_UP_DIALOGS),
            // It takes keys before its dialogs have shown, and sets the title after them.
            false if is_new && screen.title.is_empty() => State::Starting,
            _ if spins => State::Busy,
            true => State::Dialog("one of codex's dialogs".into()),
            false => State::Idle,
        })
    }

    fn end(&mut self, out: &mut Output) -> Option<End> {
        let end = self.end.take()?;
        // A command outlives Escape, which the supervisor knows by its not having ended.
        let ended = self.running.drain().filter(|_| !matches!(end, End::Interrupted { .. }));
        ended.for_each(|(id, _)| out.tool_end(&id, false, "the turn ended first"));
        Some(end)
    }
}
