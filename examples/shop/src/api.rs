//! The shop's routes. Nothing here knows of a cache.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{get, post},
};
use serde::{Deserialize, Serialize};

use crate::{
    catalog::CatalogRepo,
    error::{Answer, Failure},
    orders::{self, Order, OrderRepo},
    products::{self, Product, ProductRepo},
    sellers::Seller,
    shop::Shop,
};

const MAX_IDS: usize = 1000;

type Shared = State<Arc<Shop>>;

pub fn routes(shop: Arc<Shop>) -> Router {
    Router::new()
        .route("/products", get(products).put(save_all))
        .route("/products/{id}", get(product).put(save).delete(delete))
        .route("/products/{id}/detail", get(detail))
        .route("/products/{id}/views", get(views).post(count_view))
        .route("/sellers/{id}/products", get(catalog))
        .route("/orders/{id}", get(order))
        .route("/orders/{id}/pay", post(pay))
        .with_state(shop)
}

async fn product(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Product>> {
    shop.products.find(id).await?.map(Json).ok_or_else(|| Failure::no_such("product"))
}

#[derive(Deserialize)]
struct Ids {
    ids: String,
}

/// Those that exist, in the order asked.
async fn products(
    State(shop): Shared,
    Query(Ids { ids }): Query<Ids>,
) -> Answer<Json<Vec<Product>>> {
    let ids =
        ids.split(',').map(str::trim).filter(|id| !id.is_empty()).take(MAX_IDS + 1).map(str::parse);
    let ids = ids.collect::<Result<Vec<i64>, _>>().ok().filter(|ids| ids.len() <= MAX_IDS);
    let ids = ids.ok_or_else(|| {
        Failure::bad_request(format!("`ids` takes up to {MAX_IDS} integers, with commas between"))
    })?;
    let found = shop.products.find_many(&ids).await?;
    Ok(Json(ids.iter().filter_map(|id| found.get(id).cloned()).collect()))
}

#[derive(Deserialize)]
struct Fields {
    name: String,
    price_cents: i64,
    seller_id: i64,
}

async fn save(
    State(shop): Shared,
    Path(id): Path<i64>,
    Json(fields): Json<Fields>,
) -> Answer<Json<Product>> {
    let Fields { name, price_cents, seller_id } = fields;
    let product = Product { id, name, price_cents, seller_id };
    check_name(&product)?;
    shop.products.save(&product).await?;
    Ok(Json(product))
}

async fn save_all(
    State(shop): Shared,
    Json(all): Json<Vec<Product>>,
) -> Answer<Json<Vec<Product>>> {
    if all.len() > MAX_IDS {
        return Err(Failure::bad_request(format!("one request saves up to {MAX_IDS} products")));
    }
    all.iter().try_for_each(check_name)?;
    if let Some(Product { id, .. }) = products::save_all(&shop.products, &all).await? {
        let cause = format!("product {id} has a negative price, so none was saved");
        return Err(Failure(StatusCode::UNPROCESSABLE_ENTITY, cause));
    }
    Ok(Json(all))
}

fn check_name(product: &Product) -> Answer<()> {
    if product.name.contains('\0') {
        return Err(Failure::bad_request("`name` must not hold a NUL character"));
    }
    Ok(())
}

async fn delete(State(shop): Shared, Path(id): Path<i64>) -> Answer<StatusCode> {
    let existed = shop.products.delete(id).await?;
    existed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| Failure::no_such("product"))
}

#[derive(Serialize)]
struct Detail {
    #[serde(flatten)]
    product: Product,
    seller: Option<Seller>,
}

async fn detail(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Detail>> {
    let pair = shop
        .products
        .with_seller(id, &shop.sellers)
        .await?
        .ok_or_else(|| Failure::no_such("product"))?;
    Ok(Json(Detail {
        product: Product::clone(pair.first()),
        seller: pair.second().map(|seller| Seller::clone(seller)),
    }))
}

async fn catalog(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Vec<Product>>> {
    Ok(Json(shop.catalog.of_seller(id).await?))
}

#[derive(Serialize)]
struct Views {
    views: i64,
}

async fn views(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Views>> {
    Ok(Json(Views { views: shop.views.total(id).await? }))
}

async fn count_view(State(shop): Shared, Path(id): Path<i64>) -> Answer<StatusCode> {
    shop.products.find(id).await?.ok_or_else(|| Failure::no_such("product"))?;
    shop.views.count(id).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn order(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Order>> {
    shop.orders.find(id).await?.map(Json).ok_or_else(|| Failure::no_such("order"))
}

async fn pay(State(shop): Shared, Path(id): Path<i64>) -> Answer<Json<Order>> {
    let was_pending = orders::pay(&shop.orders, &shop.pool, id).await?;
    let order = order(State(shop), Path(id)).await?;
    was_pending
        .then_some(order)
        .ok_or_else(|| Failure(StatusCode::CONFLICT, "the order is not pending".to_owned()))
}
