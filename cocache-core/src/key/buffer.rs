use std::cell::RefCell;

/// One outsized key should not stay with the thread for good.
const KEPT_CAPACITY: usize = 32 * 1024;

/// Lends the thread's empty buffer, so that a hit does not allocate.
#[inline]
pub(crate) fn with_buffer<R>(work: impl FnOnce(&mut String) -> R) -> R {
    thread_local!(static BUFFER: RefCell<String> = const { RefCell::new(String::new()) });
    BUFFER.with(|buffer| {
        // Only a key converter that uses a cache itself finds the buffer taken.
        let (mut lent, mut spare) = (buffer.try_borrow_mut(), String::new());
        let buffer = lent.as_deref_mut().unwrap_or(&mut spare);
        buffer.clear();
        let result = work(buffer);
        if buffer.capacity() > KEPT_CAPACITY {
            *buffer = String::new();
        }
        result
    })
}
