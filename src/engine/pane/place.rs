//! Where an engine's interface is shown, and how a pane is opened there.
//!
//! Nothing here closes a pane. It runs a [`super::window`] and goes when that exits, so no other can be hit.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{Because, Env, Error, Result, Split, text};
use crate::os::socket;

pub enum Place<'a> {
    Tmux {
        env: &'a Env,
        pane: &'a str,
    },
    Herdr {
        socket: PathBuf,
        pane: &'a str,
    },
    /// The socket on which `attach` waits to be told where the bridge is.
    Attached(PathBuf),
}

pub struct NewPane<'a> {
    pub label: &'a str,
    pub dir: &'a str,
    pub split: Option<Split>,
    pub focus: bool,
    /// The window's command line, which ends with the bridge's socket.
    pub command: &'a [String],
}

impl<'a> Place<'a> {
    /// Goes by the caller's own pane, since the focus may be anywhere.
    pub fn of(env: &'a Env) -> Option<Self> {
        let tmux = env.get("TMUX").and(env.get("TMUX_PANE")).map(|pane| Self::Tmux { env, pane });
        let herdr = env.path("HERDR_SOCKET_PATH").zip(env.get("HERDR_PANE_ID"));
        let herdr = herdr.map(|(socket, pane)| Self::Herdr { socket, pane });
        // One inside the other inherits the outer one's variables.
        if env.get("TERM_PROGRAM") == Some("tmux") { tmux.or(herdr) } else { herdr.or(tmux) }
    }

    /// Whether the caller's pane is still there.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Tmux { env, pane } => tmux_session(env, pane).map(drop),
            Self::Herdr { socket, pane } => herdr(socket, "pane.get", json!({"pane_id": pane})).map(drop),
            Self::Attached(_) => Ok(()),
        }
    }

    /// Returns where it is, for people.
    pub fn open(&self, new: &NewPane<'_>) -> Result<String> {
        match self {
            Self::Tmux { env, pane } => open_in_tmux(env, pane, new).map(|id| format!("tmux pane {id}")),
            Self::Herdr { socket, pane } => open_in_herdr(socket, pane, new).map(|id| format!("herdr pane {id}")),
            Self::Attached(path) => socket::connect(path)
                .and_then(|stream| socket::write_line(stream, &new.command.last()))
                .map(|()| "the attached terminal".into())
                .or_fail("`depute attach` has gone"),
        }
    }
}

fn tmux(env: &Env, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("tmux");
    let output = command.env_clear().envs(env.iter()).args(arguments).stdin(Stdio::null()).output();
    let output = output.or_fail("cannot run tmux")?;
    if !output.status.success() {
        return Err(Error::failed(format!("tmux: {}", text::one_line(&String::from_utf8_lossy(&output.stderr), 300))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned())
}

/// `display-message` would succeed for a pane that has gone.
fn tmux_session(env: &Env, pane: &str) -> Result<String> {
    tmux(env, &["list-panes", "-t", pane, "-F", "#{session_id}:"])
}

fn open_in_tmux(env: &Env, caller: &str, new: &NewPane<'_>) -> Result<String> {
    let session = tmux_session(env, caller)?;
    let mut arguments = match new.split {
        None => vec!["new-window", "-t", &session, "-n", new.label],
        Some(Split::Right) => vec!["split-window", "-h", "-t", caller],
        Some(Split::Down) => vec!["split-window", "-v", "-t", caller],
    };
    // tmux expands a `#` in the directory, and takes a final `;` for the end of the command.
    let dir = format!("{}/", new.dir.replace('#', "##"));
    arguments.extend(["-d", "-c", &dir, "-P", "-F", "#{pane_id}"]);
    arguments.extend(new.command.iter().map(String::as_str));
    let pane = tmux(env, &arguments)?;
    tmux(env, &["set-option", "-p", "-t", &pane, "remain-on-exit", "off"])?;
    if new.focus {
        tmux(env, &["select-window", "-t", &format!("{session}.{pane}"), ";", "select-pane", "-t", &pane])?;
    }
    Ok(pane)
}

fn herdr(path: &Path, method: &str, params: Value) -> Result<Value> {
    let call = || -> std::io::Result<Value> {
        let stream = socket::connect(path)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket::write_line(&stream, &json!({"id": "depute", "method": method, "params": params}))?;
        socket::read_line(BufReader::new(stream))
    };
    let reply = call().or_fail(format_args!("cannot reach herdr at {}", path.display()))?;
    reply.get("result").cloned().ok_or_else(|| {
        let message = reply["error"]["message"].as_str().unwrap_or("no result");
        Error::failed(format!("herdr's {method}: {}", text::one_line(message, 300)))
    })
}

fn open_in_herdr(socket: &Path, caller: &str, new: &NewPane<'_>) -> Result<String> {
    let caller = &herdr(socket, "pane.get", json!({"pane_id": caller}))?["pane"];
    // Only a new tab can run a command without a shell, so a split starts as one.
    let tab = json!({
        "workspace_id": caller["workspace_id"],
        "tab_label": new.label,
        "focus": new.focus && new.split.is_none(),
        "root": {"type": "pane", "cwd": new.dir, "command": new.command},
    });
    let pane = &herdr(socket, "layout.apply", tab)?["layout"]["root"]["pane_id"];
    if let Some(split) = new.split {
        let beside =
            json!({"type": "tab", "tab_id": caller["tab_id"], "target_pane_id": caller["pane_id"], "split": split});
        herdr(socket, "pane.move", json!({"pane_id": pane, "destination": beside, "focus": new.focus}))?;
    }
    Ok(pane.as_str().unwrap_or_default().to_owned())
}
