//! Reads which device the user asked for, and opens it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Backend;
use crate::cuda::Cuda;
use crate::emulator::Emulator;
use crate::error;
use crate::error::{Error, ErrorKind, Result};
use crate::warning::warn;

/// A value of `NESTRA_DEVICE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The variable is unset or empty: the first GPU if there is one, else the emulator.
    Any,
    /// `cuda`: the first GPU.
    AnyCuda,
    /// `cuda:N`: the GPU with that device number.
    Cuda(usize),
    /// `emulator`: the emulator, even if there is a GPU.
    Emulator,
}

impl DeviceChoice {
    /// Reads `NESTRA_DEVICE`.
    pub fn from_environment() -> Result<Self> {
        let text = std::env::var_os("NESTRA_DEVICE").unwrap_or_default();
        Self::parse(&text.to_string_lossy())
    }

    fn parse(text: &str) -> Result<Self> {
        let ordinal = text.strip_prefix("cuda:").and_then(|n| n.parse().ok());
        match (text, ordinal) {
            ("", _) => Ok(Self::Any),
            ("cuda", _) => Ok(Self::AnyCuda),
            ("emulator", _) => Ok(Self::Emulator),
            (_, Some(ordinal)) => Ok(Self::Cuda(ordinal)),
            _ => Err(error!(
                InvalidArgument,
                "NESTRA_DEVICE is {text:?}; it must be `cuda`, `cuda:N` or `emulator`"
            )),
        }
    }

    /// Opens the device, or the one that [`fall_back`](Self::fall_back) gives in its place.
    pub fn open(self) -> Result<Arc<dyn Backend>> {
        let ordinal = match self {
            Self::Emulator => return Ok(Arc::new(Emulator::open()?)),
            Self::Cuda(ordinal) => ordinal,
            Self::Any | Self::AnyCuda => 0,
        };
        match Cuda::open(ordinal) {
            Ok(gpu) => Ok(Arc::new(gpu)),
            Err(cause) => self.fall_back(cause)?.open(),
        }
    }

    /// Decides what follows when the driver or the GPU could not be opened because of `cause`.
    ///
    /// The result is the emulator only for [`DeviceChoice::Any`], and only if there is no driver or
    /// no GPU. The first such fall-back of a process prints a warning. In every other case, which
    /// includes a driver that is installed but broken, the result is `cause`.
    pub fn fall_back(self, cause: Error) -> Result<Self> {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if self != Self::Any || cause.kind() != ErrorKind::Unavailable {
            return Err(cause);
        }
        if !HAS_WARNED.swap(true, Relaxed) {
            let reason = cause.to_string();
            let reason = reason.split(". ").next().unwrap_or_default();
            warn(&format!(
                "using the CPU emulator, because {reason}. Set NESTRA_DEVICE to `emulator` to \
                 choose that, or to `cuda` to require a GPU"
            ));
        }
        Ok(Self::Emulator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_names_are_read_exactly() {
        assert_eq!(DeviceChoice::parse("").unwrap(), DeviceChoice::Any);
        assert_eq!(DeviceChoice::parse("cuda").unwrap(), DeviceChoice::AnyCuda);
        assert_eq!(
            DeviceChoice::parse("cuda:3").unwrap(),
            DeviceChoice::Cuda(3)
        );
        assert_eq!(
            DeviceChoice::parse("emulator").unwrap(),
            DeviceChoice::Emulator
        );
        for bad in ["gpu", "cuda:", "cuda:-1", "cuda:x", "emulator:0"] {
            let error = DeviceChoice::parse(bad).unwrap_err();
            assert!(error.to_string().contains(bad), "{error}");
        }
    }
}
