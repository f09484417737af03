//! The pinned agent CLIs, and the settings that point them at the scripted model and keep them off the network.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::write;

pub const ENGINES: [&str; 4] = ["claude", "codex", "opencode", "gemini"];

pub(super) fn bin_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/engines/node_modules/.bin")
}

#[track_caller]
pub fn engine_program(engine: &str) -> PathBuf {
    let program = bin_dir().join(engine);
    assert!(program.exists(), "{engine} is not installed: run `scripts/test`, or `npm ci` in tests/engines");
    program
}

/// Writes each engine's settings under `home` and returns the variables that go with them.
pub(super) fn configure(home: &Path, url: &str) -> Vec<(&'static str, String)> {
    write(home.join(".claude.json"), json!({"hasCompletedOnboarding": true}).to_string());

    let codex = format!(
        r#"model = "gpt-5.5"
model_provider = "test"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false

[model_providers.test]
name = "test"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"#
    );
    write(home.join(".codex/config.toml"), codex);

    let opencode = json!({
        "model": "test/m",
        "enabled_providers": ["test"],
        "provider": {"test": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": format!("{url}/v1"), "apiKey": "dummy"},
            "models": {"m": {"limit": {"context": 100_000, "output": 4000}, "cost": {"input": 3, "output": 15}}},
        }},
        "autoupdate": false,
        "share": "disabled",
    });
    write(home.join(".config/opencode/opencode.json"), opencode.to_string());

    let gemini = json!({
        "model": {"name": "gemini-2.5-flash"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"maxAttempts": 1, "enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
        "tools": {"useRipgrep": false},
    });
    write(home.join(".gemini/settings.json"), gemini.to_string());

    let variables = [
        ("ANTHROPIC_BASE_URL", url),
        ("ANTHROPIC_AUTH_TOKEN", "dummy"),
        ("CLAUDE_CODE_MAX_RETRIES", "0"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
        ("DISABLE_ERROR_REPORTING", "1"),
        ("DISABLE_TELEMETRY", "1"),
        ("OPENAI_API_KEY", "dummy"),
        ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
        ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
        // opencode asks for a plugin package as it starts, and takes a 404 well.
        ("npm_config_registry", url),
        ("GOOGLE_GEMINI_BASE_URL", url),
        ("GEMINI_API_KEY", "dummy"),
    ];
    variables.map(|(name, value)| (name, value.to_owned())).into()
}
