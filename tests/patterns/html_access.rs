//! Anybody can use the HTML report: by keyboard alone, in a narrow window, in light and in dark.

use serde_json::json;

use crate::browser::Browser;
use crate::common::*;
use crate::{number, prepared};

/// Defines the functions that look for faults in the page as it is drawn.
const INSPECTOR: &str = include_str!("html_access.js");
/// More than any page has.
const MOST_TAB_STOPS: usize = 200;

/// Makes `page.html`, with findings, stacks, a long path, many processes and one that is killed.
fn recorded() -> Sandbox {
    let sandbox = prepared();
    sandbox.write(
        "job",
        "folder=a-folder-with-a-long-name/and-another-inside-it/and-a-third-one
         mkdir -p $folder; ls -l tree > $folder/the-listing-of-the-tree.txt
         small-writes-slow 9000; seek-io-slow 900
         for round in $(seq 16); do sleep 0.001; done
         sh -c 'kill -KILL $$'; true",
    );
    sandbox.record("", "sh job");
    sandbox.run("cordon report --format html -o page.html t");
    sandbox
}

fn assert_focus_shows(browser: &mut Browser) {
    assert_eq!(browser.run("focusFaults()"), json!([]));
}

fn tab_to(browser: &mut Browser, selector: &str) {
    for _ in 0..MOST_TAB_STOPS {
        browser.press("Tab");
        if browser.has_focus(selector) {
            return assert_focus_shows(browser);
        }
    }
    panic!("Tab never comes to {selector}");
}

#[test]
fn the_whole_page_works_by_keyboard_alone() {
    let sandbox = recorded();
    let mut browser = Browser::open(&sandbox, "page.html");
    browser.run(INSPECTOR);

    for _ in 0..number(&browser.run("unvisitedControls().length")) {
        browser.press("Tab");
        assert_focus_shows(&mut browser);
    }
    assert_eq!(browser.run("unvisitedControls()"), json!([]));

    // From the contents, Tab goes on in the section.
    tab_to(&mut browser, "nav [href='#flame']");
    browser.press("Enter Tab");
    assert!(browser.has_focus("#flame [type=radio]"));
    use_the_flame_graph(&mut browser);
    use_the_process_tree(&mut browser);
    use_the_timeline(&mut browser);
    use_the_graph(&mut browser);
    browser.assert_quiet();
}

fn use_the_flame_graph(browser: &mut Browser) {
    for _ in 0..browser.count("#flame [type=radio]") {
        if !browser.has_focus("[value=calls]") {
            browser.press("ArrowRight");
        }
    }
    tab_to(browser, ".flames");
    browser.press("ArrowDown");
    assert_eq!(browser.text(".flame.cursor"), "small-writes-sl");
    browser.press("ArrowRight Enter");
    assert_ne!(browser.text(".flame.cursor"), "small-writes-sl");
    assert_eq!(browser.count(".flame[aria-level='2']"), 1);
    browser.press("Escape");
    assert!(browser.count(".flame[aria-level='2']") > 1);

    browser.press("/ L O G _ l i n e");
    assert_eq!(browser.text(".flame.match"), "log_line");
    assert!(browser.text("#flame output").contains("% of all"));
    browser.press("Enter");
    assert_eq!(browser.text(".flame.cursor"), "log_line");
    tab_to(browser, "#flame .reset");
    browser.press("Enter");
    assert!(browser.has_focus(".flames"));
    assert_eq!(browser.count(".flame.ancestor"), 0);
}

fn use_the_process_tree(browser: &mut Browser) {
    assert!(browser.text("#deaths").contains("SIGKILL"));
    let killed = browser.text("#tree .killed:not([hidden])");
    assert!(
        killed.contains("kill -KILL") && killed.contains("SIGKILL"),
        "{killed}"
    );
    assert!(browser.count("#tree tr[hidden]") > 0);
    tab_to(browser, "#tree + .more");
    browser.press("Enter");
    assert_eq!(browser.count("#tree tr[hidden]"), 0);
}

fn use_the_timeline(browser: &mut Browser) {
    tab_to(browser, ".chart");
    let first_bar = browser.text("#timeline .readout");
    browser.press("End");
    assert_ne!(browser.text("#timeline .readout"), first_bar);
    browser.press("Home ArrowRight ArrowLeft");
    assert_eq!(browser.text("#timeline .readout"), first_bar);

    assert_eq!(browser.text(".legend button"), "write");
    tab_to(browser, ".open-other");
    browser.press("Enter");
    let next = browser.run("data.timeline.other_series[0].name");
    assert_eq!(next, browser.text(".legend button"));
    browser.press("Tab Enter");
    assert_eq!(browser.text(".legend button"), "write");
    assert!(browser.has_focus(".open-other"));
}

fn use_the_graph(browser: &mut Browser) {
    tab_to(browser, ".node");
    browser.press("ArrowUp ArrowDown ArrowRight Enter");
    assert_focus_shows(browser);
    assert!(browser.has_focus(".node[aria-pressed=true]"));
    assert_eq!(browser.text("aside h3"), browser.text(".node:focus"));

    tab_to(browser, "aside button");
    let neighbour = browser.text("aside button");
    browser.press("Enter");
    assert_eq!(browser.text(".node[aria-pressed=true]:focus"), neighbour);
    browser.press("Escape");
    assert_eq!(browser.count(".dimmed, .node[aria-pressed=true]"), 0);
    assert!(browser.has_focus(".node"));

    tab_to(browser, "[data-finding='0']");
    browser.press("Enter");
    let first_call = browser.run("data.findings[0].sequences[0][0]");
    assert_eq!(first_call, browser.text(".node[aria-pressed=true]:focus"));
    assert_focus_shows(browser);
    browser.press("Escape");
    assert!(browser.has_focus("[data-finding='0']"));
}

#[test]
fn text_stays_readable_from_400_pixels_up() {
    let sandbox = recorded();
    sandbox.run(&format!(
        "cordon report --format html -o node.html {PROJECT}/examples/node.cordon"
    ));
    let mut browser = Browser::open(&sandbox, "page.html");
    for page in ["page.html", "node.html"] {
        browser.visit(&sandbox, page);
        browser.run(INSPECTOR);
        browser.run("document.querySelectorAll('details').forEach((one) => (one.open = true))");
        browser.click("[data-finding='0']");
        for (width, scheme) in [
            (400, "light"),
            (600, "dark"),
            (800, "light"),
            (1400, "dark"),
        ] {
            browser.prefer_scheme(scheme);
            browser.resize(width);
            let faults = browser.run("readingFaults()");
            assert_eq!(faults, json!([]), "{page} at {width} px");
        }
        let text = browser.run("document.body.innerText").to_string();
        assert!(
            !text.contains('`') && !text.contains("--format json"),
            "{text}"
        );
    }
    browser.assert_quiet();
}
