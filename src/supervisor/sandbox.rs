//! How a child's code is started: what it may write, and its environment. The engine, `--setup` and `--verify`
//! all go through here.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::guard::Guard;
use super::launcher::{self, Job, Terms};
use super::nesting;
use crate::engine::{self, environment};
use crate::model::{Access, Because, Env, Error, Result, Span, Spec, Verify, VerifyStatus, new_token};
use crate::os::confine::{self, Confinement};
use crate::os::process::{self, TOKEN_VARIABLE};
use crate::os::{detach, files, writable};

pub(super) const SHELL: &str = "/bin/sh";
/// How long a process has between TERM and KILL.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// It is short, because tools put sockets in it.
pub(super) fn scratch_dir(token: &str) -> PathBuf {
    format!("/tmp/depute-{token}").into()
}

/// Where a sandbox is.
pub struct Site<'a> {
    pub name: &'a str,
    pub workdir: &'a Path,
    /// What `workspace` access may write there.
    pub roots: Vec<PathBuf>,
    pub state: &'a Path,
    pub port: u16,
}

pub struct Sandbox {
    pub confinement: Confinement,
    /// For `--setup` and `--verify`, which must be able to build in a read-only run's own checkout.
    shell_confinement: Confinement,
    /// For the engine and `--verify`.
    pub env: Env,
    pub setup_env: Env,
    pub workdir: PathBuf,
    pub scratch: PathBuf,
    token: String,
    launcher: Vec<String>,
    stall: Option<Span>,
    guard: Option<Guard>,
}

impl Sandbox {
    pub fn new(spec: &Spec, site: &Site, caller: &Env) -> Result<Self> {
        let scratch = scratch_dir(&spec.token);
        let made = DirBuilder::new().mode(0o700).recursive(true).create(&scratch);
        made.or_fail(format_args!("cannot create {}", scratch.display()))?;
        let [env, setup_env] =
            [environment::for_child(&spec.agent, caller).env, environment::for_setup(&spec.agent, caller)].map(
                |mut env| {
                    env.set("TMPDIR", &scratch);
                    env.set("PWD", site.workdir);
                    env.set(TOKEN_VARIABLE, &spec.token);
                    env.set("DEPUTE_NAME", site.name);
                    env.set("DEPUTE_PORT", site.port.to_string());
                    env
                },
            );
        let confinement = confinement(spec, spec.access, site, &setup_env);
        let shell_confinement = match spec.access {
            Access::ReadOnly if spec.options.in_checkout() => {
                self::confinement(spec, Access::Workspace, site, &setup_env)
            }
            _ => confinement.clone(),
        };
        Ok(Self {
            confinement,
            shell_confinement,
            env,
            setup_env,
            workdir: site.workdir.to_owned(),
            scratch,
            token: spec.token.clone(),
            launcher: spec.agent.launcher.clone(),
            stall: spec.options.stall(),
            guard: cfg!(target_os = "macos").then(|| Guard::start(&spec.token)).transpose()?,
        })
    }

    pub fn is_confined(&self) -> bool {
        self.confinement != Confinement::None
    }

    /// Starts the engine, on pipes. It gets TERM if this thread dies.
    pub fn engine(&self, argv: &[String], env: &Env) -> Result<(Child, Option<Job>)> {
        self.start(argv, env, None)
    }

    /// Starts a shell command, with its output in a new `log`.
    pub fn shell(&self, script: &str, env: &Env, log: &Path) -> Result<(Child, Option<Job>)> {
        let _ = std::fs::remove_file(log);
        self.start(&[SHELL.into(), "-c".into(), script.into()], env, Some(log))
    }

    /// Only a shell command has a `log`.
    fn start(&self, argv: &[String], env: &Env, log: Option<&Path>) -> Result<(Child, Option<Job>)> {
        let confinement = if log.is_some() { &self.shell_confinement } else { &self.confinement };
        let (program, arguments) = argv.split_first().ok_or_else(|| Error::bug("an empty command"))?;
        let (mut command, job) = if self.launcher.is_empty() {
            let mut command = confinement.command(program)?;
            command.args(arguments);
            (command, None)
        } else {
            let terms = Terms {
                confinement: confinement.clone(),
                workdir: self.workdir.clone(),
                scratch: self.scratch.clone(),
                token: self.token.clone(),
                one_stream: log.is_some(),
                look_every: self.stall.filter(|_| log.is_none()).map(|stall| stall.0 / 4),
            };
            Job::new(&self.launcher, terms, argv).map(|(command, job)| (command, Some(job)))?
        };
        command.env_clear().envs(env.iter()).current_dir(&self.workdir);
        match log {
            Some(log) => command.stdin(Stdio::null()).stdout(files::append(log)?).stderr(files::append(log)?),
            None => command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        };
        detach::tie_to_parent(&mut command);
        let child = command.spawn().or_fail(format_args!("cannot run {program} in {}", self.workdir.display()))?;
        self.guard.iter().for_each(|guard| guard.watch(child.id()));
        Ok((child, job))
    }
}

