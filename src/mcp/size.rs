//! Keeping replies small. A size counts the characters of a tool result on the wire, where the reply appears twice:
//! as JSON, and as that JSON in a string.

use serde_json::Value;

/// With the protocol's envelope, under 40,000.
pub const REPLY: usize = 39_500;
pub const ERROR: usize = 4_000;
/// What is left for answers, lines or a patch, beside the fields that describe them.
pub const PAYLOAD: usize = REPLY - 2_500;

pub fn of(value: &Value) -> usize {
    value.to_string().chars().map(|c| 2 * c.len_utf16() + usize::from(matches!(c, '"' | '\\'))).sum()
}

/// The longest start of `text` that fits in `room` as a string of a reply, and its size.
pub fn head(text: &str, room: usize) -> (&str, usize) {
    let mut used = 0;
    for (at, c) in text.char_indices() {
        let size = match c {
            '"' | '\\' => 6,
            '\n' | '\r' | '\t' => 5,
            ..' ' => 13,
            _ => 2 * c.len_utf16(),
        };
        if used + size > room {
            return (&text[..at], used);
        }
        used += size;
    }
    (text, used)
}

/// Cuts the largest strings and lists until it fits, and then says `truncated`.
pub fn within(mut value: Value, room: usize) -> Value {
    while of(&value) > room {
        if let Value::Object(fields) = &mut value {
            fields.insert("truncated".to_owned(), true.into());
        }
        if !shrink(&mut value) {
            break;
        }
    }
    value
}

fn shrink(value: &mut Value) -> bool {
    match value {
        Value::String(text) if text.len() > 16 => {
            *text = format!("{}…", &text[..text.floor_char_boundary(text.len() * 3 / 4)]);
            true
        }
        Value::Array(items) if items.len() > 1 => {
            items.truncate(items.len() * 3 / 4);
            true
        }
        Value::Array(items) => items.iter_mut().any(shrink),
        Value::Object(fields) => {
            let mut fields: Vec<&mut Value> = fields.values_mut().collect();
            fields.sort_by_cached_key(|field| std::cmp::Reverse(of(field)));
            fields.into_iter().any(shrink)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_are_those_on_the_wire() {
        let text = "a\"\\\n\u{1}é😀";
        let value = json!(text);
        let wire = format!("{value}{}", json!(value.to_string())).encode_utf16().count();
        assert_eq!(of(&value) + "\"\"".len(), wire);
        assert_eq!(head(text, 100), (text, of(&value) - of(&json!(""))));
        assert_eq!(head(text, 13), ("a\"", 8));
    }

    #[test]
    fn the_largest_part_is_cut_first() {
        let cut = within(json!({"session": "a-name-that-must-stay-whole", "list": vec!["x".repeat(50); 1000]}), 500);
        assert!(of(&cut) <= 500 && cut["truncated"] == true && cut["session"] == "a-name-that-must-stay-whole");
    }
}
