//! Protocol 2026-07-28 and the Tasks extension, which only rmcp's client speaks.

use rmcp::RoleClient;
use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};

use crate::support::World;

type Client = RunningService<RoleClient, ClientConfig>;

async fn connect(world: &World, capabilities: ClientCapabilities) -> Client {
    let mut command = tokio::process::Command::from(world.command(["mcp"]).into_command());
    command.kill_on_drop(true);
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = ClientConfig::new(capabilities, Implementation::new("test", "1"));
    client.serve_with_lifecycle(TokioChildProcess::new(command).unwrap(), lifecycle).await.unwrap()
}

async fn call(client: &Client, tool: &'static str, arguments: Value) -> CallToolResponse {
    client.call_tool_once(CallToolRequestParams::new(tool).with_arguments(object(arguments))).await.unwrap()
}

async fn begin(client: &Client, tool: &'static str, arguments: Value) -> String {
    let CallToolResponse::Task(created) = call(client, tool, arguments).await else { panic!("expected a task") };
    assert_eq!(created.meta.unwrap()["depute/session"], "job");
    created.task.task_id
}

async fn task(client: &Client, id: &str) -> Value {
    json!(client.get_task(GetTaskParams::new(id)).await.unwrap())
}

#[tokio::test]
async fn a_task_lasts_through_fix_ups_and_servers_and_then_never_changes() {
    let world = World::with_repo();
    let takes_tasks = || ClientCapabilities::builder().enable_tasks().build();
    let (client, gate) = (connect(&world, takes_tasks()).await, world.gate());
    let script = format!("say Not yet.\nnext\nrun {}\nwrite made yes\nsay Fixed.", gate.command());
    let spawn = json!({"profile": "scripted", "name": "job", "prompt": script, "verify": "test -e made"});
    let first = begin(&client, "spawn", spawn).await;
    gate.reached();
    assert_eq!(task(&client, &first).await["status"], "working");
    client.cancel().await.unwrap();

    gate.open();
    world.depute(["wait", "job"]).ok();
    let client = connect(&world, takes_tasks()).await;
    let done = task(&client, &first).await;
    assert_eq!([&done["status"], &done["result"]["structuredContent"]["answer"]], ["completed", "Fixed."]);

    let second = begin(&client, "session_send", json!({"session": "job", "prompt": "wait 1h"})).await;
    client.cancel_task(CancelTaskParams::new(&first)).await.unwrap();
    assert_eq!(task(&client, &second).await["status"], "working");
    client.cancel_task(CancelTaskParams::new(&second)).await.unwrap();
    assert_eq!(task(&client, &second).await["status"], "cancelled");
    assert_eq!(task(&client, &first).await, done);

    world.in_place("job", &["--replace"], "say Another run.");
    for id in [&first, "job:1", "nonsense"] {
        let error = client.get_task(GetTaskParams::new(id)).await.unwrap_err();
        assert!(error.to_string().contains("-32602"), "{error}");
    }
}

#[tokio::test]
async fn a_client_without_tasks_gets_plain_replies_and_can_listen() {
    let world = World::with_repo();
    let (client, gate) = (connect(&world, ClientCapabilities::default()).await, world.gate());
    let spawn = json!({"profile": "scripted", "name": "job", "prompt": format!("run {}", gate.command())});
    assert!(matches!(call(&client, "spawn", spawn).await, CallToolResponse::Complete(_)));
    gate.reached();

    let uri = "depute://sessions/job/result";
    let mut updates = client.listen(SubscriptionFilter::builder().resource_subscription(uri).build()).await.unwrap();
    client.read_resource(ReadResourceRequestParams::new(uri)).await.unwrap();
    gate.open();
    let update = tokio::time::timeout(std::time::Duration::from_secs(180), updates.next()).await.unwrap();
    assert_eq!(json!(update.unwrap())["params"]["uri"], uri);
}
