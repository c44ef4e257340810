//! The knowledge base, which all organisations share.

use cocache_core::{TagKind, cocache};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgPool, Result, query, query_as};

pub const ARTICLE: TagKind<i64> = TagKind::new("article");

pub const ADD_VIEWS: &str = "UPDATE articles SET views = views + $2 WHERE id = $1";
pub const VIEWS: &str = "SELECT views FROM articles WHERE id = $1";

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Article {
    id: i64,
    title: String,
}

pub struct Articles(pub PgPool);

#[cocache(name = "article", value = Article)]
impl Articles {
    #[cache(get)]
    pub async fn find(&self, id: i64) -> Result<Option<Article>> {
        query_as("SELECT * FROM articles WHERE id = $1").bind(id).fetch_optional(&self.0).await
    }

    #[cache(get, value = Vec<Article>)]
    pub async fn list(&self) -> Result<Vec<Article>> {
        query_as("SELECT * FROM articles ORDER BY id").fetch_all(&self.0).await
    }

    #[cache(evict, key = article.id, key = "list", tag = (ARTICLE, article.id))]
    pub async fn save(&self, article: &Article) -> Result<()> {
        let upsert =
            query("INSERT INTO articles VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET title = $2");
        upsert.bind(article.id).bind(&article.title).execute(&self.0).await.map(drop)
    }
}
