//! The names of what admission can find. They are interface: metrics, events, `status`, the setting
//! `ALLOW_DIFFERENCES` and the manual all use them.

use std::fmt;

use serde::Serialize;

/// What a finding with some code does to its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Refuses,
    /// Unless `ALLOW_DIFFERENCES` has the code.
    RefusesByDefault,
    Warns,
}

macro_rules! codes {
    ($($code:ident: $effect:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum Code {
            $($code,)+
        }

        impl Code {
            /// In the order in which findings are reported.
            pub const ALL: &[Self] = &[$(Self::$code),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => stringify!($code),)+
                }
            }

            pub fn effect(self) -> Effect {
                match self {
                    $(Self::$code => Effect::$effect,)+
                }
            }
        }
    };
}

codes! {
    PodUnreadable: Refuses,
    NamespaceNotAllowed: Refuses,
    ProfileNotAllowed: Refuses,
    Uncounted: Refuses,
    CountedTwice: Warns,

    DirectVolume: Refuses,
    CopiedVolume: RefusesByDefault,
    EncryptedVolume: Refuses,
    BlockVolume: Refuses,
    VolumeSubPath: Refuses,
    MountPropagation: RefusesByDefault,
    NestedItems: RefusesByDefault,
    CoveredFile: RefusesByDefault,

    HostNamespace: RefusesByDefault,
    NodeDevice: RefusesByDefault,
    SecurityProfile: RefusesByDefault,

    PodNetwork: Refuses,
    SecondNetwork: RefusesByDefault,
    NetworkRules: RefusesByDefault,
    Ipv6: RefusesByDefault,

    AnnotationInvalid: Refuses,
    AnnotationDropped: RefusesByDefault,
    AnnotationIgnored: Warns,

    InitdataNotAllowed: Refuses,
    InitdataInvalid: Refuses,
    InitdataDropped: Refuses,
    InitdataIncomplete: RefusesByDefault,
    PolicyRefusesSetup: Refuses,

    ImageNotAllowed: Refuses,
    NoSize: Refuses,
    UserDataTooLarge: Refuses,
    PullSecret: Warns,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
