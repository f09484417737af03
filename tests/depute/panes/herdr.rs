//! herdr, as a stand-in socket that answers as herdr 0.8 does. A tmux window is its terminal.

use std::io::BufReader;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use depute::os::socket::{read_line, write_line};
use serde_json::{Value, json};

use super::rig::Desk;
use crate::support::Step;

fn in_herdr() -> (Desk, Arc<Mutex<Vec<Value>>>) {
    let mut desk = Desk::new();
    let (socket, tmux) = (desk.root.join("herdr.sock"), desk.root.join("tmux.sock"));
    let (listener, calls) = (UnixListener::bind(&socket).unwrap(), Arc::<Mutex<Vec<Value>>>::default());
    desk.0.env.retain(|name, _| !name.starts_with("TMUX"));
    desk.0.set_env("HERDR_SOCKET_PATH", socket);
    desk.0.set_env("HERDR_PANE_ID", "w2:p3");
    let seen = calls.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let call: Value = read_line(BufReader::new(&stream)).unwrap();
            let params = &call["params"];
            let (key, value) = match call["method"].as_str().unwrap() {
                "pane.get" if params["pane_id"] == "w2:p3" => {
                    ("result", json!({"pane": {"pane_id": "w2:p3", "tab_id": "w2:t1", "workspace_id": "w2"}}))
                }
                "layout.apply" => {
                    let command = params["root"]["command"].as_array().unwrap().iter().filter_map(Value::as_str);
                    let mut open = std::process::Command::new("tmux");
                    assert!(
                        open.arg("-S").arg(&tmux).args(["new-window", "-d"]).args(command).status().unwrap().success()
                    );
                    ("result", json!({"layout": {"root": {"type": "pane", "pane_id": "w2:p9"}}}))
                }
                "pane.move" => ("result", json!({})),
                _ => ("error", json!({"code": "pane_not_found", "message": "pane not found"})),
            };
            seen.lock().unwrap().push(call.clone());
            write_line(&stream, &json!({"id": call["id"], key: value})).unwrap();
        }
    });
    (desk, calls)
}

#[test]
fn a_split_opens_as_a_tab_of_the_callers_workspace_and_moves_beside_the_caller() {
    let (desk, calls) = in_herdr();
    desk.model.script("TASK", [Step::text("From herdr.")]);
    let run = desk.depute(["run", "claude", "TASK", "--pane", "--split", "down", "--name", "helper"]).ok();
    assert_eq!(run.text(), "From herdr.");
    desk.assert_only_the_callers_pane();

    let calls = calls.lock().unwrap();
    let [.., tab, moved] = &calls[..] else { panic!("{calls:#?}") };
    let (tab, moved) = (&tab["params"], &moved["params"]);
    assert_eq!(
        [&tab["workspace_id"], &tab["tab_label"], &tab["focus"]],
        [&json!("w2"), &json!("helper"), &json!(false)]
    );
    assert!(tab.get("tab_id").is_none(), "a tab's id would replace that tab");
    let beside = json!({"type": "tab", "tab_id": "w2:t1", "target_pane_id": "w2:p3", "split": "down"});
    assert_eq!(*moved, json!({"pane_id": "w2:p9", "destination": beside, "focus": false}));
    assert!(!format!("{calls:?}").contains("dummy"), "the key stays out of the multiplexer");
}

#[test]
fn a_caller_whose_pane_has_gone_is_refused() {
    let (desk, _) = in_herdr();
    desk.command(["spawn", "claude", "TASK", "--pane"]).env("HERDR_PANE_ID", "w1:p1").run().refused("pane not found");
}
