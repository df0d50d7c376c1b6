//! The example against answers that Shapely gave, and on files as people save them.

use super::*;

/// Tests run in the package's root.
fn counts(regions: &str) -> String {
    let mut regions = input::read(regions.as_ref(), input::regions).unwrap();
    let points = input::points(include_bytes!("data/airports.csv")).unwrap();
    let map = count_and_draw(&Device::auto().unwrap(), &mut regions, &points).unwrap();
    let painted_at = |x: f64, y: f64| {
        let (column, row) = (
            (x - map.corner.x) / map.step.x,
            (map.corner.y - y) / map.step.y,
        );
        map.pixels[row as usize * map.width as usize + column as usize] != 0
    };
    assert!(painted_at(-98.5, 38.6), "Kansas is missing");
    assert!(!painted_at(-140.0, 35.0), "the Pacific is painted");
    String::from_utf8(output::csv(&regions).unwrap()).unwrap()
}

#[test]
fn airports_per_state_are_exact() {
    let expected = std::fs::read_to_string("tests/data/airports-per-state.csv").unwrap();
    assert_eq!(counts("examples/atlas/data/us-states.geojson"), expected);
}

#[test]
fn airports_per_county_are_exact() {
    let expected = std::fs::read_to_string("tests/data/airports-per-county.csv").unwrap();
    assert_eq!(counts("tests/data/us-counties.geojson"), expected);
}

#[test]
fn a_point_in_a_hole_is_outside() {
    let square = |a: i32, b: i32| format!("[[{a},{a}],[{b},{a}],[{b},{b}],[{a},{b}],[{a},{a}]]");
    let rings = format!("[{},{},[]]", square(0, 9), square(3, 6));
    let text = format!(r#"{{"type":"Polygon","coordinates":{rings}}}"#);
    let mut regions = input::regions(text.as_bytes()).unwrap();
    let points = [1.5, 4.5, 7.5, 10.5].map(|x| Point { x, y: 4.5 }).into();
    count_and_draw(&Device::auto().unwrap(), &mut regions, &points).unwrap();
    assert_eq!(regions[0].count, 2);
}

#[test]
fn points_are_read_however_they_were_saved() {
    for file in [
        &b"name,latitude,longitude\na,1.5,-2.25\n"[..],
        b"\xef\xbb\xbfLONGITUDE,Latitude\r\n-2.25,1.5",
        b"Airports\n\nname;Lat;Lon\nZ\xfcrich;1,5;-2,25\n;;\n",
        b" lat \t lng \n 1.5 \t -2.25 \n",
    ] {
        assert_eq!(input::points(file).unwrap(), [Point { x: -2.25, y: 1.5 }]);
    }
}

#[test]
fn an_unreadable_file_gets_its_cause() {
    let points = |text: &str| input::points(text.as_bytes()).unwrap_err();
    let regions = |text: &str| input::regions(text.as_bytes()).unwrap_err();
    for (error, cause) in [
        (points("x,y\n1,2"), "no row names a `latitude`"),
        (
            points("lat,lon\n1,2\n95,2"),
            "line 3: the lat \"95\" is not",
        ),
        (points("lat,lon\nNaN,2"), "line 2: the lat \"NaN\" is not"),
        (points("lat,lon\n1"), "line 2: the lon \"\" is not"),
        (points("lat,lon\n1,5,2,5"), "more fields than the header"),
        (points("lat,Lat,lon\n"), "two columns are called `lat`"),
        (regions("{"), "it is not GeoJSON"),
        (
            regions(r#"{"type":"Point","coordinates":[1,2]}"#),
            "feature 1: a Point",
        ),
        (
            regions(r#"{"type":"Polygon","coordinates":[[[5e5,4e6]]]}"#),
            "in degrees",
        ),
        (
            input::read("nowhere".as_ref(), input::points).unwrap_err(),
            "cannot read nowhere",
        ),
    ] {
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}
