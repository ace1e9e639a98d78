//! Programs with very many libraries, and with malformed ones.

use std::fs;

use super::{assert_no_warning, assert_warns, build_example, site};
use crate::common::*;

/// Loads each library in turn, and calls the last.
const LOADER: &str = r#"#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>
int main(int count, char **paths) {
    void *library;
    for (int n = 1; n < count; n++) library = dlopen(paths[n], RTLD_NOW);
    ((void (*)(int))dlsym(library, "save"))(creat("out", 0600));
}
"#;

#[test]
fn the_last_of_1200_libraries_is_named_or_else_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", LOADER);
    // A place with few calls may go unsampled, if it shares a counter with one of the loader's.
    sandbox.write(
        "save.c",
        "#include <unistd.h>\n\
         void save(int fd) { for (int n = 0; n < 30000; n++) write(fd, \"x\", 1); }",
    );
    sandbox.run("cc -o app app.c && cc -w -shared -fPIC -o library save.c");
    for number in 1000..2200 {
        fs::copy(
            sandbox.path("library"),
            sandbox.path(&format!("{number}.so")),
        )
        .unwrap();
    }

    let limits = "prlimit --nofile=1024:4096 cordon record -o t -- \
                  sh -c 'ulimit -n; ./app ./*.so'";
    assert_eq!(sandbox.run(limits), "1024\n");
    let report = sandbox.report();
    assert_eq!(site(&report)["function"], "save");
    assert!(
        site(&report)["module"]
            .as_str()
            .unwrap()
            .ends_with("/2199.so")
    );
    assert_no_warning(&report);

    sandbox.run("prlimit --nofile=1024:1024 cordon record -o t -- ./app ./*.so");
    let report = sandbox.report();
    assert!(
        site(&report)["module"]
            .as_str()
            .unwrap()
            .ends_with("/2199.so")
    );
    assert_warns(&report, "ulimit -Hn");
}

#[test]
fn damaged_symbols_and_unwind_tables_cost_no_calls() {
    let sandbox = Sandbox::new();
    sandbox.run(&build_example("-o app"));
    let expected = sandbox.record("", "./app 50").count("write");
    let intact = fs::read(sandbox.path("app")).unwrap();
    let sections =
        sandbox.run("objdump -h app | awk '/ .(debug_|eh_frame|symtab)/ {print $6, $3}'");

    let mut commands = String::new();
    for (index, line) in sections.lines().enumerate() {
        let hex = |text| usize::from_str_radix(text, 16).unwrap();
        let (offset, size) = line.split_once(' ').unwrap();
        let mut bytes = intact.clone();
        for byte in bytes[hex(offset)..][..hex(size)]
            .iter_mut()
            .skip(12)
            .step_by(5)
        {
            *byte = 0xff;
        }
        fs::write(sandbox.path(&format!("app{index}")), bytes).unwrap();
        commands += &format!("./app{index} 50; ");
    }
    sandbox.run("chmod +x app*");
    let report = sandbox.record("", &format!("sh -c '{commands}'"));
    assert!(sections.lines().count() > 4);
    assert_eq!(
        report.count("write"),
        expected * sections.lines().count() as u64
    );
}
