//! Results, as Markdown.

pub fn head(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// A figure that is not a number is left blank.
pub fn row(label: &str, figures: impl IntoIterator<Item = f64>) {
    let cell = |figure: f64| match figure {
        _ if !figure.is_finite() => String::new(),
        0.0 => "0".to_owned(),
        ..0.1 => format!("{figure:.3}"),
        ..10.0 => format!("{figure:.2}"),
        ..100.0 => format!("{figure:.1}"),
        _ => format!("{figure:.0}"),
    };
    println!("| {label} | {} |", figures.into_iter().map(cell).collect::<Vec<_>>().join(" | "));
}
