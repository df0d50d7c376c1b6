//! Reading, replacing and passing one part of an upload.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use nestra::{ErrorKind, Function, Launch, Nested, Symbol};

use crate::support::{assert_fails, device, launched, rows};

#[derive(Nested, Clone, Debug, PartialEq)]
enum Mode {
    Off,
    Tuned {
        gains: [f32; 3],
        #[allow(clippy::box_collection)]
        label: Option<Box<String>>,
    },
}

#[derive(Nested, Clone, Debug, PartialEq)]
struct State {
    step: u64,
    rows: Vec<Vec<u32>>,
    mode: Mode,
    names: BTreeMap<u8, (bool, String)>,
}

fn state() -> State {
    let (gains, label) = ([1.0, 2.0, 3.0], Some(Box::new("fine".into())));
    State {
        step: 5,
        rows: rows(50_000, 30),
        mode: Mode::Tuned { gains, label },
        names: [(9, (true, "nine".into())), (4, (false, "four".into()))].into(),
    }
}

#[test]
fn any_part_can_be_read() -> nestra::Result<()> {
    let (host, uploaded) = (state(), device().upload(&state())?);
    assert_eq!(uploaded.part::<u64>("step")?.download()?, 5);
    assert_eq!(
        uploaded.part::<u32>("rows[49999][2]")?.download()?,
        host.rows[49_999][2]
    );
    assert_eq!(
        uploaded.part::<f32>("mode.Tuned.gains[2]")?.download()?,
        3.0
    );
    assert_eq!(
        uploaded.part::<String>(".mode.Tuned.label")?.download()?,
        "fine"
    );
    assert_eq!(uploaded.part::<Mode>("mode")?.download()?, host.mode);
    assert_eq!(
        uploaded.part::<String>("names[1].value.1")?.download()?,
        "nine"
    );
    assert!(uploaded.part::<State>("")?.download()? == host);

    let (all, mut row) = (uploaded.part::<Vec<Vec<u32>>>("rows")?, vec![1; 99]);
    all.part("[777]")?.download_into(&mut row)?;
    assert_eq!(row, host.rows[777]);
    Ok(())
}

#[test]
fn a_path_is_followed_anew_after_the_pointers_on_it_have_changed() -> nestra::Result<()> {
    let mut uploaded = device().upload(&rows(9, 9))?;
    for host in [rows(9, 9), rows(9, 11), rows(2, 9), rows(10, 12)] {
        uploaded.update(&host)?;
        let found = uploaded
            .part::<u32>("[3][6]")
            .and_then(|part| part.download());
        assert_eq!(found.ok().as_ref(), host.get(3).and_then(|row| row.get(6)));
    }
    Ok(())
}

#[test]
fn a_path_that_leads_nowhere_says_where_it_ended() {
    let mut host = state();
    host.mode = Mode::Tuned {
        gains: [0.0; 3],
        label: None,
    };
    let uploaded = device().upload(&host).unwrap();
    for (path, phrases) in [
        (
            "row[1]",
            ["`State`", "no `row` on the device, only `step`, `rows`"],
        ),
        (
            "rows[1][99]",
            [
                "`State.rows[1]`",
                "index 99 is out of bounds for its length of 14",
            ],
        ),
        ("step", ["`State.step`", "it is a `u64`, not a `u32`"]),
        ("step[0]", ["`State.step`", "no elements"]),
        ("rows.len", ["`State.rows`", "no `len`"]),
        ("mode.Off", ["`State.mode`", "it is `Tuned` now"]),
        ("mode.Tuned", ["`State.mode.Tuned`", "it is a `variant`"]),
        ("mode.Tuned.label", ["`State.mode.Tuned.label`", "`None`"]),
        ("rows[-1]", ["\"rows[-1]\"", "not a path"]),
        ("rows[1", ["\"rows[1\"", "not a path"]),
        ("rows..step", ["\"rows..step\"", "not a path"]),
    ] {
        assert_fails(
            uploaded.part::<u32>(path),
            ErrorKind::InvalidArgument,
            &phrases,
        );
    }
}

