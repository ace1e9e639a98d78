//! `cordon policy check` and `suggest`, on files as people write them.

use serde_json::Value;

use crate::common::verbs::on_fake_provider;
use crate::common::*;

const CHECK: &str = "cordon policy check --format json policy.toml";

/// The same limit as saved by Unix, by Windows, and by Notepad.
fn savings(rate: &str) -> [String; 3] {
    let clean = format!("[[limit]]\ncgroup = \"/\"\nrate = {rate}\n");
    [
        clean.clone(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
    ]
}

#[test]
fn every_spelling_of_a_rate_gives_its_exact_value() {
    let sandbox = Sandbox::new();
    let spellings = [
        ("80 Gbit/s", Value::from(10_000_000_000u64)),
        ("2.5Gbps", 312_500_000.into()),
        ("1 Gb/s", 125_000_000.into()),
        ("10gbit", 1_250_000_000.into()),
        ("8 Kibit", 1024.into()),
        ("1.1 GBps", 1_100_000_000.into()),
        ("3GB/s", 3_000_000_000u64.into()),
        ("0.5 MiB/s", 524_288.into()),
        ("max", Value::Null),
    ];
    for (spelling, bytes_per_second) in spellings {
        for text in savings(&format!("{spelling:?}")) {
            sandbox.write("policy.toml", &text);
            assert_eq!(
                sandbox.json(CHECK).list("limits")[0]["bytes_per_second"],
                bytes_per_second,
                "{text}"
            );
        }
    }
}

#[test]
fn an_ambiguous_rate_or_an_unknown_key_is_refused_with_its_line() {
    let sandbox = Sandbox::new();
    let refusals = [
        ("1000", ":3", "bit/s"),
        ("'1000'", ":3", "bit/s"),
        ("'10G'", ":3", "Gbit/s"),
        ("'10gbps'", ":3", "Gbit/s"),
        ("'0 bit/s'", ":3", "pause"),
        ("'1 GB/s'\nwieght = 1", ":4", "weight"),
    ];
    for (rate, line, remedy) in refusals {
        for text in savings(rate) {
            sandbox.write("policy.toml", &text);
            sandbox
                .attempt(CHECK)
                .assert_refused(2, &[&format!("policy.toml{line}"), remedy]);
        }
    }
}

#[test]
fn what_a_paste_or_an_editor_has_added_is_named() {
    let sandbox = Sandbox::new();
    let refusals = [
        (
            "[[limit]]\ncgroup =\u{a0}'/'\nrate = 'max'\n",
            ":2",
            "a no-break space (U+00A0)",
        ),
        (
            "[[limit]]\ncgroup = '/'\nrate = “1 GB/s”\n",
            ":3",
            "a curly quote (U+201C)",
        ),
        (
            "[[limit]]\ncgroup = '/'\nrate\u{200b} = 'max'\n",
            ":3",
            "an invisible character (U+200B)",
        ),
        ("```toml\n[[limit]]\n```\n", ":1", "Markdown"),
    ];
    for (text, line, cause) in refusals {
        sandbox.write("policy.toml", text);
        sandbox
            .attempt(CHECK)
            .assert_refused(2, &[&format!("policy.toml{line}"), cause]);
    }
    // As PowerShell's `>` saves it.
    sandbox.run("echo '[[limit]]' | iconv -t UTF-16 >policy.toml");
    sandbox
        .attempt(CHECK)
        .assert_refused(2, &["policy.toml", "save it as UTF-8"]);
}

#[test]
fn a_limit_that_has_lost_its_rate_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "policy.toml",
        "[[limit]]\ncgroup = '/'\nenforce = 'strict'\n",
    );
    sandbox
        .attempt(CHECK)
        .assert_refused(2, &["policy.toml:1", "no rate", "\"max\""]);
}

