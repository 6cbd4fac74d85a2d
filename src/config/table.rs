//! Every setting. Flags, variables, `azure.json`, `--help` and the manual's test all come from here.

use super::setting::Kind::{Path, Secret, Switch, Value};
use super::setting::Merge::{AllAdd, FlagsAdd, Replaced, VoidedBy};
use super::setting::Scope::{Daemon, Process, Profile};
use super::setting::{Group, Setting, table};

table! {
    LOGIN "Login" {
        /// The Kubernetes cloud provider's azure.json, as the lowest layer of settings
        CLOUD_CONFIG: Path, Process, env "AZURE_CLOUD_CONFIG", flag "cloud-config";
        /// public, usgovernment or china
        CLOUD: Value("NAME"), Daemon, env "AZURE_CLOUD", flag "cloud", key "cloud", default "public";
        /// Resource Manager's address, if not the cloud's own
        ARM_ENDPOINT: Value("URL"), Process, env "AZURE_ARM_ENDPOINT", flag "arm-endpoint";
        /// Entra's address, if not the cloud's own
        AUTHORITY_HOST: Value("URL"), Process, env "AZURE_AUTHORITY_HOST", flag "authority-host";
        /// The Entra tenant
        TENANT_ID: Value("ID"), Process, env "AZURE_TENANT_ID", flag "tenantid", key "tenantId";
        /// The application or managed identity to log in as
        CLIENT_ID: Value("ID"), Process, env "AZURE_CLIENT_ID", flag "clientid", key "aadClientId";
        /// Log in with this client secret
        CLIENT_SECRET: Secret, Process, env "AZURE_CLIENT_SECRET", flag "secret", key "aadClientSecret";
        /// Log in with the client secret in this file, which may be rotated
        CLIENT_SECRET_FILE: Path, Process, env "AZURE_CLIENT_SECRET_FILE", flag "secret-file";
        /// Log in with workload identity, by the token in this file
        FEDERATED_TOKEN_FILE: Path, Process, env "AZURE_FEDERATED_TOKEN_FILE", flag "federated-token-file";
        /// Log in as the node
        MANAGED_IDENTITY: Switch, Process, env "AZURE_USE_MANAGED_IDENTITY", flag "use-managed-identity", key "useManagedIdentityExtension", default "false";
    }
    OWNER "Whose VMs" {
        /// The subscription of the pod VMs
        SUBSCRIPTION_ID: Value("ID"), Daemon, env "AZURE_SUBSCRIPTION_ID", flag "subscriptionid", key "subscriptionId";
        /// The resource group of the pod VMs
        RESOURCE_GROUP: Value("NAME"), Daemon, env "AZURE_RESOURCE_GROUP", flag "resourcegroup", key "resourceGroup";
        /// This cluster's name in the VMs' tags; without it, the UID of kube-system
        CLUSTER_NAME: Value("NAME"), Daemon, env "CLUSTER_NAME", flag "cluster-name";
    }
    VOLUMES "Volumes" {
        /// The resource group of volumes' disks; without it, that of the pod VMs
        DISK_RESOURCE_GROUP: Value("NAME"), Daemon, env "AZURE_DISK_RESOURCE_GROUP", flag "disk-resource-group";
    }
    NETWORK "Azure network" {
        /// The region of the pod VMs
        REGION: Value("NAME"), Daemon, env "AZURE_REGION", flag "region", key "location";
        /// The subnet of the pod VMs
        SUBNET_ID: Value("ID"), Profile, env "AZURE_SUBNET_ID" | "SUBNET_ID", flag "subnetid";
        /// What a subnet with no outbound access does to start-up: require or warn
        OUTBOUND_CHECK: Value("MODE"), Profile, env "OUTBOUND_CHECK", flag "outbound-check", default "require";
        /// A network security group for each VM's NIC
        NSG_ID: Value("ID"), Profile, env "AZURE_NSG_ID", flag "securitygroupid";
        /// Give each VM a public address. For development only
        USE_PUBLIC_IP: Switch, Profile, env "USE_PUBLIC_IP", flag "use-public-ip", default "false";
        /// Load balancer pools that each VM's NIC joins
        BACKEND_POOL_IDS: Value("LIST"), Profile, env "AZURE_LB_BACKEND_POOL_IDS", flag "lb-backend-pool-ids";
        /// Application security groups that each VM's NIC joins
        APPLICATION_GROUP_IDS: Value("LIST"), Profile, env "AZURE_APPLICATION_SECURITY_GROUP_IDS", flag "application-security-group-ids";
        /// Give each VM's NIC and public IP the VM's tags
        TAG_NETWORK: Switch, Profile, env "AZURE_TAG_NETWORK_RESOURCES", flag "tag-network-resources", default "false";
    }
    VM "Pod VMs" {
        /// The pod VM image
        IMAGE_ID: Value("ID"), Profile, env "AZURE_IMAGE_ID", flag "imageid";
        /// That image's purchase plan, as publisher:product:name
        IMAGE_PLAN: Value("PLAN"), Profile, merge VoidedBy("AZURE_IMAGE_ID"), env "AZURE_IMAGE_PLAN", flag "image-plan";
        /// Id prefixes of the other images that a pod may name, or * for any
        ALLOWED_IMAGES: Value("LIST"), Profile, env "AZURE_ALLOWED_IMAGES", flag "allowed-images";
        /// The size of a pod that asks for nothing
        INSTANCE_SIZE: Value("SIZE"), Profile, env "AZURE_INSTANCE_SIZE", flag "instance-size", default "Standard_DC2as_v5";
        /// The sizes that pods may get, in order of preference
        INSTANCE_SIZES: Value("LIST"), Profile, merge FlagsAdd, env "AZURE_INSTANCE_SIZES", flag "instance-sizes";
        /// Availability zones, in order of preference; without it, regional
        ZONES: Value("LIST"), Profile, env "AZURE_ZONES", flag "zones";
        /// One availability zone, in place of the list
        ZONE: Value("ZONE"), Profile, merge VoidedBy("AZURE_ZONES"), flag "zone";
        /// Let a pod fall back to a size with another kind of TEE, such as from SEV-SNP to TDX
        ALLOW_TEE_CHANGE: Switch, Profile, env "AZURE_ALLOW_TEE_CHANGE", flag "allow-tee-change", default "false";
        /// Use Spot VMs; with prefer, regular ones if there is none
        SPOT: Switch, Profile, env "AZURE_SPOT", flag "spot", default "false";
        /// A capacity reservation group for regular VMs
        RESERVATION_GROUP_ID: Value("ID"), Profile, env "AZURE_CAPACITY_RESERVATION_GROUP_ID", flag "capacity-reservation-group-id";
        /// Use ordinary VMs, not confidential ones
        DISABLE_CVM: Switch, Profile, env "DISABLECVM", flag "disable-cvm", default "false";
        /// Use Trusted Launch for ordinary VMs
        TRUSTED_LAUNCH: Switch, Profile, env "AZURE_TRUSTED_LAUNCH", flag "trusted-launch", default "false";
        /// Turn on secure boot in confidential and Trusted Launch VMs
        SECURE_BOOT: Switch, Profile, env "ENABLE_SECURE_BOOT", flag "enable-secure-boot", default "false";
        /// With false, tell Azure that the image has no Linux agent to deliver extensions to
        PROVISION_VM_AGENT: Switch, Profile, env "AZURE_PROVISION_VM_AGENT", flag "provision-vm-agent", default "true";
        /// The OS disk's storage type
        OS_DISK_TYPE: Value("TYPE"), Profile, env "AZURE_OS_DISK_TYPE", flag "os-disk-type", default "Premium_LRS";
        /// The OS disk's size in GB; 0 is the image's
        ROOT_VOLUME_SIZE: Value("GB"), Profile, env "ROOT_VOLUME_SIZE", flag "root-volume-size", default "0";
        /// A disk encryption set, whose key encrypts the OS disk
        ENCRYPTION_SET_ID: Value("ID"), Profile, env "AZURE_DISK_ENCRYPTION_SET_ID", flag "disk-encryption-set-id";
        /// A user-assigned identity for each VM
        VM_IDENTITY_ID: Value("ID"), Profile, env "AZURE_VM_IDENTITY_ID", flag "vm-identity-id";
        /// The VMs' admin user
        SSH_USERNAME: Value("NAME"), Profile, env "SSH_USERNAME", flag "ssh-username", default "peerpod";
        /// That user's public key; without it, one that nobody holds
        SSH_KEY_PATH: Path, Profile, flag "ssh-key-path";
        /// Also require that the SSH key's file has mode 0600
        CLOUD_CONFIG_VERIFY: Switch, Profile, env "CLOUD_CONFIG_VERIFY", flag "cloud-config-verify", default "false";
        /// name=value pairs to tag each VM with
        TAGS: Value("LIST"), Profile, merge AllAdd, env "TAGS", flag "tags";
        /// Pod labels to copy to the VM's tags
        TAGS_FROM_LABELS: Value("LIST"), Profile, env "TAGS_FROM_LABELS", flag "tags-from-labels";
    }
    TENANTS "Tenants" {
        /// Whether peer pods may run
        PODS_ALLOWED: Switch, Profile, env "PEERPODS_ALLOWED", flag "peerpods-allowed", default "true";
        /// Whether a pod may bring its own initdata
        ALLOW_POD_INITDATA: Switch, Profile, env "ALLOW_POD_INITDATA", flag "allow-pod-initdata", default "true";
        /// Refuse a pod that does not request kata.peerpods.io/vm
        REQUIRE_VM_RESOURCE: Switch, Profile, env "REQUIRE_VM_RESOURCE", flag "require-vm-resource", default "false";
        /// The codes of refusals that become warnings, such as CopiedVolume
        ALLOW_DIFFERENCES: Value("LIST"), Profile, env "ALLOW_DIFFERENCES", flag "allow-differences";
    }
    WARM "Warm VMs" {
        /// How many booted VMs each node keeps ready for pods, at least
        WARM_VMS: Value("COUNT"), Profile, env "WARM_VMS", flag "warm-vms", default "0";
        /// Up to how many the pool grows with demand, all sizes and images together [default: WARM_VMS]
        WARM_VMS_MAX: Value("COUNT"), Profile, env "WARM_VMS_MAX", flag "warm-vms-max";
        /// Container images that a warm VM pulls while it waits
        WARM_IMAGES: Value("LIST"), Profile, env "WARM_IMAGES", flag "warm-images";
        /// Empty the pool after this long with no new pod; 0 is never
        WARM_IDLE: Value("DURATION"), Profile, env "WARM_IDLE", flag "warm-idle", default "0";
    }
    PROFILES "Profiles" {
        /// A YAML file with other settings for some namespaces
        PROFILES_FILE: Path, Daemon, env "PROFILES_FILE", flag "profiles-file";
    }
    GUEST "Guest" {
        /// Initdata for pods that bring none: TOML, gzipped, in base64
        INITDATA: Secret, Profile, env "INITDATA", flag "initdata";
        /// Have the guest set up encrypted scratch space
        SCRATCH_SPACE: Switch, Profile, env "ENABLE_SCRATCH_SPACE", flag "enable-scratch-space", default "false";
        /// Once the guest answers, replace the userData that holds its key and initdata
        ERASE_USER_DATA: Switch, Profile, env "ERASE_USER_DATA", flag "erase-user-data", default "true";
        /// The port of the guest's forwarder
        FORWARDER_PORT: Value("PORT"), Profile, env "FORWARDER_PORT", flag "forwarder-port", default "15150";
        /// How long to wait for a guest to answer
        PROXY_TIMEOUT: Value("DURATION"), Profile, env "PROXY_TIMEOUT", flag "proxy-timeout", default "5m";
        /// Accepted, and not used
        PAUSE_IMAGE: Value("IMAGE"), Profile, env "PAUSE_IMAGE", flag "pause-image";
    }
    TLS "TLS to the guest" {
        /// The CA of a server certificate that is built into the image
        CA_CERT_FILE: Path, Profile, env "CACERT_FILE", flag "ca-cert-file";
        /// A client certificate, in place of a fresh one for each pod
        CERT_FILE: Path, Profile, env "CERT_FILE", flag "cert-file";
        /// That certificate's key
        CERT_KEY: Path, Profile, env "CERT_KEY", flag "cert-key";
        /// Do not verify the guest's certificate
        TLS_SKIP_VERIFY: Switch, Profile, env "TLS_SKIP_VERIFY", flag "tls-skip-verify", default "false";
        /// VersionTLS12 or VersionTLS13
        TLS_MIN_VERSION: Value("VERSION"), Profile, env "TLS_MIN_VERSION", flag "tls-min-version";
        /// The TLS 1.2 cipher suites, by their IANA names
        TLS_CIPHER_SUITES: Value("LIST"), Profile, env "TLS_CIPHER_SUITES", flag "tls-cipher-suites";
        /// Talk to guests in the clear, with no authentication
        DISABLE_TLS: Switch, Profile, flag "disable-tls", default "false";
    }
    TUNNEL "Tunnel" {
        /// vxlan is the only type
        TUNNEL_TYPE: Value("TYPE"), Daemon, env "TUNNEL_TYPE", flag "tunnel-type", default "vxlan";
        /// The tunnel's UDP port
        VXLAN_PORT: Value("PORT"), Daemon, env "VXLAN_PORT", flag "vxlan-port", default "4789";
        /// The lowest VNI to use
        VXLAN_MIN_ID: Value("VNI"), Daemon, flag "vxlan-min-id", default "555000";
        /// The node's interface towards the VMs; without it, that of the default route
        HOST_INTERFACE: Value("NAME"), Daemon, flag "host-interface";
        /// Ask the guest to send outside traffic through a second NIC
        EXTERNAL_NETWORK: Switch, Profile, env "EXTERNAL_NETWORK_VIA_PODVM", flag "ext-network-via-podvm", default "false";
        /// Ranges that the guest routes through the tunnel in any case
        POD_SUBNET_CIDRS: Value("LIST"), Daemon, merge FlagsAdd, env "POD_SUBNET_CIDRS", flag "pod-subnet-cidrs";
    }
    NODE "Node" {
        /// The socket on which Kata's shims call
        SOCKET: Path, Daemon, env "REMOTE_HYPERVISOR_ENDPOINT", flag "socket", default "/run/peerpod/hypervisor.sock";
        /// Where the journal and the agent sockets are kept
        PODS_DIR: Path, Daemon, env "PODS_DIR", flag "pods-dir", default "/run/peerpod/pods";
        /// Where CSI drivers describe direct volumes
        DIRECT_VOLUMES_DIR: Path, Daemon, env "DIRECT_VOLUMES_DIR", flag "direct-volumes-dir", default "/run/kata-containers/shared/direct-volumes";
        /// Kubelet's root directory; with it, the daemon serves the volume driver there
        KUBELET_DIR: Path, Daemon, env "KUBELET_DIR", flag "kubelet-dir";
        /// How long a VM that never answered is kept for diagnosis
        KEEP_FAILED_VMS: Value("DURATION"), Daemon, env "KEEP_FAILED_VMS", flag "keep-failed-vms", default "0";
        /// The pace of reconciliation and of the sweep
        SWEEP_INTERVAL: Value("DURATION"), Daemon, env "SWEEP_INTERVAL", flag "sweep-interval", default "2m";
    }
    SWEEP "Sweep" {
        /// The age below which an unknown VM is left alone
        SWEEP_GRACE: Value("DURATION"), Daemon, env "SWEEP_GRACE", flag "sweep-grace", default "5m";
    }
    KUBERNETES "Kubernetes" {
        /// This node's name in Kubernetes; with no cluster, the host name will do
        NODE_NAME: Value("NAME"), Daemon, env "NODE_NAME";
        /// The UID of the daemon's own pod
        POD_UID: Value("UID"), Daemon, env "POD_UID";
        /// The namespace of the sweep's Lease; without it, that of the credentials
        POD_NAMESPACE: Value("NAME"), Daemon, env "POD_NAMESPACE", flag "pod-namespace";
        /// Set by the chart: the value of the node label that ends the relay of release 0.2.0
        LEGACY_RELAY_LABEL: Value("VALUE"), Daemon, env "LEGACY_RELAY_LABEL";
        /// The node's capacity in peer pods; a negative number leaves it alone
        LIMIT_PER_NODE: Value("COUNT"), Daemon, env "PEERPODS_LIMIT_PER_NODE", flag "peerpods-limit-per-node", default "10";
        /// azure is the only provider
        CLOUD_PROVIDER: Value("NAME"), Daemon, env "CLOUD_PROVIDER", default "azure";
    }
    RELAY "Relay" {
        /// The socket of a separate relay
        RELAY_SOCKET: Path, Daemon, env "RELAY_SOCKET", flag "relay-socket";
    }
    ENDPOINTS "Metrics and probes" {
        /// Where /metrics is served
        METRICS_ADDR: Value("ADDRESS"), Daemon, env "METRICS_ADDR", flag "metrics-addr", default "127.0.0.1:8001";
        /// The loopback port of /startup, /healthz and /readyz
        PROBE_PORT: Value("PORT"), Daemon, env "PROBE_PORT", default "8000";
    }
    PROBE "Probe socket" {
        /// A unix socket that also serves the probes
        PROBE_SOCKET: Path, Daemon, env "PROBE_SOCKET", flag "probe-socket";
    }
    PROCESS "Logs and pace" {
        /// text or json
        LOG_FORMAT: Value("FORMAT"), Process, env "LOG_FORMAT", flag "log-format", default "text";
        /// Which logs to write, such as debug or peerpod_azure::azure=trace
        LOG_FILTER: Value("FILTER"), Process, env "RUST_LOG", flag "log-filter", default "info";
        /// Divides every built-in wait, for use against the simulator
        TIME_SCALE: Value("FACTOR"), Process, env "TIME_SCALE", flag "time-scale", default "1";
    }
}
