#![no_main]

use cordon_policies::file::PolicyFile;
use cordon_policies::rdma::parse_rate;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = cordon_policies::validate(&[PolicyFile::new("policy.toml", text.into())]) {
        policy.warnings(&[]);
        policy.guarantee_warnings(&[], &[]);
    }
    for rate in text
        .split('"')
        .filter_map(|spelling| parse_rate(spelling).ok()?)
    {
        assert!(rate.is_finite() && rate > 0.0);
    }
});
