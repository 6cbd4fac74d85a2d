//! The control API's routes for pods and guests, as `docs/dev/simulator.md` describes them.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::fleet::Fleet;
use super::guest::Report;
use super::net::pods::{Contents, Pod, Pods};

type SharedPods = State<Arc<Mutex<Pods>>>;
type SharedFleet = State<Arc<Fleet>>;
type Answer<T = ()> = Result<T, Refusal>;

pub fn router(fleet: Arc<Fleet>, pods: Arc<Mutex<Pods>>) -> Router {
    let pods = Router::new()
        .route("/pods", get(list_pods).post(add_pod))
        .route("/pods/{name}", get(show_pod).delete(remove_pod))
        .with_state(pods);
    let guests = Router::new()
        .route("/guests", get(list_guests))
        .route("/guests/image", put(set_image))
        .route("/guests/condition", put(set_condition))
        .route("/guests/{vm}", get(show_guest))
        .route("/guests/{vm}/reset", post(reset))
        .route("/guests/{vm}/connect", post(connect))
        .route("/guests/{vm}/send", post(send))
        .with_state(fleet);
    pods.merge(guests)
}

struct Refusal(anyhow::Error);

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, format!("{:#}\n", self.0)).into_response()
    }
}

/// Takes any content type and an empty body, so that `curl -d` and `curl -X POST` are enough.
fn parse<T: DeserializeOwned>(body: &[u8]) -> anyhow::Result<T> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).context("the body is not what this route takes")
}

async fn list_pods(State(pods): SharedPods) -> Json<Vec<Pod>> {
    Json(pods.lock().list())
}

async fn add_pod(State(pods): SharedPods, body: Bytes) -> Answer<Json<Pod>> {
    Ok(Json(pods.lock().add(parse(&body)?)?))
}

async fn show_pod(State(pods): SharedPods, Path(name): Path<String>) -> Answer<Json<Contents>> {
    Ok(Json(pods.lock().contents(&name)?))
}

async fn remove_pod(State(pods): SharedPods, Path(name): Path<String>) -> Answer {
    Ok(pods.lock().remove(&name)?)
}

async fn list_guests(State(fleet): SharedFleet) -> Json<Vec<String>> {
    Json(fleet.names())
}

async fn set_image(State(fleet): SharedFleet, body: Bytes) -> Answer {
    fleet.set_image(parse(&body)?);
    Ok(())
}

async fn set_condition(State(fleet): SharedFleet, body: Bytes) -> Answer {
    Ok(fleet.add_rule(parse(&body)?)?)
}

async fn show_guest(State(fleet): SharedFleet, Path(vm): Path<String>) -> Answer<Json<Report>> {
    Ok(Json(fleet.guest(&vm)?.report()))
}

async fn reset(State(fleet): SharedFleet, Path(vm): Path<String>) -> Answer {
    fleet.guest(&vm)?.reset_connections();
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Connect {
    to: SocketAddr,
    #[serde(default)]
    send: String,
}

async fn connect(
    State(fleet): SharedFleet,
    Path(vm): Path<String>,
    body: Bytes,
) -> Answer<Vec<u8>> {
    let Connect { to, send } = parse(&body)?;
    let guest = fleet.guest(&vm)?;
    Ok(guest.connect_from_pod(to, send.as_bytes()).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Datagram {
    to: SocketAddr,
    bytes: Vec<u8>,
}

async fn send(State(fleet): SharedFleet, Path(vm): Path<String>, body: Bytes) -> Answer {
    let Datagram { to, bytes } = parse(&body)?;
    Ok(fleet.guest(&vm)?.send_from_vm(to, &bytes)?)
}
