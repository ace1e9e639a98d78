//! `report` runs the rules on another thread than the accounts, and a live session on the same.

use std::fs::File;

use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{DescriptorInfo, Event, FileKind, ProcessId, RunInfo};
use cordon_pipeline::files::{Analyser, OutputNeeds};
use cordon_pipeline::{Filter, Horizon, Pipeline};
use cordon_policies::syscalls::Settings;
use cordon_store::{Writer, read_recording};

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
        window: Default::default(),
    };
    let in_stages = analyser
        .analyse(&[path], OutputNeeds::HeaviestStacks)
        .unwrap()
        .snapshot
        .syscalls;
    assert_eq!(in_stages, expected);
}

#[test]
fn large_events_do_not_pile_up_between_the_stages() {
    let sandbox = prepared();
    let mut writer = Writer::new(File::create(sandbox.path("t")).unwrap(), None).unwrap();
    writer.write(&Event::Start(RunInfo::default())).unwrap();
    let large = Event::Descriptor(DescriptorInfo {
        process: ProcessId(1),
        fd: 3,
        kind: FileKind::Named,
        name: "a".repeat(2 << 20),
        socket: None,
    });
    for _ in 0..100 {
        writer.write(&large).unwrap();
    }
    writer.finish().unwrap();

    sandbox.write(
        "peak.py",
        "import os\n\
         _, status, usage = os.wait4(os.spawnlp(os.P_NOWAIT, 'cordon', 'cordon', 'report', 't'), 0)\n\
         assert status == 0\n\
         open('peak', 'w').write(str(usage.ru_maxrss))\n",
    );
    sandbox.run("python3 peak.py");
    let peak_kib: u64 = sandbox.read("peak").trim().parse().unwrap();
    assert!(peak_kib < 100 << 10, "{peak_kib} KiB");
}
