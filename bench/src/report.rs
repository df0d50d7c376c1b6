//! Collects figures, and writes them as Markdown tables and as JSON.

use serde_json::{Map, Value, json};

/// Figures by table, row and column, in the order in which they came.
pub struct Report {
    device: String,
    cores: usize,
    tables: Value,
}

impl Report {
    pub fn new(device: &nestra::Device) -> Self {
        Self {
            device: device.to_string(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            tables: json!({}),
        }
    }

    /// Adds figures to a row. One that was not measured is NaN.
    pub fn add(&mut self, table: &str, row: &str, figures: &[(&str, f64)]) {
        for &(column, figure) in figures {
            self.tables[table][row][column] = figure.into();
        }
    }

    pub fn json(&self) -> String {
        json!({"device": self.device, "cores": self.cores, "tables": self.tables}).to_string()
    }

    pub fn tables(&self) -> String {
        let mut out = format!("{}, {} CPU cores\n", self.device, self.cores);
        for (title, rows) in entries(&self.tables) {
            let columns = entries(rows).take(1).flat_map(|(_, row)| entries(row));
            let columns: Vec<_> = columns.map(|(name, _)| name).collect();
            let line = |first: &str, cell: &dyn Fn(&str) -> String| {
                let cells = columns
                    .iter()
                    .map(|c| format!(" {:>1$} |", cell(c), c.len().max(7)));
                format!("| {first:9} |{}\n", cells.collect::<String>())
            };
            out += &format!("\n{title}\n\n");
            out += &(line("", &|name| name.into()) + &line("---", &|_| "---:".into()));
            for (name, row) in entries(rows) {
                out += &line(name, &|column| {
                    row[column].as_f64().map_or("".into(), rounded)
                });
            }
        }
        out
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}

/// Three significant digits, or all that stand before the point.
fn rounded(figure: f64) -> String {
    let decimals = (2.0 - figure.abs().log10().floor()).clamp(0.0, 4.0);
    format!("{figure:.*}", decimals as usize)
}
