//! `report` runs the rules on another thread than the accounts, and a live session on the same.

use std::fs::File;

use cordon_model::Event;
use cordon_model::syscalls::calibration::Calibration;
use cordon_pipeline::files::Analyser;
use cordon_pipeline::{Filter, Horizon, Pipeline};
use cordon_policies::syscalls::Settings;
use cordon_store::read_recording;

use crate::prepared;

#[test]
fn a_report_finds_exactly_what_one_thread_does() {
    let sandbox = prepared();
    sandbox.run(
        "cordon record -o t -- sh -c 'open-read-close-slow 3000 & small-writes-slow 9000 & \
         path-search-slow 500; repeated-stat-slow 3000; ls -lR tree; wait'",
    );
    let path = sandbox.path("t");

    let mut pipeline = Pipeline::new(Horizon::Whole);
    read_recording(File::open(&path).unwrap(), |event| pipeline.observe(&event)).unwrap();
    pipeline.observe(&Event::Break);
    let expected = pipeline.snapshot(&[]).syscalls;
    assert!(expected.candidates.len() >= 3, "{:?}", expected.candidates);

    let analyser = Analyser {
        rules: Settings::default(),
        calibration: Calibration::default(),
        filter: Filter::default(),
    };
    let in_stages = analyser.analyse(&[path]).unwrap().snapshot.syscalls;
    assert_eq!(in_stages, expected);
}
