//! `memory-churn`.

use cordon_model::syscalls::Verdict;

use super::{check_example, fix_in};
use crate::common::Sandbox;
use crate::written::{analyse_plainly, log};

const RULE: &str = "memory-churn";
const HEAP: &str = "brk(NULL) = 0x100000";

fn map(bytes: &str) -> String {
    format!("mmap(NULL, {bytes}, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x7000")
}

#[test]
fn the_example_is_found_with_its_page_faults() {
    let found = check_example(RULE, 200, "reuse-buffer", "new_scratch");
    assert_eq!(found["occurrences"], 199);
    // Every page of the buffer is touched.
    let faults = format!("about {} page faults", 199 * 64);
    assert!(
        found["advice"].as_str().unwrap().contains(&faults),
        "{found}"
    );
}

#[test]
fn each_way_to_give_memory_back_has_its_fix() {
    let trims = "brk(0x200000) = 0x200000; brk(0x100000) = 0x100000";
    assert_eq!(fix_in(&log(HEAP, trims, 20), RULE), "trim-threshold");

    let purges = "madvise(0x7000, 65536, MADV_DONTNEED) = 0";
    assert_eq!(fix_in(&log(HEAP, purges, 20), RULE), "purge-later");

    let mut growth = map("4096000") + "\n";
    for pages in 1001..1021 {
        let bytes = pages * 4096;
        growth += &format!(
            "mremap(0x7000, {}, {bytes}, MREMAP_MAYMOVE) = 0x7000\n",
            bytes - 4096
        );
    }
    assert_eq!(fix_in(&growth, RULE), "grow-geometrically");
}

#[test]
fn growth_files_and_stacks_are_no_finding() {
    let unmap = "munmap(0x7000, 65536) = 0";
    let mut growth = String::new();
    for step in 1..40 {
        growth += &format!("brk({0:#x}) = {0:#x}\n{1}\n", step << 20, map("65536"));
    }
    assert_eq!(fix_in(&growth, RULE), "");

    for body in [
        format!("mmap(NULL, 65536, PROT_READ, MAP_PRIVATE, 3, 0) = 0x7000; {unmap}"),
        format!(
            "{}; {unmap}",
            map("65536").replace("MAP_PRIVATE", "MAP_PRIVATE|MAP_STACK")
        ),
        "madvise(0x7#000, 4096, MADV_DONTNEED) = 0".into(),
    ] {
        assert_eq!(fix_in(&log(HEAP, &body, 20), RULE), "", "{body}");
    }
}

#[test]
fn churn_in_a_log_is_shown_although_its_calls_are_cheap() {
    let start = format!(r#"execve("/app", [], 0) = 0; {HEAP}"#);
    let trims = "brk(0x200000) = 0x200000; brk(0x100000) = 0x100000";
    let found = &analyse_plainly(&log(&start, trims, 5000))
        .syscalls
        .candidates[0];
    assert_eq!((&*found.rule, found.verdict), (RULE, Verdict::Unknown));
}

#[test]
fn a_heap_that_malloc_trims_is_found_with_its_page_faults() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "trims.c",
        "#include <stdlib.h>
         int main(void) {
             for (int round = 0; round < 500; round++) {
                 volatile char *blocks[8];
                 for (int i = 0; i < 8; i++) {
                     blocks[i] = malloc(100000);
                     blocks[i][50000] = 1;
                 }
                 for (int i = 0; i < 8; i++) free((char *)blocks[i]);
             }
         }",
    );
    sandbox.run("cc -o trims trims.c");
    let first = sandbox.record("", "./trims").list("candidates")[0].clone();
    assert_eq!([&first["rule"], &first["fix"]], [RULE, "trim-threshold"]);
    let advice = first["advice"].as_str().unwrap();
    assert!(advice.contains("The saving includes about"), "{advice}");

    let kept = sandbox.record("", "env MALLOC_TRIM_THRESHOLD_=268435456 ./trims");
    assert_eq!(kept.candidate(RULE), None);
}
