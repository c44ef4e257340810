//! What the generated wrappers do. These tests are linted with clippy's pedantic set, and with them
//! the generated code.

mod forms;
mod loads;
mod reads;
mod spelling;
mod tags;
mod users;
mod writes;
