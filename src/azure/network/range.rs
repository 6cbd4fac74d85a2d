//! Finds room for a subnet in a virtual network.

use ipnet::Ipv4Net;

/// Whether two ranges share an address. Aligned ranges either nest or are apart.
pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// The first range of `prefix_length` bits inside `space` that overlaps nothing in `taken`.
pub fn first_free(space: &[Ipv4Net], taken: &[Ipv4Net], prefix_length: u8) -> Option<Ipv4Net> {
    space.iter().find_map(|block| {
        let mut candidate = Ipv4Net::new(block.network(), prefix_length).ok()?.trunc();
        while block.contains(&candidate) {
            let Some(obstacle) = taken.iter().find(|&&range| overlap(range, candidate)) else {
                return Some(candidate);
            };
            // Whichever of the two is larger ends on a boundary of the size that we want.
            let end = obstacle.broadcast().max(candidate.broadcast());
            let next = end.to_bits().checked_add(1)?;
            candidate = Ipv4Net::new(next.into(), prefix_length).ok()?;
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn net(text: &str) -> Ipv4Net {
        text.parse().unwrap()
    }

    #[test]
    fn an_aks_network_has_room_after_its_nodes() {
        let free = first_free(&[net("10.224.0.0/12")], &[net("10.224.0.0/16")], 16);
        assert_eq!(free, Some(net("10.225.0.0/16")));
    }

    /// Ranges within the last /18 of all, so that they collide often and can overflow.
    fn range(lengths: std::ops::Range<u8>) -> impl Strategy<Value = Ipv4Net> {
        (0xffff_c000..=u32::MAX, lengths)
            .prop_map(|(address, length)| Ipv4Net::new(address.into(), length).unwrap().trunc())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn the_range_is_the_first_that_is_inside_aligned_and_free(
            space in vec(range(18..24), 0..4),
            taken in vec(range(19..30), 0..12),
            length in 17_u8..28,
        ) {
            let apart = |a: Ipv4Net, b: Ipv4Net| {
                a.broadcast() < b.network() || b.broadcast() < a.network()
            };
            let by_brute_force = space
                .iter()
                .filter_map(|block| block.subnets(length).ok())
                .flatten()
                .find(|&candidate| taken.iter().all(|&range| apart(range, candidate)));

            let found = first_free(&space, &taken, length);

            prop_assert_eq!(found, by_brute_force);
            if let Some(found) = found {
                prop_assert!(space.iter().any(|block| block.contains(&found)));
                prop_assert_eq!(found.addr().to_bits() % (1 << (32 - length)), 0);
            }
        }
    }
}
