use crate::error::{check, Result};
use crate::{sys, text_of};

/// The loaded library's major, minor and patch version.
pub fn version() -> [u32; 3] {
    // SAFETY: it has no preconditions.
    let number = unsafe { sys::bsgemm_version() } as u32;
    [number / 10000, number / 100 % 100, number % 100]
}

/// Where memory lives and work runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Host memory and threads.
    Cpu,
    /// The GPU with this CUDA ordinal.
    Cuda(u16),
}

/// A device's description.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The model.
    pub name: String,
    /// Usable CPUs, or a GPU's multiprocessors.
    pub processors: usize,
    /// major * 10 + minor for a GPU; 0 for the CPU.
    pub compute_capability: u32,
}

impl Device {
    /// The CPU, then each GPU.
    pub fn all() -> Vec<Device> {
        // SAFETY: it has no preconditions.
        let gpus = unsafe { sys::bsgemm_device_count() } - sys::BSGEMM_CUDA;
        std::iter::once(Device::Cpu).chain((0..gpus as u16).map(Device::Cuda)).collect()
    }

    /// Describes the device.
    pub fn info(self) -> Result<DeviceInfo> {
        let mut info = sys::bsgemm_device_info::default();
        // SAFETY: `info` states its own size.
        check(unsafe { sys::bsgemm_query_device(self.number(), &mut info) })?;
        Ok(DeviceInfo {
            name: text_of(&info.name),
            processors: info.processors as usize,
            compute_capability: info.compute_capability as u32,
        })
    }

    pub(crate) fn number(self) -> i32 {
        match self {
            Device::Cpu => sys::BSGEMM_CPU,
            Device::Cuda(ordinal) => sys::BSGEMM_CUDA + i32::from(ordinal),
        }
    }
}
