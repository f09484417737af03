//! Ordinary JSON schemas in the strict form that OpenAI's API demands, and answers back out of it.
//!
//! In the strict form every key is required and no other is allowed, so an optional key becomes a nullable one.
//! Constraints that the form lacks are left out: depute validates the answer against the original.

use serde_json::{Map, Value, json};

use crate::engine::rpc::items;

const KEPT: &[&str] = &["type", "enum", "description", "minimum", "maximum", "minItems", "maxItems"];
/// With one of these, the strict form would forbid an answer that the original wants.
const INEXPRESSIBLE: &[&str] =
    &["allOf", "if", "patternProperties", "prefixItems", "dependentSchemas", "dependencies", "$dynamicRef"];
/// How many references and alternatives are followed for one value, since they can form a loop.
const MOST_STEPS: usize = 256;

/// `None` for a schema that has no strict form, such as a map. The prompt alone then asks for it.
pub fn convert(schema: &Value) -> Option<Value> {
    strict(schema, schema).filter(|strict| strict["type"] == "object")
}

fn strict(schema: &Value, root: &Value) -> Option<Value> {
    let fields = schema.as_object().filter(|fields| !INEXPRESSIBLE.iter().any(|key| fields.contains_key(*key)))?;
    if let Some(reference) = schema["$ref"].as_str() {
        let is_kept = matches!(reference.split('/').collect::<Vec<_>>()[..], ["#"] | ["#", "$defs" | "definitions", _]);
        let stands_alone = !fields.contains_key("properties") && target(schema, root).is_some();
        return (is_kept && stands_alone).then(|| json!({"$ref": reference}));
    }
    let kept = fields.iter().filter(|(key, _)| KEPT.contains(&key.as_str()));
    let mut converted = Value::Object(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
    for key in ["$defs", "definitions"] {
        if let Some(definitions) = schema[key].as_object() {
            let each = definitions.iter().map(|(name, it)| Some((name.clone(), strict(it, root)?)));
            converted[key] = each.collect::<Option<Map<_, _>>>()?.into();
        }
    }
    if !alternatives(schema).is_empty() {
        converted["anyOf"] = alternatives(schema).iter().map(|it| strict(it, root)).collect::<Option<_>>()?;
        return (!fields.contains_key("type") && !fields.contains_key("properties")).then_some(converted);
    }
    if let Some(only) = fields.get("const") {
        converted["enum"] = json!([only]);
    }
    if !fields.contains_key("type") {
        let values = converted["enum"].as_array().filter(|values| values.iter().all(Value::is_string));
        converted["type"] =
            if values.is_some() { "string" } else { fields.get("properties").map(|_| "object")? }.into();
    }
    if has_type(&converted, "array") {
        converted["items"] = strict(&schema["items"], root)?;
    }
    if has_type(&converted, "object") {
        let properties = schema["properties"].as_object().filter(|_| !schema["additionalProperties"].is_object())?;
        items(&schema["required"]).iter().try_for_each(|name| properties.get(name.as_str()?).map(drop))?;
        let each = properties.iter().map(|(name, property)| {
            let strict = strict(property, root)?;
            let nullable = || json!({"anyOf": [strict, {"type": "null"}]});
            Some((name.clone(), if null_means_absent(schema, name, root) { nullable() } else { strict.clone() }))
        });
        converted["properties"] = each.collect::<Option<Map<_, _>>>()?.into();
        converted["required"] = properties.keys().cloned().collect();
        converted["additionalProperties"] = false.into();
    }
    Some(converted)
}

/// Takes out the nulls that stand for keys left out.
pub fn restore(answer: &mut Value, schema: &Value) {
    restore_within(answer, schema, schema);
}

fn restore_within(value: &mut Value, schema: &Value, root: &Value) {
    let shapes = shapes(schema, root);
    match value {
        Value::Array(values) => {
            if let Some(shape) = shapes.iter().find(|shape| has_type(shape, "array")) {
                values.iter_mut().for_each(|value| restore_within(value, &shape["items"], root));
            }
        }
        Value::Object(fields) => {
            let fits = |shape: &&&Value| {
                fields.iter().all(|(name, value)| shape["properties"].get(name).is_some_and(|it| is_listed(it, value)))
            };
            let size = |shape: &&&Value| shape["properties"].as_object().map_or(0, Map::len);
            if let Some(shape) = shapes.iter().filter(fits).min_by_key(size) {
                fields.retain(|name, value| !(value.is_null() && null_means_absent(shape, name, root)));
                fields.iter_mut().for_each(|(name, value)| restore_within(value, &shape["properties"][name], root));
            }
        }
        _ => {}
    }
}

/// Tells the alternatives of a tagged union apart.
fn is_listed(property: &Value, value: &Value) -> bool {
    let in_enum = property["enum"].as_array().is_none_or(|values| values.contains(value));
    value.is_null() || (in_enum && property.get("const").is_none_or(|only| only == value))
}

fn null_means_absent(object: &Value, name: &str, root: &Value) -> bool {
    let is_required = items(&object["required"]).iter().any(|required| required == name);
    let takes_null = |shape: &&Value| {
        has_type(shape, "null") && shape["enum"].as_array().is_none_or(|values| values.contains(&Value::Null))
    };
    !is_required && !shapes(&object["properties"][name], root).iter().any(takes_null)
}

/// The schema, and all that its references and alternatives lead to.
fn shapes<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut shapes = vec![schema];
    for step in 0..MOST_STEPS {
        let Some(&shape) = shapes.get(step) else { break };
        shapes.extend(target(shape, root).into_iter().chain(alternatives(shape)));
    }
    shapes
}

