//! Checking a planner's tracks, and writing them as a plan.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::overlap::may_overlap;
use super::prompts;
use crate::group::plan::{Edges, TrackKind, plain_name};
use crate::model::template::escape;
use crate::model::{Error, Record, Result, RunOptions, text};

pub(super) const MOST_TRACKS: usize = 16;
const MOST_PATHS: usize = 200;

// Where each of the caller's options goes. The rest go to every run.
const FOR_THE_WHOLE: &[&str] = &["verify", "verify_timeout", "allow_paths", "on_finish", "out_dir"];
const FOR_CHECKOUTS: &[&str] = &["base", "copy", "setup"];
const FOR_WRITERS: &[&str] = &["access", "writable", "verify_fixups"];
const FOR_THE_PLAN: &[&str] = &["tree_budget_usd", "tree_max_tokens", "ledger"];
const FOR_NONE: &[&str] = &["name", "replace", "worktree", "judge", "keep"];

#[derive(Deserialize)]
pub(super) struct Split {
    delegate: bool,
    pub reason: String,
    #[serde(default)]
    tracks: Vec<Track>,
}

#[derive(Deserialize)]
struct Track {
    name: String,
    kind: TrackKind,
    task: String,
    #[serde(default)]
    paths: Vec<String>,
    #[serde(default)]
    after: Vec<String>,
}

#[derive(Serialize)]
struct PlanFile {
    name: Option<String>,
    description: String,
    dir: Option<Value>,
    defaults: Map<String, Value>,
    nodes: Vec<Node>,
    integrate: Option<Map<String, Value>>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    track: Option<TrackKind>,
    #[serde(flatten)]
    options: Map<String, Value>,
    prompt: String,
}

fn only(asked: &RunOptions, keys: &[&[&str]]) -> Map<String, Value> {
    asked.entries().into_iter().filter(|(key, _)| keys.concat().contains(&key.as_str())).collect()
}

pub(super) fn for_every_run(asked: &RunOptions) -> RunOptions {
    let others = [FOR_THE_WHOLE, FOR_CHECKOUTS, FOR_WRITERS, FOR_THE_PLAN, FOR_NONE].concat();
    let kept = asked.entries().into_iter().filter(|(key, _)| !others.contains(&key.as_str()));
    RunOptions::from_entries(kept).expect("options read back what they wrote")
}

impl Track {
    fn scope(&self) -> RunOptions {
        RunOptions { allow_paths: self.paths.clone(), ..RunOptions::default() }
    }
}

impl Split {
    /// The planner's answer, or all that is wrong with it.
    pub fn read(planner: &Record) -> Result<Self, String> {
        let answer = planner.structured_output.clone().unwrap_or_default();
        let mut split = Self::deserialize(answer).map_err(|cause| cause.to_string())?;
        if !split.delegate {
            split.tracks.clear();
        }
        if split.tracks.len() > MOST_TRACKS
            || split.tracks.iter().any(|it| it.scope().allowed_globs().len() > MOST_PATHS)
        {
            return Err(format!("there may be at most {MOST_TRACKS} tracks, with {MOST_PATHS} paths each"));
        }
        for track in &mut split.tracks {
            std::iter::once(&mut track.name).chain(&mut track.after).for_each(|it| *it = plain_name(it).to_lowercase());
        }
        let problems = split.problems();
        if problems.is_empty() { Ok(split) } else { Err(text::one_line(&problems.join("; "), 800)) }
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.tracks.iter().position(|track| track.name == name)
    }

    fn edges(&self) -> Edges {
        Edges::new(
            self.tracks.iter().map(|it| it.after.iter().filter_map(|name| self.place_of(name)).collect()).collect(),
        )
    }

    fn workers(&self) -> impl Iterator<Item = (usize, &Track)> {
        self.tracks.iter().enumerate().filter(|(_, track)| track.kind == TrackKind::Worker)
    }

