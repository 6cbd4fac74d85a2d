//! What a request's path addresses, what the call is named, and which permission it needs.

use http::Method;

use super::id::Id;

pub enum Target {
    Token { tenant: String },
    OpenId { tenant: String },
    Discovery,
    SerialLog { vm: String },
    Upload { disk: String },
    Arm(Arm),
}

/// What ARM serves, behind a token.
pub enum Arm {
    Skus,
    /// What the caller may do, on any scope.
    Permissions,
    /// The subscription's AKS clusters.
    Clusters,
    Sizes {
        location: String,
    },
    Usages {
        location: String,
    },
    Operation {
        id: String,
        compute: bool,
    },
    /// An image or version in a community or shared gallery, by the id that a VM would use.
    GalleryImage {
        location: String,
        id: Id,
    },
    Group(Id),
    /// The VMs of a resource group, or of the subscription.
    Vms(Option<Id>),
    Vm(Id),
    InstanceView(Id),
    BootDiagnostics(Id),
    BeginAccess(Id),
    EndAccess(Id),
    NetworkUsages(Id),
    Collection(Id),
    Resource(Id),
    Unknown,
}

pub struct Route {
    pub target: Target,
    /// The call's name in the request log and in fault orders.
    pub operation: String,
    /// The role-based access control action, or empty if any caller may.
    pub action: String,
}

/// Each resource type, and its name in the request log.
const KINDS: &[(&str, &str)] = &[
    ("Microsoft.Compute/virtualMachines", "vm"),
    ("Microsoft.Compute/disks", "disk"),
    ("Microsoft.Compute/diskEncryptionSets", "encryption_set"),
    ("Microsoft.Compute/capacityReservationGroups", "reservation_group"),
    ("Microsoft.Compute/capacityReservationGroups/capacityReservations", "reservation"),
    ("Microsoft.Compute/images", "image"),
    ("Microsoft.Network/applicationSecurityGroups", "application_group"),
    ("Microsoft.Compute/galleries", "gallery"),
    ("Microsoft.Compute/galleries/images", "image"),
    ("Microsoft.Compute/galleries/images/versions", "image_version"),
    ("Microsoft.Network/networkInterfaces", "nic"),
    ("Microsoft.Network/publicIPAddresses", "public_ip"),
    ("Microsoft.Network/publicIPPrefixes", "public_ip_prefix"),
    ("Microsoft.Network/virtualNetworks", "vnet"),
    ("Microsoft.Network/virtualNetworks/subnets", "subnet"),
    ("Microsoft.Network/natGateways", "nat_gateway"),
    ("Microsoft.Network/routeTables", "route_table"),
    ("Microsoft.Network/networkSecurityGroups", "nsg"),
    ("Microsoft.Network/loadBalancers", "load_balancer"),
    ("Microsoft.Network/loadBalancers/backendAddressPools", "pool"),
    ("Microsoft.Network/loadBalancers/outboundRules", "outbound_rule"),
    ("Microsoft.ContainerService/managedClusters", "cluster"),
    ("Microsoft.ManagedIdentity/userAssignedIdentities", "identity"),
];

/// The type of a resource or collection in a resource group, and its name in the request log.
pub fn kind(id: &Id) -> Option<(&'static str, &'static str)> {
    let mut segments = id.as_str().split('/').skip(6);
    let provider = segments.next()?;
    let types: Vec<_> = segments.step_by(2).collect();
    let wanted = format!("{provider}/{}", types.join("/"));
    let known = |(name, _): &(&str, &str)| name.eq_ignore_ascii_case(&wanted);
    KINDS.iter().copied().find(known)
}

impl Route {
    pub fn of(method: &Method, path: &str) -> Self {
        let path = path.trim_end_matches('/');
        let folded = path.to_lowercase();
        let segments: Vec<_> = folded.split('/').filter(|s| !s.is_empty()).collect();
        let open = |target, operation: &str| Self {
            target,
            operation: operation.to_owned(),
            action: String::new(),
        };
        match segments[..] {
            [tenant, "oauth2", "v2.0", "token"] => {
                let tenant = tenant.to_owned();
                open(Target::Token { tenant }, "token")
            }
            [tenant, "v2.0", ".well-known", "openid-configuration"] => {
                let tenant = tenant.to_owned();
                open(Target::OpenId { tenant }, "openid")
            }
            ["common", "discovery", "instance"] => open(Target::Discovery, "discovery"),
            ["bootdiagnostics", vm, "serialconsole.log"] => {
                open(Target::SerialLog { vm: vm.to_owned() }, "serial_log")
            }
            ["uploads", disk, "abcd"] => {
                let operation = if method == Method::PUT { "pages.put" } else { "pages.list" };
                open(Target::Upload { disk: disk.to_owned() }, operation)
            }
            ["subscriptions", .., "providers", "microsoft.authorization", "permissions"] => {
                let action = "Microsoft.Authorization/permissions/read";
                Self::arm(Arm::Permissions, "permissions.list", action)
            }
            ["subscriptions", _, "providers", provider, ref rest @ ..] => {
                Self::in_subscription(provider, rest)
            }
            ["subscriptions", _, "resourcegroups", _] => Self::arm(
                Arm::Group(path.into()),
                "group.get",
                "Microsoft.Resources/subscriptions/resourceGroups/read",
            ),
            ["subscriptions", _, "resourcegroups", _, "providers", _, ref rest @ ..] => {
                Self::in_group(method, path.into(), rest)
            }
            _ => Self::unknown(),
        }
    }

