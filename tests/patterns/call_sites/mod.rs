//! Call sites in other languages, in stripped and static programs, and in containers that are gone.

mod debuginfod;
mod go;
mod libraries;
mod perf_maps;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::*;
use crate::number;

fn site(report: &Report) -> &Value {
    &report.candidate("small-writes").unwrap()["call_sites"][0]
}

/// Every function on the site's stack, innermost first.
fn functions(site: &Value) -> Vec<&str> {
    let stack = site["stack"].as_array().unwrap().iter();
    stack
        .map(|frame| frame["function"].as_str().unwrap())
        .collect()
}

/// Requires exactly one warning, which has these words.
fn assert_warns(report: &Report, words: &str) {
    let warnings = report.list("warnings");
    let is_expected = matches!(warnings, [only] if only.as_str().unwrap().contains(words));
    assert!(is_expected, "{warnings:?}");
}

fn assert_no_warning(report: &Report) {
    assert_eq!(report.list("warnings"), &[] as &[Value]);
}

fn build_example(flags: &str) -> String {
    format!(
        "cc -O2 -g -fomit-frame-pointer -DVERSION=slow {flags} \
         {PROJECT}/examples/patterns/small-writes.c"
    )
}

#[test]
fn cpp_is_demangled_and_its_library_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.cpp",
        "#include <fstream>\n\
         namespace app { struct Log { std::ofstream file{\"out\"};\n\
         __attribute__((noinline)) void add(int n) { file << n << std::endl; asm(\"\"); } }; }\n\
         int main() { app::Log log; for (int n = 0; n < 99; n++) log.add(n); }\n",
    );
    sandbox.run("c++ -O2 -g -o app app.cpp");
    let report = sandbox.record("", "./app");
    assert!(
        site(&report)["function"]
            .as_str()
            .unwrap()
            .starts_with("app::Log::add"),
        "{}",
        site(&report)
    );
    assert_eq!(site(&report)["line"], 3);
}

#[test]
fn rust_is_demangled_and_its_library_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.rs",
        "#[inline(never)] fn announce(n: u32) {\nprintln!(\"{n}\"); std::hint::black_box(n); }\n\
         fn main() { (0..99).for_each(announce) }\n",
    );
    sandbox.run("rustc -O -g app.rs");
    let report = sandbox.record("", "./app");
    assert_eq!(
        (
            site(&report)["function"].as_str(),
            number(&site(&report)["line"])
        ),
        (Some("app::announce"), 2)
    );
}

#[test]
fn a_brief_static_program_is_named_after_it_is_deleted() {
    let sandbox = Sandbox::new();
    sandbox.run(&build_example("-static -o app"));
    sandbox.run("cordon record -o t -- ./app 20 && rm app");
    assert_eq!(site(&sandbox.report())["function"], "log_line");
}

#[test]
fn a_stripped_program_in_a_container_is_named_through_its_build_id() {
    let sandbox = Sandbox::new();
    sandbox.run(
        &(build_example("-static -Wl,--build-id=0xabcdef01 -o app")
            + " && objcopy --only-keep-debug app debug && strip app"),
    );
    // The files exist only in the container's own mount, which goes when its shell does.
    sandbox.write(
        "container",
        "set -e; mkdir root; mount -t tmpfs none root; \
         mkdir -p root/usr/lib/debug/.build-id/ab root/old\n\
         cp app root; cp debug root/usr/lib/debug/.build-id/ab/cdef01.debug; cp /bin/busybox root\n\
         cd root; pivot_root . old; exec ./busybox sh -c '/app 50; echo done; read go'\n",
    );
    let mut cordon =
        sandbox.spawn("cordon record -o t -- unshare --mount --pid --fork sh container");
    cordon.await_stdout("done");
    let has_site = || {
        sandbox
            .attempt("cordon report --full t")
            .stdout
            .contains("log_line at")
    };
    eventually("the site has been named", has_site);
    cordon.send_line();
    cordon.finish();
    let report = sandbox.report();
    assert_eq!(
        [&site(&report)["function"], &site(&report)["module"]],
        ["log_line", "/app"]
    );
}

#[test]
fn a_users_debug_link_is_followed_to_a_file_and_never_to_a_pipe() {
    let sandbox = Sandbox::new();
    sandbox.run(&build_example("-o app"));
    sandbox.run(
        "objcopy --only-keep-debug app debug && objcopy -g --add-gnu-debuglink debug app \
         && chown 65534 app",
    );
    assert_eq!(site(&sandbox.record("", "./app 50"))["line"], 9);
    sandbox.run("rm debug && mkfifo debug && timeout -s KILL 100 cordon record -o t -- ./app 50");
    assert_eq!(site(&sandbox.report())["function"], "slow");
}

#[test]
fn a_distribution_binary_gives_the_address_of_its_call() {
    let sandbox = Sandbox::new();
    let report = sandbox.record("", "dd if=/dev/zero of=out bs=16 count=99");
    let module = site(&report)["module"].as_str().unwrap();
    let address = number(&site(&report)["address"]);
    assert!(module.ends_with("/dd") && !site(&report)["callers"].as_array().unwrap().is_empty());
    // The address is that of the call instruction's last byte.
    let code = sandbox.run(&format!(
        "objdump -d --start-address={} --stop-address={} {module}",
        address - 4,
        address + 1
    ));
    assert!(code.contains("<write@plt>"), "{code}");
}

#[test]
fn a_process_that_was_already_running_is_named_with_its_files() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "#include <fcntl.h>\n#include <unistd.h>\n\
         static void quiet(int fd) { for (int n = 0; n < 2000; n++) write(fd, \"x\", 1); }\n\
         static void noisy(int fd) { for (int n = 0; n < 18000; n++) write(fd, \"x\", 1); }\n\
         int main() { char go; int fd = creat(\"journal\", 0600); write(1, \"open\\n\", 5); \
         read(0, &go, 1); quiet(fd); noisy(fd); }\n",
    );
    sandbox.run("cc -w -g -o app app.c");
    let mut app = sandbox.spawn("./app");
    app.await_stdout("open");
    let cordon = sandbox.attach(&format!("cordon record -o t -p {}", app.pid()));
    // The process is gone before cordon reads its first sample.
    cordon.signal(Signal::SIGSTOP);
    app.send_line();
    app.finish();
    cordon.signal(Signal::SIGCONT);
    cordon.finish();
    let report = sandbox.report();
    assert_eq!(
        report.list("files")[0]["name"],
        sandbox.path("journal").to_str().unwrap()
    );
    let sites = &report.candidate("small-writes").unwrap()["call_sites"];
    assert_eq!(
        [&sites[0]["function"], &sites[1]["function"]],
        ["noisy", "quiet"],
        "{sites}"
    );
}
