//! The accounts of a small service, three times over: as users of sqlx, `SeaORM` and diesel-async
//! write their repositories. The three have one name and the same keys, so they share their entries.
#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    reason = "the attributes are what is shown here"
)]

pub mod with_diesel;
pub mod with_sea_orm;
pub mod with_sqlx;

pub const SCHEMA: &str = "CREATE TABLE accounts (id BIGINT PRIMARY KEY, team_id BIGINT NOT NULL, balance BIGINT NOT NULL)";
