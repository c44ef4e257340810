//! What the generated wrappers do. These tests are linted with clippy's pedantic set, and with them
//! the generated code.
#![allow(clippy::unused_async, reason = "these tables are in memory")]

mod audit;
mod derive;
mod forms;
mod fresh;
mod generic;
mod grace;
mod handles;
mod inherent;
mod keys;
mod loads;
mod mocks;
mod outage;
mod reads;
mod rows;
mod several;
mod spelling;
mod table;
mod tags;
mod tenants;
mod transactions;
mod users;
mod writes;
