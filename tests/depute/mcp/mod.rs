//! The MCP server, through the TypeScript SDK's client and rmcp's.

mod authority;
mod groups;
mod resources;
mod sessions;
mod sizes;
mod tasks;
mod work;
