//! No protocol panics, whatever its engine sends. Each is fed a real turn's stream, damaged at random.

mod panes;

use std::cell::RefCell;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use depute::engine::{self, Command, Connection, Launch, Output};
use depute::model::{Access, Account, Agent, EngineKind, Event, McpMode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};
use serde_json::{Value, json};

use crate::support::{Step, World, eventually, read, write};

#[derive(Clone, Debug)]
enum Damage {
    Lose,
    Repeat,
    SwapWith(Index),
    Tear(Index),
    Insert(Vec<u8>),
    /// One of the line's values, at any depth, becomes another.
    Replace(Index, Value),
    Command(Command),
    Exit,
}

#[derive(Clone)]
enum Input {
    Line(Vec<u8>),
    Command(Command),
    Exit,
}

fn damage() -> impl Strategy<Value = Damage> {
    let values = json!([null, true, 0, -1, 1e308, u64::MAX, i64::MIN, "", "é\u{0}😀", [], [[]], {}, {"": null}]);
    let commands = vec![
        Command::Cancel,
        Command::Steer { id: "m".into(), text: "more".into() },
        Command::Decide { id: "0".into(), allow: false, reason: Some("no".into()) },
    ];
    prop_oneof![
        1 => select(vec![Damage::Lose, Damage::Repeat, Damage::Exit]),
        1 => any::<Index>().prop_map(Damage::SwapWith),
        1 => any::<Index>().prop_map(Damage::Tear),
        1 => any::<Vec<u8>>().prop_map(Damage::Insert),
        1 => select(commands).prop_map(Damage::Command),
        10 => (any::<Index>(), select(values.as_array().unwrap().clone())).prop_map(|(at, it)| Damage::Replace(at, it)),
    ]
}

fn pointers(value: &Value, pointer: String) -> Vec<String> {
    let below: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.replace('/', "~1"), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    below.into_iter().flat_map(|(key, it)| pointers(it, format!("{pointer}/{key}"))).chain([pointer.clone()]).collect()
}

fn damaged(stream: &str, damages: Vec<(Index, Damage)>) -> Vec<Input> {
    let mut inputs: Vec<Input> = stream.lines().map(|line| Input::Line(line.into())).collect();
    for (at, damage) in damages {
        let (at, length) = (at.index(inputs.len()), inputs.len());
        match (damage, &mut inputs[at]) {
            (Damage::Lose, input) => *input = Input::Line(Vec::new()),
            (Damage::Repeat, _) => inputs.insert(at, inputs[at].clone()),
            (Damage::SwapWith(other), _) => inputs.swap(at, other.index(length)),
            (Damage::Insert(bytes), _) => inputs.insert(at, Input::Line(bytes)),
            (Damage::Command(command), _) => inputs.insert(at, Input::Command(command)),
            (Damage::Exit, _) => inputs.insert(at, Input::Exit),
            (Damage::Tear(end), Input::Line(line)) => line.truncate(end.index(line.len() + 1)),
            (Damage::Replace(place, value), Input::Line(line)) => {
                let mut message = serde_json::from_slice(line).unwrap_or_default();
                let pointer = place.get(&pointers(&message, String::new())).clone();
                message.pointer_mut(&pointer).into_iter().for_each(|old| *old = value.clone());
                *line = message.to_string().into();
            }
            (Damage::Tear(_) | Damage::Replace(..), _) => {}
        }
    }
    inputs
}

