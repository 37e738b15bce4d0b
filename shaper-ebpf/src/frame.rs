//! The directly readable part of a frame.

use bytemuck::Pod;
use shaper_common::packet::Bytes;

pub struct Linear {
    start: usize,
    end: usize,
}

impl Linear {
    /// # Safety
    ///
    /// The two must be a program context's `data` and `data_end`.
    #[inline(always)]
    pub const unsafe fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.end - self.start
    }
}

impl Bytes for Linear {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        let mut address = self.start + offset;
        // The verifier accepts a load only through the very register that was checked. This keeps
        // the compiler from deriving the two separately.
        // SAFETY: it copies a register to itself.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) address, options(nomem, nostack)) };
        if address + size_of::<T>() > self.end {
            core::hint::cold_path();
            return None;
        }
        // SAFETY: the bytes lie within the frame, and any bytes are a valid `T`.
        Some(unsafe { (address as *const T).read_unaligned() })
    }
}
