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
/// The filter belongs to the application. **A key that it wrongly rules out reads as missing for as
/// long as it does**, so add a new key on every instance before anyone can ask for it.
pub trait KeyFilter<K>: Send + Sync {
    /// `true` ends the read as missing. It must not block, and when in doubt it says `false`.
    fn not_exist(&self, key: &K) -> bool;
}
