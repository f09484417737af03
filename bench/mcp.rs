//! The least of an MCP client, so that the figures are the server's.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};

use depute::os::socket::write_line;
use serde_json::{Value, json};

use crate::world::{World, timed};

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    requests: u64,
}

impl Client {
    pub fn new(world: &World) -> Self {
        let mut server = world.command("depute mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Self { replies: BufReader::new(server.stdout.take().unwrap()), server, requests: 0 };
        let own = json!({"name": "bench", "version": "1"});
        client.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": own}));
        client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    /// Calls a tool, which must succeed, and returns how long that took.
    pub fn time(&mut self, tool: &str, arguments: &Value) -> f64 {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    fn ask(&mut self, method: &str, params: Value) -> f64 {
        self.requests += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params});
        let mut line = String::new();
        let (time, _) = timed(|| (self.send(&request), self.replies.read_line(&mut line).unwrap()));
        let reply: Value = serde_json::from_str(&line).unwrap();
        assert!(reply["result"].is_object() && reply["result"]["isError"] != true, "{request}: {reply}");
        time
    }

    fn send(&mut self, message: &Value) {
        write_line(self.server.stdin.as_mut().unwrap(), message).unwrap();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.server.wait();
    }
}