fn fuzz(case: impl Fn(Vec<(Index, Damage)>)) {
    let mut runner = TestRunner::new(Config { failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&prop::collection::vec((any::<Index>(), damage()), 1..24), |damages| {
        case(damages);
        Ok(())
    });
    outcome.unwrap();
}

/// The files in which the engines keep their conversations, which depute reads too.
fn own_logs(world: &World) -> Vec<(PathBuf, String)> {
    let found = world.sh("find ~ -name '*.jsonl' | grep -E 'claude/projects|codex/sessions|gemini/tmp' || true");
    found.lines().map(|path| (path.into(), read(path))).collect()
}

type Side = Arc<dyn Fn(Vec<u8>) + Send + Sync>;

/// opencode's protocol calls the port that it gave the engine. The test holds that port for as long as any of the
/// protocol's threads, each of which has the side channel, could call it.
#[derive(Default)]
struct Ports(RefCell<Vec<(TcpListener, Side)>>);

impl Ports {
    fn connect(&self, world: &World, engine: EngineKind) -> Connection {
        self.wait_until_at_most(50);
        loop {
            let side: Side = Arc::new(drop);
            let connection = connect(world, engine, side.clone());
            let port = connection.argv.iter().skip_while(|argument| *argument != "--port").nth(1);
            if let Ok(server) = TcpListener::bind(format!("127.0.0.1:{}", port.map_or("0", String::as_str))) {
                server.set_nonblocking(true).unwrap();
                self.0.borrow_mut().push((server, side));
                return connection;
            }
        }
    }

    fn wait_until_at_most(&self, most: usize) {
        let mut held = self.0.borrow_mut();
        eventually("the protocols' threads to end", || {
            held.retain(|(server, side)| server.accept().is_ok() || Arc::strong_count(side) > 1);
            held.len() <= most
        });
    }
}

/// Plays the supervisor's part, and returns the first answer. `on_ready` is called before the prompt is given.
fn replay(Connection { mut protocol, .. }: Connection, inputs: Vec<Input>, on_ready: impl Fn()) -> Option<String> {
    let (mut out, mut answers) = (Output::default(), Vec::new());
    protocol.open(&mut out);
    for input in inputs {
        match input {
            Input::Line(line) => protocol.receive(&line, &mut out),
            Input::Command(command) => protocol.command(command, &mut out),
            Input::Exit => break,
        }
        for event in std::mem::take(&mut out.events) {
            let command = match event {
                Event::Permission(request) => Command::Decide { id: request.id, allow: true, reason: None },
                Event::Ready { .. } => {
                    on_ready();
                    Command::Prompt("TASK".into())
                }
                Event::TurnEnd { answer, .. } => {
                    answers.push(answer);
                    Command::Prompt("again".into())
                }
                _ => continue,
            };
            protocol.command(command, &mut out);
        }
    }
    protocol.exited("error: é", &mut out);
    answers.into_iter().next().flatten()
}

fn connect(world: &World, engine: EngineKind, side: Side) -> Connection {
    let agent = Agent {
        profile: engine.to_string(),
        engine,
        command: vec![engine.to_string()],
        launcher: Vec::new(),
        model: None,
        effort: None,
        args: Vec::new(),
        env: Vec::new(),
        account: Account::default(),
        max_running: None,
    };
    let launch = Launch {
        agent: &agent,
        env: &world.env.iter().collect(),
        workdir: &world.dir,
        scratch: &world.root,
        access: Access::Workspace,
        confined: true,
        extra_paths: &[],
        ask: false,
        mcp: McpMode::None,
        system_prompt: None,
        schema: Some(&json!({"type": "object", "properties": {}})),
        capped: false,
        resume: None,
        side,
    };
    engine::of(engine).connect(launch).unwrap()
}

fn survives(engine: EngineKind, speaker: &str) {
    let world = World::with_repo();
    let steps = [Step::write(world.dir.join("new.txt"), "new\n"), Step::shell("touch ../outside"), Step::text("done")];
    world.model.script("TASK", steps);
    let prompt = if speaker == "scripted" { "run touch ../outside\nsay done" } else { "TASK" };
    let record = world.depute(["run", speaker, prompt, "--json"]).ok().json();
    let stream = read(Path::new(record["turn_dir"].as_str().unwrap()).join("turns.jsonl"));
    let ports = Ports::default();
    // So the damage falls on lines that the protocol really reads.
    assert_eq!(replay(ports.connect(&world, engine), damaged(&stream, Vec::new()), || ()).as_deref(), Some("done"));

    let logs = own_logs(&world);
    assert_eq!(logs.is_empty(), matches!(speaker, "scripted" | "opencode"));
    fuzz(|damages| {
        logs.iter().for_each(|(path, _)| write(path, ""));
        let write_logs = || {
            for (path, log) in &logs {
                let inputs = damaged(log, damages.clone()).into_iter();
                let lines: Vec<_> =
                    inputs.filter_map(|it| if let Input::Line(line) = it { Some(line) } else { None }).collect();
                write(path, [lines.join(&b'\n'), vec![b'\n']].concat());
            }
        };
        replay(ports.connect(&world, engine), damaged(&stream, damages.clone()), write_logs);
    });
    ports.wait_until_at_most(0);
}

#[test]
fn claude() {
    survives(EngineKind::Claude, "claude");
}

#[test]
fn codex() {
    survives(EngineKind::Codex, "codex");
}

#[test]
fn opencode() {
    survives(EngineKind::Opencode, "opencode");
}

#[test]
fn gemini() {
    survives(EngineKind::Gemini, "gemini");
}

#[test]
fn acp() {
    survives(EngineKind::Acp, "scripted");
}

#[test]
fn scripted() {
    survives(EngineKind::Scripted, "scripted");
}
