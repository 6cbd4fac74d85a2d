//! Times and percentiles.

/// The Unix time, which the simulator's records use too.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

/// By nearest rank.
pub fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

pub fn figures<const N: usize>(named: [(&str, f64); N]) -> crate::Figures {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}
