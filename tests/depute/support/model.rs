//! A server on loopback that answers the four model APIs from scripts, so the real agent CLIs need no account.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::eventually_some;
use super::step::{Reply, Step};
use super::wire::Api;

pub struct Model {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// A request of an agent's main loop. Side requests, such as for a title, are answered but not recorded.
#[derive(Clone, Debug)]
pub struct Request {
    pub engine: &'static str,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Value,
}

#[derive(Default)]
struct State {
    scripts: Vec<Script>,
    requests: Vec<Request>,
    replies: usize,
    closed: bool,
}

struct Script {
    mark: String,
    engine: Option<String>,
    steps: VecDeque<Step>,
}

impl Request {
    /// How often `text` occurs in the strings of the body.
    pub fn count(&self, text: &str) -> usize {
        fn count(value: &Value, text: &str) -> usize {
            match value {
                Value::String(string) => string.matches(text).count(),
                Value::Array(items) => items.iter().map(|item| count(item, text)).sum(),
                Value::Object(fields) => fields.values().map(|field| count(field, text)).sum(),
                _ => 0,
            }
        }
        count(&self.body, text)
    }

    pub fn contains(&self, text: &str) -> bool {
        self.count(text) > 0
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

impl Model {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = model.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().closed) {
                let state = state.clone();
                // An error here is an engine that was interrupted.
                std::thread::spawn(move || serve(&stream, &state));
            }
        });
        model
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Each request that contains `mark` takes the next step. A request holds the whole conversation, so of the
    /// scripts that match and have a step left, the newest wins. With none, the reply is "ok".
    pub fn script(&self, mark: &str, steps: impl IntoIterator<Item = Step>) {
        self.add(Script { mark: mark.into(), engine: None, steps: steps.into_iter().collect() });
    }

    /// A script for one engine's requests.
    pub fn script_for(&self, engine: &str, mark: &str, steps: impl IntoIterator<Item = Step>) {
        self.add(Script { mark: mark.into(), engine: Some(engine.into()), steps: steps.into_iter().collect() });
    }

    fn add(&self, script: Script) {
        self.state.lock().unwrap().scripts.push(script);
    }

    /// Oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// How many requests so far contained `text`.
    pub fn seen(&self, text: &str) -> usize {
        self.state.lock().unwrap().requests.iter().filter(|request| request.contains(text)).count()
    }

    /// Waits for the first request that contains `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> Request {
        eventually_some(&format!("a model request that contains {text:.200}"), || {
            self.state.lock().unwrap().requests.iter().find(|request| request.contains(text)).cloned()
        })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        let _wakes_the_listener = TcpStream::connect(self.address);
    }
}

impl State {
    fn next_step(&mut self, request: &Request) -> Option<Step> {
        // Requests for a title or for routing offer no tools. Codex's code mode lists them in the input.
        let offers = [&request.body["tools"], &request.body["input"][0]["tools"]];
        offers.into_iter().filter_map(Value::as_array).find(|tools| !tools.is_empty())?;
        // The one for a title in codex's interface does offer a tool.
        if request.body["text"]["format"]["schema"]["properties"]["title"]["maxLength"] == 36 {
            return None;
        }
        self.requests.push(request.clone());
        let script = self.scripts.iter_mut().rev().find(|script| {
            !script.steps.is_empty()
                && script.engine.as_ref().is_none_or(|engine| engine == request.engine)
                && request.contains(&script.mark)
        })?;
        if script.steps[0].repeats { script.steps.front().cloned() } else { script.steps.pop_front() }
    }
}

fn serve(stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: Vec<_> = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.iter().find(|(name, _)| name == "content-length").and_then(|(_, value)| value.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let (Some(api), Ok(body)) = (Api::at(target), serde_json::from_slice(&body)) else {
        return respond(stream, 404, "application/json", &[], "{}");
    };

    let request = Request { engine: api.engine(), headers, body };
    let (step, id) = {
        let mut state = state.lock().unwrap();
        state.replies += 1;
        (state.next_step(&request).unwrap_or_else(|| Step::text("ok")), state.replies)
    };
    if let Some(hold) = &step.hold {
        hold.block();
    }
    let (status, kind, body) = match &step.reply {
        Reply::Hang => return io::copy(&mut reader, &mut io::sink()).map(drop),
        Reply::Error { status, error } => {
            (*status, "application/json", json!({"type": "error", "error": error}).to_string())
        }
        _ if target.contains(":generateContent") => {
            (200, "application/json", api.events(&step, &request.body, id)[0].to_string())
        }
        _ => (200, "text/event-stream", api.events(&step, &request.body, id).iter().map(server_sent).collect()),
    };
    respond(stream, status, kind, &step.headers, &body)
}

fn server_sent(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {event}\n\n")
}

fn respond(
    mut stream: &TcpStream,
    status: u16,
    kind: &str,
    headers: &[(String, String)],
    body: &str,
) -> io::Result<()> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("content-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n{headers}", body.len());
    stream.write_all(format!("HTTP/1.1 {status} Scripted\r\n{head}\r\n{body}").as_bytes())
}
