//! Uploads, updates, parts and downloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use nestra::{Nested, OnDevice};

use super::{Rows, assert_whole_or_poisoned, expect, sweep, update};
use crate::support::rows;

#[derive(Nested, Clone, Debug, PartialEq)]
struct Scene {
    name: String,
    rows: Rows,
    tags: BTreeMap<String, Option<Box<u32>>>,
    twins: [Arc<Vec<u32>>; 2],
}

fn scene(size: usize) -> Scene {
    let shared = Arc::new(vec![size as u32; size]);
    let tag = |i: usize| (i.to_string(), (i > 0).then(|| Box::new((i * size) as u32)));
    Scene {
        name: "é".repeat(size),
        rows: rows(size, 9),
        tags: (0..3).map(tag).collect(),
        twins: [shared.clone(), shared],
    }
}

const STAGING_CALLS: [&str; 4] = [
    "staging_buffer",
    "StagingBuffer::buffer",
    "StagingBuffer::send",
    "StagingBuffer::fetch",
];

#[test]
fn small_values_go_up_change_and_come_down() {
    let [first, alike, larger] = [scene(20), scene(19), scene(200)];
    sweep(&[&STAGING_CALLS[..], &["allocate", "wait"]].concat(), |t| {
        t.arm();
        let mut value = t.step(|| t.device.upload(&first))?;
        expect(t, &value, larger.clone(), &first)?;
        update(t, &mut value, &first, &alike)?;
        update(t, &mut value, &alike, &larger)?;
        expect(t, &value, first.clone(), &larger)
    });
}

/// A value of more batches than there are staging buffers, so that each buffer is used again.
fn large() -> Rows {
    rows(2800, 4000)
}

#[test]
fn a_large_value_goes_up_on_several_threads() {
    let host = large();
    sweep(&STAGING_CALLS[..3], |t| {
        t.arm();
        t.step(|| t.device.upload(&host)).map(drop)
    });
}

#[test]
fn a_large_value_comes_down_on_several_threads() {
    let host = large();
    sweep(&["StagingBuffer::buffer", "StagingBuffer::fetch"], |t| {
        let (value, mut back) = (t.device.upload(&host)?, Rows::new());
        t.arm();
        t.step(|| value.download_into(&mut back))?;
        assert!(back == host);
        Ok(())
    });
}

#[test]
fn parts_are_read_and_replaced() {
    let first = rows(6, 9);
    sweep(&[&STAGING_CALLS[1..], &["allocate"]].concat(), |t| {
        let (mut value, mut host) = (t.device.upload(&first)?, first.clone());
        t.arm();
        // The part goes in place, into an overflow arena, into a second arena, and into a third,
        // which frees the first.
        for len in [first[2].len(), 70_000, 70_001, 70_002] {
            let old = host.clone();
            host[2] = vec![len as u32; len];
            let replace = |value: &mut OnDevice<Rows>| value.part_mut("[2]")?.update(&host[2]);
            if t.check_with_drops(replace(&mut value))?.is_none() {
                assert_whole_or_poisoned(&value, [&old, &host]);
                replace(&mut value).or_else(|_| value.update(&host))?;
            }
        }
        assert_eq!(t.step(|| value.part::<u32>("[2][5]")?.download())?, 70_002);
        assert!(t.step(|| value.part::<Vec<u32>>("[2]")?.download())? == host[2]);
        assert!(t.step(|| value.download())? == host);
        Ok(())
    });
}

#[derive(Nested, Clone, Debug, PartialEq)]
struct WithLayouts {
    #[nestra(soa)]
    pairs: Vec<(u8, String)>,
    #[nestra(pitched)]
    pitched: Rows,
    #[nestra(interleaved)]
    interleaved: Rows,
}

#[test]
fn layouts_go_up_change_and_come_down() {
    let [first, larger] = [5, 70].map(|size| WithLayouts {
        pairs: (0..size).map(|i| (i as u8, i.to_string())).collect(),
        pitched: vec![vec![size as u32; 3]; size],
        interleaved: rows(size, 9),
    });
    sweep(&STAGING_CALLS, |t| {
        t.arm();
        let mut value = t.step(|| t.device.upload(&first))?;
        expect(t, &value, larger.clone(), &first)?;
        update(t, &mut value, &first, &larger)?;
        assert_eq!(
            t.step(|| value.part::<u32>("pitched[9][2]")?.download())?,
            70
        );
        t.step(|| value.footprint())?;
        expect(t, &value, first.clone(), &larger)
    });
}
