//! Asks for memory ahead of its use, so that several waits for it overlap.

/// Other processors are left to find it themselves.
#[inline(always)]
pub(crate) fn prefetch<T>(value: Option<&T>) {
    #[cfg(target_arch = "x86_64")]
    value.into_iter().for_each(safe_arch::prefetch_t0);
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// It reads a value of each cache line, since the processor drops hints that come so fast.
pub(crate) fn prefetch_all<T: Copy>(values: &[T]) {
    const LINE_BYTES: usize = 64;
    values
        .iter()
        .step_by(LINE_BYTES.div_ceil(size_of::<T>()))
        .for_each(|&value| _ = std::hint::black_box(value));
}
