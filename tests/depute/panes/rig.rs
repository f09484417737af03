//! A world inside a tmux server of its own.

use std::ops::Deref;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{World, eventually, read, write};

pub const ENGINES: [&str; 2] = ["claude", "codex"];

/// The pane that commands seem to come from.
pub const CALLER: &str = "%0";

pub struct Desk(pub World);

impl Deref for Desk {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Desk {
    /// Both engines trust its repository.
    pub fn new() -> Self {
        let desk = Self::untrusted();
        desk.trust(&desk.dir);
        desk
    }

    pub fn untrusted() -> Self {
        let mut world = World::with_repo();
        let socket = world.root.join("tmux.sock");
        // The server has no key, so an engine that has one got it from the caller.
        let server = world.program("tmux").env_remove("ANTHROPIC_AUTH_TOKEN").env_remove("OPENAI_API_KEY");
        let session = ["-f", "/dev/null", "new-session", "-d", "-x", "200", "-y", "60", "cat"];
        server.arg("-S").arg(&socket).args(session).run().ok();
        world.set_env("TMUX", format!("{},0,0", socket.display()));
        world.set_env("TMUX_PANE", CALLER);
        let desk = Self(world);
        desk.configure_codex("[notice.model_migrations]\n\"gpt-5.5\" = \"gpt-6-sol\"\n");
        desk
    }

    fn trust(&self, dir: &Path) {
        let projects = json!({dir.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
        write(
            self.home.join(".claude.json"),
            json!({"hasCompletedOnboarding": true, "projects": projects}).to_string(),
        );
        self.configure_codex(&format!("[projects.{dir:?}]\ntrust_level = \"trusted\"\n"));
    }

    fn configure_codex(&self, more: &str) {
        let file = self.home.join(".codex/config.toml");
        write(&file, format!("{}\n{more}", read(&file)));
    }

    #[track_caller]
    pub fn tmux(&self, arguments: &[&str]) -> String {
        self.program("tmux").arg("-S").arg(self.root.join("tmux.sock")).args(arguments).run().ok().text()
    }

    pub fn panes(&self) -> Vec<String> {
        self.tmux(&["list-panes", "-a", "-F", "#{pane_id}"]).lines().map(String::from).collect()
    }

    /// The newest pane that is not the caller's.
    #[track_caller]
    pub fn pane(&self) -> String {
        eventually("a new pane", || self.panes().len() > 1);
        self.panes().into_iter().max_by_key(|id| id[1..].parse::<u32>().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn assert_only_the_callers_pane(&self) {
        eventually("the pane to close", || self.panes() == [CALLER]);
    }

    pub fn focus(&self) -> String {
        self.tmux(&["display-message", "-p", "-t", "$0:", "#{pane_id}"])
    }

    pub fn screen(&self, pane: &str) -> String {
        self.tmux(&["capture-pane", "-p", "-t", pane])
    }

    #[track_caller]
    pub fn shows(&self, pane: &str, text: &str) {
        eventually(&format!("{text:?} in pane {pane}"), || self.screen(pane).contains(text));
    }

    pub fn press(&self, pane: &str, key: &str) {
        self.tmux(&["send-keys", "-t", pane, key]);
    }

    /// Puts text in the input box. It is pasted, because codex takes Enter after fast keys for a new line.
    #[track_caller]
    pub fn draft(&self, pane: &str, text: &str) {
        self.tmux(&["set-buffer", text, ";", "paste-buffer", "-p", "-d", "-t", pane]);
        self.shows(pane, text);
    }

    /// Waits until the engine's input box is up, past any start-up screen.
    #[track_caller]
    pub fn opened(&self, pane: &str) {
        eventually("the engine to set its title", || {
            let title = self.tmux(&["display-message", "-p", "-t", pane, "#{pane_title}"]);
            title.contains("✳") || title.ends_with("work")
        });
    }

    /// The record once this turn has its result.
    #[track_caller]
    pub fn after_turn(&self, name: &str, turn: u32) -> Value {
        self.record_when(name, |record| record["turn"] == turn && record["finished_at"].is_string())
    }

    #[track_caller]
    pub fn blocked(&self, name: &str) -> String {
        self.record_when(name, |record| record["status"] == "blocked")["request"]["detail"].as_str().unwrap().into()
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script =
                "for pane in $(tmux -S \"$0\" list-panes -aF '#D'); do tmux -S \"$0\" capture-pane -pt $pane; done";
            let screens = self.program("sh").args(["-c", script]).arg(self.root.join("tmux.sock")).run();
            eprintln!("{}", screens.stdout.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
        }
    }
}
