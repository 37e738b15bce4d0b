//! A frame's bytes: those that can be read in place, and those that a helper must fetch.

use core::mem::MaybeUninit;

use bytemuck::Pod;
use shaper_common::packet::Bytes;

/// The first buffer.
pub struct Linear {
    start: usize,
    end: usize,
    /// So many bytes are known to be there, and reading them needs no check.
    known: usize,
}

impl Linear {
    /// # Safety
    ///
    /// The two must be a program context's `data` and `data_end`.
    #[inline(always)]
    pub const unsafe fn new(start: usize, end: usize) -> Self {
        Self { start, end, known: 0 }
    }

    #[inline(always)]
    pub const fn at_least(self, known: usize) -> Option<Self> {
        if known != 0 && self.start + known > self.end {
            None
        } else {
            Some(Self { known, ..self })
        }
    }

    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.end - self.start
    }
}

impl Bytes for Linear {
    /// Linux 6.1 does not see that a varying offset is within what was checked before.
    #[inline(always)]
    fn read_anywhere<T: Pod>(&self, offset: usize) -> Option<T> {
        Self { known: 0, ..*self }.read(offset)
    }
    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        let mut address = self.start + offset;
        if self.known == 0 || offset + size_of::<T>() > self.known {
            // The verifier accepts a load only through the very register that was checked. This
            // keeps the compiler from deriving the two separately.
            // SAFETY: it copies a register to itself.
            unsafe { core::arch::asm!("{0} = {0}", inout(reg) address, options(nomem, nostack)) };
            if address + size_of::<T>() > self.end {
                core::hint::cold_path();
                return None;
            }
        }
        // SAFETY: the bytes lie within the frame, and any bytes are a valid `T`.
        Some(unsafe { (address as *const T).read_unaligned() })
    }
}

/// A frame that can be copied from, whichever hook it is at and wherever its bytes lie.
pub trait Load: Copy {
    fn length(self) -> u32;

    /// # Safety
    ///
    /// `to` must have room for `length` bytes.
    unsafe fn load(self, offset: u32, to: *mut u8, length: u32) -> bool;
}

/// All buffers.
pub struct Scattered<L>(pub L);

impl<L: Load> Bytes for Scattered<L> {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the value has room for itself. Once it is filled, any bytes are a valid `T`.
        unsafe {
            let is_filled =
                self.0.load(offset as u32, value.as_mut_ptr().cast(), size_of::<T>() as u32);
            is_filled.then(|| value.assume_init())
        }
    }
}

/// Keeps the compiler from calling `memset`, and from dropping a bound that the verifier needs. Unlike
/// the core's own, two of these are never merged into one.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it copies a register to itself.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}
