//! Breadth-first search over airline routes, which go to the device as a graph of shared nodes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use anyhow::{Context, Result};
use clap::Parser;
use nestra::{Device, Launch, Nested, Source};

const UNREACHED: u32 = u32::MAX;

#[derive(Nested)]
struct Airport {
    code: String,
    hops: u32,
    routes: Vec<Weak<RefCell<Airport>>>,
}

#[derive(Nested)]
struct Network {
    airports: Vec<Rc<RefCell<Airport>>>,
    reached: u32,
}

/// Counts the airports that each number of flights reaches.
#[derive(Parser)]
struct Options {
    /// The airport to start from.
    #[arg(default_value = "ATL")]
    start: String,
}

fn read(start: &str) -> Result<Network> {
    let mut airports = BTreeMap::<String, Rc<RefCell<Airport>>>::new();
    for route in csv::Reader::from_reader(&include_bytes!("routes.csv")[..]).records() {
        let route = route?;
        let [from, to] = [&route[0], &route[1]].map(|code| {
            let (hops, routes) = (if code == start { 0 } else { UNREACHED }, Vec::new());
            let new = || {
                Rc::new(RefCell::new(Airport {
                    code: code.into(),
                    hops,
                    routes,
                }))
            };
            airports.entry(code.into()).or_insert_with(new).clone()
        });
        from.borrow_mut().routes.push(Rc::downgrade(&to));
    }
    airports
        .get(start)
        .with_context(|| format!("no route has the airport {start:?}"))?;
    Ok(Network {
        airports: airports.into_values().collect(),
        reached: 1,
    })
}

/// The airports for each number of hops.
fn search(device: &Device, network: &Network) -> Result<BTreeMap<u32, Vec<String>>> {
    let source = Source::named("examples/routes/search.cu", include_str!("search.cu"));
    let expand = device.kernel::<(&mut Network, u32)>(
        source.define("UNREACHED", format!("{UNREACHED}u")),
        "expand",
    )?;

    let (mut on_device, mut reached) = (device.upload(network)?, 0);
    for hops in 0.. {
        // SAFETY: all writes are atomic.
        unsafe {
            expand.launch(
                Launch::threads(network.airports.len()),
                (&mut on_device, hops),
            )
        }?;
        // Only these four bytes come back after each step.
        let now = on_device.part::<u32>("reached")?.download()?;
        if now == std::mem::replace(&mut reached, now) {
            break;
        }
    }

    let mut rings = BTreeMap::<_, Vec<_>>::new();
    for airport in on_device.download()?.airports {
        let airport = airport.borrow();
        rings
            .entry(airport.hops)
            .or_default()
            .push(airport.code.clone());
    }
    Ok(rings)
}

fn main() -> Result<()> {
    let network = read(&Options::parse().start)?;
    let device = Device::auto()?;
    println!("{} airports, on {device}", network.airports.len());
    for (hops, codes) in search(&device, &network)? {
        let hops = if hops == UNREACHED {
            "unreachable".into()
        } else {
            format!("{hops} hops")
        };
        println!("{hops:>11}: {:4}, such as {}", codes.len(), codes[0]);
    }
    Ok(())
}

#[test]
fn atlanta_reaches_all_airports_but_one_in_three_hops() -> Result<()> {
    let rings = search(&Device::auto()?, &read("ATL")?)?;
    let sizes = Vec::from_iter(rings.iter().map(|(hops, codes)| (*hops, codes.len())));
    assert_eq!(sizes, [(0, 1), (1, 173), (2, 125), (3, 5), (UNREACHED, 1)]);
    Ok(())
}
