//! The HTTP server that `opencode acp` always opens. It gets a password, without which any local process could use it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::engine::rpc::{object, string};
use crate::model::{Because, Result};

pub const USER: &str = "opencode";
/// The notification that carries one of the server's events.
pub const EVENT: &str = "_opencode/event";
/// The notification that the server cannot be reached.
pub const LOST: &str = "_opencode/lost";

#[derive(Clone)]
pub struct Server {
    pub port: u16,
    pub password: String,
    side: Arc<dyn Fn(Vec<u8>) + Send + Sync>,
}

impl Server {
    /// Finds a free port, since opencode does not say which one it would take.
    pub fn choose(side: Arc<dyn Fn(Vec<u8>) + Send + Sync>) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let port = address.or_fail("cannot find a port for opencode")?.port();
        Ok(Self { port, password: uuid::Uuid::new_v4().to_string(), side })
    }

    /// Passes on the events that matter, until the server ends.
    pub fn subscribe(&self) {
        self.in_background(|server| {
            for line in server.request("GET /global/event", "")?.split(b'\n') {
                let event = line?.strip_prefix(b"data:").and_then(object).unwrap_or_default();
                if matters(&event["payload"]) {
                    server.notify(EVENT, event);
                }
            }
            Err(io::Error::other("its event stream ended"))
        });
    }

    pub fn decide(&self, id: &str, directory: &str, decision: Value) {
        let escaped = |text: &str| text.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
        let target = format!("POST /permission/{}/reply?directory={}", escaped(id), escaped(directory));
        self.in_background(move |server| match server.request(&target, &decision.to_string()) {
            // One denial also settles the session's other requests.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map(drop),
        });
    }

    fn in_background(&self, work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static) {
        let server = self.clone();
        std::thread::spawn(move || {
            if let Err(error) = work(&server) {
                // If opencode has died, its exit status and last words are the better report.
                std::thread::sleep(Duration::from_millis(500));
                server.notify(LOST, error.to_string().into());
            }
        });
    }

    fn notify(&self, method: &str, params: Value) {
        (self.side)(json!({"method": method, "params": params}).to_string().into_bytes());
    }

    /// The response after its status line. HTTP/1.0 has no chunks to take apart.
    fn request(&self, target: &str, body: &str) -> io::Result<BufReader<TcpStream>> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        let login = BASE64_STANDARD.encode(format!("{USER}:{}", self.password));
        let head = format!("host: 127.0.0.1:{}\r\nauthorization: Basic {login}\r\n", self.port);
        let content = format!("content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(format!("{target} HTTP/1.0\r\n{head}{content}").as_bytes())?;
        let (mut response, mut status) = (BufReader::new(stream), String::new());
        response.read_line(&mut status)?;
        match status.split(' ').nth(1) {
            Some("200") => Ok(response),
            Some("404") => Err(io::Error::new(io::ErrorKind::NotFound, status.trim())),
            _ => Err(io::Error::other(status.trim())),
        }
    }
}

/// Its heartbeat must not pass for activity, and the rest repeats what ACP says.
fn matters(event: &Value) -> bool {
    match string(&event["type"]) {
        "server.connected" | "session.status" | "session.error" | "permission.asked" => true,
        "message.part.updated" => {
            let part = &event["properties"]["part"];
            part["type"] == "step-finish" || is_prompt(part)
        }
        _ => false,
    }
}

/// The model's text has a time, and opencode marks what it adds itself.
pub fn is_prompt(part: &Value) -> bool {
    part["type"] == "text" && part["time"].is_null() && part["synthetic"] != true
}
