use cocache_core::{TenantTagKind, cocache};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgPool, Result, query, query_as, query_scalar};

use crate::articles::ARTICLE;

/// Stands for which of an organisation's tickets are open, and what they say.
const QUEUE: TenantTagKind<String, ()> = TenantTagKind::new("queue");

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Ticket {
    id: i64,
    subject: String,
    article_id: i64,
    is_open: bool,
}

/// A ticket with the title of the article that it is about.
#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Line {
    subject: String,
    article_id: i64,
    title: String,
}

pub struct Tickets(pub PgPool);

#[cocache(name = "ticket", value = Ticket, tenant = org)]
impl Tickets {
    #[cache(get)]
    pub async fn find(&self, org: &str, id: i64) -> Result<Option<Ticket>> {
        let select = query_as("SELECT * FROM tickets WHERE org = $1 AND id = $2");
        select.bind(org).bind(id).fetch_optional(&self.0).await
    }

    #[cache(get, value = Vec<Line>, tag = QUEUE, tag = (ARTICLE, line.article_id) for line in result)]
    pub async fn queue(&self, org: &str) -> Result<Vec<Line>> {
        let select = query_as(
            "SELECT subject, article_id, title FROM tickets JOIN articles ON articles.id = article_id
             WHERE org = $1 AND is_open ORDER BY tickets.id",
        );
        select.bind(org).fetch_all(&self.0).await
    }

    #[cache(get, value = i64, tag = QUEUE)]
    pub async fn count(&self, org: &str) -> Result<i64> {
        let select = query_scalar("SELECT count(*) FROM tickets WHERE org = $1 AND is_open");
        select.bind(org).fetch_one(&self.0).await
    }

    #[cache(get, value = Vec<String>)]
    pub async fn comments(&self, org: &str, id: i64) -> Result<Vec<String>> {
        let select = query_scalar(
            "SELECT text FROM comments WHERE org = $1 AND ticket_id = $2 ORDER BY number",
        );
        select.bind(org).bind(id).fetch_all(&self.0).await
    }

    #[cache(evict, key = ticket.id, tag = QUEUE)]
    pub async fn save(&self, org: &str, ticket: &Ticket) -> Result<()> {
        let upsert = query(
            "INSERT INTO tickets VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (org, id) DO UPDATE SET subject = $3, article_id = $4, is_open = $5",
        );
        let upsert = upsert.bind(org).bind(ticket.id).bind(&ticket.subject);
        upsert.bind(ticket.article_id).bind(ticket.is_open).execute(&self.0).await.map(drop)
    }

    #[cache(evict, key = ("comments", id))]
    pub async fn comment(&self, org: &str, id: i64, text: &str) -> Result<()> {
        let insert = query("INSERT INTO comments (org, ticket_id, text) VALUES ($1, $2, $3)");
        insert.bind(org).bind(id).bind(text).execute(&self.0).await.map(drop)
    }
}
