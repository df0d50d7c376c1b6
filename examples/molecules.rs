//! Many structs that each own their own number of inner structs, changed in a kernel.

use anyhow::{Result, ensure};
use nestra::{Device, Launch, Nested};

#[derive(Nested, PartialEq)]
struct Atom {
    x: f32,
    charge: f32,
}

#[derive(Nested, PartialEq)]
struct Molecule {
    atoms: Vec<Atom>,
    charge: f32,
}

const SOURCE: &str = r#"
__global__ void drift(nestra::Vec<Molecule>* molecules) {
    for (auto i : nestra::grid(molecules->size()))
        for (Atom& atom : (*molecules)[i].atoms) {
            atom.x += i;
            (*molecules)[i].charge += atom.charge;
        }
}"#;

/// Molecule `i`, after `steps` launches.
fn molecule(i: usize, steps: usize) -> Molecule {
    let atom = |a| Atom {
        x: (a + steps * i) as f32,
        charge: 0.5,
    };
    Molecule {
        atoms: (0..i % 9).map(atom).collect(),
        charge: 0.5 * (steps * (i % 9)) as f32,
    }
}

fn main() -> Result<()> {
    let mut molecules: Vec<_> = (0..10_000).map(|i| molecule(i, 0)).collect();

    let device = Device::auto()?;
    let mut on_device = device.upload(&molecules)?;
    let drift = device.kernel::<(&mut Vec<Molecule>,)>(SOURCE, "drift")?;
    // SAFETY: each thread writes only its own molecules.
    unsafe { drift.launch(Launch::threads(molecules.len()), (&mut on_device,)) }?;
    on_device.download_into(&mut molecules)?;
    drop(on_device);

    println!("{} bytes remain on the device", device.uploaded_bytes());
    ensure!((molecules.iter().enumerate()).all(|(i, found)| *found == molecule(i, 1)));
    ensure!(device.uploaded_bytes() == 0);
    Ok(())
}

#[test]
fn checks_its_own_result() -> Result<()> {
    main()
}
