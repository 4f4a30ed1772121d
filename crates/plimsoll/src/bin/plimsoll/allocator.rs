//! How the process gets its memory.
//!
//! Huge pages make a job with a million keys a fifth quicker, but clearing them doubles the time of a small
//! one. So the process starts without them, and allows them once it has run for a moment.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

/// Batches are made on one thread and freed on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SMALL_JOB: Duration = Duration::from_millis(50);

/// Under a lower memory limit, what the allocator holds unused matters more than its speed.
pub const AMPLE_BYTES: usize = 1 << 30;

static ARE_PUT_OFF: AtomicBool = AtomicBool::new(false);

// By `main` the allocator would hold two huge pages, which are an eighth of a small job's memory.
// SAFETY: the loader calls the function before any library is set up. It makes only bare system calls.
#[allow(unsafe_code)]
#[unsafe(link_section = ".preinit_array")]
#[used]
static AT_START: extern "C" fn() = put_off_huge_pages;

extern "C" fn put_off_huge_pages() {
    let were_allowed = transparent_huge_pages_are_disabled() == Ok(false);
    ARE_PUT_OFF.store(were_allowed && disable_transparent_huge_pages(true).is_ok(), Ordering::Relaxed);
}

pub fn allow_huge_pages() {
    if ARE_PUT_OFF.load(Ordering::Relaxed) {
        _ = disable_transparent_huge_pages(false);
    }
}

pub fn allow_huge_pages_soon() {
    // Without the thread the job is only slower.
    _ = std::thread::Builder::new().spawn(|| {
        std::thread::sleep(SMALL_JOB);
        allow_huge_pages();
    });
}

/// Goes without huge pages, and gives free memory back after a tenth of a second instead of four.
pub fn spare_memory() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 25);
}
