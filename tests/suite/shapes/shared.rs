//! `Rc`, `Arc` and `Weak`, and the cells that make their cycles.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex};

use nestra::{ErrorKind, Launch, Nested};

use crate::support::{after, assert_fails, device, launched, on_small_stack};

#[test]
fn a_node_that_a_thousand_arcs_reach_is_copied_once_and_comes_back_shared() {
    let host = Vec::from_iter(std::iter::repeat_n(
        Arc::new((0u32, vec![7u8; 100_000])),
        1000,
    ));
    let source = "__global__ void run(nestra::Vec<nestra::Arc<nestra::Tuple<unsigned, nestra::Vec<unsigned char>>>>* all) {
        for (auto i : nestra::grid(all->size())) atomicAdd(&(*all)[i]->_0, (*all)[i]->_1[i]);
    }";
    let uploaded = launched(&host, Launch::threads(1000), source);
    assert!(uploaded.bytes() < 110_000);
    let mut reused = host.clone();
    uploaded.download_into(&mut reused).unwrap();
    for back in [uploaded.download().unwrap(), reused] {
        assert!(back.iter().all(|arc| Arc::ptr_eq(arc, &back[0])));
        assert_eq!((Arc::strong_count(&back[0]), back[0].0), (1000, 7000));
    }
    assert_eq!((Arc::strong_count(&host[0]), host[0].0), (1000, 0));
}

#[derive(Nested, Default)]
struct Node {
    value: u32,
    next: Link,
    previous: Weak<RefCell<Node>>,
}

type Link = Option<Rc<RefCell<Node>>>;

fn doubly_linked(len: u32) -> Link {
    (0..len).rfold(None, |next: Link, value| {
        let node = Rc::new(RefCell::new(Node {
            value,
            next,
            previous: Weak::new(),
        }));
        if let Some(next) = &node.borrow().next {
            next.borrow_mut().previous = Rc::downgrade(&node);
        }
        Some(node)
    })
}

/// The values, checking each back link and dropping the nodes one by one.
fn drain(mut link: Link) -> Vec<u32> {
    let mut values = Vec::new();
    while let Some(node) = link {
        assert_eq!(Rc::strong_count(&node), 1);
        values.push(node.borrow().value);
        link = node.borrow_mut().next.take();
        if let Some(next) = &link {
            assert!(Rc::ptr_eq(
                &next.borrow().previous.upgrade().unwrap(),
                &node
            ));
        }
    }
    values
}

#[test]
fn a_long_doubly_linked_list_keeps_its_back_links_and_needs_no_stack() {
    on_small_stack(|| {
        let mut host = doubly_linked(300_000);
        let uploaded = device().upload(&host).unwrap();
        assert_eq!(
            drain(uploaded.download().unwrap()),
            Vec::from_iter(0..300_000)
        );
        // This overwrites each node in place.
        uploaded.download_into(&mut host).unwrap();
        assert_eq!(drain(host), Vec::from_iter(0..300_000));
    });
}

#[test]
fn a_kernel_relinks_shared_nodes_and_the_unlinked_stay_behind() {
    let source = "__global__ void run(nestra::Option<nestra::Rc<Node>>* head) {
        auto node = *head;
        for (; node->next; node = node->next)
            if (node->next->value % 2 && node->next->next) {
                node->next = node->next->next;
                node->next->previous = node;
            }
        (*head)->value = node->previous.upgrade()->value;
    }";
    assert_eq!(drain(after(doubly_linked(7), source)), [4, 2, 4, 6]);
}

#[test]
fn a_strong_cycle_comes_back_as_one() {
    #[derive(Nested)]
    struct Ring(u8, Mutex<Option<Arc<Ring>>>);

    let last = Arc::new(Ring(2, Mutex::new(None)));
    let first = Arc::new(Ring(1, Mutex::new(Some(last.clone()))));
    *last.1.lock().unwrap() = Some(first.clone());
    for ring in [device().upload(&first).unwrap().download().unwrap(), first] {
        let next = ring.1.lock().unwrap().take().unwrap();
        let again = next.1.lock().unwrap().take().unwrap();
        assert!(Arc::ptr_eq(&ring, &again) && (ring.0, next.0) == (1, 2));
    }
}

