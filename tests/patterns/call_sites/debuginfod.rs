//! Debug files from elfutils' own server on loopback, and from servers that misbehave.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use super::{assert_no_warning, assert_warns, build_example, site};
use crate::common::*;

const BUILD_ID: &str = "abcdef0123456789abcdef0123456789abcdef01";

/// Has a stripped `app`, whose debug file is in `served`. It is static, so no other file is asked
/// for.
fn stripped() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&build_example(&format!(
        "-static -Wl,--build-id=0x{BUILD_ID} -o app"
    )));
    sandbox.run("mkdir served && objcopy --only-keep-debug app served/debug && strip app");
    sandbox
}

/// Runs a script in a network of its own, with debuginfod on port 8002 of its loopback. The server
/// would otherwise listen on every interface. It ends with the script.
fn with_server(sandbox: &Sandbox, script: &str) -> String {
    sandbox.write(
        "script",
        &format!(
            "set -e; ip link set lo up; export DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy=127.0.0.1
             debuginfod -d :memory: -F served 2> server.log &
             export DEBUGINFOD_URLS=http://127.0.0.1:8002/
             timeout 60 sh -c 'until curl -sfo /dev/null $0buildid/{BUILD_ID}/debuginfo; \
                               do sleep 0.1; done' $DEBUGINFOD_URLS
             {script}"
        ),
    );
    sandbox.run("unshare --net --pid --fork --mount-proc bash script")
}

fn record_with(sandbox: &Sandbox, urls: &str) -> Report {
    sandbox.run(&format!(
        "DEBUGINFOD_URLS='{urls}' DEBUGINFOD_CACHE_PATH=cache no_proxy=127.0.0.1 \
         cordon record -o t -- ./app 50"
    ));
    sandbox.report()
}

fn url_of(listener: &TcpListener) -> String {
    format!("http://{}", listener.local_addr().unwrap())
}

/// Answers one request with this file, and gives the URL.
fn serve_once(file: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url_of(&listener);
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let mut request = BufReader::new(&client).lines();
        request.find(|line| line.as_ref().unwrap().is_empty());
        write!(
            client,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
            file.len()
        )
        .unwrap();
        client.write_all(&file).unwrap();
    });
    url
}

fn is_named(report: &Report) -> bool {
    site(report)["function"] == "log_line" && site(report)["line"] == 9
}

#[test]
fn a_stripped_program_is_named_from_a_server_and_then_from_the_shared_cache() {
    let sandbox = stripped();
    sandbox.run(&build_example(
        "-static -s -Wl,--build-id=0x1234 -o unknown",
    ));
    sandbox.run(&build_example("-static -Wl,--build-id=0x5678 -o whole"));
    sandbox.run("mkdir home && chown 65534 home");
    let cached = with_server(
        &sandbox,
        "DEBUGINFOD_MAXSIZE=1000 cordon record -o small -- ./app 50
         DEBUGINFOD_CACHE_PATH=home/cache cordon record -o redirected -- ./app 50
         cordon record -o t -- ./app 50
         for run in 1 2; do cordon record -o others -- sh -c './unknown 50; ./whole 50'; done
         DEBUGINFOD_URLS=http://127.0.0.1:1 cordon record -o again -- ./app 50
         DEBUGINFOD_URLS=http://127.0.0.1:1 debuginfod-find debuginfo ./app",
    );
    let report = |name: &str| sandbox.json(&format!("cordon report --format json {name}"));

    for name in ["t", "again"] {
        assert!(is_named(&report(name)), "{name}");
        assert_no_warning(&report(name));
    }
    assert!(
        cached.ends_with(&format!("/cache/{BUILD_ID}/debuginfo\n")),
        "{cached}"
    );

    assert!(!is_named(&report("small")));
    assert_warns(&report("small"), "DEBUGINFOD_MAXSIZE");

    assert!(is_named(&report("redirected")));
    assert_warns(&report("redirected"), "another user can change");
    assert_eq!(sandbox.run("ls -A home"), "");

    let log = sandbox.read("server.log");
    assert_eq!(log.matches("GET /buildid/1234/").count(), 1, "{log}");
    assert!(!log.contains("/5678/"), "{log}");
    assert_no_warning(&report("others"));
}

#[test]
fn a_file_with_another_build_id_is_refused() {
    let sandbox = stripped();
    sandbox.run(&build_example("-static -Wl,--build-id=0x5678 -o other"));
    let report = record_with(
        &sandbox,
        &serve_once(fs::read(sandbox.path("other")).unwrap()),
    );
    assert!(!is_named(&report));
    assert_warns(&report, "another build ID");
    assert_eq!(sandbox.run("ls -A cache"), "");
}

#[test]
fn a_silent_server_costs_no_stacks_and_little_time() {
    let sandbox = stripped();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let started = Instant::now();
    let report = record_with(&sandbox, &url_of(&silent));
    // The timeout of the request itself is 90 s.
    assert!(started.elapsed() < Duration::from_secs(45));
    assert_eq!(site(&report)["build_id"], BUILD_ID);
    assert_warns(&report, "debuginfod had not sent");
    assert_eq!(sandbox.run("ls -A cache"), "");

    let working = serve_once(fs::read(sandbox.path("served/debug")).unwrap());
    let report = record_with(&sandbox, &format!("{} {working}", url_of(&silent)));
    assert!(is_named(&report));
    assert_no_warning(&report);
}