#[test]
fn damage_on_the_path_or_in_the_part_is_an_error_and_spares_other_parts() {
    let source = "__global__ void run(State* s) { *(size_t*)&s->rows[1] = 64; *(char*)&s->names.find(4)->_0 = 2; }";
    let uploaded = launched(&state(), Launch::new(1, 1), source);
    assert_fails(
        uploaded.part::<u32>("rows[1][0]"),
        ErrorKind::InvalidData,
        &["`State.rows[1]`", "outside"],
    );
    let all = uploaded.part::<Vec<Vec<u32>>>("rows").unwrap().download();
    assert_fails(all, ErrorKind::InvalidData, &["`State.rows[1]`", "outside"]);
    let flag = uploaded
        .part::<bool>("names[0].value.0")
        .unwrap()
        .download();
    assert_fails(
        flag,
        ErrorKind::InvalidData,
        &["`State.names[0].value.0`", "not a `bool`"],
    );
    assert_eq!(
        uploaded
            .part::<u32>("rows[2][0]")
            .unwrap()
            .download()
            .unwrap(),
        62
    );
}

#[test]
fn numbers_and_rows_of_the_same_length_are_replaced_in_place() -> nestra::Result<()> {
    let (mut host, mut uploaded) = (state(), device().upload(&state())?);
    let places = |it: &nestra::OnDevice<State>| {
        (
            it.part::<u32>("rows[1][0]").unwrap().address(),
            device().uploaded_bytes(),
        )
    };
    let before = places(&uploaded);
    (host.step, host.rows[1], host.names.get_mut(&4).unwrap().1) = (6, vec![8; 14], "FOUR".into());
    uploaded.part_mut("step")?.update(&host.step)?;
    uploaded.part_mut("rows[1]")?.update(&host.rows[1])?;
    uploaded
        .part_mut("names[0].value.1")?
        .update(&host.names[&4].1)?;
    assert_eq!(places(&uploaded), before);
    assert!(uploaded.download()? == host);
    Ok(())
}

#[test]
fn parts_of_another_shape_replace_the_old_and_their_memory_stays_bounded() -> nestra::Result<()> {
    let (mut host, mut rng) = (state(), fastrand::Rng::with_seed(3));
    host.rows.truncate(20);
    let mut uploaded = device().upload(&host)?;
    for round in 0..600 {
        let index = rng.usize(..20);
        host.rows[index] = vec![round; rng.usize(..20_000)];
        uploaded
            .part_mut(&format!("rows[{index}]"))?
            .update(&host.rows[index])?;
        if round % 100 == 0 {
            host.mode = if round % 200 == 0 {
                Mode::Off
            } else {
                state().mode
            };
            uploaded.part_mut("mode")?.update(&host.mode)?;
            assert!(uploaded.download()? == host);
        }
    }
    assert!(uploaded.download()? == host);
    assert!(
        device().uploaded_bytes() < 8 << 20,
        "of 24 MB sent, {} are kept",
        device().uploaded_bytes()
    );
    uploaded.update(&host)?;
    assert!(device().uploaded_bytes() <= 2 * uploaded.bytes());
    drop(uploaded);
    assert_eq!(device().uploaded_bytes(), 0);
    Ok(())
}

#[test]
fn a_kernel_takes_one_field_and_replacing_what_it_grew_frees_that() -> nestra::Result<()> {
    let source = "__global__ void extend(nestra::Vec<unsigned>* row, const unsigned long long* by) { row->push_back(*by); }";
    let extend = device().kernel::<(&mut Vec<u32>, &u64)>(source, "extend")?;
    let (mut uploaded, other) = (device().upload(&state())?, device().upload(&state())?);
    for _ in 0..2 {
        uploaded.part_mut("rows[3]")?.update(&vec![1u32])?;
        assert_eq!(device().heap_live_bytes()?, 0);
        // SAFETY: there is one thread.
        unsafe {
            extend.launch(
                Launch::new(1, 1),
                (&mut *uploaded.part_mut("rows[3]")?, &*other.part("step")?),
            )
        }?;
        assert!(device().heap_live_bytes()? > 0);
        assert_eq!(uploaded.part::<u32>("rows[3][1]")?.download()?, 5);
        assert_eq!(uploaded.download()?.rows[3], [1, 5]);
    }
    Ok(())
}

