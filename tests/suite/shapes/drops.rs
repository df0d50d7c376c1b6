//! Types that implement `Drop` see each of the user's values dropped once, and no other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nestra::{Launch, Nested};

use crate::support::{device, launched};

thread_local!(static DROPPED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) });

/// The numbers of the tickets dropped since the last call.
fn dropped() -> Vec<u32> {
    let mut all = DROPPED.take();
    all.sort_unstable();
    all
}

#[derive(Nested)]
struct Ticket(u32);

impl Drop for Ticket {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|all| all.push(self.0));
    }
}

#[derive(Nested)]
enum Holder {
    One(Ticket),
    Boxed(Box<Holder>, Rc<Ticket>),
    Many(Vec<Holder>, BTreeMap<u8, Ticket>, Option<Ticket>),
}

impl Drop for Holder {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|all| all.push(100));
    }
}

fn holder() -> Holder {
    let boxed = Holder::Boxed(
        Box::new(Holder::Many(vec![], [].into(), None)),
        Rc::new(Ticket(1)),
    );
    Holder::Many(
        vec![boxed, Holder::One(Ticket(2))],
        [(0, Ticket(3))].into(),
        Some(Ticket(4)),
    )
}

const ALL: [u32; 8] = [1, 2, 3, 4, 100, 100, 100, 100];

#[test]
fn a_download_drops_nothing_and_its_result_drops_everything_once() {
    let uploaded = device().upload(&holder()).unwrap();
    assert_eq!(dropped(), ALL);
    let back = uploaded.download().unwrap();
    assert_eq!(dropped(), []);
    drop(back);
    assert_eq!(dropped(), ALL);
}

#[test]
fn download_into_drops_only_what_it_replaces() {
    let (uploaded, mut host) = (device().upload(&holder()).unwrap(), Holder::One(Ticket(9)));
    dropped();
    uploaded.download_into(&mut host).unwrap();
    assert_eq!(dropped(), [9, 100]);
    uploaded.download_into(&mut host).unwrap();
    assert_eq!(dropped(), [1, 3]);
}

#[test]
fn a_download_that_fails_drops_nothing() {
    let source =
        "__global__ void run(Holder* holder) { *(char*)&holder->as<Holder::Many>()->_2 = 2; }";
    let uploaded = launched(&holder(), Launch::new(1, 1), source);
    dropped();
    assert!(uploaded.download().is_err());
    assert_eq!(dropped(), []);
}
