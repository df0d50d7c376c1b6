//! Copies of values that kernels have changed, of parts, and of what only one process can use.

use std::rc::Rc;

use nestra::layout::{Interleaved, Pitched, Soa};
use nestra::{Device, DevicePtr, ErrorKind, Launch, Nested};

use super::{assert_copies, samples, saved};
use crate::support::{assert_fails, device, launched, on_small_stack, rows};

/// The emulator runs the engine's kernels only once it has run one of the program's.
fn use_kernels() {
    launched(
        &0u8,
        Launch::new(1, 1),
        "__global__ void run(unsigned char*) {}",
    );
}

#[track_caller]
fn copies<T: Nested + PartialEq>(value: T) {
    assert_copies(device().upload(&value).unwrap(), &value);
}

#[test]
fn values_of_every_kind_are_copied_by_the_host_and_by_kernels() {
    for _ in 0..2 {
        copies(samples::numbers());
        copies(samples::containers());
        copies(samples::layouts());
        copies(samples::shared());
        copies(());
        copies(Vec::<String>::new());
        copies(Pitched(vec![Vec::<u8>::new(); 3]));
        copies(rows(5000, 9));
        copies(Interleaved(rows(1000, 40)));
        copies(Soa(Vec::from_iter(rows(3000, 3).into_iter().zip(0u16..))));
        use_kernels();
    }
}

#[test]
fn large_values_cross_frames_and_windows_under_the_least_pinned_limit() {
    device().set_pinned_limit(1 << 20).unwrap();
    copies(rows(40_000, 64));
    copies("€".repeat(900_000));
    copies(Interleaved(vec![Vec::from_iter(0..30_000u32); 32]));
    let ragged = |row: u32| 0..row * 7 % 90;
    copies(Interleaved(Vec::from_iter((0..9000).map(|row| {
        Vec::from_iter(ragged(row).map(|it| [it as u8, row as u8, 3]))
    }))));
    copies(Interleaved(Vec::from_iter((0..500).map(|row| {
        Vec::from_iter(ragged(row).map(|it| [it + row; 17]))
    }))));
    copies(Pitched(Vec::from_iter((0..2000).map(|row| vec![row; 333]))));
    let wide = |i: u32| {
        (
            i,
            i as u8,
            i.is_multiple_of(2),
            [i; 3],
            f64::from(i),
            i as u16,
            i.to_string(),
        )
    };
    copies(Soa(Vec::from_iter((0..70_000).map(wide))));
    assert!(device().pinned_bytes() <= 1 << 20);
}

#[test]
fn a_copy_has_what_kernels_have_grown_shrunk_and_swapped() {
    const SOURCE: &str = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
        for (auto i : nestra::grid(rows->size() / 2)) {
            auto &first = (*rows)[i], &last = (*rows)[rows->size() - 1 - i];
            if (i % 3 == 0) first.push_back(7);
            if (i % 3 == 1) first.clear();
            nestra::swap(first, last);
        }
    }";
    for count in [6, 6000, 100_000] {
        let mut expected = rows(count, 20);
        let grown = launched(&expected, Launch::new(4, 64), SOURCE);
        expected[..count / 2]
            .iter_mut()
            .step_by(3)
            .for_each(|row| row.push(7));
        expected[1..count / 2]
            .iter_mut()
            .step_by(3)
            .for_each(Vec::clear);
        expected.reverse();
        assert_copies(grown, &expected);
        assert_eq!(
            (
                device().heap_live_bytes().unwrap(),
                device().uploaded_bytes()
            ),
            (0, 0)
        );
    }
}

#[test]
fn a_copy_can_grow_and_be_updated_without_its_original() {
    let source = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) { (*rows)[1].push_back(9); }";
    let grow = device()
        .kernel::<(&mut Vec<Vec<u32>>,)>(source, "run")
        .unwrap();
    let original = device().upload(&vec![vec![1], vec![2]]).unwrap();
    for mut copy in [
        original.try_clone().unwrap(),
        device().restore(&saved(&original)[..]).unwrap(),
    ] {
        // SAFETY: there are two rows.
        unsafe { grow.launch(Launch::new(1, 1), (&mut copy,)) }.unwrap();
        copy.part_mut::<u32>("[0][0]").unwrap().update(&5).unwrap();
        assert_eq!(copy.download().unwrap(), [vec![5], vec![2, 9]]);
        copy.update(&rows(50, 5)).unwrap();
        assert_eq!(copy.download().unwrap(), rows(50, 5));
    }
    assert_eq!(original.download().unwrap(), [[1], [2]]);
}

#[test]
fn a_part_is_copied_as_a_whole_value_and_a_replaced_part_with_its_whole() {
    use_kernels();
    let mut value = (Rc::new(1u8), rows(3000, 9), rows(2, 2));
    let mut uploaded = device().upload(&value).unwrap();
    value.2 = rows(40, 30);
    uploaded
        .part_mut::<Vec<Vec<u32>>>("2")
        .unwrap()
        .update(&value.2)
        .unwrap();
    for (path, expected) in [("1", &value.1), ("2", &value.2)] {
        let part = uploaded.part::<Vec<Vec<u32>>>(path).unwrap();
        assert!(saved(&part) == saved(&device().upload(expected).unwrap()));
        assert_copies(part.try_clone().unwrap(), expected);
    }
    assert_copies(uploaded, &value);
}