#[test]
fn keys_cannot_be_changed_and_a_part_ends_with_its_borrow() -> nestra::Result<()> {
    let mut uploaded = device().upload(&state())?;
    assert_fails(
        uploaded.part_mut::<u8>("names[0].key"),
        ErrorKind::InvalidArgument,
        &["`State.names[0].key`", "order"],
    );

    let mut all = uploaded.part_mut::<Vec<Vec<u32>>>("rows")?;
    let mut escaped = std::mem::replace(&mut *all.part_mut("[1][0]")?, device().upload(&0u32)?);
    all.update(&rows(2, 2))?;
    assert_fails(
        escaped.update(&7),
        ErrorKind::InvalidArgument,
        &["`State.rows[1][0]`", "borrow"],
    );
    assert_fails(escaped.download(), ErrorKind::InvalidArgument, &["borrow"]);
    assert_eq!(all.download()?, rows(2, 2));
    Ok(())
}

#[test]
fn a_symbol_follows_the_update_of_a_part_and_takes_no_part_itself() -> nestra::Result<()> {
    let source = "__constant__ State NOW; __device__ size_t read(size_t) { return NOW.step + NOW.rows.size(); }";
    let (symbol, read) = device().compile(
        source,
        (
            Symbol::<State>::named("NOW"),
            Function::<(), usize>::named("read"),
        ),
    )?;
    let mut uploaded = device().upload(&state())?;
    symbol.set(&uploaded)?;
    uploaded.part_mut("step")?.update(&100u64)?;
    uploaded.part_mut("rows")?.update(&rows(3, 3))?;
    // SAFETY: it only reads.
    assert_eq!(unsafe { read.call(1, ()) }?, [103]);
    assert_fails(
        symbol.set(&*uploaded.part("")?),
        ErrorKind::InvalidArgument,
        &["whole upload"],
    );
    Ok(())
}

#[test]
fn parts_reach_into_shared_values_but_place_no_new_ones() -> nestra::Result<()> {
    #[derive(Nested)]
    struct Node(Mutex<u32>, Vec<Arc<Node>>);

    let leaf = Arc::new(Node(1.into(), vec![]));
    let mut uploaded =
        device().upload(&vec![Arc::new(Node(2.into(), vec![leaf.clone()])), leaf])?;
    uploaded.part_mut("[0].1[0].0")?.update(&9u32)?;
    assert_eq!(uploaded.part::<u32>("[1].0")?.download()?, 9);
    let first = uploaded.part::<Arc<Node>>("[0]")?.download()?;
    assert_eq!(*first.1[0].0.lock().unwrap(), 9);

    assert_fails(
        uploaded.part_mut::<Arc<Node>>("[1]")?.update(&first),
        ErrorKind::InvalidArgument,
        &["update of the whole"],
    );
    assert_fails(
        uploaded.part::<Node>("[0]")?.download(),
        ErrorKind::InvalidArgument,
        &["download the pointer"],
    );
    Ok(())
}

#[test]
fn a_private_field_of_another_crate_can_be_read_but_not_changed() {
    let mut rings = device()
        .upload(&vec![other_crate::Ring::default()])
        .unwrap();
    let phrases = [
        "`Vec<Ring>[0]`",
        "`cursor` is private to the crate `other_crate`",
    ];
    let refused = rings.part_mut::<usize>("[0].cursor");
    assert_fails(refused, ErrorKind::InvalidArgument, &phrases);

    let mut ring = rings.part_mut::<other_crate::Ring>("[0]").unwrap();
    let refused = ring.part_mut::<usize>("cursor");
    assert_fails(refused, ErrorKind::InvalidArgument, &phrases);
    ring.part_mut("label").unwrap().update(&5u32).unwrap();
    other_crate::set_cursor(&mut ring, 3).unwrap();
    let cursor = rings.part::<usize>("[0].cursor").unwrap();
    assert_eq!(
        (
            cursor.download().unwrap(),
            rings.download().unwrap()[0].label
        ),
        (3, 5)
    );
}
