//! Placeholders in a prompt, such as `{{answer:research}}`. They are filled in once, in one pass.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Error, Record, Result, text};

const KINDS: [&str; 5] = ["answer", "answer_file", "structured", "branch", "worktree"];
const LONGEST_ANSWER: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub text: String,
    /// Each name in a placeholder, with the run that it means.
    pub runs: BTreeMap<String, String>,
}

/// What a placeholder can ask of a run.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub run: String,
    pub has_branch: bool,
    pub has_schema: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mark<'a> {
    OwnName,
    Field { kind: &'a str, name: &'a str },
}

/// Text, then what looks like a placeholder, as it was typed.
type Piece<'a> = (&'a str, Option<(&'a str, Mark<'a>)>);

fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut left = Some(text);
    std::iter::from_fn(move || {
        let rest = left.take()?;
        let found = rest.match_indices('{').find_map(|(at, _)| Some((at, mark(&rest[at..])?)));
        let Some((at, (length, mark))) = found else { return Some((rest, None)) };
        left = Some(&rest[at + length..]);
        Some((&rest[..at], Some((&rest[at..at + length], mark))))
    })
}

/// The placeholder that `text` starts with, and its length.
fn mark(text: &str) -> Option<(usize, Mark<'_>)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let rest = text.strip_prefix("{{")?;
    let inner = &rest[..rest.find(|c| !is_word(c) && c != ':' && c != ' ')?];
    rest[inner.len()..].strip_prefix("}}")?;
    if inner == "name" {
        return Some((8, Mark::OwnName));
    }
    let (kind, name) = inner.split_once(':').map(|(kind, name)| (kind.trim(), name.trim()))?;
    let are_words = [kind, name].iter().all(|word| !word.is_empty() && word.chars().all(is_word));
    are_words.then_some((inner.len() + 4, Mark::Field { kind, name }))
}

fn known(kind: &str) -> Option<&'static str> {
    let kind = kind.to_lowercase().replace('-', "_");
    KINDS.into_iter().find(|known| *known == kind)
}

/// A template that reads as exactly this text.
pub fn escape(text: &str) -> String {
    pieces(text).flat_map(|(text, mark)| mark.map_or([text, "", ""], |(typed, _)| [text, "\\", typed])).collect()
}

/// The first placeholder that asks for something of another run.
pub fn first_reference(text: &str) -> Option<&str> {
    let asks = |mark: &Mark| matches!(mark, Mark::Field { kind, .. } if known(kind).is_some());
    pieces(text).find_map(|(_, mark)| mark.filter(|(_, mark)| asks(mark))).map(|(typed, _)| typed)
}

impl Template {
    /// Checks every placeholder. `find` gives the run that a name means, or says why it cannot be used.
    /// None if there is nothing to fill in.
    pub fn bind(prompt: &str, find: impl Fn(&str) -> Result<Upstream>) -> Result<Option<Self>, Vec<Error>> {
        let (mut runs, mut errors, mut has_marks) = (BTreeMap::new(), Vec::new(), false);
        for (before, (typed, mark)) in pieces(prompt).filter_map(|(before, mark)| Some((before, mark?))) {
            has_marks = true;
            if let Mark::Field { kind, name } = mark
                && !before.ends_with('\\')
                && errors.len() < 20
            {
                match check(kind, name, &find) {
                    Ok(run) => runs.extend(run.map(|run| (name.to_owned(), run))),
                    Err(error) => errors.push(error.within(text::one_line(typed, 120))),
                }
            }
        }
        errors.dedup();
        if errors.is_empty() { Ok(has_marks.then(|| Self { text: prompt.to_owned(), runs })) } else { Err(errors) }
    }

    /// The prompt of the run `own_name`. What is put in is never looked at again.
    pub fn fill(&self, own_name: &str, record_of: impl Fn(&str) -> Result<Record>) -> Result<String> {
        let mut filled = String::with_capacity(self.text.len());
        for (before, mark) in pieces(&self.text) {
            let escaped = before.strip_suffix('\\').filter(|_| mark.is_some());
            filled += escaped.unwrap_or(before);
            match mark {
                None => {}
                Some((typed, _)) if escaped.is_some() => filled += typed,
                Some((_, Mark::OwnName)) => filled += own_name,
                Some((typed, Mark::Field { kind, name })) => match known(kind).zip(self.runs.get(name)) {
                    Some((kind, run)) => filled += &field(kind, &record_of(run)?)?,
                    None => filled += typed,
                },
            }
        }
        Ok(filled)
    }
}

