//! What each rule must and must not conclude, on calls written out as strace would show them.

use crate::written::{CONNECTION, LISTED, analyse_plainly, log, summary};

const TWO_FILES: &str = r#"open("/a", O_RDWR) = 3; open("/b", O_RDWR) = 4"#;

fn findings(log: &str) -> String {
    summary(&analyse_plainly(log))
}

#[track_caller]
fn assert_finds(start: &str, body: &str, expected: &str) {
    assert_eq!(findings(&log(start, body, 20)), expected);
}

#[test]
fn small_writes_follow_the_file_and_stop_where_the_data_must_be_out() {
    assert_finds(
        TWO_FILES,
        r#"write(3, "x", 1) = 1; getppid() = 1; write(4, "y", 1) = 1"#,
        "small-writes buffer 38",
    );
    assert_finds(
        &format!("{TWO_FILES}; dup(3) = 7"),
        r#"write(3, "x", 1) = 1; write(7, "y", 1) = 1"#,
        "small-writes buffer 39",
    );
    assert_finds(
        TWO_FILES,
        r#"write(3, "x", 1) = 1; fsync(3) = 0"#,
        "sync-per-write batch-syncs 19",
    );
    assert_finds(
        r#"open("/a", O_WRONLY|O_SYNC) = 3"#,
        r#"write(3, "x", 1) = 1"#,
        "sync-per-write drop-sync-flag 0",
    );
    assert_finds(
        "eventfd2(0, 0) = 3",
        r#"write(3, "\1\0\0\0\0\0\0\0", 8) = 8"#,
        "",
    );
    assert_finds(
        CONNECTION,
        r#"read(5, "?", 99) = 1; write(5, "!", 1) = 1"#,
        "",
    );
    assert_finds(
        CONNECTION,
        r#"read(5, "?", 99) = 1; write(5, "head", 4) = 4; write(5, "!", 1) = 1"#,
        "small-writes writev 20",
    );
}

