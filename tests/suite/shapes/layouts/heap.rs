//! Containers inside a layout own heap blocks like any other.

use nestra::{Launch, Nested};

use super::{Particle, particles};
use crate::support::{device, launched};

#[derive(Nested, Clone, Debug, Default, PartialEq)]
struct Growing {
    #[nestra(soa)]
    particles: Vec<Particle>,
    #[nestra(pitched)]
    buckets: Vec<Vec<Vec<u32>>>,
    #[nestra(interleaved)]
    names: Vec<Vec<String>>,
}

#[test]
fn containers_in_layouts_grow_come_back_and_are_freed() {
    let grow = "__global__ void run(nestra::Vec<Growing>* all) {
        for (Growing& g : *all) {
            for (auto i : nestra::grid(g.particles.size())) g.particles[i].trail.push_back(-1);
            for (auto i : nestra::grid(g.buckets.size())) g.buckets[i][2].push_back(i);
            for (auto i : nestra::grid(g.names.size())) for (auto& name : g.names[i]) name += \"!\";
        }
    }";
    let one = |count: usize| Growing {
        particles: particles(count),
        buckets: vec![vec![Vec::new(); 3]; count / 10],
        names: Vec::from_iter((0..count / 10).map(|i| vec![i.to_string(); i % 5])),
    };
    let mut host = vec![one(50), one(20_000)];
    let mut uploaded = launched(&host, Launch::new(4, 64), grow);
    let mut back = host.clone();
    for grown in &mut host {
        (grown.particles.iter_mut()).for_each(|it| it.trail.push(-1.0));
        (grown.buckets.iter_mut().zip(0..)).for_each(|(row, i)| row[2].push(i));
        grown
            .names
            .iter_mut()
            .flatten()
            .for_each(|name| name.push('!'));
    }
    uploaded.download_into(&mut back).unwrap();
    assert!(back == host && uploaded.download().unwrap() == host);

    let live = || device().heap_live_bytes().unwrap();
    let (all, first) = (live(), launched(&vec![one(50)], Launch::new(1, 32), grow));
    let of_first = live() - all;
    drop(first);
    assert_eq!(live(), all, "a drop frees what the layouts own");

    let pop = "__global__ void run(nestra::Vec<Growing>* all) { all->pop_back(); }";
    let pop = device().kernel::<(&mut Vec<Growing>,)>(pop, "run").unwrap();
    // SAFETY: there is one thread.
    unsafe { pop.launch(Launch::new(1, 1), (&mut uploaded,)) }.unwrap();
    assert!(of_first > 0 && live() == of_first, "so does a kernel");
    uploaded.update(&host).unwrap();
    assert_eq!(live(), 0, "and an update");
}
