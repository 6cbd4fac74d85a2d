//! The control API, as `docs/dev/simulator.md` describes it.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, Query, State as Shared};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::disks::{Disk, Origin};
use super::document::merge;
use super::faults::Order;
use super::id::Id;
use super::log::unix;
use super::state::State;
use super::vm::{SeededVm, Vm};
use super::{Cloud, Scenario, names, seed};

type Outcome = Result<Json<Value>, (StatusCode, String)>;

pub fn router(cloud: Cloud) -> Router {
    Router::new()
        .route("/inventory", get(inventory))
        .route("/requests", get(requests))
        .route("/violations", get(violations))
        .route("/scenario", get(scenario).patch(change_scenario))
        .route("/faults", get(faults).post(order_fault).delete(withdraw_faults))
        .route("/held", get(held))
        .route("/held/release", post(release))
        .route("/held/discard", post(discard))
        .route("/tokens", post(issue_token).delete(expire_tokens))
        .route("/vms", post(seed_vm))
        .route("/vms/{name}/evict", post(evict))
        .route("/vms/{name}/give-away", post(give_away))
        .route("/disks", post(seed_disk))
        .route("/resources", get(resource).post(merge_resource).delete(remove_resource))
        .with_state(cloud)
}

fn done() -> Outcome {
    Ok(Json(json!({})))
}

fn mistake(reason: impl ToString) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

fn missing(what: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, format!("{what} does not exist"))
}

async fn inventory(Shared(cloud): Shared<Cloud>) -> Json<Value> {
    let state = cloud.lock();
    let (foreign, vms): (Vec<_>, Vec<_>) = state.vms.values().partition(|vm| vm.foreign);
    let (data_disks, disks): (Vec<_>, Vec<_>) = state.disks.values().partition(|it| it.is_data());
    let data_disks = data_disks.iter().map(|disk| {
        json!({
            "name": disk.id.name(),
            "id": disk.id,
            "uid": disk.uid,
            "state": disk.state(),
            "holder": disk.holder.as_ref().map(Id::name),
            "gib": disk.gib,
            "sku": disk.sku,
            "zone": disk.zone,
            "tags": disk.tags,
        })
    });
    Json(json!({
        "vms": Value::from_iter(vms.iter().map(|vm| summary(&state, vm))),
        "nics": Value::from_iter(state.nics.keys().map(Id::name)),
        "disks": Value::from_iter(disks.iter().map(|disk| disk.id.name())),
        "public_ips": Value::from_iter(state.public_ips.keys().map(Id::name)),
        "foreign_vms": Value::from_iter(foreign.iter().map(|vm| vm.id.name())),
        "data_disks": Value::from_iter(data_disks),
    }))
}

fn summary(state: &State, vm: &Vm) -> Value {
    let plan = &vm.plan;
    let addresses = state.addresses(&plan.nic.id);
    let disks =
        plan.data_disks.iter().map(|(lun, disk)| json!({ "lun": lun, "name": disk.id.name() }));
    json!({
        "name": vm.id.name(),
        "id": vm.id,
        "state": vm.phase.name(),
        "size": plan.placement.size.name,
        "zone": plan.placement.zone,
        "spot": plan.placement.spot,
        "tags": plan.tags,
        "private_ip": addresses.map(|(private, _)| private),
        "public_ip": addresses.and_then(|(_, public)| public),
        "user_data": plan.user_data,
        "pools": plan.nic.pools,
        "data_disks": Value::from_iter(disks),
        "created_at": vm.created_at.map(unix),
        "listens_at": vm.listens_at.map(unix),
    })
}

#[derive(Deserialize)]
struct Since {
    #[serde(default)]
    since: usize,
}

async fn requests(Shared(cloud): Shared<Cloud>, Query(query): Query<Since>) -> Json<Value> {
    Json(json!(cloud.lock().log.entries.get(query.since..).unwrap_or_default()))
}

async fn violations(Shared(cloud): Shared<Cloud>) -> Json<Vec<String>> {
    Json(cloud.lock().violations.clone())
}

async fn scenario(Shared(cloud): Shared<Cloud>) -> Json<Scenario> {
    Json(cloud.lock().scenario.clone())
}

async fn change_scenario(Shared(cloud): Shared<Cloud>, Json(patch): Json<Value>) -> Outcome {
    let mut state = cloud.lock();
    let mut changed = json!(state.scenario);
    merge(&mut changed, patch);
    let changed: Scenario = serde_json::from_value(changed).map_err(mistake)?;
    if changed.time_scale != state.scenario.time_scale {
        return Err(mistake("time_scale cannot change while the simulator runs"));
    }
    if changed.way_out != state.scenario.way_out {
        seed::lay_way_out(&mut state.store, changed.way_out);
    }
    if changed.resources != state.scenario.resources {
        for document in &changed.resources {
            state.store.merge(document.clone());
        }
    }
    if changed.buckets != state.scenario.buckets {
        state.buckets.clear();
    }
    state.scenario = changed;
    done()
}

