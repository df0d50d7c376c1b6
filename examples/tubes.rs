//! A table from a text file, in a struct in a struct, in `__constant__` memory.

use anyhow::{Result, ensure};
use nestra::{Device, Function, Nested, Symbol};

#[derive(Nested)]
struct Bundle {
    tubes: Vec<Vec<f32>>,
}

#[derive(Nested)]
struct Optics {
    wavelength: f32,
    bundle: Bundle,
}

const SOURCE: &str = r#"
__constant__ Optics OP[1];
__device__ float length(size_t i) { return OP[0].bundle.tubes[i][2] / OP[0].wavelength; }"#;

fn main() -> Result<()> {
    let lines = include_str!("cpp/tubes.txt").lines();
    let tubes = lines.map(|line| line.split_whitespace().map(str::parse).collect());
    let bundle = Bundle {
        tubes: tubes.collect::<Result<_, _>>()?,
    };
    let optics = Optics {
        wavelength: 0.5,
        bundle,
    };

    let device = Device::auto()?;
    let entries = (
        Symbol::<Optics>::named("OP"),
        Function::<(), f32>::named("length"),
    );
    let (symbol, length) = device.compile(SOURCE, entries)?;
    symbol.set(&device.upload(&optics)?)?;
    // SAFETY: the function only reads.
    let lengths = unsafe { length.call(optics.bundle.tubes.len(), ()) }?;

    println!("tube 3 is {} wavelengths long", lengths[3]);
    ensure!(lengths[3] == 2.0 * optics.bundle.tubes[3][2]);
    Ok(())
}

#[test]
fn checks_its_own_result() -> Result<()> {
    main()
}
