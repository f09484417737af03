//! Structured output: checking a schema, and an answer against it.

use jsonschema::Validator;
use serde_json::Value;

use crate::model::{Error, Result, text};

const MOST_PROBLEMS: usize = 20;

/// Nothing is fetched: a `$ref` that leaves the schema is an error.
pub fn compile(schema: &Value) -> Result<Validator> {
    jsonschema::validator_for(schema).map_err(|cause| {
        Error::refused(format!("the schema is not valid: {}", describe(cause)))
            .hint("correct it; a $ref must stay within the file")
    })
}

/// The answer's JSON if it matches, else what is wrong with it.
pub fn read(schema: &Value, answer: &str) -> Result<Value, String> {
    let validator = compile(schema).map_err(|error| error.message)?;
    let value = json_in(answer).ok_or("it holds no JSON")?;
    let problems: Vec<String> = validator.iter_errors(&value).take(MOST_PROBLEMS).map(describe).collect();
    if problems.is_empty() { Ok(value) } else { Err(problems.join("\n")) }
}

fn describe(error: jsonschema::ValidationError) -> String {
    text::one_line(&format!("at `{}`: {error}", error.instance_path()), 300).replace("at ``: ", "")
}

/// Where models put JSON: alone, in the last code fence, or amid a sentence or two. It is chosen without the schema,
/// or else a part of it, or an example quoted before it, could pass in its place.
fn json_in(answer: &str) -> Option<Value> {
    let parse = |json: &str| serde_json::from_str(json).ok();
    let parts: Vec<&str> = answer.split("```").collect();
    let fenced = || {
        let (block, at) = parts.iter().enumerate().skip(1).step_by(2).rev().find_map(|(at, block)| {
            let body = block.trim_start_matches(char::is_alphabetic);
            let language = &block[..block.len() - body.len()];
            (language.is_empty() || language.eq_ignore_ascii_case("json")).then_some((body, at))
        })?;
        match parts[at + 1..].iter().step_by(2).rfind(|prose| prose.contains("\":")) {
            Some(prose) => parse(bracketed(prose)?),
            None => parse(block),
        }
    };
    parse(answer).or_else(fenced).or_else(|| parse(bracketed(answer)?))
}

/// The longer of the stretches from the first `{` to the last `}`, and from the first `[` to the last `]`.
fn bracketed(prose: &str) -> Option<&str> {
    let stretch = |(open, close)| prose.get(prose.find(open)?..prose.rfind(close).map_or(prose.len(), |at| at + 1));
    [('{', '}'), ('[', ']')].into_iter().filter_map(stretch).max_by_key(|stretch| stretch.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_json_and_names_what_is_wrong() {
        let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        for answer in ["{\"n\": 1}", "Like {this}:\n```json\n{\"n\": 1}\n```", "Here: {\"n\": 1}."] {
            assert_eq!(read(&schema, answer), Ok(json!({"n": 1})), "{answer}");
        }
        assert!(read(&schema, "{\"n\": \"1\"}").unwrap_err().starts_with("at `/n`"));
        assert_eq!(read(&schema, "} done {").unwrap_err(), "it holds no JSON");
    }

    #[test]
    fn no_part_or_example_passes_for_the_answer() {
        let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        let example = "```json\n{\"n\": 1}\n```";
        for mine in ["```json\n{\"n\": null}\n```", "```\n{\"n\": 2,}\n```", "{\"n\": null}"] {
            assert!(read(&schema, &format!("The diff has\n{example}\nMine: {mine}")).is_err(), "{mine}");
        }
        assert_eq!(read(&schema, &format!("{example}\nMine: {{\"n\": 2}}")), Ok(json!({"n": 2})));
        assert_eq!(read(&schema, &format!("{example}\nSee [1], or\n```sh\nls\n```")), Ok(json!({"n": 1})));
        assert!(read(&schema, "[{\"n\": 1}]").is_err());
        for answer in ["{\"error\": \"no\", \"items\": []}", "Cut off: {\"items\": [], \"error"] {
            assert!(read(&json!({"type": "array"}), answer).is_err(), "{answer}");
        }
    }

    #[test]
    fn fetches_nothing() {
        assert!(compile(&json!({"$ref": "file:///schema.json"})).is_err());
    }
}
