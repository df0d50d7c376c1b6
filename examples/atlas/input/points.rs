//! Reads points from CSV.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

use super::header::{self, Match};
use super::quotes;
use crate::Point;

/// What people, spreadsheets and databases write where they have no value.
const MISSING: [&str; 14] = [
    "", "n/a", "#n/a", "n.a.", "na", "nan", "null", "\\n", "none", "unknown", "-", "--", "—", "?",
];

/// The header is among this many rows at the top. Those before it are titles and notes.
const MAX_TITLE_ROWS: usize = 1000;

#[derive(Default)]
pub struct Table {
    pub points: Vec<Point>,
    /// The lines of the rows that lack a coordinate.
    pub left_out: Vec<usize>,
}

/// Reads the points, and says on stderr if any rows had none.
pub fn points(bytes: &[u8]) -> Result<Vec<Point>> {
    let Table { points, left_out } = table(bytes)?;
    match left_out[..] {
        [] => {}
        [line] => eprintln!("left out 1 row that lacks a coordinate, in line {line}"),
        [line, ..] => eprintln!(
            "left out {} rows that lack a coordinate, the first in line {line}",
            left_out.len()
        ),
    }
    Ok(points)
}

/// The header is the row that, with any usual separator, most surely names both columns.
pub fn table(bytes: &[u8]) -> Result<Table> {
    // Malformed bytes do no harm in the columns that are not read.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for loosest in [Match::Plain, Match::Qualified, Match::Letter] {
        for separator in [',', ';', '\t', '|'] {
            let mut format = csv::ReaderBuilder::new();
            (format.delimiter(separator as u8).has_headers(false))
                .flexible(true)
                .trim(csv::Trim::All);
            let mut rows = format.from_reader(text.as_bytes()).into_records();
            for _ in 0..MAX_TITLE_ROWS {
                let Some(header) = rows.next().transpose()? else {
                    break;
                };
                if let Some(columns) = header::columns(&header, loosest)? {
                    quotes::check(&text, separator)?;
                    let layout = Layout {
                        header,
                        columns,
                        separator,
                    };
                    return layout.read(&text, rows);
                }
            }
        }
    }
    // An open quote may have swallowed the header.
    let checks = [',', ';', '\t', '|'].map(|separator| quotes::check(&text, separator));
    if checks.iter().all(Result::is_err) {
        quotes::check(&text, ',')?;
    }
    bail!("no row names a `latitude` and a `longitude` column, or `x` and `y`, in degrees")
}

/// What the header says about the rows.
struct Layout {
    header: StringRecord,
    /// Those of the longitude and the latitude.
    columns: [usize; 2],
    separator: char,
}

impl Layout {
    fn read(&self, text: &str, rows: csv::StringRecordsIntoIter<&[u8]>) -> Result<Table> {
        let mut table = Table::default();
        let mut rows = rows.peekable();
        while let Some(row) = rows.next() {
            let row = row?;
            if row.as_slice().is_empty() || row == self.header {
                continue;
            }
            if rows.peek().is_none() && self.is_total(&row, &table.points) {
                break;
            }
            // A row's position is before the empty lines that precede it.
            let start = row.position().context("a row has no position")?;
            let before = text[start.byte() as usize..].bytes();
            let line = start.line() as usize + before.take_while(|&it| it == b'\n').count();
            let point = self.check_one_row(&row).and_then(|()| self.point(&row));
            match point.with_context(|| format!("in line {line}"))? {
                Some(point) => table.points.push(point),
                None => table.left_out.push(line),
            }
        }
        Ok(table)
    }

    /// True if `row` holds the sums that a spreadsheet puts under `points`. Its label alone does not
    /// tell, since a place may be called Total.
    fn is_total(&self, row: &StringRecord, points: &[Point]) -> bool {
        let sum: f64 = points.iter().map(|point| point.y).sum();
        let latitude = (row.get(self.columns[1])).and_then(|text| degrees(text, ['N', 'S']));
        row.iter().any(|it| it.to_lowercase().contains("total"))
            && points.len() > 1
            && latitude.is_some_and(|it| (it - sum).abs() < 0.01)
    }

    /// Fails if `row` is several rows. An open quote and a later stray one, as in `12"`, make a
    /// well-formed field of all that lies between them.
    fn check_one_row(&self, row: &StringRecord) -> Result<()> {
        if row.as_slice().contains('\n') {
            let text = Vec::from_iter(row).join(&self.separator.to_string());
            let lines = text.lines().map(|line| line.split(self.separator));
            let is_row = |fields: &StringRecord| {
                fields.len() == self.header.len() && matches!(self.point(fields), Ok(Some(_)))
            };
            let rows = lines.map(StringRecord::from_iter).filter(is_row);
            ensure!(rows.count() < 2, quotes::UNCLOSED);
        }
        Ok(())
    }

    /// The point in `row`, or `None` if a coordinate is missing.
    fn point(&self, row: &StringRecord) -> Result<Option<Point>> {
        ensure!(
            row.iter().skip(self.header.len()).all(str::is_empty),
            "it has more fields than the header; put quotes around a field that holds a separator"
        );
        let field = |column| row.get(column).unwrap_or_default();
        let is_missing = |column| MISSING.contains(&&*field(column).to_lowercase());
        if self.columns.into_iter().any(is_missing) {
            return Ok(None);
        }
        let read = |column: usize, hemispheres, limit: f64| {
            let (name, text) = (&self.header[column], field(column));
            (degrees(text, hemispheres).filter(|number| number.abs() <= limit)).with_context(|| {
                format!("the {name} {text:?} is not a number from -{limit} to {limit}")
            })
        };
        let x = read(self.columns[0], ['E', 'W'], 360.0)?;
        Ok(Some(Point {
            x: x - ((x + 180.0) / 360.0).floor() * 360.0,
            y: read(self.columns[1], ['N', 'S'], 90.0)?,
        }))
    }
}

/// Reads `-2.25`, `-2,25`, `-2.25°` or `2.25° W`.
fn degrees(text: &str, [positive, negative]: [char; 2]) -> Option<f64> {
    let number = text.trim_end_matches([positive, negative, '°', ' ']);
    // Degrees stay under 1,000, so a comma can only be the decimal one.
    let number: f64 = number.replace(',', ".").replace('−', "-").parse().ok()?;
    match text.ends_with(negative) {
        true => (number >= 0.0).then_some(-number),
        false => Some(number),
    }
}
