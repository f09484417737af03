//! The MCP server: parse, call `ops`, render. It owns nothing, so runs outlive it.
//!
//! `server` is the only asynchronous part. Each request is carried out on a thread of its own, by ordinary code.

mod call;
mod follow;
mod land;
mod options;
mod plan;
mod resources;
mod returned;
mod server;
mod size;
mod start;
mod steer;
mod tasks;
mod tools;
mod transcript;
mod updates;
mod view;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use crate::model::{Because, Error, Result};
use crate::ops::Context;

/// Each wait holds a thread, and must not keep another call from getting one.
const MOST_THREADS: usize = 10_000;

/// Serves the client on standard input and output until it leaves.
pub fn serve(context: Context) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MOST_THREADS).build();
    runtime.or_fail("cannot start the MCP server")?.block_on(async {
        match server::Server::new(context).serve(rmcp::transport::io::stdio_pipes()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(Error::bug),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).or_fail("the MCP handshake failed"),
        }
    })
}
