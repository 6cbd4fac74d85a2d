//! The simulated VMs: a network namespace and a task for each, from power on to power off.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::arm::{Machine, Machines};
use super::disks::{Attached, Contents};
use super::guest::hardware::Hardware;
use super::guest::{Condition, Guest, Image};
use super::net::netns::{Netns, sysctl};
use super::net::vnet::Vnet;

/// The share of its boot during which a VM drops packets. For the rest it refuses connections.
const DEAF_SHARE: f64 = 0.7;

/// Puts the guests of present and future VMs in a condition.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A part of the VM's name. Empty matches all.
    #[serde(default)]
    vm: String,
    condition: Condition,
}

pub struct Fleet {
    vnet: Arc<Vnet>,
    state: Mutex<State>,
}

struct State {
    image: Image,
    /// The last one that matches counts.
    rules: Vec<Rule>,
    running: BTreeMap<String, (Arc<Guest>, Power)>,
    contents: Contents,
}

/// Dropping it cuts a VM's power.
struct Power {
    disks: Vec<Attached>,
    _software: DropGuard,
}

impl Drop for Power {
    /// Before the software ends, when the kernel would write what it still holds.
    fn drop(&mut self) {
        self.disks.iter().for_each(Attached::cut_power);
    }
}

impl Fleet {
    pub fn new(vnet: Vnet, image: Image) -> Self {
        let (rules, running, contents) = Default::default();
        Self { vnet: Arc::new(vnet), state: Mutex::new(State { image, rules, running, contents }) }
    }

    /// Chooses what later VMs boot.
    pub fn set_image(&self, image: Image) {
        self.state.lock().image = image;
    }

    pub fn add_rule(&self, rule: Rule) -> Result<()> {
        let mut state = self.state.lock();
        for (name, (guest, _)) in &state.running {
            if name.contains(&rule.vm) {
                guest.set_condition(rule.condition)?;
            }
        }
        state.rules.retain(|older| !older.vm.contains(&rule.vm));
        state.rules.push(rule);
        Ok(())
    }

    pub fn names(&self) -> Vec<String> {
        self.state.lock().running.keys().cloned().collect()
    }

    pub fn guest(&self, vm: &str) -> Result<Arc<Guest>> {
        let state = self.state.lock();
        let guest = state.running.get(vm).map(|(guest, _)| Arc::clone(guest));
        guest.with_context(|| format!("there is no running VM {vm}"))
    }
}

impl Machines for Fleet {
    fn power_on(&self, machine: Machine) {
        let mut state = self.state.lock();
        let rule = (state.rules.iter()).rfind(|rule| machine.name.contains(&rule.vm));
        let condition = rule.map_or(Condition::Healthy, |rule| rule.condition);
        let guest = Arc::new(Guest::new(&machine.name, state.image.clone(), condition));
        let power = CancellationToken::new();
        let disks = machine.disks.iter().map(|disk| state.contents.attach(disk));
        let disks: Vec<_> = match disks.collect() {
            Ok(disks) => disks,
            Err(error) => return eprintln!("simulator: no disks for {}: {error}", machine.name),
        };
        let switch = Power { disks: disks.clone(), _software: power.clone().drop_guard() };
        state.running.insert(machine.name.clone(), (Arc::clone(&guest), switch));

        let vnet = Arc::clone(&self.vnet);
        tokio::spawn(async move {
            if let Err(error) = live(&vnet, &machine, &disks, &guest, &power).await {
                eprintln!("simulator: the VM {} broke: {error:#}", machine.name);
            }
        });
    }

    fn power_off(&self, name: &str) {
        self.state.lock().running.remove(name);
    }

    fn discard_disk(&self, uid: &str) {
        self.state.lock().contents.discard(uid);
    }

    fn console(&self, name: &str) -> String {
        let guest = self.guest(name);
        guest.map(|guest| guest.console()).unwrap_or_default()
    }
}

async fn live(
    vnet: &Vnet,
    machine: &Machine,
    disks: &[Attached],
    guest: &Arc<Guest>,
    power: &CancellationToken,
) -> Result<()> {
    let booted = Instant::now() + machine.listens_after;
    let network_up = Instant::now() + machine.listens_after.mul_f64(DEAF_SHARE);
    let netns = Netns::new()?;
    // Sockets that still try to say goodbye keep the namespace alive.
    netns.enter(|| sysctl("ipv4/tcp_orphan_retries", "1"))?;
    let port = vnet.plug(&netns, machine.private_ip, machine.public_ip)?;
    guest.log("Booting the simulated pod VM");

    let mut hardware = Hardware { is_nvme: machine.is_nvme, disks: Vec::new() };
    let mut held_open = Vec::new();
    for disk in disks {
        match disk.device().await {
            Ok((device, open)) => {
                hardware.disks.push(device);
                held_open.push(open);
            }
            Err(error) => {
                guest.log(&format!("A data disk is left out, as it takes root: {error:#}"))
            }
        }
    }

    let mut software = std::pin::pin!(async {
        sleep_until(network_up).await;
        guest.connect(port)?;
        guest.run(&netns, &hardware, &machine.user_data, booted).await;
        anyhow::Ok(())
    });
    power.run_until_cancelled(&mut software).await.transpose()?;
    // Before the software's sockets close: a VM that loses power tells nobody.
    guest.disconnect()
}
