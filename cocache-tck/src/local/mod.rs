//! The contract of a local tier.

mod copies;

use cocache_api::ClientSideCache;

use crate::{Capability, LocalFixture};

spec! { $
    /// The cases for a `ClientSideCache`.
    ClientSideCacheSpec<LocalFixture>, client_side_cache_spec, self::run, [
        copies::a_copy_comes_back_as_it_was_set,
        copies::keys_are_compared_exactly,
        copies::evict_removes_only_its_key,
        copies::clear_removes_even_what_was_just_set,
        copies::the_size_stays_bounded,
        copies::no_thread_sees_what_it_has_replaced_or_removed,
        copies::the_capacity_survives_churn,
    ]
}

const MAX_SIZE: usize = 1000;

fn run<F: LocalFixture>(_: &[Capability], case: fn(&dyn ClientSideCache<String>)) {
    case(&*F::local(MAX_SIZE));
}
