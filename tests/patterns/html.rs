//! The HTML report in a real browser, and hostile names in every format.

use cordon_model::Snapshot;
use cordon_model::invariants::Violation;
use cordon_model::rdma::Workload;
use serde_json::json;

use crate::browser::Browser;
use crate::common::*;
use crate::{number, prepared};

const HOSTILE: &str = "\x1b[2J<img src=x onerror=alert(1)>\"];evil->x;{{7*7}}";

#[test]
fn the_page_can_be_explored_with_no_error_or_request() {
    let sandbox = prepared();
    let report = sandbox.record(
        "",
        "sh -c 'small-writes-slow 9000; seek-io-slow 900; ls -l tree'",
    );
    sandbox.run("cordon report --format html -o page.html t");
    let mut browser = Browser::open(&sandbox, "page.html");
    assert_eq!(
        browser.count("#findings details"),
        report.list("candidates").len() as u64
    );
    assert!(browser.text("#findings li").contains("log_line at "));
    assert!(
        browser
            .text("header #first-finding")
            .contains("log_line at ")
    );
    let shares = "[...document.querySelectorAll('header .wall-parts b')]
        .reduce((total, share) => total + parseFloat(share.textContent), 0)";
    assert_eq!(browser.run(shares).as_f64().unwrap().round(), 100.0);
    assert_eq!(
        [
            browser.count(".edge"),
            browser.count(".dimmed"),
            browser.count("#rdma, #violations")
        ],
        [25, 0, 0]
    );

    browser.click(".node[data-name=lseek]");
    assert!(
        browser
            .text("aside")
            .contains(&format!("Leads toread {}", report.edge("lseek", "read")))
    );
    browser.click("#graph .reset");
    assert_eq!(browser.count(".dimmed"), 0);
    browser.click("[data-finding='0']");
    assert_eq!(browser.text("aside h3"), "Finding 1: small-writes");
    assert_eq!(browser.text(".node[aria-pressed=true]"), "write");

    browser.click("[value=calls]");
    let calls = number(&browser.run("sum(data.syscalls.map((row) => row.count))"));
    let all = browser.text("#flame .readout").replace(',', "");
    assert!(all.starts_with(&format!("{calls} calls")), "{all}");
    browser.click(".flame[aria-label^='log_line,']");
    assert!(browser.text("#flame .readout").contains("log_line"));
    assert_eq!(browser.text(".flame.call"), "write");

    let bars = browser.count("#timeline rect");
    browser.click(".legend button");
    assert!((1..bars).contains(&browser.count("#timeline rect")));
    browser.assert_quiet();
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("name", HOSTILE);
    // The name is a folder's, a process's, a source file's, an output file's and part of the
    // command line.
    sandbox.run(&format!(
        r#"name=$(cat name); mkdir "$name"
           cp {PROJECT}/examples/patterns/{{small-writes.c,example.h}} "$name"
           cc -g -DVERSION=slow -o "$name/$name" "$name/small-writes.c"
           markup='</script></title><script>alert(2)</script>'
           cordon record -o t -- sh -c 'cd "$0"; "./$0" 50; true' "$name" "$markup"
           printf '%s\nclose(3) = 0\n' "$name" > "$name.log"
           cordon report --format html -o page.html t ./*.log"#
    ));
    for command in [
        "report t ./*.log",
        "report --format dot t ./*.log",
        "diff t ./*.log",
        "report -o /dev/null ./*.log",
    ] {
        let text = sandbox.run(&format!("cordon {command} 2>&1"));
        assert!(
            text.contains("u{1b}[2J<img") && !text.contains('\x1b'),
            "{text}"
        );
    }
    let drawing = sandbox.run("cordon report --format dot t ./*.log | dot -Tsvg");
    assert!(drawing.contains("&lt;img src=x") && !drawing.contains("<title>evil"));

    let mut browser = Browser::open(&sandbox, "page.html");
    assert_eq!([browser.count("img"), browser.count("script")], [0, 2]);
    for part in ["h1", ".caution", "#findings li", "#tree"] {
        assert!(
            browser
                .text(part)
                .contains(&HOSTILE.replace('\x1b', "\\u{1b}")),
            "{part}"
        );
    }
    browser.assert_quiet();
}

#[test]
fn rdma_and_violations_have_sections_when_there_are_any() {
    let sender = json!({
        "pid": 7, "comm": "<b>sender", "cgroup": "/<i>", "device": "rxe0", "bytes": 65536,
        "messages": 1, "source": "kernel", "exited": false, "workload": Workload::default(),
        "throttled_ns": 0, "opcodes": [], "sizes": []
    });
    let mut snapshot: Snapshot = serde_json::from_value(json!({"rdma": [sender]})).unwrap();
    let violation: Violation =
        serde_json::from_value(json!({"kind": "lock-order", "confidence": "confirmed"})).unwrap();
    snapshot.invariants.violations.push(violation);
    let sandbox = Sandbox::new();
    sandbox.write("page.html", &cordon_dashboards::report::html(&snapshot));
    let mut browser = Browser::open(&sandbox, "page.html");
    assert!(
        browser.text("#rdma").contains("<b>sender")
            && browser.text("#violations").contains("lock-order")
    );
    assert!(browser.text("#rdma").contains("64.0 KiB"));
    assert!(
        browser
            .text(".answer")
            .starts_with("Violations: 1 confirmed")
    );
    browser.assert_quiet();
}

#[test]
fn each_findings_calls_and_edges_are_drawn_and_nothing_else_moves() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "cp {PROJECT}/examples/node.cordon t; cordon report --format html -o page.html t"
    ));
    let report = sandbox.report();
    let mut browser = Browser::open(&sandbox, "page.html");
    browser.run("document.querySelectorAll('details').forEach((one) => (one.open = true))");
    let places = "Object.fromEntries([...document.querySelectorAll('.node')]
        .map((node) => [node.dataset.name, [node.offsetLeft, node.offsetTop]]))";
    let first_places = browser.run(places);

    let mut added_calls = 0;
    for (index, finding) in report.list("candidates").iter().enumerate() {
        browser.click(&format!("[data-finding='{index}']"));
        let calls: Vec<String> = serde_json::from_value(finding["sequence"].clone()).unwrap();
        for call in &calls {
            let marked = format!(".node[data-name={call}][aria-pressed=true]:not(.dimmed)");
            assert_eq!(browser.count(&marked), 1, "{call} of {finding}");
            added_calls += u32::from(first_places[call].is_null());
        }
        for pair in calls.windows(2) {
            let edge = format!(".edge.selected[data-edge='{} {}']", pair[0], pair[1]);
            assert_eq!(browser.count(&edge), 1, "{edge}");
        }
        assert!(browser.has_focus(&format!(".node[data-name={}]", calls[0])));

        let places = browser.run(places);
        for (call, place) in first_places.as_object().unwrap() {
            assert_eq!(&places[call], place, "{call} moved");
        }
    }
    assert!(added_calls > 0, "no finding was outside the heaviest edges");
    browser.assert_quiet();
}

#[test]
fn a_page_of_totals_claims_no_more_than_it_knows() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "strace -c -o summary.log true; cordon report --format html -o summary.html summary.log
         cordon record --counts -o t -- true; cordon report --format html -o counts.html t",
    );
    let mut browser = Browser::open(&sandbox, "summary.html");
    for (page, contents) in [
        ("summary.html", "SummaryCalls"),
        ("counts.html", "SummaryCallsGraph of calls"),
    ] {
        browser.visit(&sandbox, page);
        assert!(browser.text("#no-findings").contains("only totals"));
        assert!(!browser.text("#calls thead").contains("p50"));
        let links = "[...document.querySelectorAll('nav a')].map((a) => a.text).join('')";
        assert_eq!(browser.run(links), contents);
    }
    browser.assert_quiet();
}
