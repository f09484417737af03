//! Markup can only come from a literal in the source. Every other value is escaped on its way in.

use std::fmt::Display;

use crate::model::text;

#[derive(Default)]
pub struct Html(pub(super) String);

pub trait Content {
    fn markup(&self) -> String;
}

impl Content for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> Content for T {
    fn markup(&self) -> String {
        let text = text::printable(&self.to_string()).replace('&', "&amp;");
        text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// As `format!`, with positional arguments only: `concat!` keeps a name in braces from going in unescaped.
macro_rules! html {
    ($markup:literal $(, $value:expr)* $(,)?) => {
        $crate::report::html::Html(format!(concat!($markup) $(, $crate::report::html::Content::markup(&$value))*))
    };
}
pub(super) use html;

/// The markup of each item, or of an option's value.
pub fn each<T>(items: impl IntoIterator<Item = T>, markup: impl FnMut(T) -> Html) -> Html {
    items.into_iter().map(markup).collect()
}

/// `whole` of the part, or nothing if the part is empty.
pub fn around(part: Html, whole: impl FnOnce(Html) -> Html) -> Html {
    if part.0.is_empty() { part } else { whole(part) }
}
