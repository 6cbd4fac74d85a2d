//! Changes to nftables that take effect together. Adding what is there already is no error.

use netlink_packet_netfilter::nftables::{
    self, ChainAttribute, ChainMessage, DataAttribute, DevHookNumber, HookNumber, InetHookNumber,
    ListAttribute, NfTablesMessage, RuleAttribute, RuleMessage, SetAttribute, SetElementAttribute,
    SetElementList, SetElementMessage, SetFlags, SetMessage, TableAttribute, TableMessage, Verdict,
    VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessageInner, NetfilterProtoFamily};
use nix::libc;
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE};

use super::expression::Expression;
use super::request::request;

/// What `nft` takes a set's keys for when it lists them.
const TYPE_INTEGER: u32 = 4;
const TYPE_IPV4_ADDRESS: u32 = 7;
/// `NFTNL_UDATA_SET_KEYBYTEORDER` with the value `BYTEORDER_BIG_ENDIAN`, also for `nft`.
const BIG_ENDIAN_KEYS: ([u8; 2], u32) = ([0, 4], 2);

/// Where a chain sees packets.
#[derive(Clone, Copy)]
pub enum Hook {
    /// With its priority.
    Filter(InetHookNumber, i32),
    /// What the namespace sends. A packet whose address changes is routed again.
    Route,
    /// What arrives on that link. It needs a table of the family `netdev`.
    Ingress(&'static str),
}

pub struct Transaction {
    bytes: Vec<u8>,
    family: NetfilterProtoFamily,
    table: &'static str,
}

impl Transaction {
    /// Begins with adding the table `ip TABLE`, in which the changes are made.
    pub fn new(table: &'static str) -> Self {
        let mut this = Self { bytes: Vec::new(), family: NetfilterProtoFamily::IPv4, table };
        this.push(NetfilterMessageInner::None(ControlMessage::BatchBegin), 0);
        this.add_table();
        this
    }

    /// Goes on with the table `netdev TABLE`.
    pub fn switch_to_netdev(&mut self) {
        self.family = NetfilterProtoFamily::NetDev;
        self.add_table();
    }

    pub fn delete_table(&mut self) {
        let attributes = vec![TableAttribute::Name(self.table.into())];
        self.push(NfTablesMessage::DeleteTable(TableMessage { attributes }), 0);
    }

    pub fn empty_table(&mut self) {
        self.delete_table();
        self.add_table();
    }

    /// Adds the chain, and gives it these rules in place of any that it has.
    pub fn set_chain(
        &mut self,
        name: &str,
        hook: Option<Hook>,
        rules: impl IntoIterator<Item = Vec<Expression>>,
    ) {
        self.add_chain(name, hook);
        self.push(NfTablesMessage::DeleteRule(self.rule(name, None)), 0);
        for rule in rules {
            let rule = NfTablesMessage::NewRule(self.rule(name, Some(rule)));
            self.push(rule, NLM_F_CREATE | NLM_F_APPEND);
        }
    }

    pub fn add_chain(&mut self, name: &str, hook: Option<Hook>) {
        let mut attributes = self.chain(name);
        attributes.extend(hook.into_iter().flat_map(Hook::attributes));
        self.push(NfTablesMessage::NewChain(ChainMessage { attributes }), NLM_F_CREATE);
    }

    #[cfg(feature = "sim")]
    pub fn prepend_rule(&mut self, chain: &str, rule: Vec<Expression>) {
        self.push(NfTablesMessage::NewRule(self.rule(chain, Some(rule))), NLM_F_CREATE);
    }

    pub fn delete_chain(&mut self, name: &str) {
        self.push(NfTablesMessage::DeleteChain(ChainMessage { attributes: self.chain(name) }), 0);
    }

    pub fn add_address_set(&mut self, name: &str) {
        self.add_set(name, [SetAttribute::KeyType(TYPE_IPV4_ADDRESS), SetAttribute::KeyLen(4)]);
    }

