//! Finds the longitude and the latitude among the names in a CSV header.

use anyhow::{Result, bail};
use csv::StringRecord;

/// Words that only confirm that a column holds degrees, as in `Latitude (deg N)`.
const UNITS: &str =
    "deg degree degrees dd dec decimal wgs wgs84 84 n north e east coord coordinate";

/// Words for the rest of an angle whose whole degrees are in another column.
const FRACTIONS: &str = "min minutes sec seconds";

/// Words that make a column something else than degrees to the north or to the east.
const OTHER_MEANINGS: &str = "rad radians s south w west e6 e7 error dir direction";

/// How surely a name means a coordinate, from the surest on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// `latitude`, `Lat (deg)`
    Plain,
    /// `stop_lat`
    Qualified,
    /// `Y`, `POINT_Y`
    Letter,
}

/// Returns the columns of the longitude and the latitude, if `row` names both at least as surely as
/// `loosest`.
pub fn columns(row: &StringRecord, loosest: Match) -> Result<Option<[usize; 2]>> {
    let x = candidates(row, &["longitude", "lon", "lng", "long", "x"], loosest);
    let y = candidates(row, &["latitude", "lat", "y"], loosest);
    if x.is_empty() || y.is_empty() {
        return Ok(None);
    }
    Ok(Some([choose(row, &x)?, choose(row, &y)?]))
}

/// A column whose name has one of the words for a coordinate.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_fraction: bool,
    /// The kind of the match, and the place of the word in its list. Less is better.
    rank: (Match, usize),
    column: usize,
}

/// Returns the columns that have one of `names`, the best first.
fn candidates(row: &StringRecord, names: &[&str], loosest: Match) -> Vec<Candidate> {
    let candidate = |(column, title)| {
        let mut words = words(title);
        let place = (names.iter()).position(|name| words.iter().any(|word| word == name))?;
        words.retain(|word| word != names[place] && !is_in(UNITS, word));
        let has = |list| words.iter().any(|word| is_in(list, word));
        let kind = match (names[place].len(), words.len()) {
            (1, 0..=1) => Match::Letter,
            (_, 0) => Match::Plain,
            (2.., 1..=2) => Match::Qualified,
            _ => return None,
        };
        let is_fraction = has(FRACTIONS);
        (is_fraction || kind <= loosest && !has(OTHER_MEANINGS)).then_some(Candidate {
            is_fraction,
            rank: (kind, place),
            column,
        })
    };
    let mut all: Vec<_> = row.iter().enumerate().filter_map(candidate).collect();
    all.sort();
    all
}

fn choose(row: &StringRecord, candidates: &[Candidate]) -> Result<usize> {
    let (best, name) = (&candidates[0], |it: &Candidate| &row[it.column]);
    // A plain `latitude` beside `lat_min` is whole, but `lat_deg` is not.
    let is_whole = !best.is_fraction && words(name(best)).len() == 1;
    match candidates {
        [.., last] if last.is_fraction && !is_whole => bail!(
            "the column `{}` holds only a part of an angle; give decimal degrees in one column",
            name(last)
        ),
        [_, next, ..] if next.rank == best.rank => bail!(
            "two columns are called `{}` and `{}`; rename the one that is not meant",
            name(best),
            name(next)
        ),
        _ => Ok(best.column),
    }
}

/// Splits `Latitude (deg)`, `latitude_deg` or `decimalLatitude` into words in lower case.
fn words(title: &str) -> Vec<String> {
    let (mut spaced, mut before) = (String::new(), ' ');
    for letter in title.chars() {
        if letter.is_uppercase() && before.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
        before = letter;
    }
    let words = spaced.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|it| !it.is_empty()).map(Into::into).collect()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
