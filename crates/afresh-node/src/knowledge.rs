//! What each component does with each of its files: one table.

use std::fmt;
use std::path::Path;

use self::LoadMode::{Itself, Never, Restart};
use self::When::{AtOnce, PerConnection, PerEtcdConnection, Periodically};
use self::{Component as C, Kind as K};
use crate::discovery::Flags;

/// Parsed from the name of the component's program.
#[derive(strum::EnumString, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    #[strum(serialize = "kube-apiserver")]
    ApiServer,
    #[strum(serialize = "kube-controller-manager")]
    ControllerManager,
    #[strum(serialize = "kube-scheduler")]
    Scheduler,
    #[strum(serialize = "etcd")]
    Etcd,
    #[strum(serialize = "kubelet")]
    Kubelet,
}

/// The major and minor version of a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    pub fn of_image(image: &str) -> Option<Self> {
        Self::parse(image.split('@').next()?.rsplit('/').next()?.split_once(':')?.1)
    }

    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.trim_start_matches('v').split(['.', '-', '_']).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The admission plugins that have a config.
#[derive(
    strum::EnumString, strum::AsRefStr, strum::VariantNames, Clone, Copy, Debug, PartialEq, Eq,
)]
pub enum Plugin {
    EventRateLimit,
    ImagePolicyWebhook,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    PodNodeSelector,
    PodSecurity,
    PodTolerationRestriction,
    ResourceQuota,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
}

impl Plugin {
    /// The API server never opens the config of a plugin that is off.
    pub fn is_on(self, flags: &Flags) -> bool {
        use Plugin::*;
        let is_optional = matches!(
            self,
            EventRateLimit | ImagePolicyWebhook | PodNodeSelector | PodTolerationRestriction
        );
        let is_in = |flag| flags.lists(flag, self.as_ref());
        match flags.value("admission-control") {
            Some(_) => is_in("admission-control"),
            None => {
                is_in("enable-admission-plugins")
                    || !(is_optional || is_in("disable-admission-plugins"))
            }
        }
    }

    /// The other plugins treat an unreadable config as an empty one.
    pub fn may_refuse_its_config(self) -> bool {
        use Plugin::*;
        !matches!(self, PodNodeSelector | MutatingAdmissionPolicy | ValidatingAdmissionPolicy)
    }
}

/// What a file holds, which decides how it is checked and whether it may be rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AuditPolicy,
    Admission,
    /// `None` for a plugin that is not Kubernetes' own.
    AdmissionPlugin(Option<Plugin>),
    Authentication,
    Authorization,
    Encryption,
    Egress,
    Tracing,
    SchedulerConfig,
    EtcdConfig,
    KubeletConfig,
    /// A directory of further configs.
    KubeletDropIns,
    /// A unit's `EnvironmentFile=`.
    Environment {
        is_optional: bool,
    },
    /// Some other YAML, with no credentials in it.
    Settings,
    /// A kubeconfig that has to name a server.
    Kubeconfig,
    /// A kubeconfig whose server is named elsewhere.
    Credentials,
    TokenTable,
    Ca,
    /// A certificate and its key, in this order.
    Pair,
    /// A CA's own certificate and key.
    SigningPair,
    ServiceAccountPublicKeys,
    ServiceAccountKey,
    Opaque,
    /// Named by an unknown flag or by annotation. Certificates and keys in it are recognised.
    Unknown,
}

impl Kind {
    pub fn is_parsed(self) -> bool {
        !matches!(self, K::Opaque | K::Unknown)
    }

    /// Whether the file may be absent, or an empty directory.
    pub fn is_optional(self) -> bool {
        matches!(self, K::KubeletDropIns | K::Environment { is_optional: true })
    }

    pub fn names_files(self) -> bool {
        matches!(self, K::Kubeconfig | K::Credentials | K::Admission | K::AdmissionPlugin(_))
            || matches!(self, K::Authorization | K::Egress | K::SchedulerConfig | K::EtcdConfig)
            || self == K::KubeletConfig
    }

