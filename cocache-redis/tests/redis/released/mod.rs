//! Today's code on what earlier releases wrote, as in a fleet that is half upgraded. The follower's
//! note is read in the tests of cocache-postgres.

mod format_1;
mod format_2;
mod samples;