#[test]
fn sharing_and_cycles_survive_and_unreachable_objects_do_not() {
    let nodes = device().upload(&samples::shared()).unwrap();
    for copy in [
        nodes.try_clone().unwrap(),
        device().restore(&saved(&nodes)[..]).unwrap(),
    ] {
        let nodes = copy.download().unwrap();
        assert!(Rc::ptr_eq(&nodes[0], &nodes[4]) && Rc::ptr_eq(&nodes[0].label, &nodes[2].label));
        assert!(Rc::ptr_eq(
            &nodes[2].next.borrow().upgrade().unwrap(),
            &nodes[0]
        ));
    }
    let source = "__global__ void run(nestra::Vec<nestra::Rc<nestra::String>>* all) {
        (*all)[0] = (*all)[2];
        (*all)[1].get()->push_back('!');
    }";
    let names = |all: [&str; 3]| all.map(|it| Rc::new(it.to_string()));
    let changed = launched(&names(["a", "b", "c"]).to_vec(), Launch::new(1, 1), source);
    let [_, second, third] = names(["", "b!", "c"]);
    assert_copies(changed, &vec![third.clone(), second, third]);
}

#[test]
fn a_long_chain_takes_no_stack() {
    #[derive(Nested)]
    struct Link(Option<Box<Link>>, u32);

    on_small_stack(|| {
        use_kernels();
        let mut chain = (0..50_000).fold(None, |next, number| Some(Box::new(Link(next, number))));
        let uploaded = device().upload(&chain).unwrap();
        let copy = device()
            .restore::<Option<Box<Link>>>(&saved(&uploaded)[..])
            .unwrap();
        let mut copy = copy.try_clone().unwrap().download().unwrap();
        while let Some(link) = chain {
            let other = copy.unwrap();
            assert_eq!(link.1, other.1);
            (chain, copy) = (link.0, other.0);
        }
        assert!(copy.is_none());
    });
}

#[test]
fn skipped_fields_stay_with_their_structs_in_a_copy_and_are_in_no_file() {
    #[derive(Nested, Debug, PartialEq)]
    struct Tagged(u32, #[nestra(skip)] String);

    let host = || vec![Tagged(1, "one".into()), Tagged(2, "two".into())];
    let (mut value, emulator) = (host(), Device::emulator().unwrap());
    let uploaded = device().upload(&value).unwrap();
    assert!(saved(&uploaded) == saved(&device().upload(&host()).unwrap()));
    for copy in [
        uploaded.try_clone().unwrap(),
        uploaded.copy_to(&emulator).unwrap(),
    ] {
        copy.download_into(&mut value).unwrap();
        assert_eq!(value, host());
    }
    let restored = device()
        .restore::<Vec<Tagged>>(&saved(&uploaded)[..])
        .unwrap();
    assert_eq!(
        restored.download().unwrap(),
        [1, 2].map(|it| Tagged(it, String::new()))
    );
}

#[test]
fn a_device_pointer_is_kept_by_a_clone_and_refused_by_name_elsewhere() {
    #[derive(Nested)]
    struct View {
        data: DevicePtr<f32>,
    }

    let views = device()
        .upload(&vec![View {
            data: DevicePtr::new(4096),
        }])
        .unwrap();
    assert_eq!(
        views.try_clone().unwrap().download().unwrap()[0]
            .data
            .address(),
        4096
    );
    let phrases = ["`Vec<View>[].data`", "does not own"];
    assert_fails(views.save(Vec::new()), ErrorKind::InvalidArgument, &phrases);
    assert_fails(
        views.copy_to(&Device::emulator().unwrap()),
        ErrorKind::InvalidArgument,
        &phrases,
    );
}

#[test]
fn a_value_that_a_kernel_has_damaged_is_not_saved() {
    #[derive(Nested)]
    struct Fork(Vec<Fork>, bool);

    for (damage, phrases) in [
        ("row[0] = 8", ["`Fork.0[0].0`", "outside"]),
        ("row[0] = row[3]", ["`Fork.0[1].0`", "overlap"]),
        (
            "row[0] = (size_t)row, row[1] = 2",
            ["`Fork.0[0].0`", "overlap"],
        ),
        ("row[2] = 2", ["`Fork.0[0].1`", "0x2 is not a `bool`"]),
    ] {
        let source = format!(
            "__global__ void run(Fork* root) {{ size_t* row = *(size_t**)root; {damage}; }}"
        );
        let inner = || Fork(vec![Fork(Vec::new(), true)], false);
        let damaged = launched(
            &Fork(vec![inner(), inner()], true),
            Launch::new(1, 1),
            source,
        );
        assert_fails(damaged.save(Vec::new()), ErrorKind::InvalidData, &phrases);
        assert_fails(
            damaged.try_clone().and_then(|it| it.download()),
            ErrorKind::InvalidData,
            &phrases,
        );
    }
}
