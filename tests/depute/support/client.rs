//! `depute mcp` behind the TypeScript SDK's client, which checks every message against the protocol's schema.

use std::cell::{Cell, RefCell};
use std::io::Write;

use serde_json::{Value, json};

use super::{Background, Cmd, World, eventually_some};

/// Calls the client's method for each line of its input, and prints what comes of it.
const RELAY: &str = "
const load = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`), aborts = {};
const client = new (load('index').Client)({name: process.env.CLIENT ?? 'test', version: '1'});
const say = (id, key) => async (value) => console.log(JSON.stringify({id, [key]: key == 'error' ? `${value}` : value}));
client.fallbackNotificationHandler = say(0, 'notice'), client.onerror = say(0, 'error');
const server = new (load('stdio').StdioClientTransport)({command: 'depute', args: process.argv.slice(1), env: process.env});
client.connect(server).then(() => require('readline').createInterface(process.stdin).on('close', () => client.close())
  .on('line', (line, {id, method, params} = JSON.parse(line)) => !method ? aborts[id].abort() : client[method](params,
    undefined, {timeout: 1e6, onprogress: say(id, 'progress'), signal: (aborts[id] = new AbortController()).signal})
    .then(say(id, 'result'), say(id, 'error'))));";

pub struct Client {
    relay: RefCell<Background>,
    last_id: Cell<u64>,
}

impl World {
    /// The client's command, to adjust before [`Client::start`]. `CLIENT` is the name that it gives.
    pub fn mcp_command(&self, flags: &[&str]) -> Cmd {
        let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engines/node_modules");
        self.program("node").args(["-e", RELAY, "mcp"]).args(flags).env("NODE_PATH", modules)
    }

    pub fn mcp(&self, flags: &[&str]) -> Client {
        Client::start(self.mcp_command(flags))
    }
}

impl Client {
    pub fn start(command: Cmd) -> Self {
        Self { relay: command.stdin_open().start().into(), last_id: Cell::new(0) }
    }

    fn write(&self, line: Value) {
        writeln!(self.relay.borrow_mut().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Calls a method of the SDK's client, and returns the call's id.
    pub fn send(&self, method: &str, params: Value) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.write(json!({"id": self.last_id.get(), "method": method, "params": params}));
        self.last_id.get()
    }

    pub fn begin(&self, tool: &str, arguments: Value) -> u64 {
        self.send("callTool", json!({"name": tool, "arguments": arguments}))
    }

    pub fn cancel(&self, id: u64) {
        self.write(json!({"id": id}));
    }

    /// What has come so far for a call: its `result`, `error` or `progress`. Call 0 gets each `notice`.
    pub fn seen(&self, id: u64, kind: &str) -> Vec<Value> {
        let output = self.relay.borrow().stdout();
        let lines = output.split_inclusive('\n').filter(|line| line.starts_with(&format!("{{\"id\":{id},\"{kind}\"")));
        lines.filter_map(|line| serde_json::from_str::<Value>(line).ok()).map(|mut line| line[kind].take()).collect()
    }

    #[track_caller]
    pub fn outcome(&self, id: u64) -> Result<Value, Value> {
        eventually_some("the server's reply", || {
            let mut relay = self.relay.borrow_mut();
            assert!(relay.is_running(), "the client ended: {}", relay.stderr());
            drop(relay);
            self.seen(id, "result").pop().map(Ok).or_else(|| self.seen(id, "error").pop().map(Err))
        })
    }

    #[track_caller]
    pub fn ask(&self, method: &str, params: Value) -> Result<Value, Value> {
        self.outcome(self.send(method, params))
    }

    /// A tool's reply, and whether it is an error. No reply may be large, or differ between its two forms.
    #[track_caller]
    fn either(&self, id: u64) -> (Value, bool) {
        let mut result = self.outcome(id).unwrap();
        assert!(result.to_string().encode_utf16().count() < 40_000);
        let text: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(text, result["structuredContent"]);
        (result["structuredContent"].take(), result["isError"] == true)
    }

    #[track_caller]
    pub fn reply(&self, id: u64) -> Value {
        let (reply, is_error) = self.either(id);
        assert!(!is_error, "{reply}");
        reply
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.reply(self.begin(tool, arguments))
    }

    /// Checks for a tool error whose message contains `text`.
    #[track_caller]
    pub fn refuses(&self, tool: &str, arguments: Value, text: &str) -> Value {
        let (reply, is_error) = self.either(self.begin(tool, arguments));
        assert!(is_error && reply["error"].as_str().unwrap().contains(text), "expected {text:?} in {reply}");
        reply
    }

    /// Spawns a scripted run with these further arguments.
    #[track_caller]
    pub fn spawn(&self, name: &str, script: &str, mut more: Value) -> Value {
        (more["profile"], more["name"], more["prompt"]) = ("scripted".into(), name.into(), script.into());
        self.call("spawn", more)
    }

    /// The result of a run, once it has finished.
    #[track_caller]
    pub fn result(&self, name: &str) -> Value {
        self.call("session_wait", json!({"sessions": [name], "timeout_seconds": 600}))["finished"][0].take()
    }

    #[track_caller]
    pub fn resource(&self, uri: &str) -> String {
        self.ask("readResource", json!({"uri": uri})).unwrap()["contents"][0]["text"].as_str().unwrap().to_owned()
    }

    /// Leaves, and checks that nothing but protocol came from the server.
    #[track_caller]
    pub fn close(self) {
        let errors = self.seen(0, "error");
        // A notification can cross the reply or the cancellation that ends its call.
        assert!(errors.iter().all(|error| error.to_string().contains("unknown")), "{errors:?}");
        let mut relay = self.relay.into_inner();
        relay.stdin.take();
        relay.wait().ok();
    }
}
