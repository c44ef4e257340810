//! Tells one build of a program from another.
//!
//! CoCache cannot see into a closure, or into a struct with serde's `flatten`. So it takes those to have
//! changed with each build. An application has no use for this crate.

use std::{
    env::current_exe,
    fs::File,
    hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState},
    io,
    sync::LazyLock,
};

use findshlibs::{Avma, Segment, SharedLibrary, SharedLibraryId, TargetSharedLibrary};

/// A number that is the same wherever this very build runs. The first call reads the executable.
///
/// A program that cannot tell its build takes every other process for another one.
pub fn build_id() -> u64 {
    static ID: LazyLock<u64> = LazyLock::new(|| {
        build_at((build_at as *const ()).addr()).unwrap_or_else(|| RandomState::new().hash_one(()))
    });
    *ID
}

/// A hash of the build that the code at `address` is from.
///
/// That code may be in a shared library, such as an extension for Python, which changes while its host's
/// executable stays the same. A deploy may have replaced the library's file, so the id that its linker gave
/// it is read from memory.
fn build_at(address: usize) -> Option<u64> {
    // The executable comes first.
    let mut objects: Vec<(bool, Option<SharedLibraryId>)> = Vec::new();
    TargetSharedLibrary::each(|object| {
        let has_address = object.segments().any(|part| part.contains_avma(object, Avma(address)));
        objects.push((has_address, object.debug_id()));
    });
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(hash_executable().ok()?);
    let position = objects.iter().position(|(has_address, _)| *has_address)?;
    // Even the first one's id counts: under `ld.so PROGRAM`, the executable is the loader.
    let (_, id) = &objects[position];
    id.hash(&mut hasher);
    (position == 0 || id.is_some()).then(|| hasher.finish())
}

fn hash_executable() -> io::Result<u64> {
    // This path leads to the running program even after a deploy has replaced its file.
    let path = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { current_exe()? };
    let mut hasher = HashWriter(DefaultHasher::new());
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(hasher.0.finish())
}

struct HashWriter(DefaultHasher);

impl io::Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::build_at;

    /// Where the kernel says that the code of a library is.
    fn address_in(library: &str) -> usize {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let line = maps.lines().find(|line| line.contains(" r-xp ") && line.contains(library));
        usize::from_str_radix(line.unwrap().split('-').next().unwrap(), 16).unwrap() + 0x4000
    }

    #[test]
    fn each_shared_library_in_one_host_is_a_build_of_its_own() {
        let (own, libc) = ((build_at as *const ()).addr(), address_in("/libc.so"));
        let [own, libc, again, other] =
            [own, libc, libc + 1, address_in("/libgcc_s")].map(|it| build_at(it).unwrap());
        assert!(libc == again && libc != own && libc != other && own != other);
    }
}
