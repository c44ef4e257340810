//! One pool for SQLite and PostgreSQL, with SQL that both understand.

use sqlx::{AnyPool, AssertSqlSafe, Result, raw_sql};

pub type Transaction = sqlx::Transaction<'static, sqlx::Any>;

/// Each table's name, its columns, and the rows that it starts with.
const TABLES: [(&str, &str, Option<&str>); 6] = [
    (
        "products",
        "id BIGINT PRIMARY KEY, name TEXT NOT NULL, price_cents BIGINT NOT NULL, seller_id BIGINT NOT NULL",
        Some("(1, 'Kettle', 3500, 1), (2, 'Teapot', 2400, 1), (3, 'Green tea', 650, 2)"),
    ),
    (
        "sellers",
        "id BIGINT PRIMARY KEY, name TEXT NOT NULL",
        Some("(1, 'Kitchen Works'), (2, 'Leaf Traders')"),
    ),
    (
        "orders",
        "id BIGINT PRIMARY KEY, product_id BIGINT NOT NULL, status TEXT NOT NULL",
        Some("(1, 1, 'PENDING'), (2, 3, 'PENDING')"),
    ),
    ("payments", "order_id BIGINT PRIMARY KEY", None),
    ("views", "product_id BIGINT PRIMARY KEY, total BIGINT NOT NULL", None),
    ("journal_positions", "stream TEXT PRIMARY KEY, reached TEXT NOT NULL", None),
];

pub async fn open(url: &str) -> Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let create_file =
        if url.starts_with("sqlite:") && !url.contains('?') { "?mode=rwc" } else { "" };
    let pool = AnyPool::connect(&format!("{url}{create_file}")).await?;
    for (name, columns, rows) in TABLES {
        // Trying first, rather than looking first, is safe when several processes start at once.
        if let Err(error) = create(&pool, name, columns, rows).await {
            raw_sql(AssertSqlSafe(format!("SELECT 1 FROM {name} LIMIT 1")))
                .execute(&pool)
                .await
                .map_err(|_| error)?;
        }
    }
    Ok(pool)
}

async fn create(pool: &AnyPool, name: &str, columns: &str, rows: Option<&str>) -> Result<()> {
    let seed = rows.map(|rows| format!("INSERT INTO {name} VALUES {rows}")).unwrap_or_default();
    let mut transaction = pool.begin().await?;
    raw_sql(AssertSqlSafe(format!("CREATE TABLE {name} ({columns}); {seed}")))
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await
}
