//! Which policies draw a warning about their guarantees.

use cordon_model::cgroup_path::lineage;
use cordon_policies::rdma::Hierarchy;

use super::policy;

/// The cgroups that exist. A user runs in those that bear their name.
struct Existing<'a>(&'a [&'a str]);

impl Hierarchy for Existing<'_> {
    fn children(&self, cgroup: &str) -> Vec<String> {
        let child_towards = |path: &&str| {
            let below = lineage(path).skip_while(|above| *above != cgroup).nth(1);
            below.map(String::from)
        };
        let mut children: Vec<String> = self.0.iter().filter_map(child_towards).collect();
        children.dedup();
        children
    }

    fn runs_user(&self, cgroup: &str, user: &str) -> bool {
        cgroup.ends_with(user)
    }
}

/// On a host with two devices. There must be one warning for each of `expected`.
#[track_caller]
fn assert_warnings(lines: &[&str], cgroups: &[&str], expected: &[&str]) {
    let policy = policy(lines);
    let matches = policy.expand(&Existing(cgroups));
    let warnings = policy.guarantee_warnings(&matches, &["x".into(), "y".into()]);
    let says = |(warning, words): (&String, &&str)| warning.contains(words);
    assert!(
        warnings.len() == expected.len() && warnings.iter().zip(expected).all(says),
        "{lines:?}: {warnings:?}"
    );
}

const LIMIT: &str = "/t rate=100";
const EACH: &str = "/t rate=100 device=each";

#[test]
fn guarantees_above_a_limit_are_found_whether_or_not_their_cgroups_exist() {
    let over = "line 1: the guarantees in /t add up to 120% of its rate";
    for cgroups in [&[][..], &["/t/a/x", "/t/a/y", "/t/b"]] {
        let check = |lines: &[&str], expected: &[&str]| assert_warnings(lines, cgroups, expected);
        check(&[LIMIT, "/t/a min=60", "/t/b min=40"], &[]);
        check(&[LIMIT, "/t/a/x min=60", "/t/b min=60"], &[over]);
        check(&[LIMIT, "/t/a min=60", "/t/b min=60 enforce=observe"], &[]);
        check(&[LIMIT, "/t/a min=60", "/t/a/x min=60", "/t/a min=50"], &[]);
        check(
            &[LIMIT, "/t/a min=10", "/t/a/x min=60", "/t/a/y min=60"],
            &[over],
        );
        check(
            &[LIMIT, "/t/* min=60", "/t/a weight=1", "/t/b weight=1"],
            &[over],
        );
        check(
            &[LIMIT, "/t/a rate=50", "/t/a min=200"],
            &["line 2: the guarantees in /t/a"],
        );
    }
}

#[test]
fn each_match_of_a_wildcard_counts_but_only_with_its_user() {
    let lines = [LIMIT, "/t/* min=40"];
    assert_warnings(&lines, &[], &[]);
    assert_warnings(&lines, &["/t/a", "/t/b"], &[]);
    assert_warnings(&lines, &["/t/a", "/t/b", "/t/c"], &["120%"]);

    let lines = [LIMIT, "/t/* min=60 user=ann"];
    assert_warnings(&lines, &["/t/1ann", "/t/bob"], &[]);
    assert_warnings(&lines, &["/t/1ann", "/t/2ann"], &["120%"]);

    // Tables that match nothing yet must neither land on one cgroup, nor invent a third job.
    let of_ann = "/t/* min=10 rate=20 user=ann";
    assert_warnings(&[LIMIT, of_ann, "/t/* min=60 user=bob"], &[], &[]);
    let lines = [
        LIMIT,
        "/t/* min=40",
        "/t/* rate=50 user=ann",
        "/t/*/x weight=1",
    ];
    assert_warnings(&lines, &["/t/a", "/t/b"], &[]);
    assert_warnings(&[LIMIT, "/t/* rate=20 user=ann", "/t/b min=60"], &[], &[]);
}

#[test]
fn guarantees_are_added_up_by_device() {
    let check = |lines: &[&str], expected: &[&str]| assert_warnings(lines, &[], expected);
    check(&[EACH, "/t/a min=60 device=x", "/t/b min=60 device=y"], &[]);
    check(
        &[LIMIT, "/t/a min=60 device=x", "/t/b min=60 device=y"],
        &["120%"],
    );
    check(&[EACH, "/t/a min=60 device=each"], &[]);
    check(&[LIMIT, "/t/a min=60 device=each"], &["120%"]);
    check(
        &[EACH, "/t/a min=60", "/t/b min=60 device=y"],
        &["120% of its rate on a device"],
    );
}

#[test]
fn a_guarantee_needs_an_enforced_rate_above_it_on_its_device() {
    for above in [
        "/t weight=1",
        "/t per_process=100",
        "/t rate=100 enforce=observe",
        "/t rate=100 device=y",
        "/t/a rate=100 device=x",
        "/u rate=100",
    ] {
        let expected = "line 2: /t/a has a min_rate but no enforced rate above it";
        assert_warnings(&[above, "/t/a min=10 device=x"], &["/t/a"], &[expected]);
    }
    for above in [LIMIT, EACH, "/ rate=100 device=x", "/* rate=100"] {
        assert_warnings(&[above, "/t/a min=10 device=x"], &["/t/a"], &[]);
    }
}
