//! Structured output: checking a schema, and an answer against it.

use jsonschema::Validator;
use serde_json::Value;

use crate::model::{Error, Result, text};

const MOST_PROBLEMS: usize = 20;

/// Nothing is fetched: a `$ref` that leaves the schema is an error.
pub fn compile(schema: &Value) -> Result<Validator> {
    jsonschema::validator_for(schema).map_err(|cause| {
        Error::refused(format!("the schema is not valid: {}", text::one_line(&cause.to_string(), 300)))
            .hint("give a JSON Schema with no $ref to another file")
    })
}

/// The answer's JSON if it matches, else what is wrong with it.
pub fn read(schema: &Value, answer: &str) -> Result<Value, String> {
    let validator = compile(schema).map_err(|error| error.message)?;
    let mut first_problems = None;
    for value in candidates(answer).filter_map(|json| serde_json::from_str::<Value>(json).ok()) {
        let describe = |error: jsonschema::ValidationError| {
            text::one_line(&format!("at `{}`: {error}", error.instance_path()), 300).replace("at ``: ", "")
        };
        let problems: Vec<String> = validator.iter_errors(&value).take(MOST_PROBLEMS).map(describe).collect();
        if problems.is_empty() {
            return Ok(value);
        }
        first_problems.get_or_insert(problems.join("\n"));
    }
    Err(first_problems.unwrap_or_else(|| "it holds no JSON".to_owned()))
}

/// Where models put JSON: alone, in a code fence (the last one first), or amid a sentence or two.
fn candidates(answer: &str) -> impl Iterator<Item = &str> {
    let fenced: Vec<&str> = answer.split("```").skip(1).step_by(2).collect();
    let fenced = fenced.into_iter().rev().map(|block| block.trim_start_matches(char::is_alphabetic));
    let between = [('{', '}'), ('[', ']')].map(|(open, close)| answer.get(answer.find(open)?..=answer.rfind(close)?));
    std::iter::once(answer).chain(fenced).chain(between.into_iter().flatten())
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
    fn fetches_nothing() {
        assert!(compile(&json!({"$ref": "file:///schema.json"})).is_err());
    }
}
