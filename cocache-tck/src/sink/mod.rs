//! A journal's sink.

mod cases;

use crate::{Capability, SinkFixture, harness::Patience};

spec! { $
    /// The cases for a journal's sink that stores its positions.
    SinkSpec<SinkFixture>, sink_spec, crate::sink::run, [
        cases::a_batch_writes_its_rows_and_moves_the_position_of_its_stream,
        cases::a_batch_without_rows_moves_the_position,
        cases::a_batch_that_begins_elsewhere_changes_nothing,
        cases::of_racing_batches_just_one_is_written,
        cases::a_refused_row_undoes_the_whole_batch,
        cases::a_write_that_is_dropped_is_whole_or_absent,
        cases::a_dry_run_names_the_refused_rows_and_changes_nothing if DryRun,
        cases::a_total_and_its_position_are_from_one_moment if Totals,
    ]
}

pub(crate) fn run<F: SinkFixture>(_: &[Capability], case: impl AsyncFnOnce(&F)) {
    Patience(F::PATIENCE).run(F::start(), case);
}
