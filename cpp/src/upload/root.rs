//! The copies of an upload's root: the one on the host, those in symbols, and one in old memory.
//!
//! A kernel can change the root in the upload, or a copy in a `__device__` variable. Each call that
//! waits for the value compares them all with the host's copy, and passes any change on to the
//! others.

use std::iter::once;

use nestra_backend::error::Result;
use nestra_engine::Transfers;

use crate::abi::Symbol;
use crate::given_pointers::GivenPointers;
use crate::merge::merge;

/// Where the root is.
#[derive(Clone, Copy)]
pub(super) struct RootPlace<'a> {
    pub transfers: &'a Transfers,
    pub address: u64,
    pub bytes: usize,
}

impl RootPlace<'_> {
    fn read(self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes];
        self.transfers
            .read(self.address, &mut bytes)
            .map(|()| bytes)
    }
}

/// The host's copy of a root, and the symbols that hold the root or its address.
#[derive(Default)]
pub(super) struct RootCopies {
    /// The root as the library last saw it. It is empty if the root is large and no symbol holds
    /// it.
    pub bytes: Vec<u8>,
    symbols: Vec<Symbol>,
    /// Whether kernels may have the root's address.
    pub is_exposed: bool,
    pub given: GivenPointers,
}

impl RootCopies {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    pub fn has_symbol_by_value(&self) -> bool {
        self.symbols.iter().any(|symbol| symbol.by_value)
    }

    /// Makes the root and its copies on the device agree. No kernel may be running.
    pub fn reconcile(&mut self, root: RootPlace<'_>) -> Result<()> {
        self.given.reconcile()?;
        if !self.has_symbol_by_value() {
            return Ok(());
        }
        let symbols = self.symbols.iter().filter(|symbol| symbol.by_value);
        let addresses = once(root.address).chain(symbols.map(|it| it.address));
        let advice = "A symbol of the value's own type is such a copy: call \
                      `nestra::synchronize()` between those kernels, or make the symbol a pointer";
        merge(root.transfers, &mut self.bytes, addresses, advice)?;
        self.given.merge()
    }

    /// Notes that the root has been replaced by `bytes`, which are empty if it is large, and gives
    /// it to every symbol.
    pub fn replace(&mut self, root: RootPlace<'_>, bytes: Vec<u8>) -> Result<()> {
        self.bytes = match bytes.is_empty() && self.has_symbol_by_value() {
            true => root.read()?,
            false => bytes,
        };
        (self.symbols.iter()).try_for_each(|symbol| self.write(root, *symbol))
    }

    /// Makes `symbol` hold the root. The other symbols have been reconciled.
    pub fn add_symbol(&mut self, root: RootPlace<'_>, symbol: Symbol) -> Result<()> {
        match symbol.by_value {
            true => self.bytes = root.read()?,
            false => self.is_exposed = true,
        }
        self.write(root, symbol)?;
        self.remove_symbol(symbol.address);
        self.symbols.push(symbol);
        Ok(())
    }

    pub fn remove_symbol(&mut self, address: u64) {
        self.symbols.retain(|symbol| symbol.address != address);
    }

    fn write(&self, root: RootPlace<'_>, symbol: Symbol) -> Result<()> {
        match symbol.by_value {
            true => root.transfers.write(symbol.address, &self.bytes),
            false => (root.transfers).write(symbol.address, &root.address.to_ne_bytes()),
        }
    }
}