async fn faults(Shared(cloud): Shared<Cloud>) -> Json<Value> {
    Json(json!(cloud.lock().orders))
}

async fn order_fault(Shared(cloud): Shared<Cloud>, Json(order): Json<Order>) -> Outcome {
    cloud.lock().orders.push(order);
    done()
}

async fn withdraw_faults(Shared(cloud): Shared<Cloud>) -> Outcome {
    cloud.lock().orders.clear();
    done()
}

async fn held(Shared(cloud): Shared<Cloud>) -> Json<Value> {
    let log = &cloud.lock().log;
    Json(log.held.iter().map(|(seq, _)| json!(log.entries.get(*seq))).collect())
}

async fn release(Shared(cloud): Shared<Cloud>) -> Outcome {
    for (_, release) in cloud.lock().log.held.drain(..) {
        let _ = release.send(());
    }
    done()
}

async fn discard(Shared(cloud): Shared<Cloud>) -> Outcome {
    cloud.lock().log.held.clear();
    done()
}

async fn issue_token(Shared(cloud): Shared<Cloud>) -> Json<Value> {
    Json(json!({ "access_token": cloud.lock().issue_token(0, names::CLIENT_ID) }))
}

async fn expire_tokens(Shared(cloud): Shared<Cloud>) -> Outcome {
    for token in cloud.lock().tokens.values_mut() {
        token.lifetime = Duration::ZERO;
    }
    done()
}

async fn seed_vm(Shared(cloud): Shared<Cloud>, Json(vm): Json<SeededVm>) -> Outcome {
    let id = cloud.lock().seed_vm(vm).map_err(|refusal| mistake(refusal.message))?;
    Ok(Json(json!({ "id": id })))
}

fn vm_named<'a>(state: &'a mut State, name: &str) -> Result<&'a mut Vm, (StatusCode, String)> {
    let vm = state.vms.values_mut().find(|vm| vm.id.name().eq_ignore_ascii_case(name));
    vm.ok_or_else(|| missing(format_args!("VM {name}")))
}

async fn evict(Shared(cloud): Shared<Cloud>, Path(name): Path<String>) -> Outcome {
    let mut state = cloud.lock();
    let id = vm_named(&mut state, &name)?.id.clone();
    state.evict(&id);
    done()
}

async fn give_away(
    Shared(cloud): Shared<Cloud>,
    Path(name): Path<String>,
    Json(tags): Json<BTreeMap<String, String>>,
) -> Outcome {
    vm_named(&mut cloud.lock(), &name)?.give_away(tags);
    done()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SeededDisk {
    name: String,
    zone: Option<String>,
    #[serde(default)]
    zone_redundant: bool,
    gib: Option<u32>,
    location: Option<String>,
    holder: Option<String>,
}

async fn seed_disk(Shared(cloud): Shared<Cloud>, Json(seeded): Json<SeededDisk>) -> Outcome {
    let id = Id::from(names::compute(&format!("disks/{}", seeded.name)));
    let holder = seeded.holder.map(|vm| Id::from(names::compute(&format!("virtualMachines/{vm}"))));
    let mut state = cloud.lock();
    if let Some(holder) = &holder {
        state.seed_attachment(holder, &id);
    }
    let mut disk = Disk::new(&id, Origin::Seeded);
    (disk.zone, disk.holder) = (seeded.zone, holder);
    disk.location = seeded.location.unwrap_or(disk.location);
    disk.gib = seeded.gib.unwrap_or(disk.gib);
    if seeded.zone_redundant {
        disk.sku = "Premium_ZRS".into();
    }
    state.disks.insert(id.clone(), disk);
    Ok(Json(json!({ "id": id })))
}

#[derive(Deserialize)]
struct ById {
    id: Id,
}

async fn resource(Shared(cloud): Shared<Cloud>, Query(ById { id }): Query<ById>) -> Outcome {
    cloud.lock().document(&id).map(Json).ok_or_else(|| missing(id))
}

async fn merge_resource(Shared(cloud): Shared<Cloud>, Json(document): Json<Value>) -> Outcome {
    let merged = cloud.lock().store.merge(document);
    merged.map_or_else(|| Err(mistake("the document needs an id")), |_| done())
}

async fn remove_resource(Shared(cloud): Shared<Cloud>, Query(ById { id }): Query<ById>) -> Outcome {
    cloud.lock().store.remove(&id).map(Json).ok_or_else(|| missing(id))
}
