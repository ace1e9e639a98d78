//! The walkthrough: record, read the finding, apply the compound, and see the saving in `cordon
//! diff`.

use std::collections::BTreeSet;

use super::behaviour::backends;
use crate::common::{PROJECT, Report, Sandbox, in_guest};

fn calls(diff: &Report, name: &str) -> [u64; 2] {
    let row = diff.list("syscalls").iter().find(|row| row["name"] == name);
    ["before", "after"].map(|side| row.map_or(0, |row| row[side].as_u64().unwrap()))
}

#[test]
fn the_example_goes_the_whole_way() {
    let sandbox = Sandbox::new();
    let backends = backends();
    // Recording is slow in the guest, which has only the module to add.
    for &(language, stat) in
        &[("c", "newfstatat"), ("rust", "statx")][..if in_guest() { 1 } else { 2 }]
    {
        sandbox.run("rm -rf tree *.pack");
        let shown = sandbox.run(&format!(
            "{PROJECT}/examples/compound/walkthrough {language} $PWD"
        ));
        assert!(
            shown.contains("copy-loop: read -> write")
                && shown.contains(&format!("readdir-stat: {stat}")),
            "{shown}"
        );
        let size: u64 = sandbox.run("stat -c %s after.pack").trim().parse().unwrap();
        assert_eq!(
            size,
            4 * ("tree/1/changed 2097152\n".len() as u64 + (2 << 20))
        );

        let diff = sandbox.json("cordon diff --format json before after");
        let copy_loop = diff
            .list("candidates")
            .iter()
            .find(|candidate| candidate["rule"] == "copy-loop")
            .unwrap();
        assert_eq!(
            (copy_loop["status"].as_str(), calls(&diff, "write")),
            (Some("gone"), [4 + 4 * 512, 4])
        );
        let [before, after] = ["before", "after"].map(|side| diff["calls"][side].as_u64().unwrap());
        assert!(after + 4000 < before, "{shown}");
        // How much goes to the module depends on timing, but it is sure to be tried.
        let stats_left = calls(&diff, "newfstatat")[1];
        assert!(
            calls(&diff, stat)[0] > 2040 && (stats_left < 2000) == in_guest(),
            "{shown}"
        );
    }

    let costs = sandbox.json("cat costs.json");
    let measured = costs
        .list("compounds")
        .iter()
        .filter(|row| row["compound_ns"].as_f64() > Some(0.0));
    let measured: BTreeSet<_> = measured
        .map(|row| ["backend", "rule"].map(|key| row[key].as_str().unwrap()))
        .collect();
    let rules = [
        "copy-loop",
        "open-fstat",
        "open-read-close",
        "open-write-close",
        "readdir-stat",
    ];
    assert_eq!(
        measured,
        backends
            .iter()
            .flat_map(|backend| rules.map(|rule| [backend.name(), rule]))
            .collect()
    );
}
