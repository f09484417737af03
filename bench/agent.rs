//! An instant fake agent: this program under another name. Its prompt says what it does.
//!
//! - `BENCH-hold` connects to the bench, which thereby knows that it has its prompt, and ends when the bench hangs up.
//! - `BENCH-stream=BYTES` sends that much, as progress of one tool call.
//! - Anything else is answered at once.

use std::io::{BufRead, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};
use serde_json::{Value, json};

pub const HOLD: &str = "BENCH-hold";
pub const STREAM: &str = "BENCH-stream=";
/// Its names: for ACP clients, for aid, and as a plain command for pueue.
pub const NAMES: [&str; 3] = ["fake-acp", "claude", "fake-task"];

pub fn serve_if_called() -> bool {
    let arguments: Vec<String> = std::env::args().collect();
    let obey = |prompt: &str| drop(prompt.contains(HOLD).then(|| call_bench().read(&mut [0])));
    match Path::new(&arguments[0]).file_name().and_then(|name| name.to_str()) {
        Some("fake-acp") => acp(),
        Some("fake-task") => obey(&arguments[1]),
        Some("claude") if arguments.iter().any(|argument| argument == "--version" || argument == "--help") => {
            println!("2.1.358 (Claude Code)");
        }
        Some("claude") => {
            println!("{}", json!({"type": "system", "subtype": "init", "session_id": "s"}));
            obey(&std::io::stdin().lines().next().unwrap().unwrap());
            println!("{}", json!({"type": "assistant", "message": {"content": [{"type": "text", "text": "done"}]}}));
            println!("{}", json!({"type": "result", "subtype": "success", "is_error": false, "result": "done"}));
        }
        _ => return false,
    }
    true
}

/// The socket is beside the link that this program was started by, since a peer may change its environment.
fn call_bench() -> UnixStream {
    let path = std::env::var_os("PATH").unwrap();
    let socket = std::env::split_paths(&path).map(|dir| dir.join("bench.socket")).find(|socket| socket.exists());
    UnixStream::connect(socket.unwrap()).unwrap()
}

fn acp() {
    let update =
        |update| json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}});
    let text = |text: &str| json!({"type": "text", "text": text});
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        let request: Value = serde_json::from_str(&line).unwrap();
        let result = match request["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}}),
            Some("session/new" | "session/load") => json!({"sessionId": "s"}),
            Some("session/prompt") => {
                if line.contains(HOLD) {
                    // It hangs up on the bench as soon as anything reaches its input.
                    let (bench, stdin) = (call_bench(), std::io::stdin());
                    let _ = rustix::event::poll(
                        &mut [PollFd::new(&bench, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)],
                        None,
                    );
                }
                if let Some((_, rest)) = line.split_once(STREAM) {
                    let bytes: usize = rest.split('"').next().unwrap().parse().unwrap();
                    let content = json!([{"type": "content", "content": text(&"x".repeat(800))}]);
                    let progress = json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": content});
                    let chunk = format!("{}\n", update(progress)).repeat(64);
                    (0..bytes / chunk.len()).for_each(|_| std::io::stdout().write_all(chunk.as_bytes()).unwrap());
                }
                println!("{}", update(json!({"sessionUpdate": "agent_message_chunk", "content": text("done")})));
                json!({"stopReason": "end_turn"})
            }
            _ if request["id"].is_null() => continue,
            _ => json!({}),
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }
}
