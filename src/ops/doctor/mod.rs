//! Checking that runs can work here, without calling a model.

mod probe;

use std::sync::Mutex;

use serde::Serialize;

use self::probe::Probe;
use super::Context;
use crate::engine;
use crate::launch::{self, profiles};
use crate::model::{Agent, EngineKind, Error, FailureClass, Profile, Result, RunOptions};
use crate::os::{confine, files};

/// An engine takes a few hundred megabytes, and there may be many profiles.
const AT_ONCE: usize = 4;
const OLDEST_GIT: (u32, u32) = (2, 38);

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// A part of the machine, or a profile.
    pub name: String,
    pub status: Health,
    pub detail: String,
    /// Null if all is well.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// An engine that is not installed, and that nothing asks for.
    Absent,
    Problem,
}

impl Check {
    fn new(name: &str, outcome: Result<String>) -> Self {
        let (status, detail, fix) = match outcome {
            Ok(detail) => (Health::Ok, detail, None),
            Err(error) => (Health::Problem, error.message, error.hint),
        };
        Self { name: name.to_owned(), status, detail, fix }
    }
}

/// The machine, then the profiles in `asked`, or with none every profile that calls a model.
pub fn examine(context: &Context, asked: &[String]) -> Result<Vec<Check>> {
    let no_confinement =
        |error: Error| error.hint("use Linux 6.2 or later with Landlock on, or run with --access full");
    let mut checks = vec![
        Check::new("settings", settings(context)),
        Check::new("state", context.store.check().map(|()| context.store.root().display().to_string())),
        Check::new("confinement", confine::mechanism().map(String::from).map_err(no_confinement)),
        Check::new("git", git(context)),
    ];
    checks.extend(launch::check_can_launch(context).err().map(|error| Check::new("caller", Err(error))));
    let Ok(mut all) = profiles::all(context) else { return Ok(checks) };
    all.retain(|_, profile| profile.engine != EngineKind::Scripted);
    let named: Vec<_> = asked.iter().map(|typed| profiles::find(context, typed)).collect::<Result<_>>()?;
    let chosen = if asked.is_empty() { all.into_iter().collect() } else { named };

    let (next, done) = (Mutex::new(chosen.iter().enumerate()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for context in vec![context.clone(); AT_ONCE] {
            let (next, done) = (&next, &done);
            scope.spawn(move || {
                while let Some((at, (name, profile))) = next.lock().ok().and_then(|mut next| next.next()) {
                    let check = self::profile(&context, name, profile, !asked.is_empty());
                    done.lock().iter_mut().for_each(|done| done.push((at, check.clone())));
                }
            });
        }
    });
    let mut done = done.into_inner().map_err(Error::bug)?;
    done.sort_by_key(|(at, _)| *at);
    let has_none = done.iter().all(|(_, check)| check.status == Health::Absent);
    checks.extend(done.into_iter().map(|(_, check)| check));
    let none = Error::refused("none is installed").hint("install one of those above; `depute demo` needs none");
    checks.extend(has_none.then(|| Check::new("engines", Err(none))));
    Ok(checks)
}

fn settings(context: &Context) -> Result<String> {
    context.config()?;
    let file = context.config_path().filter(|path| path.exists());
    Ok(file.map_or("no file, so the defaults".into(), |path| path.display().to_string()))
}

fn git(context: &Context) -> Result<String> {
    let (major, minor) = OLDEST_GIT;
    let unusable = |why: &str| Error::refused(why).hint(format!("install git {major}.{minor} or later"));
    let program = files::find_program("git", &context.env, &context.cwd).ok_or_else(|| unusable("not on PATH"))?;
    let probe = Probe::new(context.env.clone())?;
    let version =
        probe.version(&[program.to_string_lossy().into_owned()]).ok_or_else(|| unusable("it does not run"))?;
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_GIT {
        return Err(unusable(&format!("{version} is too old")));
    }
    Ok(version)
}

fn profile(context: &Context, name: &str, profile: &Profile, is_asked_for: bool) -> Check {
    if profiles::program(context, profile).is_some() {
        return Check::new(name, working(context, name, profile));
    }
    let program = profiles::command(profile).unwrap_or_default().into_iter().next().unwrap_or_default();
    let fix = match package(profile.engine).filter(|_| profile.command.is_empty()) {
        Some(package) => format!("npm install -g {package}"),
        None => "install it, or correct the profile's `command`".into(),
    };
    let is_wanted = is_asked_for || context.config().is_ok_and(|config| config.profiles.contains_key(name));
    let status = if is_wanted { Health::Problem } else { Health::Absent };
    Check { name: name.to_owned(), status, detail: format!("`{program}` is not on PATH"), fix: Some(fix) }
}

/// Starts the engine as a run would, up to the moment when it would get its prompt.
fn working(context: &Context, name: &str, profile: &Profile) -> Result<String> {
    let agent = launch::resolve_agent(context, name, &RunOptions::default())?;
    let options = context.config()?.defaults.overlay(&profile.options);
    engine::of(agent.engine).check(&agent, &options, confine::mechanism().is_ok())?;
    let probe = Probe::for_agent(&agent, &options, &context.env)?;
    // An unknown agent may take `--version` for anything.
    let version = package(agent.engine).and_then(|_| probe.version(&agent.command));
    let label = version.map_or(agent.engine.to_string(), |version| format!("{} {version}", agent.engine));
    match probe.handshake(&agent, &options) {
        Ok(()) => Ok(format!("{label}, billed to {}", agent.account.billing)),
        Err(failure) => Err(Error::failed(format!("{label}: {}", failure.reason)).hint(fix(&agent, failure.class))),
    }
}

fn fix(agent: &Agent, class: FailureClass) -> String {
    let update = package(agent.engine).map_or("check its `command`".into(), |it| format!("npm install -g {it}@latest"));
    match (class, agent.engine) {
        (FailureClass::Auth, EngineKind::Claude) => "claude auth login".into(),
        (FailureClass::Auth, EngineKind::Codex) => "codex login".into(),
        (FailureClass::Auth, EngineKind::Opencode) => "opencode auth login".into(),
        (FailureClass::Auth, EngineKind::Gemini) => "run gemini and log in, or set GEMINI_API_KEY".into(),
        (FailureClass::Auth, _) => "log in with the agent itself".into(),
        _ if !agent.args.is_empty() => format!("correct the profile's `args`, or {update}"),
        _ => format!("correct the engine's own settings, or {update}"),
    }
}

fn package(engine: EngineKind) -> Option<&'static str> {
    match engine {
        EngineKind::Claude => Some("@anthropic-ai/claude-code"),
        EngineKind::Codex => Some("@openai/codex"),
        EngineKind::Opencode => Some("opencode-ai"),
        EngineKind::Gemini => Some("@google/gemini-cli"),
        EngineKind::Acp | EngineKind::Scripted => None,
    }
}