    /// From big-endian numbers of `key_len` bytes to chains.
    pub fn add_verdict_map(&mut self, name: &str, key_len: u32) {
        let (kind, order) = BIG_ENDIAN_KEYS;
        let attributes = [
            SetAttribute::Flags(SetFlags::Map),
            SetAttribute::KeyType(TYPE_INTEGER),
            SetAttribute::KeyLen(key_len),
            SetAttribute::DataType(libc::NFT_DATA_VERDICT),
            SetAttribute::UserData([&kind[..], &order.to_ne_bytes()].concat()),
        ];
        self.add_set(name, attributes);
    }

    /// An element of a verdict map has a `chain`.
    pub fn add_element(&mut self, set: &str, key: &[u8], chain: Option<&str>) {
        let goto = chain.map(|chain| {
            let (code, chain) =
                (VerdictAttribute::Code(Verdict::Goto), VerdictAttribute::Chain(chain.into()));
            SetElementAttribute::Data(DataAttribute::Verdict(vec![code, chain]))
        });
        self.push(NfTablesMessage::NewSetElement(self.element(set, key, goto)), NLM_F_CREATE);
    }

    /// The transaction fails if there is no such element.
    pub fn delete_element(&mut self, set: &str, key: &[u8]) {
        self.push(NfTablesMessage::DeleteSetElement(self.element(set, key, None)), 0);
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.push(NetfilterMessageInner::None(ControlMessage::BatchEnd), 0);
        self.bytes
    }

    fn add_table(&mut self) {
        let attributes = vec![TableAttribute::Name(self.table.into())];
        self.push(NfTablesMessage::NewTable(TableMessage { attributes }), NLM_F_CREATE);
    }

    fn add_set(&mut self, name: &str, kind: impl IntoIterator<Item = SetAttribute>) {
        // The kernel insists on an id, though rules and elements find the set by its name.
        let mut attributes = vec![
            SetAttribute::Table(self.table.into()),
            SetAttribute::Name(name.into()),
            SetAttribute::Id(self.bytes.len() as u32),
        ];
        attributes.extend(kind);
        self.push(NfTablesMessage::NewSet(SetMessage { attributes }), NLM_F_CREATE);
    }

    fn chain(&self, name: &str) -> Vec<ChainAttribute> {
        vec![ChainAttribute::Table(self.table.into()), ChainAttribute::Name(name.into())]
    }

    fn rule(&self, chain: &str, rule: Option<Vec<Expression>>) -> RuleMessage {
        let place = [RuleAttribute::Table(self.table.into()), RuleAttribute::Chain(chain.into())];
        let attributes = place.into_iter().chain(rule.map(RuleAttribute::Expressions)).collect();
        RuleMessage { attributes }
    }

    fn element(
        &self,
        set: &str,
        key: &[u8],
        data: Option<SetElementAttribute>,
    ) -> SetElementMessage {
        let key = SetElementAttribute::Key(DataAttribute::Value(key.into()));
        let element = ListAttribute::Element([key].into_iter().chain(data).collect());
        let attributes = vec![
            SetElementList::Table(self.table.into()),
            SetElementList::Set(set.into()),
            SetElementList::Elements(vec![element]),
        ];
        SetElementMessage { attributes }
    }

    fn push(&mut self, content: impl Into<NetfilterMessageInner>, flags: u16) {
        let header = NetfilterHeader::new(self.family, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
        self.bytes.extend(request(header, content, flags));
    }
}

impl Hook {
    fn attributes(self) -> [ChainAttribute; 2] {
        let (kind, number, priority, link) = match self {
            Self::Filter(hook, priority) => ("filter", HookNumber::Inet(hook), priority, None),
            Self::Route => ("route", HookNumber::Inet(InetHookNumber::LocalOut), 0, None),
            Self::Ingress(link) => {
                ("filter", HookNumber::Dev(DevHookNumber::Ingress), 0, Some(link))
            }
        };
        let priority = nftables::Hook::Priority(priority.cast_unsigned());
        let mut hook = vec![nftables::Hook::Number(number), priority];
        hook.extend(link.map(|link| nftables::Hook::NetDeviceName(link.into())));
        [ChainAttribute::Type(kind.into()), ChainAttribute::Hook(hook)]
    }
}
