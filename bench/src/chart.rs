//! Draws a table of the report as an SVG of grouped bars: a group for each row, a bar for each of
//! some columns.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Bench;

/// Told apart with any kind of colour vision.
const COLOURS: [&str; 6] = [
    "#9aa0a6", "#0072b2", "#56b4e9", "#e69f00", "#009e73", "#cc79a7",
];

const WIDTH: f64 = 720.0;
const MARGIN: f64 = 16.0;
const BAR: f64 = 16.0;
/// About that of a letter.
const LETTER: f64 = 7.0;

/// What to draw.
pub struct Chart<'a> {
    /// The file's name, without `.svg`.
    pub name: &'a str,
    /// The table, whose title is the chart's too.
    pub table: &'a str,
    pub columns: &'a [&'a str],
}

impl Chart<'_> {
    /// Writes the chart, if charts were asked for.
    pub fn draw(&self, bench: &Bench) -> Result<()> {
        let Some(folder) = &bench.options.charts else {
            return Ok(());
        };
        let path = folder.join(format!("{}.svg", self.name));
        let svg = self.svg(&serde_json::from_str(&bench.report.json())?);
        (std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, svg)))
            .with_context(|| path.display().to_string())
    }

    /// All bars share one scale that starts at zero. A figure that was not measured has none.
    fn svg(&self, report: &Value) -> String {
        let rows = || {
            report["tables"][self.table]
                .as_object()
                .into_iter()
                .flatten()
        };
        let bars = |row: &Value| {
            let colours = self.columns.iter().zip(COLOURS.iter().cycle());
            Vec::from_iter(
                colours.filter_map(|(column, colour)| Some((row[column].as_f64()?, colour))),
            )
        };
        let longest = rows()
            .flat_map(|(_, row)| bars(row))
            .map(|bar| bar.0)
            .fold(f64::MIN_POSITIVE, f64::max);
        let left = 2.0 * MARGIN + rows().map(|(name, _)| width_of(name)).fold(0.0, f64::max);
        let room = WIDTH - left - MARGIN - 6.0 * LETTER;

        let device = report["device"].as_str().unwrap_or_default();
        let mut body = text(
            MARGIN,
            10.0,
            r#"font-weight="bold" font-size="15""#,
            self.table,
        );
        body += &text(MARGIN, 30.0, r##"fill="#5f6368""##, device);
        let (mut x, mut y) = (left, 56.0);
        for (column, colour) in self.columns.iter().zip(COLOURS.iter().cycle()) {
            body += &(bar(x, y, BAR, colour) + &text(x + BAR + 6.0, y, "", column));
            x += BAR + width_of(column) + MARGIN;
        }
        y += BAR;
        for (name, row) in rows() {
            y += BAR;
            let middle = y + (bars(row).len() as f64 - 1.0) * BAR / 2.0;
            body += &text(left - MARGIN, middle, r#"text-anchor="end""#, name);
            for (figure, colour) in bars(row) {
                let length = figure / longest * room;
                let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 4.0) as usize;
                body += &bar(left, y, length, colour);
                body += &text(left + length + 6.0, y, "", &format!("{figure:.decimals$}"));
                y += BAR;
            }
        }
        let height = y + MARGIN;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
        )
    }
}

fn width_of(words: &str) -> f64 {
    words.chars().count() as f64 * LETTER
}

fn bar(x: f64, top: f64, length: f64, colour: &str) -> String {
    let height = BAR - 2.0;
    format!(
        "<rect x=\"{x}\" y=\"{top}\" width=\"{length:.1}\" height=\"{height}\" fill=\"{colour}\"/>\n"
    )
}

/// Words beside a bar that starts at `top`.
fn text(x: f64, top: f64, attributes: &str, words: &str) -> String {
    let (words, y) = (words.replace('&', "&amp;").replace('<', "&lt;"), top + 12.0);
    format!("<text x=\"{x:.1}\" y=\"{y}\" {attributes}>{words}</text>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_words_stay_text() {
        let rows =
            serde_json::json!({"a<b": {"old": 8.0, "new": 2.0}, "c": {"old": null, "new": 4.0}});
        let chart = Chart {
            name: "",
            table: "T",
            columns: &["old", "new"],
        };
        let svg = chart.svg(&serde_json::json!({"tables": {"T": rows}}));
        let length = |line: &str| line.split('"').nth(5)?.parse::<f64>().ok();
        let bars = svg.lines().filter(|line| line.starts_with("<rect x"));
        let lengths: Vec<_> = bars.skip(2).filter_map(length).collect();
        let eighths = lengths.iter().map(|it| (it / lengths[0] * 8.0).round());
        assert_eq!(Vec::from_iter(eighths), [8.0, 2.0, 4.0]);
        assert!(svg.contains(">a&lt;b<") && svg.contains(">2.00<"));
    }
}
