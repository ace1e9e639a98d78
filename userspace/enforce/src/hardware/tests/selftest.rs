//! What the selftest concludes, and that it leaves the function as it was.

use cordon_model::{ProbeState, ProbeStatus};
use nix::errno::Errno;

use super::fake_nic::NicHandle;
use crate::hardware::MEGABIT;
use crate::hardware::selftest::test_function;

const LINK: u64 = 40_000;

/// `sends` gives the Mbit/s of the first function's traffic, from its rate and the number of
/// measurements before.
fn test(
    nic: &NicHandle,
    device: &str,
    sends: impl Fn(u64, u32) -> Result<u64, String>,
) -> ProbeStatus {
    let mut measurements = 0;
    let measure = &mut || {
        measurements += 1;
        Ok(sends(nic.rates()[0], measurements - 1)? * MEGABIT)
    };
    test_function(device, &mut nic.clone(), &mut nic.keeper(), measure)
}

fn assert_absent(status: &ProbeStatus, words: &str) {
    let is_as_expected = status.state == ProbeState::Absent && status.detail.contains(words);
    assert!(is_as_expected, "{status:?}");
}

#[test]
fn only_traffic_that_slows_down_and_then_recovers_passes() {
    let nic = NicHandle::default();
    let applies = |rate, _| Ok(if rate == 0 { LINK } else { rate * 97 / 100 });
    let status = test(&nic, "vf0", applies);
    assert_eq!(status.state, ProbeState::Active);
    let figures = "10000 Mbit/s, pci/0000:3b:00.0 vf 0 sent 9700, and 40000 without";
    assert!(status.detail.ends_with(figures), "{status:?}");

    let ignores = |_, _| Ok(LINK);
    assert_absent(&test(&nic, "vf0", ignores), "may never pass the limiter");
    let slows_by_itself = |_, earlier| Ok(if earlier == 0 { LINK } else { LINK / 5 });
    assert_absent(&test(&nic, "vf0", slows_by_itself), "inconclusive");
    let breaks = |rate, _| (rate == 0).then_some(LINK).ok_or("no completion".into());
    assert_absent(&test(&nic, "vf0", breaks), "no completion");
    assert_eq!(nic.rates(), [0; 4]);
    assert_eq!(nic.get().writes, 8);
}

#[test]
fn nothing_is_set_on_a_function_that_is_in_use_or_has_a_rate() {
    let nic = NicHandle::default();
    nic.used_by("vf1", &["/t/a"]);
    nic.get().kernel_consumers.insert("vf2", "ko2iblnd".into());
    nic.get().rates[3] = 500;
    for (device, words) in [
        ("pf", "not a virtual function"),
        ("vf1", "in use"),
        ("vf2", "in use"),
        ("vf3", "500 Mbit/s"),
    ] {
        assert_absent(&test(&nic, device, |_, _| unreachable!()), words);
    }
    let user_arrives = |_, _| {
        nic.used_by("vf0", &["/t/b"]);
        Ok(LINK)
    };
    assert_absent(&test(&nic, "vf0", user_arrives), "in use");
    assert_eq!(nic.get().writes, 0);
}

#[test]
fn a_rate_that_cannot_be_put_back_fails_the_test_and_the_next_one_undoes_it() {
    let nic = NicHandle::default();
    let then_refuses = |rate, _| {
        nic.get().refusal = (rate != 0).then_some(Errno::EIO);
        Ok(LINK)
    };
    assert_eq!(test(&nic, "vf0", then_refuses).state, ProbeState::Failed);
    assert_eq!(nic.rates()[0], LINK / 4);

    nic.get().refusal = None;
    assert_absent(&test(&nic, "vf0", |_, _| Ok(LINK)), "inconclusive");
    assert_eq!(nic.rates()[0], 0);
}
