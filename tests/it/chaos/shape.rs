//! What a pod asks of its VM, and whether a warm one has it.

use fastrand::Rng;

use crate::rig::{GuestReport, Pod, Sim};

const INITDATA: &str = "algorithm = 'sha256'\nversion = '0.1.0'\n[data]\n'aa.toml' = ''";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    Large,
    WithInitdata,
}

impl Shape {
    pub fn draw(rng: &mut Rng, may_differ: bool) -> Self {
        match may_differ.then(|| rng.u8(0..5)) {
            Some(0) => Self::Large,
            Some(1) => Self::WithInitdata,
            _ => Self::Plain,
        }
    }

    pub fn ask_for(self, pod: Pod) -> Pod {
        let pod = pod.annotate("default_vcpus", if self == Self::Large { "4" } else { "2" });
        if self == Self::WithInitdata { pod.annotate("cc_init_data", INITDATA) } else { pod }
    }

    /// Fails the test if the VM has another shape. Returns false if it has gone already.
    pub async fn check(self, sim: &Sim, name: &str, has_scratch_space: bool) -> bool {
        let vm = sim.inventory().await.vms.into_iter().find(|vm| vm.name == name);
        let guest = sim.http.get(format!("{}/guests/{name}", sim.setting("SIM_CONTROL"))).send();
        let guest = guest.await.unwrap().json::<GuestReport>().await;
        let (Some(vm), Ok(guest)) = (vm, guest) else { return false };
        let has = |file| guest.files.keys().any(|path| path.ends_with(file));
        let size = if self == Self::Large { "Standard_DC4as_v5" } else { "Standard_DC2as_v5" };
        assert_eq!(
            (&*vm.size, has("initdata"), has("scratch-space.marker")),
            (size, self == Self::WithInitdata, has_scratch_space),
            "{name}"
        );
        true
    }
}
