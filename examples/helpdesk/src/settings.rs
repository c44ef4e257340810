use cocache_core::cocache;
use sqlx::{PgPool, Result, query, query_scalar};

pub struct Settings(pub PgPool);

#[cocache(name = "setting", value = String, tenant = org)]
impl Settings {
    #[cache(get)]
    pub async fn find(&self, org: &str, name: &str) -> Result<Option<String>> {
        let select = query_scalar("SELECT value FROM settings WHERE org = $1 AND name = $2");
        select.bind(org).bind(name).fetch_optional(&self.0).await
    }

    #[cache(evict, key = name)]
    pub async fn set(&self, org: &str, name: &str, value: &str) -> Result<()> {
        let upsert = query(
            "INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (org, name) DO UPDATE SET value = $3",
        );
        upsert.bind(org).bind(name).bind(value).execute(&self.0).await.map(drop)
    }

    #[cache(clear)]
    pub async fn reset(&self, org: &str) -> Result<()> {
        query("DELETE FROM settings WHERE org = $1").bind(org).execute(&self.0).await.map(drop)
    }
}
