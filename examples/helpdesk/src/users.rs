use cocache_core::cocache;
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgPool, Result, query, query_as, query_scalar};

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct User {
    id: i64,
    name: String,
    role: String,
}

pub struct Users(pub PgPool);

#[cocache(name = "user", value = User, tenant = org)]
impl Users {
    #[cache(get)]
    pub async fn find(&self, org: &str, id: i64) -> Result<Option<User>> {
        let select = query_as("SELECT * FROM users WHERE org = $1 AND id = $2");
        select.bind(org).bind(id).fetch_optional(&self.0).await
    }

    #[cache(get, value = Vec<User>)]
    pub async fn list(&self, org: &str) -> Result<Vec<User>> {
        query_as("SELECT * FROM users WHERE org = $1 ORDER BY id")
            .bind(org)
            .fetch_all(&self.0)
            .await
    }

    #[cache(get, value = String)]
    pub async fn role(&self, org: &str, id: i64) -> Result<Option<String>> {
        let select = query_scalar("SELECT role FROM users WHERE org = $1 AND id = $2");
        select.bind(org).bind(id).fetch_optional(&self.0).await
    }

    #[cache(evict, key = user.id, key = "list", key = ("role", user.id))]
    pub async fn save(&self, org: &str, user: &User) -> Result<()> {
        let upsert = query(
            "INSERT INTO users VALUES ($1, $2, $3, $4) ON CONFLICT (org, id) DO UPDATE SET name = $3, role = $4",
        );
        upsert
            .bind(org)
            .bind(user.id)
            .bind(&user.name)
            .bind(&user.role)
            .execute(&self.0)
            .await
            .map(drop)
    }
}