    /// Whether it is written in YAML.
    pub fn is_config(self) -> bool {
        self.names_files()
            || matches!(self, K::AuditPolicy | K::Authentication | K::Encryption | K::Tracing)
    }

    pub fn sensitive(self) -> Option<Sensitive> {
        match self {
            K::Ca | K::SigningPair => Some(Sensitive::Ca),
            K::Encryption => Some(Sensitive::Encryption),
            K::ServiceAccountKey | K::ServiceAccountPublicKeys => Some(Sensitive::ServiceAccount),
            _ => None,
        }
    }

    /// Rolling back credentials, encryption, authentication or authorization could readmit someone
    /// who was locked out, or lose data. An unknown file may be any of those.
    pub fn may_roll_back(self) -> bool {
        matches!(self, K::AuditPolicy | K::Admission | K::AdmissionPlugin(_) | K::Egress)
            || matches!(self, K::Tracing | K::SchedulerConfig | K::Settings)
    }
}

/// The kubelet ignores the other files in its `--config-dir`.
pub fn is_drop_in(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "conf")
}

/// The units that afresh may be allowed to restart.
#[derive(clap::ValueEnum, strum::Display, strum::EnumString, Clone, Copy, Debug, PartialEq, Eq)]
#[strum(serialize_all = "kebab-case")]
pub enum UnitKind {
    Etcd,
    Kubelet,
}

/// Files whose rotation has an order across nodes, which afresh cannot know.
#[derive(clap::ValueEnum, strum::Display, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "kebab-case")]
pub enum Sensitive {
    Ca,
    Encryption,
    ServiceAccount,
}

/// How a new version of a file gets into use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadMode {
    Restart,
    /// The component reads it again by itself, from this release on.
    Itself(Release, ReloadProof),
    /// An output, a socket, or something that only the first start reads.
    Never,
}

impl LoadMode {
    /// An image with no version in its tag is taken to be [`ASSUMED`].
    pub fn in_release(self, release: Option<Release>) -> Self {
        let Itself(since, _) = self else { return self };
        let release = release.or(Some(ASSUMED).filter(|assumed| assumed.0 == since.0));
        if release.is_some_and(|release| release < since) { Restart } else { self }
    }
}

/// What shows that a component has read a file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReloadProof {
    /// The component opens the file. `When` says when it does so.
    Read(When),
    /// A read of the file, or the CA names that the component sends when it asks for a client
    /// certificate.
    ClientCa,
    /// The certificate on the component's main port.
    Served,
    /// The certificate on the main port, when the client asks for one of its names by SNI.
    ServedByName,
    /// The certificate on etcd's peer port.
    ServedToPeers,
    /// The API server's reload metrics for this kind of config.
    Metrics(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    AtOnce,
    Periodically,
    PerConnection,
    /// The API server opens a connection to etcd whenever its metrics are requested.
    PerEtcdConnection,
}

pub struct Entry {
    pub components: &'static [Component],
    /// One flag, or those of a certificate and its key.
    pub flags: &'static [&'static str],
    pub kind: Kind,
    pub load_mode: LoadMode,
}

pub fn entries(component: Component) -> impl Iterator<Item = &'static Entry> {
    TABLE.iter().filter(move |entry| entry.components.contains(&component))
}

/// client-go's handling of the files that a kubeconfig names.
pub const KUBECONFIG_PAIR: LoadMode = since(1, 18, Periodically);
pub const KUBECONFIG_TOKEN: LoadMode = since(1, 13, Periodically);
pub const KUBECONFIG_CA: LoadMode = since(1, 36, Periodically);
pub const ADMISSION_MANIFESTS: LoadMode = since(1, 0, Periodically);

const ASSUMED: Release = Release(1, 34);

const API: &[Component] = &[C::ApiServer];
const MANAGER: &[Component] = &[C::ControllerManager];
const SCHEDULER: &[Component] = &[C::Scheduler];
const ETCD: &[Component] = &[C::Etcd];
const KUBELET: &[Component] = &[C::Kubelet];
const CLIENTS: &[Component] = &[C::ControllerManager, C::Scheduler];
const KUBE: &[Component] = &[C::ApiServer, C::ControllerManager, C::Scheduler];

