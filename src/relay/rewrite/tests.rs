//! The rewrite, judged by a parser that it does not share: prost's.

use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use prost::encoding::{self, WireType};

use super::*;

#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = "3")]
    payload: Vec<u8>,
}

#[derive(Message)]
struct Request {
    #[prost(message, tag = "6")]
    spec: Option<Annotated>,
}

#[derive(Message)]
struct Annotated {
    #[prost(map = "string, string", tag = "7")]
    annotations: HashMap<String, String>,
}

fn annotations(envelope: &[u8]) -> HashMap<String, String> {
    let payload = Envelope::decode(envelope).unwrap().payload;
    Request::decode(&payload[..]).unwrap().spec.unwrap_or_default().annotations
}

fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    encoding::bytes::encode(number, &value.as_ref().to_vec(), &mut out);
    out
}

fn pair(number: u32, first: &str, second: &str) -> Vec<u8> {
    field(number, [field(1, first), field(2, second)].concat())
}

fn envelope(spec: &[Vec<u8>]) -> Vec<u8> {
    field(3, field(6, spec.concat()))
}

fn rewritten(spec: &[Vec<u8>]) -> Option<HashMap<String, String>> {
    create_container(&envelope(spec)).unwrap().map(|out| annotations(&out))
}

#[test]
fn an_authors_volume_annotations_are_removed_even_from_a_second_spec() {
    let forged = [pair(7, CLOUD_VOLUMES, "{}"), pair(7, TARGET_PATHS, "/x")].concat();
    let request = field(3, [field(6, &forged), field(6, pair(7, "a", "b"))].concat());
    let out = create_container(&request).unwrap().unwrap();
    assert_eq!(annotations(&out), [("a".into(), "b".into())].into());
}

#[test]
fn gpus_are_passed_only_when_some_are_asked_for() {
    assert_eq!(rewritten(&[pair(7, GPUS, "2")]).unwrap()[CDI], ALL_GPUS);
    for none in ["", "0", "-1", "many"] {
        assert_eq!(rewritten(&[pair(7, GPUS, none)]), None, "{none:?}");
    }
}

#[test]
fn a_request_that_needs_nothing_is_left_alone() {
    assert_eq!(rewritten(&[pair(5, "/etc/hosts", "/elsewhere"), pair(7, "a", "b")]), None);
    assert_eq!(create_container(&field(3, field(1, "no-spec"))), Ok(None));
}

#[test]
fn damage_at_any_depth_is_an_error() {
    let cut = [0x0a, 0x05, b'x'];
    let requests =
        [cut.to_vec(), field(3, cut), field(3, field(5, cut)), envelope(&[cut.to_vec()])];
    for request in requests.into_iter().chain([envelope(&[field(7, cut)])]) {
        assert_eq!(create_container(&request), Err(Malformed), "{request:x?}");
    }
}

/// Fields of every type that the rewrite has no business with. Some have a number that it knows but
/// another type, and some are longer than they need be, which decoding and encoding would mend.
fn unknown() -> impl Strategy<Value = Vec<u8>> {
    let keyed = |number, wire_type, value: &[u8]| {
        let mut out = Vec::new();
        encoding::encode_key(number, wire_type, &mut out);
        [&out, value].concat()
    };
    let one = prop_oneof![
        (8..5000_u32, vec(any::<u8>(), 0..200)).prop_map(|(number, value)| field(number, value)),
        (8..99_u32, any::<[u8; 4]>()).prop_map(move |(n, v)| keyed(n, WireType::ThirtyTwoBit, &v)),
        (8..99_u32, any::<[u8; 8]>()).prop_map(move |(n, v)| keyed(n, WireType::SixtyFourBit, &v)),
        (8..99_u32).prop_map(move |number| keyed(number, WireType::Varint, &[0x81, 0x80, 0])),
        Just(keyed(5, WireType::Varint, &[1])),
    ];
    vec(one, 0..3).prop_map(|fields| fields.concat())
}

/// One field of a spec, and whether it is a volume annotation, which must not survive.
fn spec_field() -> impl Strategy<Value = (Vec<u8>, bool)> {
    prop_oneof![
        unknown().prop_map(|bytes| (bytes, false)),
        ("/[a-z]{1,5}", "/csi/[0-4]", unknown()).prop_map(|(to, from, rest)| {
            (field(5, [field(1, to), rest, field(2, from)].concat()), false)
        }),
        ("[a-z]{0,5}", ".{0,20}").prop_map(|(key, value)| (pair(7, &key, &value), false)),
        "[0-2]".prop_map(|count| (pair(7, GPUS, &count), false)),
        (prop_oneof![Just(CLOUD_VOLUMES), Just(TARGET_PATHS)], "forged.{0,9}")
            .prop_map(|(key, value)| (pair(7, key, &value), true)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_changes_but_our_annotations(
        fields in vec(spec_field(), 0..10),
        [a, b, c, d] in [unknown(), unknown(), unknown(), unknown()],
    ) {
        let wrap = |spec: Vec<u8>| {
            let request = [&b[..], &field(6, spec), &c].concat();
            [&a[..], &field(3, request), &d].concat()
        };
        let input = wrap(fields.iter().flat_map(|(bytes, _)| bytes.clone()).collect());
        let output = create_container(&input).unwrap().unwrap_or(input);

        let ours = annotations(&output);
        prop_assert!(ours.iter().all(|(key, value)| key.len() < 6 || !value.starts_with("forged")));
        let kept = fields.iter().filter(|(_, forged)| !forged).map(|(bytes, _)| bytes.clone());
        let added = ours.get(CDI).map(|value| pair(7, CDI, value));
        prop_assert_eq!(&output, &wrap(kept.chain(added).flatten().collect()));
        prop_assert_eq!(create_container(&output), Ok(None));
    }
}