#[test]
fn a_guarantee_may_stand_alone_but_not_above_its_own_rate() {
    let sandbox = Sandbox::new();
    let write = |keys| sandbox.write("policy.toml", &format!("[[limit]]\ncgroup = '/'\n{keys}\n"));
    for keys in [
        "min_rate = '10 Gbit/s'",
        "min_rate = '1.25 GB/s'\nrate = '10 Gbit/s'",
        "min_rate = '10gbit'\nrate = 'max'",
    ] {
        write(keys);
        let limit = sandbox.json(CHECK).list("limits")[0].clone();
        assert_eq!(limit["min_bytes_per_second"], 1_250_000_000, "{keys}");
    }
    for (keys, line, cause) in [
        (
            "min_rate = '2 GB/s'\nrate = '1 GB/s'",
            ":1",
            "above its rate",
        ),
        ("min_rate = 'Max'", ":3", "cannot be \"max\""),
        ("min_rate = '10G'", ":3", "Gbit/s"),
        ("min_rate = '0 GB/s'", ":3", "leave min_rate out"),
        ("min_rate = 'lots'", ":3", "leave min_rate out"),
    ] {
        write(keys);
        sandbox
            .attempt(CHECK)
            .assert_refused(2, &[&format!("policy.toml{line}"), cause]);
    }
}

#[test]
fn a_hardware_limit_needs_a_rate_and_its_function_needs_one_cgroup() {
    let sandbox = Sandbox::new();
    let write = |cgroup: &str, keys: &str| {
        let keys = keys.replace(", ", "\n");
        sandbox.write(
            "policy.toml",
            &format!("[[limit]]\ncgroup = '{cgroup}'\n{keys}\n"),
        );
    };
    let hardware = "rate = '1 Gbit/s', enforce = 'Hardware'";
    let named = format!("{hardware}, function = '3B:00.2'");
    for (cgroup, keys, cause) in [
        (
            "/",
            "per_process = '1 Gbit/s', enforce = 'hardware'",
            "needs a rate",
        ),
        (
            "/",
            "rate = '1 Gbit/s', function = 'eth0 vf 1'",
            "needs enforce",
        ),
        ("/*", &named, "one cgroup"),
        ("/", &format!("{named}, device = 'each'"), "not both"),
        (
            "/",
            &format!("{hardware}, function = 'mlx5_2'"),
            "eth0 vf 3",
        ),
    ] {
        write(cgroup, keys);
        sandbox
            .attempt(CHECK)
            .assert_refused(2, &["policy.toml:", cause]);
    }
    write("/", &named);
    let shown = sandbox.run("cordon policy check policy.toml");
    assert!(shown.contains("function 0000:3b:00.2, hardware"), "{shown}");
}

#[test]
fn an_idle_pattern_and_a_child_above_its_parent_are_warnings() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "policy.toml",
        "[[limit]]\ncgroup = '/'\nrate = '1 GB/s'\n[[limit]]\ncgroup = '/no-such/*'\nrate = '2 \
         GB/s'\n",
    );
    let outcome = sandbox.attempt("cordon policy check policy.toml");
    assert_eq!(outcome.status, Some(0));
    assert!(
        ["matches nothing", "above that of its parent"]
            .iter()
            .all(|words| outcome.stderr.contains(words)),
        "{outcome:?}"
    );
}

#[test]
fn the_samples_are_valid() {
    let checked = Sandbox::new().json(&format!(
        "cordon policy check --format json {PROJECT}/policies/samples/*.toml"
    ));
    for sample in ["tenants", "slurm", "kubernetes", "services"] {
        assert!(
            checked
                .list("limits")
                .iter()
                .any(|limit| limit["origin"].as_str().unwrap().contains(sample))
        );
    }
}

#[test]
fn a_suggested_policy_is_valid_and_only_observes() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let job = format!(
        "{} cordon run --cgroup {}/job -- post_shapes lists",
        on_fake_provider(),
        cgroup.path
    );
    sandbox.record("--counts --rdma-source gate", &job);
    // The daemon may obey this file, so it must not go to whoever ran sudo.
    sandbox.run("SUDO_UID=65534 SUDO_GID=65534 cordon policy suggest t -o policy.toml");
    assert_eq!(sandbox.run("stat -c '%u %a' policy.toml"), "0 644\n");
    let limit = sandbox.json(CHECK).list("limits")[0].clone();
    assert_eq!(
        (&limit["cgroup"], &limit["enforce"]),
        (&format!("{}/job", cgroup.path).into(), &"observe".into())
    );
}
