use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;
use std::sync::Arc;

use cordon_model::Frame;
use tempfile::TempDir;

use super::entry::frame_of;
use super::*;

const ROOM: usize = 1 << 20;

/// The map of a process that started a minute ago, and whose `/tmp` is a new folder.
struct TestMap {
    map: PerfMap,
    path: PathBuf,
    folder: TempDir,
}

impl TestMap {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut process = JitProcess::of(std::process::id(), None);
        let location = process.location.as_mut().unwrap();
        location.folder = File::open(folder.path()).unwrap().into();
        location.started = SystemTime::now() - Duration::from_secs(60);
        Self {
            path: folder.path().join(&location.name),
            map: PerfMap::new(Arc::new(process)),
            folder,
        }
    }

    fn append(&mut self, text: &str) {
        let file = File::options().create(true).append(true).open(&self.path);
        file.unwrap().write_all(text.as_bytes()).unwrap();
        self.map.refresh(ROOM);
    }

    fn name_at(&mut self, address: u64) -> String {
        self.map.frame(address).unwrap().function
    }
}

#[test]
fn entries_get_the_names_that_their_authors_know() {
    let named = |text, runtime| frame_of(text, Some(runtime)).map(|frame| frame.to_string());
    for (text, expected) in [
        ("void Main.save(java.io.File, int)", Some("Main.save")),
        (
            "void a.B$$Lambda$1/0x0000000800c01000.run()",
            Some("a.B$$Lambda$1.run"),
        ),
        ("Interpreter", Some(Frame::INTERPRETED)),
        ("StubRoutines (1)", None),
    ] {
        assert_eq!(named(text, JitRuntime::Jvm).as_deref(), expected);
    }
    for (text, expected) in [
        (
            "JS:*'save /my app/x.js:12:14",
            Some("save at /my app/x.js:12"),
        ),
        (
            "LazyCompile:~get a file:///x.mjs:3",
            Some("get a at /x.mjs:3"),
        ),
        ("JS:^ node:fs:1:1", Some("(anonymous) at node:fs:1")),
        (
            "Builtin:InterpreterEntryTrampoline",
            Some(Frame::UNNAMED_CODE),
        ),
        ("JS:o+open /x.js:1:1", Some("open at /x.js:1")),
        ("Builtin:JSEntry", None),
    ] {
        assert_eq!(named(text, JitRuntime::Node).as_deref(), expected);
    }
}

#[test]
fn a_map_is_followed_as_it_grows_and_reuses_addresses() {
    let mut test = TestMap::new();
    test.append("1000 100 first\nnonsense\nffffffffffffffff 9 wraps\n0x2000 0x10 sec");
    assert_eq!(test.name_at(0x10ff), "first");
    assert_eq!(test.name_at(0x2000), Frame::UNNAMED_CODE);

    test.append(&format!(
        "ond\n3000 1 {}\n1080 100 third\n",
        "x".repeat(5000)
    ));
    assert_eq!(test.name_at(0x2000), "second");
    assert_eq!(test.map.process.reuses_of(0x10ff), 1);
    assert_eq!(test.name_at(0x10ff), "third");
    assert_eq!(test.name_at(0x1000), Frame::UNNAMED_CODE);

    fs::write(&test.path, "").unwrap();
    test.append(&"2000 10 afresh\n".repeat(1000));
    assert_eq!(test.name_at(0x2000), "afresh");
}

#[test]
fn only_the_processs_own_map_is_read() {
    let test = TestMap::new();
    let problem = || test.map.process.open_map().err();
    let other = test.folder.path().join("other");
    fs::write(&other, "1000 100 name\n").unwrap();

    symlink(&other, &test.path).unwrap();
    assert_eq!(problem(), Some(MapProblem::Untrusted));
    fs::remove_file(&test.path).unwrap();
    fs::hard_link(&other, &test.path).unwrap();
    assert_eq!(problem(), Some(MapProblem::Untrusted));
    fs::remove_file(&other).unwrap();
    assert_eq!(problem(), None);

    chown(&test.path, Some(65534), None).unwrap();
    assert_eq!(problem(), Some(MapProblem::Untrusted));
    let earlier = SystemTime::now() - Duration::from_secs(61);
    File::open(&test.path)
        .unwrap()
        .set_modified(earlier)
        .unwrap();
    assert_eq!(problem(), Some(MapProblem::Missing));
}

#[test]
fn a_map_takes_no_more_than_its_room() {
    let mut test = TestMap::new();
    let lines: Vec<_> = (1..50_000)
        .map(|start| format!("{start:x} 1 name\n"))
        .collect();
    test.append(&lines.concat());
    assert_eq!(test.map.problem, Some(MapProblem::TooLarge));
    assert!(test.map.bytes < ROOM + 1024);
}

#[test]
fn a_map_that_is_written_afresh_is_not_read_without_end() {
    let mut test = TestMap::new();
    test.map.all_read_bytes = perf_map::MAX_READ_BYTES - 20;
    test.append("1000 100 first\n");
    assert_eq!(test.map.problem, None);
    fs::write(&test.path, "").unwrap();
    test.append("1000 100 second\n");
    assert_eq!(test.map.problem, Some(MapProblem::TooLarge));
}
