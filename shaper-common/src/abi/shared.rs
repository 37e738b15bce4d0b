//! Integers that several CPUs, and the loader, read and write at once.

#![expect(unsafe_code, reason = "eBPF has atomic instructions but no atomic types")]

use core::cell::UnsafeCell;

use bytemuck::{Pod, Zeroable};

/// An integer in memory that others may change at any moment.
///
/// It is not `Sync`: those others are CPUs that run the eBPF program, never threads of a process.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

/// The unit of atomic change.
pub type Word = Shared<u64>;

// SAFETY: the cell is transparent, and all zeroes is a valid `T`.
unsafe impl<T: Pod> Zeroable for Shared<T> {}

impl<T: Pod> Shared<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the pointer comes from a live cell, and every bit pattern is a valid `T`.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the pointer comes from a live cell that never lends out a reference.
        unsafe { self.0.get().write_volatile(value) }
    }
}

impl Word {
    /// Four words as sixteen quarters, the lowest first.
    #[inline(always)]
    pub(crate) fn quarters(words: &[Self; 4]) -> &[Shared<u16>; 16] {
        const { assert!(cfg!(target_endian = "little")) };
        // SAFETY: both are cells over the same 32 bytes, in which every bit pattern is valid.
        unsafe { &*core::ptr::from_ref(words).cast() }
    }

    /// Stores `new` if the word still holds `old`, and says whether it did.
    #[inline(always)]
    pub fn compare_and_swap(&self, old: u64, new: u64) -> bool {
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic::compare_and_swap(self.0.get(), old, new) }
    }

    /// Stores `new`, and returns the value before.
    #[inline(always)]
    pub fn swap(&self, new: u64) -> u64 {
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic::swap(self.0.get(), new) }
    }

    /// Adds `amount`, wrapping. Nothing has to wait for the result.
    #[inline(always)]
    pub fn raise(&self, amount: u64) {
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic::add(self.0.get(), amount) }
    }

    /// Adds `amount`, wrapping, and returns the value before.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic::fetch_add(self.0.get(), amount) }
    }
}

#[cfg(target_arch = "bpf")]
mod atomic {
    use core::intrinsics::AtomicOrdering::{Relaxed, SeqCst};
    use core::intrinsics::{atomic_cxchg, atomic_xadd, atomic_xchg};

    #[inline(always)]
    pub unsafe fn add(word: *mut u64, amount: u64) {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { atomic_xadd::<u64, u64, { Relaxed }>(word, amount) };
    }

    #[inline(always)]
    pub unsafe fn swap(word: *mut u64, new: u64) -> u64 {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { atomic_xchg::<u64, { SeqCst }>(word, new) }
    }

    #[inline(always)]
    pub unsafe fn compare_and_swap(word: *mut u64, old: u64, new: u64) -> bool {
        // SAFETY: the caller passes a live, aligned word.
        let (seen, _) = unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word, old, new) };
        // One jump, where the flag would be worked out with one and tested with another.
        crate::abi::bits::opaque(seen) == old
    }

    #[inline(always)]
    pub unsafe fn fetch_add(word: *mut u64, amount: u64) -> u64 {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(word, amount) }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod atomic {
    use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

    #[inline(always)]
    pub unsafe fn add(word: *mut u64, amount: u64) {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { fetch_add(word, amount) };
    }

    #[inline(always)]
    pub unsafe fn swap(word: *mut u64, new: u64) -> u64 {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { AtomicU64::from_ptr(word) }.swap(new, SeqCst)
    }

    #[inline(always)]
    pub unsafe fn compare_and_swap(word: *mut u64, old: u64, new: u64) -> bool {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { AtomicU64::from_ptr(word) }.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    #[inline(always)]
    pub unsafe fn fetch_add(word: *mut u64, amount: u64) -> u64 {
        // SAFETY: the caller passes a live, aligned word.
        unsafe { AtomicU64::from_ptr(word) }.fetch_add(amount, SeqCst)
    }
}
