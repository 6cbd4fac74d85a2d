//! A warm VM, to and from the journal, so that the next daemon can keep it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;

use super::shape::{Shape, settings_digest};
use super::vm::{Guest, WarmVm};
use crate::azure::Addresses;
use crate::journal::v1;
use crate::pod::{ClientIdentity, ClientTls, ServerTrust};
use crate::profile::Profile;
use crate::tunnel::Reserved;
use crate::vms::WarmRecord;

/// `None` for a VM that its keys do not tell from another at its address.
pub fn write(vm: &WarmVm, profile: &Profile, shape: &Shape) -> Option<v1::Warm> {
    let Guest { addresses, tls, node_end: (node_address, tunnel_port), .. } = vm.guest.clone();
    let ClientTls { server_name, trust, identity, tls13_only, cipher_suites } = tls?;
    let ServerTrust::ThisVm(authority) = trust else { return None };
    let is_key_its_own = profile.options.guest.tls.shared_client().is_none();
    Some(v1::Warm {
        vm: vm.id.to_string(),
        profile: profile.name().to_owned(),
        settings: settings_digest(profile),
        size: vm.size.clone(),
        has_other_size: shape.size.is_some(),
        other_image: shape.image.as_ref().map(ToString::to_string),
        own_initdata: shape.initdata.as_ref().map(|it| it.encoded().to_owned()),
        is_for_logins: shape.is_for_logins,
        replace_at: vm.replace_at,
        private_address: addresses.private,
        public_address: addresses.public,
        node_address,
        tunnel_port,
        vni: vm.vni.vni,
        server_name,
        authority,
        certificate: identity.certificate,
        key: is_key_its_own.then(|| identity.key.expose().to_owned()),
        tls13_only,
        cipher_suites,
    })
}

/// Fails if the profile's settings would not make that VM today. Its size is judged later.
pub fn shape(stored: &v1::Warm, profile: &Profile) -> Result<Shape> {
    ensure!(stored.settings == settings_digest(profile), "its profile's settings have changed");
    let shape = Shape {
        size: stored.has_other_size.then(|| stored.size.clone()),
        image: stored.other_image.as_deref().map(str::parse).transpose()?,
        initdata: stored.own_initdata.as_deref().map(str::parse).transpose()?,
        is_for_logins: stored.is_for_logins,
    };
    ensure!(shape.is_allowed_by(profile), "pods may no longer bring its image or its initdata");
    Ok(shape)
}

pub async fn read(
    (record, stored, vni): (WarmRecord, v1::Warm, Reserved),
    profile: &Profile,
    shape: &Shape,
) -> Result<WarmVm> {
    let order = shape.order(record.owner.clone(), profile);
    let offer = Arc::new(profile.azure.offer(&order.image).await);
    let own =
        stored.key.map(|key| ClientIdentity { certificate: stored.certificate, key: key.into() });
    let identity = own.or_else(|| profile.options.guest.tls.shared_client());
    let tls = ClientTls {
        server_name: stored.server_name,
        trust: ServerTrust::ThisVm(stored.authority),
        identity: identity.context("its key is missing")?,
        tls13_only: stored.tls13_only,
        cipher_suites: stored.cipher_suites,
    };
    let guest = Guest {
        addresses: Addresses { private: stored.private_address, public: stored.public_address },
        tls: Some(tls),
        node_end: (stored.node_address, stored.tunnel_port),
        port: profile.options.forwarder_port,
    };
    Ok(WarmVm {
        record,
        id: stored.vm.parse().context("its id cannot be read")?,
        vni,
        guest,
        late_failure: std::future::pending().boxed().shared(),
        size: stored.size,
        offer,
        replace_at: stored.replace_at,
    })
}