#[test]
fn a_weak_pointer_is_null_if_dead_and_comes_back_dead_if_nothing_owns_its_target() {
    let (outside, dead) = (Rc::new(5), Rc::downgrade(&Rc::new(6)));
    let source = "__global__ void run(nestra::Tuple<nestra::Array<nestra::Weak<int>, 3>, int>* t) {
        for (auto& weak : t->_0) t->_1 = t->_1 * 10 + (weak ? *weak : 1);
    }";
    let (weaks, seen) = after(([Rc::downgrade(&outside), dead, Weak::new()], 0), source);
    assert_eq!(seen, 511);
    assert!(weaks.iter().all(|weak| weak.upgrade().is_none()));
    assert_eq!(
        (Rc::strong_count(&outside), Rc::weak_count(&outside)),
        (1, 0)
    );
}

#[test]
fn a_borrowed_or_locked_cell_is_an_error_and_every_other_is_let_go() {
    let value = (
        vec![RefCell::new(1), RefCell::new(2)],
        Arc::new(Mutex::new(vec![3])),
    );
    let borrow = value.0[1].borrow();
    assert_fails(
        device().upload(&value),
        ErrorKind::InvalidArgument,
        &["`RefCell<i32>`", "borrowed"],
    );
    drop(borrow);
    let guard = value.1.lock().unwrap();
    assert_fails(
        device().upload(&value),
        ErrorKind::InvalidArgument,
        &["`Mutex<Vec<i32>>`", "locked"],
    );
    drop(guard);
    assert_eq!(
        device().upload(&value).unwrap().download().unwrap().0,
        value.0
    );
    assert!(value.0[0].try_borrow_mut().is_ok() && value.1.try_lock().is_ok());
}

#[test]
fn a_mutex_that_another_thread_keeps_changing_arrives_whole_or_not_at_all() {
    let shared = Arc::new(Mutex::new(vec![vec![0u32; 9]; 9]));
    let (writer, mut arrived) = (Arc::downgrade(&shared), 0);
    let writer = std::thread::spawn(move || {
        for (round, shared) in (0..).map_while(|round: u32| Some((round, writer.upgrade()?))) {
            let len = round as usize % 300 + 1;
            let rows = vec![vec![round; len]; len];
            *shared.lock().unwrap() = rows;
        }
    });
    while arrived < 100 {
        if let Ok(uploaded) = device().upload(&shared) {
            let back = uploaded.download().unwrap();
            let rows = back.lock().unwrap();
            assert_eq!(*rows, vec![vec![rows[0][0]; rows.len()]; rows.len()]);
            arrived += 1;
        }
    }
    drop(shared);
    writer.join().unwrap();
}

#[test]
fn uploads_of_one_value_do_not_lock_each_other_out() {
    let value = (
        Vec::from_iter((0..5000).map(Mutex::new)),
        std::sync::RwLock::new(1),
    );
    let _reading = value.1.read().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!((0..50).all(|_| device().upload(&value).is_ok())));
        }
    });
}

#[test]
fn rows_grown_in_shared_values_come_back_and_are_freed_even_if_unlinked() {
    let source = "__global__ void run(nestra::Vec<nestra::Arc<nestra::Vec<int>>>* rows) {
        for (auto& row : *rows) row->push_back(row->size());
        (*rows)[2] = (*rows)[0];
    }";
    let twice = Arc::new(vec![9]);
    let host = vec![twice.clone(), twice, Arc::new(vec![])];
    let [kept, dropped] = [(); 2].map(|()| launched(&host, Launch::new(1, 1), source));
    let both = device().heap_live_bytes().unwrap();
    drop(dropped);
    assert_eq!(2 * device().heap_live_bytes().unwrap(), both);
    assert_eq!(kept.download().unwrap(), vec![Arc::new(vec![9, 1, 2]); 3]);
}

#[test]
fn a_pointer_to_no_shared_value_is_an_error_with_a_path() {
    let source = "__global__ void run(nestra::Option<nestra::Rc<Node>>* head) { *(size_t*)&(*head)->next->previous += 8; }";
    let result = launched(&doubly_linked(3), Launch::new(1, 1), source).download();
    assert_fails(
        result,
        ErrorKind::InvalidData,
        &[".next.previous`", "shared values"],
    );
}
