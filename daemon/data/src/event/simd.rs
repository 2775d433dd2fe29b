//! Small SIMD helpers that use only the baseline instructions of their architecture.
#![allow(unsafe_code)]

/// Written so that the compiler turns the comparisons into SSE2 or NEON.
#[inline(always)]
pub(crate) fn bits_where<const SIZE: usize>(bytes: &[u8; SIZE], is_wanted: impl Fn(u8) -> bool) -> u64 {
    const { assert!(SIZE.is_multiple_of(16) && SIZE <= 64) };
    let flags: [u8; SIZE] = std::array::from_fn(|place| u8::from(is_wanted(bytes[place])));
    flags.as_chunks().0.iter().rev().fold(0, |bits, sixteen| bits << 16 | gather(sixteen))
}

/// A bit for each byte, which is 0 or 1.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn gather(flags: &[u8; 16]) -> u64 {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8, _mm_slli_epi64};
    // SAFETY: every x86-64 has SSE2, and the reference covers the 16 bytes of this unaligned load.
    unsafe { _mm_movemask_epi8(_mm_slli_epi64::<7>(_mm_loadu_si128(flags.as_ptr().cast()))) as u64 }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn gather(flags: &[u8; 16]) -> u64 {
    // The product gathers the low bit of each byte in the top byte.
    let half = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | half(eight))
}

/// A bit for each of the tags that is the wanted one.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn equal_tags(tags: &[u16; 16], wanted: u16) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 has SSE2, and the reference covers the 32 bytes of these two unaligned loads.
    unsafe {
        let halves = tags.as_ptr().cast::<__m128i>();
        let wanted = _mm_set1_epi16(wanted.cast_signed());
        let equal = |half: usize| _mm_cmpeq_epi16(_mm_loadu_si128(halves.add(half)), wanted);
        _mm_movemask_epi8(_mm_packs_epi16(equal(0), equal(1))).cast_unsigned()
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn equal_tags(tags: &[u16; 16], wanted: u16) -> u32 {
    gather(&tags.map(|tag| u8::from(tag == wanted))) as u32
}

/// Starts to fetch memory into the processor's cache.
#[inline(always)]
#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "a prefetch reads nothing")]
pub fn prefetch(_address: *const u8) {
    // SAFETY: every x86-64 has SSE, and a prefetch of any address has no effect on the program.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
