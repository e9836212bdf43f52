//! A view of a job's memory: live, or a copy of parts of it.

use tracer_common::Words;

pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    /// The caller bounds `length`, which the job may have chosen.
    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }
}

/// For the walkers that the kernel shares.
impl Words for &dyn Memory {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.u64(address)
    }
}