fn target<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn alternatives(schema: &Value) -> &[Value] {
    items(schema.get("anyOf").unwrap_or(&schema["oneOf"]))
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || items(&schema["type"]).iter().any(|it| it == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_keys_become_nullable_and_come_back_absent() {
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "required": ["findings"],
            "properties": {
                "findings": {"type": "array", "items": {"$ref": "#/$defs/finding"}, "uniqueItems": true},
                "note": {"type": ["string", "null"], "default": "none"},
            },
            "$defs": {"finding": {"oneOf": [
                {"properties": {"kind": {"const": "a"}, "line": {"type": "integer"}}, "required": ["kind"]},
                {"properties": {"kind": {"const": "b"}, "line": {"type": "null"}}, "required": ["kind", "line"]},
            ]}},
        });
        let strict = convert(&schema).unwrap();
        let mut answer = json!({"findings": [{"kind": "a", "line": null}, {"kind": "b", "line": null}], "note": null});
        assert!(jsonschema::is_valid(&strict, &answer) && !jsonschema::is_valid(&schema, &answer));
        assert_eq!(strict["required"], json!(["findings", "note"]));
        assert_eq!(strict["$defs"]["finding"]["anyOf"][0]["additionalProperties"], false);
        assert!(!strict.to_string().contains("uniqueItems"));

        restore(&mut answer, &schema);
        assert_eq!(answer, json!({"findings": [{"kind": "a"}, {"kind": "b", "line": null}], "note": null}));
        assert!(jsonschema::is_valid(&schema, &answer));
    }

    #[test]
    fn a_schema_with_no_strict_form_is_left_to_the_prompt() {
        for schema in [
            json!({"type": "array", "items": {"type": "string"}}),
            json!({"type": "object", "additionalProperties": {"type": "number"}}),
            json!({"type": "object", "properties": {"anything": {}}}),
            json!({"type": "object", "properties": {}, "required": ["undescribed"]}),
            json!({"type": "object", "properties": {"a": {"$ref": "#/properties/a"}}}),
            json!(true),
        ] {
            assert_eq!(convert(&schema), None, "{schema}");
        }
    }
}
