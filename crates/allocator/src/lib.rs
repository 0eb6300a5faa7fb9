//! Makes the system's allocator return freed memory. It is a crate of its own so that all others can forbid `unsafe`.

/// Returns the allocator's free pages to the system. It locks each of its heaps in turn, so call it seldom.
///
/// glibc keeps a free page for as long as anything above it is in use. With other C libraries this does nothing.
pub fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature. The function takes no pointer, and any thread may call it at any time.
        #[allow(unsafe_code)]
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