#[test]
fn small_reads_are_those_that_asked_for_little_and_in_order() {
    assert_finds(
        TWO_FILES,
        r#"pread64(3, "x", 1, #) = 1"#,
        "small-reads buffer 19",
    );
    assert_finds(TWO_FILES, r#"pread64(3, "x", 1, #000) = 1"#, "");
    assert_finds(TWO_FILES, r#"read(3, "x", 100) = 1"#, "");
}

#[test]
fn a_burst_is_of_datagrams_with_no_answer_between() {
    let socket = "socket(AF_INET, SOCK_DGRAM|SOCK_CLOEXEC, 0) = 3";
    let send = r#"sendto(3, "x", 1, 0, NULL, 0) = 1"#;
    assert_finds(socket, send, "send-burst sendmmsg 19");
    assert_finds(
        socket,
        &format!(r#"{send}; recvfrom(3, "y", 99, 0, NULL, NULL) = 1"#),
        "",
    );
}

#[test]
fn a_copy_passes_on_as_much_as_it_read() {
    let read = r#"read(3, ""..., 4096) = 4096"#;
    assert_finds(
        TWO_FILES,
        &format!(r#"{read}; write(4, ""..., 4096) = 4096"#),
        "copy-loop copy_file_range 39",
    );
    assert_finds(
        &format!("{TWO_FILES}; {CONNECTION}"),
        &format!(r#"{read}; write(5, ""..., 4096) = 4096"#),
        "copy-loop sendfile 39",
    );
    assert_finds(
        TWO_FILES,
        &format!(r#"{read}; write(4, ""..., 1500) = 1500"#),
        "",
    );
}

#[test]
fn a_seek_pairs_with_a_transfer_on_its_own_file() {
    let write = |fd| format!(r#"write({fd}, ""..., 4096) = 4096"#);
    assert_finds(
        TWO_FILES,
        &format!("lseek(3, #, SEEK_SET) = #; getppid() = 1; {}", write(3)),
        "seek-io pwrite 20",
    );
    assert_finds(
        TWO_FILES,
        &format!("lseek(3, #, SEEK_SET) = #; {}", write(4)),
        "",
    );
    assert_finds(
        TWO_FILES,
        &format!("lseek(3, 0, SEEK_END) = #; {}", write(3)),
        "",
    );
}

#[test]
fn a_stat_must_be_of_a_name_in_the_listed_directory() {
    assert_finds(
        LISTED,
        r#"stat("/d/./f#", {}) = 0"#,
        "readdir-stat d_type 20",
    );
    assert_finds(
        LISTED,
        r#"statx(3, "f#", 0, STATX_MODE|STATX_SIZE, {}) = 0"#,
        "readdir-stat compound 20",
    );
    assert_finds(LISTED, r#"stat("/elsewhere/f#", {}) = 0"#, "");
}

#[test]
fn a_question_is_repeated_only_if_nothing_changed_the_answer() {
    let stat = r#"stat("/a", {}) = 0"#;
    assert_finds(TWO_FILES, stat, "repeated-stat cache 19");
    assert_finds(
        "",
        r#"stat("/etc/localtime", {}) = 0"#,
        "repeated-stat set-tz 19",
    );
    assert_finds(
        TWO_FILES,
        &format!(r#"{stat}; write(3, ""..., 999) = 999"#),
        "",
    );
    assert_finds(
        TWO_FILES,
        &format!(r#"{stat}; rename("/new#", "/a") = 0"#),
        "",
    );
    assert_finds(TWO_FILES, "fstat(3, {}) = 0", "redundant-call reuse 19");
    let checked_read =
        r#"open("/f#", O_RDONLY) = 3; fstat(3, {}) = 0; read(3, "x", 99) = 1; fstat(3, {}) = 0"#;
    assert!(!findings(&log("", checked_read, 20)).contains("redundant-call"));
    assert_finds(
        TWO_FILES,
        r#"fstat(3, {}) = 0; read(3, ""..., 999) = 999"#,
        "redundant-call reuse 18",
    );
    assert_finds(TWO_FILES, "flock(3, LOCK_SH) = 0; fstat(3, {}) = 0", "");
    assert_finds("", r#"chdir("/#") = 0; getcwd("/#", 99) = 3"#, "");
}

#[test]
fn a_search_tries_one_name_in_several_places() {
    let miss = |path| format!(r#"access("{path}", X_OK) = -1 ENOENT (No such file or directory)"#);
    let search = format!(
        r#"{}; {}; execve("/c/tool", [], 0) = -1 EACCES (Permission denied)"#,
        miss("/a/tool"),
        miss("/b/tool")
    );
    assert_finds("", &search, "path-search shorten-path 40");
    assert_finds("", &miss("/a/tool#"), "");
    assert_finds("", &miss("/a/tool"), "repeated-stat cache 19");
}

#[test]
fn a_poll_is_busy_when_it_asks_again_at_once() {
    assert_finds(
        "",
        "poll([{fd=3, events=POLLIN}], 1, 0) = 0 (Timeout)",
        "busy-poll block 19",
    );
    assert_finds(
        "",
        "poll([{fd=3, events=POLLIN}], 1, 100) = 0 (Timeout)",
        "",
    );
    assert_finds(
        "",
        "select(4, [3], NULL, NULL, {tv_sec=1, tv_usec=0}) = 0 (Timeout)",
        "",
    );
    assert_finds(
        "",
        "read(1#, 0x7f00, 99) = -1 EAGAIN (Resource temporarily unavailable)",
        "",
    );
}

#[test]
fn a_file_that_was_replaced_cannot_be_kept_open() {
    let visit = r#"open("/a", O_RDONLY) = 3; read(3, "x", 99) = 1; close(3) = 0"#;
    assert_finds("", visit, "open-read-close keep-open 40");
    assert_finds(
        "",
        &format!(r#"{visit}; rename("/new#", "/a") = 0"#),
        "open-read-close compound 40",
    );
}

#[test]
fn a_sequence_is_found_amid_noise_that_never_repeats() {
    let names = [
        "brk",
        "umask",
        "alarm",
        "times",
        "sysinfo",
        "getrusage",
        "sync",
        "getsid",
        "mlockall",
        "getitimer",
    ];
    // A linear congruential generator, so that the noise is the same each time.
    let mut state = 1u64;
    let mut noise = || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        names[(state >> 40) as usize % names.len()]
    };
    let mut log = String::new();
    for _ in 0..1000 {
        for name in ["mprotect", "msync", "madvise", noise(), noise(), noise()] {
            log += &format!("{name}() = 0\n");
        }
    }
    let found = analyse_plainly(&log).syscalls.candidates;
    assert_eq!(found.len(), 1, "{found:?}");
    assert_eq!(found[0].sequence, ["mprotect", "msync", "madvise"]);
    // A few iterations in a row are alike by chance, and count as loops of their own.
    assert!((950..=1000).contains(&found[0].occurrences), "{found:?}");
}

#[test]
fn a_loop_is_reported_once_and_a_bare_event_loop_never() {
    let usual = log("", "umask() = 0; alarm() = 0; times() = 0; sync() = 0", 300);
    let branch = log(
        "",
        "umask() = 0; alarm() = 0; times() = 0; sync() = 0; brk() = 0",
        200,
    );
    assert_eq!(findings(&branch), "frequent-sequence review 800");
    assert_eq!(
        findings(&(usual + "sysinfo() = 0\n" + &branch)),
        "frequent-sequence review 900"
    );
    let request = r#"epoll_wait(4, [], 9, -1) = 1; read(5, "q", 99) = 1; write(5, "a", 1) = 1"#;
    assert_eq!(findings(&log(CONNECTION, request, 200)), "");
}
