//! A product's page. It is cached with what it has read, so no writer has to name it.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    response::Html,
    routing::get,
};
use maud::{DOCTYPE, html};

use crate::{
    error::{Answer, Failure},
    products::ProductRepo,
    shop::Shop,
};

pub fn routes(shop: Arc<Shop>) -> Router {
    let cached = shop.pages.public(Duration::from_mins(10));
    Router::new().route("/products/{id}/page", get(page).layer(cached)).with_state(shop)
}

async fn page(State(shop): State<Arc<Shop>>, Path(id): Path<i64>) -> Answer<Html<String>> {
    let pair = shop.products.with_seller(id, &shop.sellers).await?;
    let pair = pair.ok_or_else(|| Failure::no_such("product"))?;
    let (product, cents) = (pair.first(), pair.first().price_cents.unsigned_abs());
    let sign = if product.price_cents < 0 { "-" } else { "" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (product.name) }
            }
            body style="font-family: system-ui, sans-serif; max-width: 40em; margin: 2em auto" {
                h1 { (product.name) }
                p { (format!("Price: {sign}{}.{:02}", cents / 100, cents % 100)) }
                @if let Some(seller) = pair.second() {
                    p { "Sold by " (seller.name) }
                }
            }
        }
    };
    Ok(Html(page.into_string()))
}
