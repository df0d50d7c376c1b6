//! Reads which device the user asked for, and opens it.

use std::sync::Arc;

use crate::Backend;
use crate::cuda::Cuda;
use crate::emulator::Emulator;
use crate::error;
use crate::error::{ErrorKind, Result};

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

    /// Opens the device. Only [`DeviceChoice::Any`] falls back to the emulator, and only if there
    /// is no driver or no GPU.
    pub fn open(self) -> Result<Arc<dyn Backend>> {
        match self {
            Self::Emulator => Ok(Arc::new(Emulator::open()?)),
            Self::Cuda(ordinal) => Ok(Arc::new(Cuda::open(ordinal)?)),
            Self::AnyCuda => Self::Cuda(0).open(),
            Self::Any => match Self::AnyCuda.open() {
                Err(absent) if absent.kind() == ErrorKind::Unavailable => {
                    tracing::warn!("using the emulator: {absent}");
                    Self::Emulator.open()
                }
                other => other,
            },
        }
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
