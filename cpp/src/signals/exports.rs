//! The functions that `include/nestra/host/guard.hpp` calls.
//!
//! Invariant: the header calls them in turn, under its lock. So the statics are written only while
//! [`on_signal`] is not installed.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr;

use crate::paging::serve_fault;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// The program's own action for each of [`SIGNALS`].
static mut EARLIER: MaybeUninit<[libc::sigaction; 2]> = MaybeUninit::zeroed();
static mut ON_FAULT: Option<extern "C" fn()> = None;

fn earlier(signal: c_int) -> *mut libc::sigaction {
    let both = (&raw mut EARLIER).cast::<libc::sigaction>();
    both.wrapping_add(usize::from(signal == SIGNALS[1]))
}

/// The header may jump out of this function, which therefore has nothing to drop.
extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the handler was installed with `SA_SIGINFO`, so the system has passed a valid `info`.
    if signal == libc::SIGSEGV && serve_fault(unsafe { (*info).si_addr() }.addr()) {
        return;
    }
    // SAFETY: by the invariant nothing writes the statics now. An earlier handler has the signature
    // that its flags say.
    unsafe {
        if let Some(on_fault) = ON_FAULT {
            on_fault();
        }
        let action = earlier(signal).read();
        match action.sa_sigaction {
            // The instruction runs again, and faults again.
            libc::SIG_DFL | libc::SIG_IGN => _ = libc::sigaction(signal, &action, ptr::null_mut()),
            handler if action.sa_flags & libc::SA_SIGINFO != 0 => {
                transmute::<usize, WithInfo>(handler)(signal, info, context);
            }
            handler => transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Has each memory fault call `on_fault`, unless it only asks for a page of a mirror. If `on_fault`
/// returns, the fault goes to the program's own handler.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_catch_faults(on_fault: extern "C" fn()) {
    // SAFETY: by the invariant nothing reads the statics now, and zeros are a valid `sigaction`.
    unsafe {
        ON_FAULT = Some(on_fault);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
        for signal in SIGNALS {
            let mut found: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut found);
            // A fork may have come while another thread had the handler in place.
            if found.sa_sigaction != action.sa_sigaction {
                libc::sigaction(signal, &action, earlier(signal));
            }
        }
    }
}

/// Gives the program its own handlers back.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_release_faults() {
    for signal in SIGNALS {
        // SAFETY: `nestra_abi2_catch_faults` has stored a valid action there.
        unsafe { libc::sigaction(signal, earlier(signal), ptr::null_mut()) };
    }
}
