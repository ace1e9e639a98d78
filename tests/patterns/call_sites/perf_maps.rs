//! The frames of Java, of JavaScript, and of any other code that a perf map names.

use super::{assert_no_warning, assert_warns, functions, site};
use crate::common::*;

const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_FLAGS: &str =
    "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

const SCRIPT: &str = "const fs = require('fs');
function save(fd, n) {
  fs.writeSync(fd, `line ${n}\\n`);
}
const fd = fs.openSync('out', 'w');
for (let n = 0; n < 1000; n++) save(fd, n);
";

const JAVA: &str = r#"import java.io.*;
public class Main {
    static void save(FileOutputStream out, byte[] line) throws IOException {
        out.write(line);
    }
    public static void main(String[] arguments) throws IOException {
        var out = new FileOutputStream("out");
        System.out.println("started");
        System.in.read();
        for (int n = 0; n < Integer.parseInt(arguments[0]); n++) save(out, "a line\n".getBytes());
        System.out.println("saved");
        System.in.read();
    }
}
"#;

/// Compiles a function that calls its fourth argument, and lists it in a perf map.
const COMPILER: &str = r#"#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    /* push %rbp; mov %rsp, %rbp; call *%rcx; pop %rbp; ret */
    char code[] = "\x55\x48\x89\xe5\xff\xd1\x5d\xc3", path[64], go;
    void (*save)(int, char *, long, void *) = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(save, code, sizeof code);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    dprintf(creat(path, 0600), "%lx 8 script:save\n", (long)save);
    int out = creat("out", 0600);
    puts("compiled"), fflush(stdout), read(0, &go, 1);
    for (int n = 0; n < 300; n++) save(out, "x", 1, write);
    read(0, &go, 1);
}
"#;

/// Runs a command as pid 1 of a container, whose `/tmp` goes when the command does. Its working
/// directory stays the sandbox.
fn contained(sandbox: &Sandbox, command: &str) -> String {
    sandbox.write(
        "container",
        &format!("mount -t tmpfs none /tmp && exec {command}"),
    );
    "unshare --mount --pid --fork --mount-proc sh container".into()
}

/// Node needs a path to its script, so that is copied into the container.
fn record_node(sandbox: &Sandbox, flags: &str) -> Report {
    sandbox.write("app.js", SCRIPT);
    let command = format!("sh -c 'cp app.js /tmp && cd /tmp && exec node {flags} app.js'");
    sandbox.record("", &contained(sandbox, &command))
}

#[test]
fn a_scripts_own_function_is_the_site() {
    let report = record_node(&Sandbox::new(), NODE_FLAGS);
    let site = site(&report);
    assert_eq!(site["function"], "save", "{site}");
    assert_eq!(site["file"], "/tmp/app.js");
    assert_eq!(site["line"], 2);
    assert_eq!(site["language"], "javascript");
    assert!(functions(site).contains(&"writeSync"), "{site}");
    assert_no_warning(&report);
}

#[test]
fn node_without_either_flag_gets_one_warning_that_has_both() {
    for flags in ["", "--perf-basic-prof --no-sparkplug"] {
        let sandbox = Sandbox::new();
        let report = record_node(&sandbox, flags);
        assert_warns(&report, NODE_FLAGS);
        assert!(site(&report)["language"].is_null(), "{}", site(&report));
        assert!(sandbox.run("cordon report t").contains(NODE_FLAGS));
    }
}

#[test]
fn java_is_named_once_its_map_is_written_and_never_by_a_guess() {
    let sandbox = Sandbox::new();
    sandbox.write("Main.java", JAVA);
    sandbox.run("javac -J-XX:TieredStopAtLevel=1 Main.java");
    // With `-Xbatch`, a busy machine does not hold the compiler back.
    let record = |flags: &str, lines: u32| {
        let command = format!(
            "sh -c 'cp Main.class /tmp && cd /tmp && exec java -Xbatch {flags} Main {lines}'"
        );
        sandbox.record("", &contained(&sandbox, &command))
    };

    let report = record(JAVA_FLAGS, 5000);
    assert_eq!(site(&report)["function"], "Main.save", "{}", site(&report));
    assert_eq!(site(&report)["language"], "java");
    assert!(functions(site(&report)).contains(&"java.io.FileOutputStream.writeBytes"));
    assert_no_warning(&report);

    let report = record(&format!("{JAVA_FLAGS} -Xint"), 300);
    assert_eq!(site(&report)["function"], "[interpreted code]");
    assert!(sandbox.run("cordon report --full t").contains("-Xcomp"));

    let report = record(&JAVA_FLAGS.replace("+Preserve", "-Preserve"), 5000);
    assert_warns(&report, JAVA_FLAGS);
    assert!(site(&report)["language"].is_null(), "{}", site(&report));

    let report = record("-XX:+PreserveFramePointer", 300);
    assert_warns(&report, "jcmd PID Compiler.perfmap");
    assert!(site(&report)["language"].is_null(), "{}", site(&report));

    // The warning's advice, for a JVM that outlives the run.
    sandbox.write("options", "-Xbatch -XX:+PreserveFramePointer\n");
    let mut java = sandbox.spawn("java @options Main 5000");
    let pid = java.pid();
    java.await_stdout("started");
    let cordon = sandbox.attach(&format!("cordon record -o t -p {pid}"));
    java.send_line();
    java.await_stdout("saved");
    sandbox.run(&format!("jcmd {pid} Compiler.perfmap"));
    cordon.interrupt();
    java.send_line();
    java.finish();
    sandbox.run(&format!("rm /tmp/perf-{pid}.map"));
    assert_eq!(site(&sandbox.report())["function"], "Main.save");
}

#[test]
fn any_running_programs_map_is_used_if_it_is_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", COMPILER);
    sandbox.run("cc -w -o app app.c");
    let record = |meddling: &str| {
        let mut app = sandbox.spawn("./app");
        app.await_stdout("compiled");
        let map = format!("/tmp/perf-{}.map", app.pid());
        sandbox.run(&format!("{meddling} {map}"));
        let cordon = sandbox.attach(&format!("cordon record -o t -p {}", app.pid()));
        app.send_line();
        eventually("it has written", || sandbox.read("out").len() == 300);
        cordon.interrupt();
        app.send_line();
        app.finish();
        sandbox.run(&format!("rm {map}"));
        sandbox.report()
    };

    let report = record("true");
    assert_eq!(functions(site(&report))[1..3], ["script:save", "main"]);
    assert_eq!(site(&report)["function"], "script:save");

    let report = record("chown 65534");
    assert_warns(&report, "perf map in /tmp is not used");
    assert!(!functions(site(&report)).contains(&"script:save"));

    let report = record("touch -d '1 minute ago'");
    assert!(!functions(site(&report)).contains(&"script:save"));
}