    fn in_subscription(provider: &str, rest: &[&str]) -> Self {
        let compute = provider == "microsoft.compute";
        let read = |target, operation, kind: &str| {
            Self::arm(target, operation, &format!("Microsoft.Compute/{kind}/read"))
        };
        match *rest {
            ["locations", _, "operations", id] => {
                let provider = if compute { "Compute" } else { "Network" };
                let action = format!("Microsoft.{provider}/locations/operations/read");
                let id = id.to_owned();
                Self::arm(Arm::Operation { id, compute }, "poll", &action)
            }
            ["managedclusters"] if provider == "microsoft.containerservice" => {
                let action = "Microsoft.ContainerService/managedClusters/read";
                Self::arm(Arm::Clusters, "cluster.list", action)
            }
            _ if !compute => Self::unknown(),
            ["locations", _, "diskoperations", id] => {
                let id = id.to_owned();
                read(Arm::Operation { id, compute }, "poll", "locations/diskOperations")
            }
            ["skus"] => read(Arm::Skus, "skus", "skus"),
            ["virtualmachines"] => read(Arm::Vms(None), "vm.list", "virtualMachines"),
            ["locations", location, "vmsizes"] => {
                let location = location.to_owned();
                read(Arm::Sizes { location }, "sizes", "locations/vmSizes")
            }
            ["locations", location, "usages"] => {
                let location = location.to_owned();
                read(Arm::Usages { location }, "usages", "locations/usages")
            }
            ["locations", location, gallery @ ("communitygalleries" | "sharedgalleries"), ..] => {
                let id = Id::from(format!("/{}", rest[2..].join("/")));
                let (operation, kind) = match id.is_a("versions") {
                    _ if id.name() == "versions" => ("image_version.list", "images/versions"),
                    true => ("image_version.get", "images/versions"),
                    false => ("image.get", "images"),
                };
                let gallery = gallery.replace("galleries", "Galleries");
                let location = location.to_owned();
                let target = Arm::GalleryImage { location, id };
                read(target, operation, &format!("locations/{gallery}/{kind}"))
            }
            _ => Self::unknown(),
        }
    }

    fn in_group(method: &Method, id: Id, rest: &[&str]) -> Self {
        const VM: &str = "Microsoft.Compute/virtualMachines";
        match *rest {
            ["virtualmachines", _, "instanceview"] => {
                let action = format!("{VM}/instanceView/read");
                return Self::arm(Arm::InstanceView(id.collection()), "vm.view", &action);
            }
            ["virtualmachines", _, "retrievebootdiagnosticsdata"] => {
                let action = format!("{VM}/retrieveBootDiagnosticsData/action");
                return Self::arm(Arm::BootDiagnostics(id.collection()), "vm.console", &action);
            }
            ["disks", _, "begingetaccess"] => {
                let action = "Microsoft.Compute/disks/beginGetAccess/action";
                return Self::arm(Arm::BeginAccess(id.collection()), "disk.open", action);
            }
            ["disks", _, "endgetaccess"] => {
                let action = "Microsoft.Compute/disks/endGetAccess/action";
                return Self::arm(Arm::EndAccess(id.collection()), "disk.close", action);
            }
            ["virtualnetworks", _, "usages"] => {
                let action = "Microsoft.Network/virtualNetworks/usages/read";
                return Self::arm(Arm::NetworkUsages(id.collection()), "vnet.usages", action);
            }
            _ => {}
        }
        let Some((kind, short)) = kind(&id) else {
            return Self::unknown();
        };
        let listed = rest.len() % 2 == 1;
        let verb = match listed {
            true => "list".to_owned(),
            false => method.as_str().to_lowercase(),
        };
        let access = match *method {
            Method::GET => "read",
            Method::DELETE => "delete",
            _ => "write",
        };
        let target = match (kind, listed) {
            (VM, true) => Arm::Vms(Some(id.group())),
            (VM, false) => Arm::Vm(id),
            (_, true) => Arm::Collection(id),
            (_, false) => Arm::Resource(id),
        };
        Self::arm(target, &format!("{short}.{verb}"), &format!("{kind}/{access}"))
    }

    fn arm(target: Arm, operation: &str, action: &str) -> Self {
        Self {
            target: Target::Arm(target),
            operation: operation.to_owned(),
            action: action.to_owned(),
        }
    }

    fn unknown() -> Self {
        Self::arm(Arm::Unknown, "unknown", "")
    }
}
