use std::cell::Cell;

/// One outsized key should not stay with the thread for good.
const KEPT_CAPACITY: usize = 32 * 1024;

/// Lends the thread's empty buffer, so that a hit does not allocate. A key converter that uses a
/// cache itself finds it gone, and gets a new one.
#[inline]
pub(crate) fn with_buffer<R>(work: impl FnOnce(&mut String) -> R) -> R {
    thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });
    let mut buffer = BUFFER.take();
    buffer.clear();
    let result = work(&mut buffer);
    if buffer.capacity() <= KEPT_CAPACITY {
        BUFFER.set(buffer);
    }
    result
}
