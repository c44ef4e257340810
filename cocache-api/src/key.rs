/// Turns a key into text.
///
/// Equal keys must give equal text, on every instance and in every release of the application, and
/// different keys must give different text. Closures implement it.
pub trait KeyConverter<K>: Send + Sync {
    /// Appends the text to `out`. The storage key is the cache's prefix and then this text.
    fn write_key(&self, key: &K, out: &mut String);
}

impl<K, F: Fn(&K, &mut String) + Send + Sync> KeyConverter<K> for F {
    fn write_key(&self, key: &K, out: &mut String) {
        self(key, out);
    }
}

/// Knows keys that the source certainly lacks, and spares the shared tier and the source from them.
///
/// It holds the text of keys, without the cache's prefix. The cache keeps it true: it inserts what a
/// listing gives, and each key that any instance writes. Calls come from several threads at once,
/// and must not block.
pub trait KeyFilter: Send + Sync {
    /// `true` ends the read as missing. It says `false` for every key that has been inserted since
    /// the last [`clear`](Self::clear), and when in doubt.
    fn not_exist(&self, key: &str) -> bool;

    /// Records that `key` may exist.
    fn insert(&self, key: &str);

    /// Forgets all keys, before a new listing. A filter that cannot forget may do nothing.
    fn clear(&self);
}