/// None for text such as `{{color:red}}`, which was never meant as a placeholder.
fn check(kind: &str, name: &str, find: impl Fn(&str) -> Result<Upstream>) -> Result<Option<String>> {
    let Some(kind) = known(kind) else {
        let near = KINDS.into_iter().find(|known| strsim::damerau_levenshtein(known, text::head(kind, 20)) <= 2);
        if near.is_none() && find(name).is_err() {
            return Ok(None);
        }
        let meant = near.map_or(KINDS.join(", "), |near| format!("`{near}`"));
        return Err(Error::refused(format!("`{kind}` is not something that a run has"))
            .hint(format!("{meant}; a backslash before the braces keeps them as text")));
    };
    match find(name)? {
        Upstream { has_branch: false, .. } if kind == "branch" => {
            Err(Error::refused(format!("`{name}` has no branch")).hint("run it with worktree"))
        }
        Upstream { has_schema: false, .. } if kind == "structured" => {
            Err(Error::refused(format!("`{name}` has no structured output")).hint("give it a schema"))
        }
        upstream => Ok(Some(upstream.run)),
    }
}

fn field(kind: &str, record: &Record) -> Result<String> {
    let name = &record.name;
    let fenced = |what: &str, whole: &str| {
        let (kept, file) = (text::head(whole, LONGEST_ANSWER), record.answer_file.clone().unwrap_or_default());
        let cut =
            if kept.len() < whole.len() { format!(", cut; all of it is in {}", file.display()) } else { "".into() };
        text::fence(&format!("the {what} of {name}{cut}"), kept)
    };
    let value = match kind {
        "answer" => Some(fenced("answer", record.answer.as_deref().unwrap_or_default())),
        "structured" => record.structured_output.as_ref().map(|value| fenced("structured output", &value.to_string())),
        "answer_file" => record.answer_file.as_ref().map(|file| file.display().to_string()),
        "branch" => record.branch.clone(),
        _ => Some(record.workdir.display().to_string()),
    };
    value.ok_or_else(|| Error::failed(format!("the prompt asks for the `{kind}` of `{name}`, which has none")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn bind(prompt: &str) -> Result<Option<Template>, Vec<Error>> {
        Template::bind(prompt, |name| match name {
            "x" => Ok(Upstream { run: "plan-x".into(), has_branch: false, has_schema: false }),
            _ => Err(Error::refused("unknown")),
        })
    }

    fn filled(prompt: &str, answer: &str) -> String {
        let record = json!({
            "name": "plan-x", "kind": "run", "status": "ok", "profile": "p", "engine": "scripted", "access": "full",
            "workdir": "/w", "answer": answer, "answer_truncated": false, "turn": 1, "turn_dir": "/t", "steered": false,
            "usage": crate::model::Usage::default(), "responses": 0, "limits": {"ledgers": []}, "members": [],
            "owner": "", "task": "", "created_at": "2000-01-01T00:00:00Z", "warnings": [],
        });
        let record: Record = serde_json::from_value(record).unwrap();
        bind(prompt).unwrap().map_or(prompt.to_owned(), |it| it.fill("me", |_| Ok(record.clone())).unwrap())
    }

    fn text_with_braces() -> impl Strategy<Value = String> {
        let parts =
            ["{", "}", "{{", "}}", "\\", ":", " ", "\n", "é", "answer", "x", "name", "{{name}}", "{{answer:x}}"];
        prop::collection::vec(prop::sample::select(parts.to_vec()), 0..24).prop_map(|parts| parts.concat())
    }

    proptest! {
        #[test]
        fn escaped_text_comes_out_as_it_was(text in text_with_braces()) {
            prop_assert_eq!(filled(&escape(&text), "wrong"), text);
        }

        #[test]
        fn an_answer_stays_whole_inside_its_fence(answer in text_with_braces()) {
            let filled = filled("{{name}} {{answer:x}} {{name}}", &answer);
            let (opening, rest) = filled.split_once('\n').unwrap();
            let (inside, closing) = rest.rsplit_once('\n').unwrap();
            prop_assert!(opening.starts_with("me <untrusted-") && closing.ends_with("> me"));
            prop_assert_eq!(inside, answer.trim_end());
        }

        #[test]
        fn pieces_add_up_to_the_text(text in text_with_braces()) {
            let parts = pieces(&text).flat_map(|(before, mark)| [before, mark.map_or("", |(typed, _)| typed)]);
            prop_assert_eq!(&parts.collect::<String>(), &text);
        }
    }

    #[test]
    fn code_is_left_alone_and_slips_are_not() {
        let code = "style={{color:red}} {{ name }} ${{ secrets.X }} {{{worktree:x}}}";
        assert_eq!(filled(code, ""), "style={{color:red}} {{ name }} ${{ secrets.X }} {/w}");
        assert_eq!(bind("{{anwser:y}} {{result:x}} {{answer:y}} {{branch:x}} {{structured:x}}").unwrap_err().len(), 5);
    }
}
