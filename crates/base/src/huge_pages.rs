//! Large buffers in huge pages. One page fault then stands for 512, which is a sixth of loading a tokenizer.
#![allow(unsafe_code)]

/// The size of one on x86-64.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Makes room for `count` more items that are all about to be written, in huge pages where the system has them.
pub fn reserve<T>(items: &mut Vec<T>, count: usize) {
    items.reserve(count);
    #[cfg(target_os = "linux")]
    {
        let room = items.spare_capacity_mut().as_mut_ptr_range();
        let start = room.start.cast::<u8>().map_addr(|start| start.next_multiple_of(HUGE_PAGE_BYTES));
        let size_bytes = room.end.addr().saturating_sub(start.addr()) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        if size_bytes > 0 {
            // SAFETY: the pages lie within the vector's own room, and this advice changes no content.
            unsafe { libc::madvise(start.cast(), size_bytes, libc::MADV_HUGEPAGE) };
        }
    }
}

/// `vec![item; count]`, in huge pages where the system has them.
pub fn filled<T: Clone>(item: T, count: usize) -> Vec<T> {
    let mut items = Vec::new();
    reserve(&mut items, count);
    items.resize(count, item);
    items
}
