//! The engine's side of a run, and what it can and cannot honour.

use std::collections::BTreeMap;

use super::{Context, profiles};
use crate::engine::{self, Reports, environment};
use crate::model::{Agent, EngineKind, Env, Error, Price, Profile, Result, RunOptions};
use crate::os::files;

pub(super) fn agent(context: &Context, name: &str, profile: &Profile, options: &RunOptions) -> Result<Agent> {
    let (kind, engine) = (profile.engine, engine::of(profile.engine));
    let settings = context.config()?.engines.get(&kind);
    let env = environment::with_overrides(&context.env, &options.env);
    let locate = |mut command: Vec<String>| -> Result<Vec<String>> {
        let Some(typed) = command.first_mut() else { return Ok(command) };
        let program = files::find_program(typed, &env, &context.cwd);
        *typed = program.and_then(|path| path.into_os_string().into_string().ok()).ok_or_else(|| {
            Error::refused(format!("the profile `{name}` needs `{typed}`, which is not installed or not on PATH"))
                .hint("depute doctor")
        })?;
        Ok(command)
    };
    let (command, launcher) = (locate(profiles::command(profile)?)?, locate(profile.launcher.clone())?);
    if kind == EngineKind::Opencode && !launcher.is_empty() {
        let error = "opencode reports spend and asks for permission on a loopback port, which no launcher carries";
        return Err(Error::refused(error).hint(format!("another engine, or no `launcher` in the profile `{name}`")));
    }
    let by_tier = options.tier.map(|tier| {
        let model = settings.and_then(|settings| settings.tiers.get(&tier)).map(String::as_str).or(engine.tier(tier));
        model.map(String::from).ok_or_else(|| {
            Error::refused(format!("{kind} has no model for --tier {tier}"))
                .hint(format!("--model, or set `tiers = {{ {tier} = \"MODEL\" }}` under [engines.{kind}]"))
        })
    });
    Ok(Agent {
        profile: name.to_owned(),
        engine: kind,
        command,
        launcher,
        model: options.model.clone().map(Ok).or(by_tier).transpose()?,
        effort: options.effort.clone(),
        args: options.args.clone(),
        env: options.env.clone(),
        account: engine.account(&env),
        max_running: settings.and_then(|settings| settings.max_running),
    })
}

/// Refuses a cap that could not be held on this agent.
pub fn check_caps(
    agent: &Agent,
    capped: bool,
    in_dollars: bool,
    prices: &BTreeMap<String, Price>,
    env: &Env,
) -> Result<()> {
    let engine = engine::of(agent.engine);
    if capped && engine.reports() == Reports::Nothing {
        let error =
            Error::refused(format!("`{}` does not report its spend, so a cap cannot be enforced", agent.profile));
        return Err(error.hint("limit it by --timeout or --deadline"));
    }
    if !in_dollars || engine.reports() == Reports::TokensAndCost {
        return Ok(());
    }
    let model = agent.model.clone().or_else(|| engine.configured_model(&environment::with_overrides(env, &agent.env)));
    if model.as_ref().is_some_and(|model| prices.contains_key(model)) {
        return Ok(());
    }
    let price = model.map_or("--model with a price under [prices]".into(), |model| format!("set [prices.\"{model}\"]"));
    Err(Error::refused(format!(
        "{} reports no cost and its model has no price, so a dollar cap cannot be enforced",
        agent.engine
    ))
    .hint(format!("--max-tokens or --tree-max-tokens instead, or {price}")))
}

/// Refuses to go on with a run on another account than it began with.
pub fn check_account(agent: &Agent, env: &Env) -> Result<()> {
    let now = engine::of(agent.engine).account(&environment::with_overrides(env, &agent.env));
    let place =
        |dir: &Option<std::path::PathBuf>| dir.as_ref().map_or("nowhere".into(), |dir| dir.display().to_string());
    let change = if now.state_dir != agent.account.state_dir {
        format!(
            "keeps its conversation in {}, and here it would look in {}",
            place(&agent.account.state_dir),
            place(&now.state_dir)
        )
    } else if now.billing != agent.account.billing {
        format!("is billed to {}, and here it would be billed to {}", agent.account.billing, now.billing)
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("the run {change}")).hint("call it from the environment that started it"))
}
