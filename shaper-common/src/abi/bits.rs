//! Named bit fields, for state that must change in one compare-and-swap, and ways to keep the compiler
//! from writing what the verifier refuses.

/// A run of bits within a word.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    /// The lowest `width` bits.
    pub const fn first(width: u32) -> Self {
        Self { shift: 0, width }
    }

    /// The `width` bits above this field.
    pub const fn then(self, width: u32) -> Self {
        assert!(self.shift + self.width + width <= u64::BITS);
        Self { shift: self.shift + self.width, width }
    }

    #[inline(always)]
    pub const fn max(self) -> u64 {
        (1 << self.width) - 1
    }

    #[inline(always)]
    pub const fn mask(self) -> u64 {
        self.max() << self.shift
    }

    #[inline(always)]
    pub const fn top_bit(self) -> u64 {
        1 << (self.shift + self.width - 1)
    }

    #[inline(always)]
    pub const fn get(self, word: u64) -> u64 {
        (word >> self.shift) & self.max()
    }

    #[inline(always)]
    pub const fn is_set(self, word: u64) -> bool {
        word & self.mask() != 0
    }

    /// A word that holds only this field, with the low bits of `value`.
    #[inline(always)]
    pub const fn of(self, value: u64) -> u64 {
        (value & self.max()) << self.shift
    }

    #[inline(always)]
    pub const fn with(self, word: u64, value: u64) -> u64 {
        (word & !self.mask()) | self.of(value)
    }

    /// The field's value plus `amount`, or its greatest value.
    #[inline(always)]
    pub fn plus(self, word: u64, amount: u64) -> u64 {
        (self.get(word) + amount).min(self.max())
    }

    /// How far `now` is past the field's value, on a counter that wraps at the field's width.
    #[inline(always)]
    pub const fn behind(self, word: u64, now: u64) -> u64 {
        now.wrapping_sub(word >> self.shift) & self.max()
    }
}

/// Hides a value from the compiler, so that it keeps the arithmetic around it as written.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    #[expect(unsafe_code, reason = "`black_box` would go through the stack")]
    let value = {
        let mut value = value;
        // SAFETY: it copies a register to itself.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
        value
    };
    value
}

/// Leaves the usual way of a frame, with `?`.
#[inline(always)]
pub(crate) fn give_up_if(has_more_to_do: bool) -> Option<()> {
    if has_more_to_do {
        core::hint::cold_path();
        return None;
    }
    Some(())
}

/// `0..count`, as a loop that the compiler does not unroll. Unrolled, the rounds' results wait on
/// the stack, and the verifier walks every combination of them.
#[inline(always)]
pub(crate) fn rolled(count: u32) -> core::ops::Range<u32> {
    0..opaque(count.into()) as u32
}

/// All zeroes, written a word at a time. The compiler would call `memset`, which the verifier walks.
#[inline(always)]
pub fn zeroed<T: bytemuck::Pod, const WORDS: usize>() -> T {
    bytemuck::must_cast([opaque(0); WORDS])
}

/// What `whole` starts with. bytemuck would test the address's alignment, which the verifier refuses.
#[inline(always)]
#[expect(unsafe_code, reason = "the checks are made as it is compiled")]
pub(crate) const fn start_of<Whole: bytemuck::Pod, T: bytemuck::Pod>(whole: &Whole) -> &T {
    const { assert!(size_of::<T>() <= size_of::<Whole>() && align_of::<T>() <= align_of::<Whole>()) };
    // SAFETY: it fits, it is aligned, and any bytes are a valid `T`.
    unsafe { &*core::ptr::from_ref(whole).cast() }
}

/// Hides where a reference points, so that the compiler keeps it and does not work it out anew.
#[inline(always)]
pub(crate) fn opaque_mut<T>(reference: &mut T) -> &mut T {
    #[cfg(target_arch = "bpf")]
    #[expect(unsafe_code, reason = "`black_box` would go through the stack")]
    // SAFETY: the address is unchanged, and its provenance was exposed.
    let reference = unsafe {
        let address = opaque(core::ptr::from_mut(reference).expose_provenance() as u64);
        &mut *core::ptr::with_exposed_provenance_mut(address as usize)
    };
    reference
}