const fn row(
    of: &'static [Component],
    flags: &'static [&str],
    kind: Kind,
    load_mode: LoadMode,
) -> Entry {
    Entry { components: of, flags, kind, load_mode }
}

const fn since(major: u32, minor: u32, when: When) -> LoadMode {
    Itself(Release(major, minor), ReloadProof::Read(when))
}

#[rustfmt::skip]
static TABLE: &[Entry] = &[
    row(KUBE, &["tls-cert-file", "tls-private-key-file"], K::Pair, Itself(Release(1, 17), ReloadProof::Served)),
    row(KUBE, &["tls-sni-cert-key"], K::Pair, Itself(Release(1, 17), ReloadProof::ServedByName)),
    row(KUBE, &["client-ca-file"], K::Ca, Itself(Release(1, 17), ReloadProof::ClientCa)),
    row(KUBE, &["requestheader-client-ca-file"], K::Ca, Itself(Release(1, 17), ReloadProof::ClientCa)),
    row(KUBE, &["allow-metric-labels-manifest"], K::Settings, Restart),
    row(KUBE, &["cert-dir"], K::Opaque, Never),
    row(KUBE, &["log-file"], K::Opaque, Never),
    row(KUBE, &["log-dir"], K::Opaque, Never),

    row(API, &["proxy-client-cert-file", "proxy-client-key-file"], K::Pair, since(1, 19, AtOnce)),
    row(API, &["kubelet-client-certificate", "kubelet-client-key"], K::Pair, since(1, 18, Periodically)),
    row(API, &["etcd-certfile", "etcd-keyfile"], K::Pair, since(1, 14, PerEtcdConnection)),
    row(API, &["kubelet-certificate-authority"], K::Ca, KUBECONFIG_CA),
    row(API, &["peer-ca-file"], K::Ca, Restart),
    row(API, &["etcd-cafile"], K::Ca, Restart),
    row(API, &["oidc-ca-file"], K::Ca, Restart),
    row(API, &["authentication-config"], K::Authentication, Itself(Release(1, 30), ReloadProof::Metrics("authentication"))),
    row(API, &["authorization-config"], K::Authorization, Itself(Release(1, 30), ReloadProof::Metrics("authorization"))),
    // Only with --encryption-provider-config-automatic-reload.
    row(API, &["encryption-provider-config"], K::Encryption, Itself(Release(1, 26), ReloadProof::Metrics("encryption"))),
    row(API, &["audit-policy-file"], K::AuditPolicy, Restart),
    row(API, &["audit-webhook-config-file"], K::Kubeconfig, Restart),
    row(API, &["admission-control-config-file"], K::Admission, Restart),
    row(API, &["authentication-token-webhook-config-file"], K::Kubeconfig, Restart),
    row(API, &["authorization-webhook-config-file"], K::Kubeconfig, Restart),
    row(API, &["authorization-policy-file"], K::Opaque, Restart),
    row(API, &["token-auth-file"], K::TokenTable, Restart),
    row(API, &["service-account-key-file"], K::ServiceAccountPublicKeys, Restart),
    row(API, &["service-account-signing-key-file"], K::ServiceAccountKey, Restart),
    row(API, &["egress-selector-config-file"], K::Egress, Restart),
    row(API, &["tracing-config-file"], K::Tracing, Restart),
    row(API, &["audit-log-path"], K::Opaque, Never),
    row(API, &["debug-socket-path"], K::Opaque, Never),
    row(API, &["service-account-signing-endpoint"], K::Opaque, Never),

    row(CLIENTS, &["kubeconfig"], K::Kubeconfig, Restart),
    row(CLIENTS, &["authentication-kubeconfig"], K::Kubeconfig, Restart),
    row(CLIENTS, &["authorization-kubeconfig"], K::Kubeconfig, Restart),

    row(MANAGER, &["cluster-signing-cert-file", "cluster-signing-key-file"], K::SigningPair, since(1, 19, AtOnce)),
    row(MANAGER, &["cluster-signing-kube-apiserver-client-cert-file", "cluster-signing-kube-apiserver-client-key-file"], K::SigningPair, since(1, 19, AtOnce)),
    row(MANAGER, &["cluster-signing-kubelet-client-cert-file", "cluster-signing-kubelet-client-key-file"], K::SigningPair, since(1, 19, AtOnce)),
    row(MANAGER, &["cluster-signing-kubelet-serving-cert-file", "cluster-signing-kubelet-serving-key-file"], K::SigningPair, since(1, 19, AtOnce)),
    row(MANAGER, &["cluster-signing-legacy-unknown-cert-file", "cluster-signing-legacy-unknown-key-file"], K::SigningPair, since(1, 19, AtOnce)),
    row(MANAGER, &["root-ca-file"], K::Ca, Restart),
    row(MANAGER, &["service-account-private-key-file"], K::ServiceAccountKey, Restart),
    row(MANAGER, &["cloud-config"], K::Opaque, Restart),
    row(MANAGER, &["leader-migration-config"], K::Settings, Restart),
    row(MANAGER, &["pv-recycler-pod-template-filepath-nfs"], K::Settings, Restart),
    row(MANAGER, &["pv-recycler-pod-template-filepath-hostpath"], K::Settings, Restart),
    row(MANAGER, &["flex-volume-plugin-dir"], K::Opaque, Never),

    row(SCHEDULER, &["config"], K::SchedulerConfig, Restart),
    row(SCHEDULER, &["write-config-to"], K::Opaque, Never),

    row(ETCD, &["cert-file", "key-file"], K::Pair, Itself(Release(3, 2), ReloadProof::Served)),
    row(ETCD, &["peer-cert-file", "peer-key-file"], K::Pair, Itself(Release(3, 2), ReloadProof::ServedToPeers)),
    row(ETCD, &["client-cert-file", "client-key-file"], K::Pair, since(3, 5, PerConnection)),
    row(ETCD, &["peer-client-cert-file", "peer-client-key-file"], K::Pair, since(3, 5, PerConnection)),
    row(ETCD, &["client-crl-file"], K::Opaque, since(3, 3, PerConnection)),
    row(ETCD, &["peer-crl-file"], K::Opaque, since(3, 3, PerConnection)),
    row(ETCD, &["trusted-ca-file"], K::Ca, Restart),
    row(ETCD, &["peer-trusted-ca-file"], K::Ca, Restart),
    row(ETCD, &["auth-token"], K::Opaque, Restart),
    row(ETCD, &["config-file"], K::EtcdConfig, Restart),
    row(ETCD, &["discovery-cert"], K::Opaque, Never),
    row(ETCD, &["discovery-key"], K::Opaque, Never),
    row(ETCD, &["discovery-cacert"], K::Opaque, Never),
    row(ETCD, &["data-dir"], K::Opaque, Never),
    row(ETCD, &["wal-dir"], K::Opaque, Never),
    row(ETCD, &["log-outputs"], K::Opaque, Never),

    row(KUBELET, &["config"], K::KubeletConfig, Restart),
    row(KUBELET, &["config-dir"], K::KubeletDropIns, Restart),
    row(KUBELET, &["kubeconfig"], K::Kubeconfig, Restart),
    row(KUBELET, &["tls-cert-file", "tls-private-key-file"], K::Pair, Itself(Release(1, 31), ReloadProof::Served)),
    // The kubelet reloads this to check clients, but still sends the old CA names when it asks for
    // a certificate.
    row(KUBELET, &["client-ca-file"], K::Ca, Restart),
    row(KUBELET, &["image-credential-provider-config"], K::Opaque, Restart),
    row(KUBELET, &["bootstrap-kubeconfig"], K::Opaque, Never),
    row(KUBELET, &["resolv-conf"], K::Opaque, Never),
];
