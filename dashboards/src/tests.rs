//! A job that is registered after the others, as a new one is.

use cordon_model::Snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode};

use crate::core::dashboard::Dashboard;
use crate::core::html_section::{HtmlBlock, HtmlSection};
use crate::core::metrics::{Families, MetricOptions, unlabelled};
use crate::core::monitor::alert::Alert;
use crate::core::monitor::data_table::{ColumnKind, DataTable, TableBuilder, column, text};
use crate::core::monitor::entity::{Entity, RowId, row_id};
use crate::core::monitor::panel::{Panel, plain};
use crate::core::monitor::view::{View, ViewData, ViewList, no_panels};
use crate::core::report::{self, Detail, ReportPart, Topic};
use crate::monitor::{Monitor, draw};

const DISKS: Dashboard = Dashboard {
    views: &[View {
        name: "Disks",
        lists: &[ViewList::new("Drives", drives)],
        above: no_panels,
    }],
    alerts: |_| vec![Alert::bad("a disk is full").explained_in("Disks")],
    report: Some(ReportPart {
        topic: Topic::Figures,
        text: |_, _| vec!["sda is full\n".into()],
        html: |_| {
            Some(HtmlSection {
                id: "disks",
                title: "Disks",
                answer: None,
                blocks: vec![HtmlBlock::Prose("<sda>".into())],
            })
        },
    }),
    metrics: |_, families| families.gauge("disks", "Disks", &unlabelled(Some(2.0)), |n| Some(*n)),
    ..Dashboard::EMPTY
};

struct Drive {
    name: &'static str,
}

impl Entity for Drive {
    fn row_id(&self) -> RowId {
        row_id("drive", self.name)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let line = plain(&format!("all about {}", self.name));
        vec![Panel::lines("Drive", vec![line])]
    }
}

fn drives(_: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([column("drive", ColumnKind::Text)]);
    for name in ["sda", "sdb"] {
        table.push(Drive { name }, [text(name)]);
    }
    table.build()
}

/// The first six views, and then the new one.
fn with_disks() -> &'static [Dashboard] {
    use crate::{health, invariants, overview, rdma, syscalls};

    &[
        overview::DASHBOARD,
        rdma::DASHBOARD,
        syscalls::DASHBOARD,
        invariants::DASHBOARD,
        health::DASHBOARD,
        DISKS,
    ]
}

#[track_caller]
fn assert_shows(keys: &str, wanted: &str) {
    let mut monitor = Monitor::new(with_disks());
    for key in keys.chars() {
        monitor.react(&Event::Key(KeyCode::Char(key).into()));
    }
    let mut terminal = Terminal::new(TestBackend::new(120, 30)).unwrap();
    terminal.draw(|frame| draw(frame, &mut monitor)).unwrap();

    let screen = terminal.backend().to_string();
    assert!(screen.contains(wanted), "no {wanted:?} in:\n{screen}");
}

#[test]
fn a_seventh_view_gets_the_key_7_and_the_others_keep_theirs() {
    let tabs = "1 Overview  2 RDMA  3 Limits  4 Syscalls  5 Invariants  6 Health  7 Disks";
    assert_shows("", tabs);
    assert_shows("6", "Probes");
    assert_shows("7", "Drives");
    assert_shows("780", "Drives");
    assert_shows("?", "1-7  Tab");
    assert_shows("", "! a disk is full; press 7");
}

#[test]
fn a_new_kind_of_row_has_its_own_details() {
    assert_shows("7", "all about sda");
    assert_shows("7jd", "all about sdb");
    assert_shows("7/db", "all about sdb");
}

#[test]
fn a_new_job_has_its_place_in_the_reports_and_the_metrics() {
    let snapshot = Snapshot::default();
    let text = report::text("head", &snapshot, Detail::Brief, with_disks());
    assert!(
        text.ends_with("RDMA: not observed\n\nsda is full\n"),
        "{text}"
    );

    let html = crate::syscalls::html::page("head", &snapshot, with_disks());
    assert!(
        html.contains("<h2>Disks</h2>") && html.contains("<p>&lt;sda&gt;</p>"),
        "{html}"
    );

    let mut families = Families::new(MetricOptions::default());
    (DISKS.metrics)(&snapshot, &mut families);
    assert!(families.into_page().contains("\ncordon_disks 2.0\n"));
}