fn confinement(spec: &Spec, access: Access, site: &Site, env: &Env) -> Confinement {
    // Without the kernel's help, read-only rests on the engine's own settings. `launch` has refused the rest.
    if access == Access::Full || (spec.unconfined && confine::mechanism().is_err()) {
        return Confinement::None;
    }
    let mut paths = engine::of(spec.agent.engine).state_dirs(env);
    paths.retain(|dir| files::create_private_dir(dir).is_ok());
    paths.extend(["/dev".into(), scratch_dir(&spec.token)]);
    paths.extend(spec.options.writable.iter().cloned());
    if access == Access::Workspace {
        paths.extend(site.roots.iter().cloned());
        paths.extend(writable::package_caches(env));
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let temp_dirs = writable::shared_temp_dirs().into_iter().map(|dir| real(&dir));
        paths.extend(temp_dirs.filter(|dir| ![site.state, &spec.cwd].iter().any(|kept| real(kept).starts_with(dir))));
    }
    Confinement::Writable(paths)
}

/// A port that is free now, from below the range that the kernel hands to outgoing connections.
pub fn free_port(mut claim: impl FnMut(u16) -> Result<bool>) -> Result<u16> {
    for port in std::iter::repeat_with(|| fastrand::u16(20_000..32_768)).take(1000) {
        let taken = std::net::TcpListener::bind(("127.0.0.1", port));
        if !taken.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse) && claim(port)? {
            return Ok(port);
        }
    }
    Err(Error::failed("there is no free port for DEPUTE_PORT"))
}

/// `exit` is None if the command ran out of time.
pub(super) fn verify_status(exit: Option<ExitStatus>) -> VerifyStatus {
    match exit {
        Some(exit) if exit.success() => VerifyStatus::Pass,
        Some(_) => VerifyStatus::Fail,
        None => VerifyStatus::Error,
    }
}

/// Runs a run's `--setup`, if `set_up`, and its `--verify` somewhere else, such as on a merge, as they ran for the
/// run. It blocks, and leaves no process behind. None if the run has no verify command.
pub fn verify_elsewhere(spec: &Spec, site: &Site, set_up: bool, caller: &Env, log: &Path) -> Result<Option<Verify>> {
    let Some(command) = &spec.options.verify else { return Ok(None) };
    let spec = Spec { token: new_token(), ..spec.clone() };
    let mut sandbox = Sandbox::new(&spec, site, caller)?;
    if sandbox.guard.is_none() {
        sandbox.guard = Some(Guard::start(&spec.token)?);
    }
    let run = |script: &str, env: &Env, limit: Option<Span>| -> Result<VerifyStatus> {
        let (mut child, mut job) = sandbox.shell(script, env, log)?;
        let (pid, (done, exit)) = (child.id(), mpsc::channel());
        job.iter_mut().for_each(Job::block_while_queued);
        std::thread::spawn(move || done.send(child.wait().ok()));
        let exit = exit.recv_timeout(limit.map_or(Duration::MAX, |span| span.0)).ok().flatten();
        let is_ours = |process: &process::Process| process.session == pid || process.has_token(&spec.token);
        process::sweep(launcher::grace(&spec.agent, GRACE), || process::trees(is_ours, nesting::ends_by_itself));
        let failure = job.and_then(Job::failure).filter(|_| exit.is_some());
        failure.map_or(Ok(verify_status(exit)), |reason| Err(Error::failed(reason)))
    };
    let setup = spec.options.setup.as_ref().filter(|_| set_up);
    let status = match setup.map(|setup| run(setup, &sandbox.setup_env, spec.options.timeout())) {
        None | Some(Ok(VerifyStatus::Pass)) => run(command, &sandbox.env, spec.options.verify_timeout()),
        Some(failed) => failed.map(|_| VerifyStatus::Error),
    };
    let _ = std::fs::remove_dir_all(&sandbox.scratch);
    Ok(Some(Verify { status: status?, command: command.clone(), output_file: Some(log.to_owned()), tree: None }))
}
