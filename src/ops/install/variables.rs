//! The variables that the server needs, for engines that pass on only those that they are told to. Only names are
//! written, so no secret reaches a file and a later value is the one that counts.

use std::collections::BTreeSet;

use super::Context;
use crate::engine::{self, environment};
use crate::launch::profiles::{self, REAL_ENGINES};
use crate::model::Result;
use crate::os::process::TOKEN_VARIABLE;

/// Where depute and the engines keep their files, who pays, the way to the network, and the caller's pane.
const ALWAYS: &str = "DEPUTE_CONFIG DEPUTE_STATE_DIR XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME \
    CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME \
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL CLAUDE_CODE_OAUTH_TOKEN GEMINI_API_KEY OPENAI_API_KEY \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy \
    TERM_PROGRAM TMUX TMUX_PANE HERDR_ENV HERDR_PANE_ID HERDR_SOCKET_PATH VIRTUAL_ENV";

/// How the names of the engines', git's and the usual toolchains' settings start. They count if they are set now.
const IF_SET: &str = "ANTHROPIC_ CLAUDE_ CODEX_ GEMINI_ GOOGLE_ OPENAI_ OPENCODE_ DISABLE_ DO_NOT_TRACK CLOUD_ML_REGION \
    AWS_PROFILE AWS_REGION GIT_AUTHOR_ GIT_COMMITTER_ GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM SSH_AUTH_SOCK SSL_CERT_ \
    NODE_EXTRA_CA_CERTS XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS CARGO_HOME CARGO_TARGET_DIR RUSTUP_HOME GOPATH GOCACHE \
    GOMODCACHE JAVA_HOME GRADLE_USER_HOME PNPM_HOME BUN_INSTALL UV_CACHE_DIR npm_config_cache npm_config_registry";

pub fn needed(context: &Context) -> Result<BTreeSet<String>> {
    let set: Vec<&str> = context.env.iter().filter_map(|(name, _)| name.to_str()).collect();
    let mut names: BTreeSet<&str> = ALWAYS.split_whitespace().collect();
    names.extend(set.iter().filter(|name| IF_SET.split_whitespace().any(|start| name.starts_with(start))));
    let secrets: Vec<&str> = set.iter().copied().filter(|name| environment::is_secret(name)).collect();
    names.extend(REAL_ENGINES.iter().flat_map(|engine| engine::of(*engine).own_secrets(&context.env, &secrets)));
    let (profiles, defaults) = (profiles::all(context)?, &context.config()?.defaults);
    let passed = profiles.values().flat_map(|profile| &profile.options.env).chain(&defaults.env);
    names.extend(passed.map(String::as_str).filter(|entry| !entry.contains('=')));
    names.retain(|name| *name != TOKEN_VARIABLE && !environment::is_marker(name));
    Ok(names.into_iter().map(String::from).collect())
}
