use std::arch::asm;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;

use super::*;

static COUNTERS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

fn own_space() -> AddressSpace {
    Binaries::default().snapshot(std::process::id()).unwrap()
}

#[inline(never)]
fn return_addresses(space: &AddressSpace) -> Vec<u64> {
    let mut registers = Registers::default();
    // SAFETY: it only copies registers.
    unsafe {
        asm!(
            "lea rax, [rip]; mov rcx, rsp; mov rdx, rbp",
            out("rax") registers.ip,
            out("rcx") registers.sp,
            out("rdx") registers.bp,
        )
    };
    let mut copy = vec![0; 16 << 10];
    let memory = std::fs::File::open("/proc/self/mem").unwrap();
    let size = std::os::unix::fs::FileExt::read_at(&memory, &mut copy, registers.sp).unwrap();
    Unwinder::default().unwind(space, registers, &copy[..size])
}

#[test]
fn a_copied_stack_gives_demangled_names_and_lines() {
    let space = own_space();
    let (addresses, line) = (black_box(return_addresses(&space)), line!());
    let caller = Namer::default()
        .stack(&space, &addresses[1..2])
        .swap_remove(0);
    assert!(
        caller
            .function
            .ends_with("a_copied_stack_gives_demangled_names_and_lines"),
        "{caller}"
    );
    assert!(
        caller
            .to_string()
            .ends_with(&format!("symbols/tests.rs:{line}")),
        "{caller}"
    );
}

#[test]
fn variables_have_names_and_the_heap_has_none() {
    let space = own_space();
    let mut namer = Namer::default();
    let name = namer
        .data(&space, black_box(&raw const COUNTERS[5]) as u64)
        .unwrap();
    assert!(
        name.contains("tests::COUNTERS") && name.ends_with("+0x28"),
        "{name}"
    );
    let on_heap = Box::new(0);
    assert_eq!(namer.data(&space, &raw const *on_heap as u64), None);
}

#[test]
fn only_executable_mappings_of_files_are_read_from_maps() {
    let maps = b"1000-2000 r--p 00000000 fe:01 7 /bin/a\n\
                 2000-3000 r-xp 00001000 fe:01 7    /bin/a b (deleted)\n\
                 5000-6000 r-xp 00000000 00:00 0 [vdso]\n";
    let expected = Mapping {
        addresses: 0x2000..0x3000,
        offset: 0x1000,
        path: "/bin/a b".into(),
        inode: 7,
    };
    assert_eq!(Mapping::parse_all(maps).collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_panic_costs_only_the_names_of_its_binary() {
    let space = own_space();
    let own = space.locate(own_space as *const () as u64).unwrap();
    let in_libc = space.locate(libc::getppid as *const () as u64).unwrap();
    let mut namer = Namer::default();
    assert_eq!(
        namer.guarded::<()>(&own.binary, |_| panic!("a bad table")),
        None
    );

    assert!(namer.frames(&own)[0].function.contains("+0x"));
    assert!(namer.frames(&in_libc)[0].function.contains("getppid"));
    assert!(namer.warnings[0].contains(own.module()));
}