    fn problems(&self) -> Vec<String> {
        let (edges, mut problems) = (self.edges(), Vec::new());
        for (place, Track { name, task, after, .. }) in self.tracks.iter().enumerate() {
            let is_taken = self.place_of(name) != Some(place) || name == "planner" || name.starts_with("judge");
            problems.extend(is_taken.then(|| format!("the name `{name}` is taken")));
            problems.extend(task.trim().is_empty().then(|| format!("`{name}` has no task")));
            let unknown = after.iter().filter(|upstream| self.place_of(upstream).is_none());
            problems.extend(unknown.map(|upstream| format!("`{name}` is after `{upstream}`, which is no track")));
        }
        for cycle in edges.cycles() {
            let names: Vec<&str> = cycle.iter().map(|place| self.tracks[*place].name.as_str()).collect();
            problems.push(format!("there is a cycle: {}", names.join(" -> ")));
        }
        for (place, worker) in self.workers() {
            let (name, scope) = (&worker.name, worker.scope());
            problems.extend(scope.allowed_globs().is_empty().then(|| format!("the worker `{name}` has no paths")));
            problems.extend(scope.allowed_paths().err().map(|error| format!("`{name}`: {error}")));
            let is_beside =
                |other: usize| other < place && !edges.waits_for(place, other) && !edges.waits_for(other, place);
            for (_, other) in self.workers().filter(|(other, _)| is_beside(*other)) {
                let other_scope = other.scope();
                let (ours, theirs) = (scope.allowed_globs(), other_scope.allowed_globs());
                let mut pairs = theirs.iter().flat_map(|their| ours.iter().map(move |our| (their, our)));
                if let Some((their, our)) = pairs.find(|(their, our)| may_overlap(their, our)) {
                    let other = &other.name;
                    problems
                        .push(format!("`{other}` and `{name}` run at once and overlap in paths ({their} and {our})"));
                }
            }
        }
        problems
    }

    /// A plan in TOML that does all that the autopilot would.
    pub fn to_plan(&self, task: &str, profile: &str, judge: Option<&str>, asked: &RunOptions) -> Result<String> {
        let mut defaults = for_every_run(asked).entries();
        defaults.extend(only(asked, &[FOR_THE_PLAN]).into_iter().chain([("profile".into(), profile.into())]));
        let integrate = self.workers().next().map(|_| {
            let mut integrate = only(asked, &[FOR_THE_WHOLE, FOR_CHECKOUTS]);
            integrate.extend(judge.map(|judge| ("judge".into(), judge.into())));
            integrate.extend([("task".into(), task.into())]);
            integrate
        });
        let mut nodes = self.nodes(task, asked);
        if nodes.is_empty() {
            let mut options = only(asked, &[FOR_THE_WHOLE, FOR_CHECKOUTS, FOR_WRITERS, &["judge"]]);
            options.insert("worktree".into(), true.into());
            nodes.push(Node { name: "task".into(), track: None, options, prompt: escape(task) });
        }
        let (name, description, dir) = (asked.name.clone(), text::one_line(&self.reason, 300), defaults.remove("cwd"));
        toml::to_string(&PlanFile { name, description, dir, defaults, nodes, integrate }).map_err(Error::bug)
    }

    fn nodes(&self, task: &str, asked: &RunOptions) -> Vec<Node> {
        let edges = self.edges();
        let node = |(place, track): (usize, &Track)| {
            // It must see the edits of every worker that it waits for, directly or not.
            let before = self.workers().filter(|(worker, _)| edges.waits_for(place, *worker));
            let base: Vec<&str> = before.map(|(_, worker)| worker.name.as_str()).collect();
            let is_worker = track.kind == TrackKind::Worker;
            let mut options = Map::new();
            if is_worker {
                options = only(asked, &[FOR_CHECKOUTS, FOR_WRITERS]);
                options.insert("allow_paths".into(), track.paths.clone().into());
            } else if !base.is_empty() || asked.base.is_some() {
                options = only(asked, &[FOR_CHECKOUTS]);
                options.insert("worktree".into(), true.into());
            }
            options.extend((!base.is_empty()).then(|| ("base".into(), base.into())));
            options.extend((!track.after.is_empty()).then(|| ("after".into(), track.after.clone().into())));
            let prompt = prompts::track(track.kind, &track.task, task, &track.paths, &track.after);
            Node { name: track.name.clone(), track: Some(track.kind), options, prompt }
        };
        self.tracks.iter().enumerate().map(node).collect()
    }
}
