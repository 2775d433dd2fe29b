//! The vectorised half of the scanner: finds every quote, backslash and control byte.
//!
//! The offset of such a byte is a *mark*. No other byte ends or interrupts a string, so the grammar can jump from mark
//! to mark.
#![allow(unsafe_code)]

use super::simd::bits_where;

/// An instruction set that this CPU is known to have. Only [`SimdLevel::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub(super) struct SimdLevel(InstructionSet);

#[derive(Clone, Copy, Debug)]
enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl SimdLevel {
    /// The instruction sets of this CPU, slowest first.
    pub fn available() -> impl Iterator<Item = SimdLevel> {
        #[cfg(target_arch = "x86_64")]
        let vector = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("bmi1") && has!("popcnt");
            let avx512 = avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512vbmi2");
            [avx2.then_some(InstructionSet::Avx2), avx512.then_some(InstructionSet::Avx512)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let vector = [None];
        std::iter::once(InstructionSet::Portable).chain(vector.into_iter().flatten()).map(SimdLevel)
    }

    pub fn best() -> SimdLevel {
        static BEST: std::sync::OnceLock<SimdLevel> = std::sync::OnceLock::new();
        *BEST.get_or_init(|| SimdLevel::available().last().unwrap_or(SimdLevel(InstructionSet::Portable)))
    }

    /// Replaces `marks` with the offsets of the marked bytes, then `bytes.len()` as a sentinel.
    pub fn mark(self, bytes: &[u8], marks: &mut Vec<u32>) {
        marks.clear();
        let (blocks, tail) = bytes.as_chunks::<64>();
        match self.0 {
            InstructionSet::Portable => {
                for (index, block) in blocks.iter().enumerate() {
                    push_bits(portable_mask(block), index as u32 * 64, marks);
                }
            }
            // SAFETY: `available` found AVX2, BMI1 and POPCNT.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => unsafe { x86::avx2(blocks, marks) },
            // SAFETY: `available` found AVX-512 F, BW and VBMI2, and POPCNT.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => unsafe { x86::avx512(blocks, marks) },
        }
        let mut padded = [b' '; 64];
        padded[..tail.len()].copy_from_slice(tail);
        push_bits(portable_mask(&padded), (bytes.len() - tail.len()) as u32, marks);
        marks.push(bytes.len() as u32);
    }
}

#[inline(always)]
fn portable_mask(block: &[u8; 64]) -> u64 {
    bits_where(block, |byte| (byte == b'"') | (byte == b'\\') | (byte < 0x20))
}

/// Writes sixteen offsets at a time and cuts off the surplus, which is cheaper than a branch for each bit.
#[inline(always)]
pub(crate) fn push_bits(mut mask: u64, base: u32, marks: &mut Vec<u32>) {
    let length = marks.len() + mask.count_ones() as usize;
    while mask != 0 {
        marks.extend((0..16).map(|_| {
            let offset = base + mask.trailing_zeros();
            mask &= mask.wrapping_sub(1);
            offset
        }));
    }
    marks.truncate(length);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// For each byte, the places of its set bits, one in each byte from the lowest on.
    static BIT_POSITIONS: [u64; 256] = {
        let mut table = [0; 256];
        let mut bits = 1usize;
        while bits < 256 {
            table[bits] = table[bits & (bits - 1)] << 8 | bits.trailing_zeros() as u64;
            bits += 1;
        }
        table
    };

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub fn avx2(blocks: &[[u8; 64]], marks: &mut Vec<u32>) {
        let half = |bytes: &[u8; 32]| {
            // SAFETY: the reference covers the 32 bytes of this unaligned load.
            let bytes = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
            let quote = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'"' as i8));
            let backslash = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
            let control = _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(0x1f)), bytes);
            u64::from(_mm256_movemask_epi8(_mm256_or_si256(_mm256_or_si256(quote, backslash), control)) as u32)
        };
        marks.reserve(blocks.len() * 64);
        let start = marks.as_mut_ptr();
        let mut length = marks.len();
        for (index, block) in blocks.iter().enumerate() {
            let halves = block.as_chunks::<32>().0;
            let base = _mm256_set1_epi32(index as i32 * 64);
            let mask = half(&halves[0]) | half(&halves[1]) << 32;
            for (eighth, bits) in mask.to_le_bytes().into_iter().enumerate() {
                let places = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(BIT_POSITIONS[usize::from(bits)] as i64));
                let offsets = _mm256_add_epi32(places, _mm256_add_epi32(base, _mm256_set1_epi32(eighth as i32 * 8)));
                // SAFETY: this writes 8 entries past `length`, which is within the 64 reserved for each block.
                unsafe { _mm256_storeu_si256(start.add(length).cast(), offsets) };
                length += bits.count_ones() as usize;
            }
        }
        // SAFETY: the stores above wrote every entry below `length`.
        unsafe { marks.set_len(length) };
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
    pub fn avx512(blocks: &[[u8; 64]], marks: &mut Vec<u32>) {
        marks.reserve(blocks.len() * 64);
        let start = marks.as_mut_ptr();
        let mut length = marks.len();
        let offsets: [u8; 64] = std::array::from_fn(|index| index as u8);
        // SAFETY: the array has the 64 bytes of this unaligned load.
        let offsets = unsafe { _mm512_loadu_si512(offsets.as_ptr().cast()) };
        for (index, block) in blocks.iter().enumerate() {
            // SAFETY: the block has the 64 bytes of this unaligned load.
            let bytes = unsafe { _mm512_loadu_si512(block.as_ptr().cast()) };
            let mask = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(b'"' as i8))
                | _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(b'\\' as i8))
                | _mm512_cmplt_epu8_mask(bytes, _mm512_set1_epi8(0x20));
            let packed = _mm512_maskz_compress_epi8(mask, offsets);
            let base = _mm512_set1_epi32(index as i32 * 64);
            let store = |quarter: usize, sixteen: __m128i| {
                let wide = _mm512_add_epi32(_mm512_cvtepu8_epi32(sixteen), base);
                // SAFETY: each block writes at most 64 entries past `length`, and 64 were reserved for each.
                unsafe { _mm512_storeu_si512(start.add(length + quarter * 16).cast(), wide) };
            };
            store(0, _mm512_castsi512_si128(packed));
            store(1, _mm512_extracti32x4_epi32::<1>(packed));
            if mask.count_ones() > 32 {
                store(2, _mm512_extracti32x4_epi32::<2>(packed));
                store(3, _mm512_extracti32x4_epi32::<3>(packed));
            }
            length += mask.count_ones() as usize;
        }
        // SAFETY: the stores above wrote every entry below `length`.
        unsafe { marks.set_len(length) };
    }
}
