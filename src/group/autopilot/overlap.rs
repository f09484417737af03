//! Whether two globs of `allow_paths` could allow the same file. In doubt, they could.

use globset::Glob;

const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

pub(super) fn may_overlap(one: &str, other: &str) -> bool {
    let parts = |glob| str::split(glob, '/').filter(|part: &&str| !matches!(*part, "" | "."));
    // A glob allows all that is below it, so the shorter one decides.
    for (one, other) in parts(one).zip(parts(other)) {
        if [one, other].iter().any(|part| part.contains("**") || part.matches('{').count() != part.matches('}').count())
        {
            return true;
        }
        if !may_match_same(one, other) {
            return false;
        }
    }
    true
}

fn may_match_same(one: &str, other: &str) -> bool {
    let matches = |glob: &str, name: &str| Glob::new(glob).map_or(true, |glob| glob.compile_matcher().is_match(name));
    match (fixed_ends(one), fixed_ends(other)) {
        (None, _) => matches(other, one),
        (_, None) => matches(one, other),
        (Some((start, end)), Some((other_start, other_end))) => {
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
    }
}

/// What every match starts and ends with. None for a plain name.
fn fixed_ends(glob: &str) -> Option<(&str, &str)> {
    Some((glob.split_once(SPECIAL)?.0, glob.rsplit_once(SPECIAL)?.1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::RunOptions;

    fn path(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(parts), 1..4).prop_map(|parts| parts.join("/"))
    }

    const GLOBS: &[&str] = &["a", "b", "a.rs", "*", "**", "*.rs", "a*", "{a,b}", "{a/b,b}", "?"];

    proptest! {
        #[test]
        fn no_file_is_allowed_to_two_that_are_apart(one in path(GLOBS), other in path(GLOBS), file in path(&["a", "b", "a.rs"])) {
            let allows = |glob: &String| {
                RunOptions { allow_paths: vec![glob.clone()], ..RunOptions::default() }.allowed_paths().unwrap().is_match(&file)
            };
            prop_assert!(may_overlap(&one, &other) || !(allows(&one) && allows(&other)));
        }
    }

    #[test]
    fn usual_splits_are_apart() {
        for (one, other) in
            [("src/api/**", "./src/apis"), ("src/*.rs", "src/*.md"), ("*.md", "src/"), ("a/*/x", "a/*/y")]
        {
            assert!(!may_overlap(one, other), "{one} and {other}");
        }
    }
}
