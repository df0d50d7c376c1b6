//! Downloads a value that cannot be overwritten in place, by way of one that can.

use std::mem::ManuallyDrop;

use nestra_engine::walk::Finisher;
use nestra_schema::ValidationError;

use crate::shape::walk::{DownloadState, DropGuard};
use crate::shape::{Nested, Unpack};

/// Work for the end of the download, on the thread that called it.
struct Homebound<F>(F);

// SAFETY: a download that uses other threads has no type that is not `Send`.
unsafe impl<F> Send for Homebound<F> {}

impl<F: FnOnce() + 'static> Homebound<F> {
    fn boxed(self) -> Finisher {
        Box::new(move || self.run())
    }

    fn run(self) -> Result<(), ValidationError> {
        (self.0)();
        Ok(())
    }
}

/// Reads a `P` from `bytes`, and once that is complete has `apply` put it into `this`.
#[inline]
pub(super) fn unpack<'a, T: 'static, P: Nested>(
    this: &mut T,
    bytes: &'a [u8],
    cx: &mut Unpack<'a>,
    apply: impl FnOnce(&mut T, P) + 'static,
) {
    if P::__FORM.pointer_free {
        let mut proxy = P::__placeholder();
        P::__unpack(&mut proxy, bytes, cx, true);
        if !cx.failed() {
            apply(this, proxy);
        }
    } else {
        let since = cx.postponed();
        // Other threads may be filling it when a panic passes through here.
        let mut proxy = ManuallyDrop::new(Box::new(DropGuard::new(P::__placeholder())));
        P::__unpack(&mut proxy, bytes, cx, true);
        let proxy = ManuallyDrop::into_inner(proxy);
        // The user's code must not meet a shared value that is still being written.
        if cx.postponed() > since || cx.failed() || DownloadState::shares() {
            let place: *mut T = this;
            // SAFETY: finishers run as the last step of the download, which still borrows the place
            // and has not come to it again. A proxy that it lies in is finished later.
            let finish = move || apply(unsafe { &mut *place }, proxy.into_inner());
            return cx.finally(since, Homebound(finish).boxed());
        }
        apply(this, proxy.into_inner());
    }
}
