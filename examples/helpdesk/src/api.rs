//! The routes. They ask for no login, and take the organisation from the path.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{delete, get},
};
use cocache_core::SharedCounter;
use serde::Serialize;

use crate::{
    articles::{Article, CachedArticles},
    settings::CachedSettings,
    tickets::{CachedTickets, Ticket},
    users::{CachedUsers, User},
};

pub struct Desk {
    pub users: CachedUsers,
    pub tickets: CachedTickets,
    pub articles: CachedArticles,
    pub settings: CachedSettings,
    pub views: SharedCounter<i64>,
}

type Shared = State<Arc<Desk>>;
type Org = Path<String>;
type OrgAndId = Path<(String, i64)>;
type OrgAndName = Path<(String, String)>;

pub fn routes(desk: Desk) -> Router {
    let of_org = users().merge(tickets()).merge(settings());
    articles().nest("/orgs/{org}", of_org).with_state(Arc::new(desk))
}

fn users() -> Router<Arc<Desk>> {
    let list = async |desk: Shared, org: Org| answer(desk.users.list(&org).await);
    let save =
        async |desk: Shared, org: Org, user: Json<User>| answer(desk.users.save(&org, &user).await);
    let find =
        async |desk: Shared, Path((org, id)): OrgAndId| found(desk.users.find(&org, id).await);
    let role =
        async |desk: Shared, Path((org, id)): OrgAndId| found(desk.users.role(&org, id).await);
    Router::new()
        .route("/users", get(list).put(save))
        .route("/users/{id}", get(find))
        .route("/users/{id}/role", get(role))
}

fn tickets() -> Router<Arc<Desk>> {
    let queue = async |desk: Shared, org: Org| answer(desk.tickets.queue(&org).await);
    let count = async |desk: Shared, org: Org| answer(desk.tickets.count(&org).await);
    let save = async |desk: Shared, org: Org, ticket: Json<Ticket>| {
        answer(desk.tickets.save(&org, &ticket).await)
    };
    let find =
        async |desk: Shared, Path((org, id)): OrgAndId| found(desk.tickets.find(&org, id).await);
    let comments = async |desk: Shared, Path((org, id)): OrgAndId| {
        answer(desk.tickets.comments(&org, id).await)
    };
    let comment = async |desk: Shared, Path((org, id)): OrgAndId, text: Json<String>| {
        answer(desk.tickets.comment(&org, id, &text).await)
    };
    Router::new()
        .route("/tickets", get(queue).put(save))
        .route("/tickets/count", get(count))
        .route("/tickets/{id}", get(find))
        .route("/tickets/{id}/comments", get(comments).post(comment))
}

fn settings() -> Router<Arc<Desk>> {
    let reset = async |desk: Shared, org: Org| answer(desk.settings.reset(&org).await);
    let find = async |desk: Shared, Path((org, name)): OrgAndName| {
        found(desk.settings.find(&org, &name).await)
    };
    let set = async |desk: Shared, Path((org, name)): OrgAndName, value: Json<String>| {
        answer(desk.settings.set(&org, &name, &value).await)
    };
    Router::new().route("/settings", delete(reset)).route("/settings/{name}", get(find).put(set))
}

fn articles() -> Router<Arc<Desk>> {
    let list = async |desk: Shared| answer(desk.articles.list().await);
    let save =
        async |desk: Shared, article: Json<Article>| answer(desk.articles.save(&article).await);
    let find = async |desk: Shared, Path(id): Path<i64>| found(desk.articles.find(id).await);
    let views = async |desk: Shared, Path(id): Path<i64>| answer(desk.views.get(&id).await);
    let view = async |desk: Shared, Path(id): Path<i64>| match desk.articles.find(id).await {
        Ok(Some(_)) => answer(desk.views.add(&id, 1).await),
        other => found(other),
    };
    Router::new()
        .route("/articles", get(list).put(save))
        .route("/articles/{id}", get(find))
        .route("/articles/{id}/views", get(views).post(view))
}

fn found(row: sqlx::Result<Option<impl Serialize>>) -> Response {
    row.transpose().map_or_else(|| StatusCode::NOT_FOUND.into_response(), answer)
}

fn answer(result: Result<impl Serialize, impl std::error::Error>) -> Response {
    match result {
        Ok(value) => Json(value).into_response(),
        Err(error) => {
            eprintln!("a request failed: {error}");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
