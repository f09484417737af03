//! The protocol's methods.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rmcp::model::*;
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::call::{Args, Call};
use super::resources::{self, Address};
use super::returned::Returned;
use super::updates::Updates;
use super::{size, tasks, tools, view};
use crate::model::{Because, Error, ErrorKind, Result, text};
use crate::ops::Context;

type Request = RequestContext<RoleServer>;
type Answer<T> = Result<T, ErrorData>;

pub struct Server {
    /// Each request gets a copy, which reads the settings anew.
    context: Mutex<Context>,
    /// By URI, for clients older than 2026-07-28. Dropping one ends it.
    subscriptions: Mutex<HashMap<String, JoinSet<()>>>,
    returned: Returned,
}

impl Server {
    pub fn new(context: Context) -> Self {
        // Once, so that no copy has to walk the process tree.
        context.caller();
        Self { context: context.into(), subscriptions: Mutex::default(), returned: Returned::default() }
    }

    fn context(&self, request: &Request) -> Context {
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let client = request.client_info().map(|client| client.name).unwrap_or_default();
        context.called_over_mcp(&client, request.meta.get("threadId").and_then(Value::as_str))
    }

    /// Does the work on a thread, and meanwhile passes its progress out and a cancellation in.
    async fn perform<T: Send + 'static>(
        &self,
        request: &Request,
        work: impl FnOnce(&Call) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cancelled, wanted) = UnixStream::pair().or_fail("cannot take another call")?;
        let (context, (progress, mut steps)) = (self.context(request), mpsc::unbounded_channel());
        let returned = self.returned.clone();
        let mut done = spawn_blocking(move || {
            let tell = &|step: &str| drop(progress.send(step.to_owned()));
            work(&Call { context, cancelled: cancelled.as_fd(), tell, returned })
        });
        let (mut wanted, mut count) = (Some(wanted), 0.0);
        loop {
            tokio::select! {
                done = &mut done => return done.map_err(Error::bug)?,
                () = request.ct.cancelled(), if wanted.is_some() => wanted = None,
                Some(step) = steps.recv() => if let Some(token) = request.meta.get_progress_token() {
                    count += 1.0;
                    let step = ProgressNotificationParam::new(token, count).with_message(text::one_line(&step, 300));
                    let _ = request.peer.notify_progress(step).await;
                },
            }
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let offered = ServerCapabilities::builder().enable_tools().enable_resources().enable_resources_subscribe();
        ServerConfig::new(offered.enable_tasks().build())
            .with_server_info(Implementation::new("depute", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Request) -> Answer<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(tools::ALL.iter().map(tools::Tool::describe).collect()))
    }

    async fn call_tool(&self, asked: CallToolRequestParams, request: Request) -> Answer<CallToolResponse> {
        let tool = tools::find(&asked.name).map_err(protocol_error)?;
        let takes_tasks = request.client_capabilities().is_some_and(|client| client.supports_tasks());
        let response = self.perform(&request, move |call| {
            let args = Args::new(tool, asked.arguments.unwrap_or_default())?;
            Ok(match tool.call(call, args, takes_tasks)? {
                tools::Reply::Done(reply) => tool_result(reply).into(),
                tools::Reply::Task(record) => CallToolResponse::Task(tasks::create(&record)),
            })
        });
        Ok(response.await.unwrap_or_else(|error| tool_error(&error).into()))
    }

    async fn get_task(&self, asked: GetTaskParams, request: Request) -> Answer<GetTaskResult> {
        self.perform(&request, move |call| tasks::get(&call.context, &asked.task_id)).await.map_err(protocol_error)
    }

    /// No task asks for input, so there is nothing to take.
    async fn update_task(&self, asked: UpdateTaskParams, request: Request) -> Answer<()> {
        self.get_task(GetTaskParams::new(asked.task_id), request).await.map(drop)
    }

    async fn cancel_task(&self, asked: CancelTaskParams, request: Request) -> Answer<()> {
        self.perform(&request, move |call| tasks::cancel(&call.context, &asked.task_id)).await.map_err(protocol_error)
    }

    async fn list_resources(&self, _: Option<PaginatedRequestParams>, _: Request) -> Answer<ListResourcesResult> {
        let listed = resources::FIXED.map(|(uri, name)| Resource::new(uri, name).with_mime_type(resources::JSON));
        Ok(ListResourcesResult::with_all_items(listed.into()))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Answer<ListResourceTemplatesResult> {
        let listed = resources::TEMPLATES.map(|(uri, name)| ResourceTemplate::new(uri, name));
        Ok(ListResourceTemplatesResult::with_all_items(listed.into()))
    }

    async fn read_resource(&self, asked: ReadResourceRequestParams, request: Request) -> Answer<ReadResourceResponse> {
        let read = self.perform(&request, move |call| {
            let (kind, text) = Address::parse(&asked.uri)?.read(&call.context)?;
            Ok(ReadResourceResult::new(vec![ResourceContents::text(text, asked.uri).with_mime_type(kind)]).into())
        });
        read.await.map_err(|error| match error.kind {
            ErrorKind::Refused => ErrorData::resource_not_found(error.to_string(), None),
            _ => protocol_error(error),
        })
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let uris = requested.resource_subscriptions.iter().flatten().filter(|uri| Address::parse(uri).is_ok());
        Some(SubscriptionFilter::builder().resource_subscriptions(uris).build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Answer<()> {
        let uris = subscription.accepted().resource_subscriptions.clone().unwrap_or_default();
        let mut updates = Updates::start(self.context(subscription.request_context()), uris).map_err(protocol_error)?;
        loop {
            tokio::select! {
                () = subscription.cancelled() => return Ok(()),
                Some(uri) = updates.next() => drop(subscription.sink().notify_resource_updated(uri).await),
            }
        }
    }

    async fn subscribe(&self, asked: SubscribeRequestParams, request: Request) -> Answer<()> {
        let mut updates = Updates::start(self.context(&request), vec![asked.uri.clone()]).map_err(protocol_error)?;
        let mut forwarding = JoinSet::new();
        forwarding.spawn(async move {
            while let Some(uri) = updates.next().await {
                let _ = request.peer.notify_resource_updated(ResourceUpdatedNotificationParam::new(uri)).await;
            }
        });
        self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner).insert(asked.uri, forwarding);
        Ok(())
    }

    async fn unsubscribe(&self, asked: UnsubscribeRequestParams, _: Request) -> Answer<()> {
        self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner).remove(&asked.uri);
        Ok(())
    }
}

/// Some clients show a model the structured form and others the text, so each holds all of the reply.
pub(super) fn tool_result(reply: Value) -> CallToolResult {
    CallToolResult::structured(size::within(reply, size::REPLY))
}

fn tool_error(error: &Error) -> CallToolResult {
    let hint = error.hint.as_deref().map(tools::in_tool_words);
    let reply = json!({"error": error.message, "kind": error.kind, "hint": hint});
    CallToolResult::structured_error(size::within(view::compact(reply), size::ERROR))
}

fn protocol_error(error: Error) -> ErrorData {
    let message = text::one_line(&error.to_string(), 1000);
    match error.kind {
        ErrorKind::Refused => ErrorData::invalid_params(message, None),
        _ => ErrorData::internal_error(message, None),
    }
}
