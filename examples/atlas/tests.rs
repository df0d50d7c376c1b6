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
        b"latitude_deg,longitude_deg\r1.5,-2.25\r",
        b"Latitude (deg),\"Longitude\n(deg E)\"\n1.5,357.75",
        b"decimalLatitude,decimalLongitude\n1.5\xc2\xb0 N,2.25 W",
        b"Stops by latitude, longitude\nx,y,lat,lon\n5e5,4e6,1.5,-2.25",
        b"stop_lat,stop_lon\n1.5,-2.25",
        b"X,Y\n-2.25,1.5",
        b"name,POINT_Y,POINT_X\n\"a, \"\"b\"\"\nc\",1.5,-2.25",
        b"name,lat,lon\n\"Bud\" Barron's 12\" strip,1.5,-2.25",
    ] {
        assert_eq!(input::points(file).unwrap(), [Point { x: -2.25, y: 1.5 }]);
    }
}

#[test]
fn utf16_with_a_byte_order_mark_is_read() {
    let region = r#"{"type":"Feature","properties":{"name":"Zürich"},"geometry":null}"#;
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode =
            |text| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(order));
        let points = input::points(&encode("lat\tlon\r\n1\t2\r\n")).unwrap();
        assert_eq!(points, [Point { x: 2.0, y: 1.0 }]);
        assert_eq!(input::regions(&encode(region)).unwrap()[0].name, "Zürich");
    }
}

#[test]
fn rows_that_lack_a_coordinate_are_left_out_and_their_lines_noted() {
    let file = "name,lat,lon\r\na,,2\r\nb,1,N/A\r\n\r\nc,NaN,NaN\r\nd,1,2\r\n,,\r\ne,1\r\n";
    let table = input::points::table(file.as_bytes()).unwrap();
    assert_eq!(table.points, [Point { x: 2.0, y: 1.0 }]);
    assert_eq!(table.left_out, [2, 3, 5, 8]);
}

#[test]
fn a_last_row_of_totals_is_no_point() {
    let count = |last| input::points(format!("name,lat,lon\na,1,2\nb,3,4\n{last}").as_bytes());
    assert_eq!(count("Total,4,6").unwrap().len(), 2);
    assert_eq!(count("Total,5,6").unwrap().len(), 3);
}

#[test]
fn a_region_across_the_180th_meridian_holds_the_points_on_both_sides() {
    let square = |west: i32, east: i32, y: i32| {
        format!("[[{west},-{y}],[{east},-{y}],[{east},{y}],[{west},{y}],[{west},-{y}]]")
    };
    let coast = "[[172,0],[178,9],[-178,9],[-172,0],[-178,-9],[178,-9],[172,0]]";
    let points = "lat,lon\n0,175\n0,-175\n0,185\n0,180\n0,-180\n0,0\n0,160\n0,-160";
    let points = input::points(points.as_bytes()).unwrap();
    let cases = [
        (square(170, 190, 9), 5),
        (square(-190, -170, 9), 5),
        (square(170, -170, 9), 5),
        (coast.into(), 5),
        (square(170, 190, 9) + "," + &square(-176, -174, 1), 3),
        (square(170, -170, 9) + "," + &square(179, -179, 1), 3),
        (square(0, 360, 9), 8),
        // These are wide, and do not cross.
        (square(-170, 170, 9), 3),
        (square(-180, 180, 9), 8),
        (square(180, -180, 9), 8),
    ];
    let region = |(rings, _): &(String, _)| {
        let text = format!(r#"{{"type":"Polygon","coordinates":[{rings}]}}"#);
        input::regions(text.as_bytes()).unwrap()
    };
    let mut regions = cases.iter().flat_map(region).collect();
    count_and_draw(&Device::auto().unwrap(), &mut regions, &points).unwrap();
    for (region, (rings, count)) in regions.iter().zip(cases) {
        assert_eq!(region.count, count, "{rings}");
    }
}

#[test]
fn a_name_that_looks_like_a_formula_is_written_as_text() {
    let region = |[id, name]: [&str; 2]| Region {
        id: id.into(),
        name: name.into(),
        polygons: Vec::new(),
        count: 0,
    };
    let names = [
        ["-99", "=1+1"],
        ["-1+1", "@A1"],
        ["+1", " =A1"],
        ["01", "a=b"],
    ];
    let written = String::from_utf8(output::csv(&names.map(region)).unwrap()).unwrap();
    let rows = "-99,'=1+1,0\n'-1+1,'@A1,0\n'+1,' =A1,0\n01,a=b,0\n";
    assert_eq!(written, format!("id,name,count\n{rows}"));
}

#[test]
fn an_unclosed_quote_is_an_error_with_its_line() {
    for (file, line) in [
        ("name,lat,lon\na,1,2\n\"b,3,4\nc,5,6\n", 3),
        ("lat,lon,name\r\n\r\n1,2,\"a\r\n3,4,b", 3),
        ("name;lat;lon\n\"a;1;2\n\"b\";3;4\n", 2),
        ("name,lat,lon\n\"a,1,2\nb 12\",3,4\n", 2),
        ("name,lat,lon,x\n\"a,\"1\",\"2\",\"3\"\n", 2),
        ("\"name,lat,lon\na,1,2\n", 1),
    ] {
        let error = format!("{:#}", input::points(file.as_bytes()).unwrap_err());
        let cause = format!("line {line}: a quote is not closed");
        assert!(error.contains(&cause), "{file}: {error}");
    }
}

#[test]
fn an_unreadable_file_gets_its_cause() {
    let points = |text: &str| input::points(text.as_bytes()).unwrap_err();
    let regions = |text: &str| input::regions(text.as_bytes()).unwrap_err();
    for (error, cause) in [
        (points("a,b\n1,2"), "no row names a `latitude`"),
        (
            points("lat,lon\n1,2\n95,2"),
            "line 3: the lat \"95\" is not",
        ),
        (points("lat,lon\ninf,2"), "line 2: the lat \"inf\" is not"),
        (points("x,y\n5e5,4e6"), "line 2: the x \"5e5\" is not"),
        (points("lat_rad,lon_rad\n1,2"), "no row names"),
        (points("lat_deg,lat_min,lon_deg"), "`lat_min` holds only"),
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
