//! A *proxy* is a copy of some bytes of an upload that kernels use in place of those.

/// Translates addresses between a proxy and its original. The default stands for a value without a
/// proxy, and changes none.
#[derive(Clone, Copy, Default)]
pub struct Forwarding {
    /// The address of the proxy.
    pub proxy: u64,
    /// The address of the original.
    pub original: u64,
    /// The size of each.
    pub bytes: u64,
}

impl Forwarding {
    /// What kernels are given for an `address` in the upload.
    pub fn to_proxy(self, address: u64) -> u64 {
        self.translate(address, self.original, self.proxy)
    }

    /// The place in the upload for an `address` that kernels use.
    #[inline]
    pub fn to_original(self, address: u64) -> u64 {
        self.translate(address, self.proxy, self.original)
    }

    #[inline]
    fn translate(self, address: u64, from: u64, to: u64) -> u64 {
        match address.wrapping_sub(from) {
            offset if offset < self.bytes => to + offset,
            _ => address,
        }
    }
}
