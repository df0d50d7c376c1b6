//! The copies of an upload's root: the one on the host, and those in symbols.
//!
//! A kernel can change the root in the upload, or a copy in a `__device__` variable. Each call that
//! waits for the value compares them all with the host's copy, and passes any change on to the
//! others.

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Transfers;
use nestra_engine::mirror::Forwarding;

use crate::abi::Symbol;

/// Changes are merged in pieces of this size, that of the smallest member that is commonly updated.
const PIECE_BYTES: usize = 4;

/// Where kernels find the root.
#[derive(Clone, Copy)]
pub(super) struct RootPlace<'a> {
    pub transfers: &'a Transfers,
    pub address: u64,
    pub bytes: usize,
    /// If the root is a pointer, it leads to the original of this, and kernels get the proxy.
    pub pointer: Option<Forwarding>,
}

impl RootPlace<'_> {
    pub fn read(self) -> Result<Vec<u8>> {
        self.transfers.read_vec(self.address, self.bytes)
    }

    /// The `bytes` of the root, as kernels get them.
    pub fn for_kernels(self, bytes: &[u8]) -> Vec<u8> {
        self.translate(bytes, Forwarding::to_proxy)
    }

    /// The reverse of [`for_kernels`](Self::for_kernels).
    pub fn for_upload(self, bytes: &[u8]) -> Vec<u8> {
        self.translate(bytes, Forwarding::to_original)
    }

    fn translate(self, bytes: &[u8], how: fn(Forwarding, u64) -> u64) -> Vec<u8> {
        match self.pointer.zip(bytes.first_chunk()) {
            Some((it, word)) => how(it, u64::from_ne_bytes(*word)).to_ne_bytes().into(),
            None => bytes.into(),
        }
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

    /// Makes the root and its copies agree. No kernel may be running.
    pub fn reconcile(&mut self, root: RootPlace<'_>) -> Result<()> {
        if !self.has_symbol_by_value() {
            return Ok(());
        }
        let (in_upload, mut in_symbols) = (root.read()?, Vec::new());
        let mut merged = in_upload.clone();
        for symbol in self.symbols.iter().filter(|symbol| symbol.by_value) {
            let copy = root.for_upload(&root.transfers.read_vec(symbol.address, root.bytes)?);
            merge(&mut merged, &copy, &self.bytes)?;
            in_symbols.push((*symbol, copy));
        }
        if merged != in_upload {
            root.transfers.write(root.address, &merged)?;
        }
        self.bytes = merged;
        let mut outdated = in_symbols.iter().filter(|(_, copy)| *copy != self.bytes);
        outdated.try_for_each(|(symbol, _)| self.write(root, *symbol))
    }

    /// Gives every symbol the root, which an update has just replaced.
    pub fn write_symbols(&mut self, root: RootPlace<'_>) -> Result<()> {
        if self.bytes.is_empty() && self.has_symbol_by_value() {
            self.bytes = root.read()?;
        }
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
        let bytes = match symbol.by_value {
            true => root.for_kernels(&self.bytes),
            false => root.address.to_ne_bytes().into(),
        };
        root.transfers.write(symbol.address, &bytes)
    }
}

/// Gives `merged` each piece in which `copy` differs from `known`, which is what all copies held when
/// they last agreed.
fn merge(merged: &mut [u8], copy: &[u8], known: &[u8]) -> Result<()> {
    if copy == known {
        return Ok(());
    }
    let versions = copy.chunks(PIECE_BYTES).zip(known.chunks(PIECE_BYTES));
    let pieces = merged.chunks_mut(PIECE_BYTES).zip(versions).enumerate();
    for (number, (piece, (new, old))) in pieces.filter(|(_, (_, (new, old)))| new != old) {
        if piece != old {
            return Err(error!(
                InvalidData,
                "kernels have changed byte {} of the value in two copies of it, so one change was made \
                 to a stale copy. A symbol of the value's own type is such a copy: call \
                 `nestra::synchronize()` between those kernels, or make the symbol a pointer",
                number * PIECE_BYTES
            ));
        }
        piece.copy_from_slice(new);
    }
    Ok(())
}
