//! Compiles the BPF objects and preload libraries for embedding, and generates the Rust side of
//! their ABI.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use bindgen::callbacks::{DeriveInfo, ParseCallbacks};

const INSTALL_HINT: &str =
    "run `make deps`, or install clang, libclang, and the headers of libbpf and libibverbs";
/// The headers that two sides share.
const ABI: &str = "../abi";
/// The code that is compiled into every preload library.
const PRELOAD_COMMON: &str = "preload/common";
const BPF: &str = "../bpf";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for folder in [ABI, BPF, "preload", "native"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    println!("cargo::rerun-if-env-changed=CLANG");

    let clang = find_clang();
    for job in entries(Path::new(BPF)) {
        let objects = out.join(job.file_name().expect("a folder has a name"));
        fs::create_dir_all(&objects).expect("OUT_DIR is writable");
        for source in c_files(&job) {
            let name = source.file_name().expect("a file has a name");
            compile_bpf(&clang, &source, &objects.join(name).with_extension("o"));
        }
    }
    for folder in entries(Path::new("preload")) {
        if folder.is_dir() && folder != Path::new(PRELOAD_COMMON) {
            let name = folder.file_name().expect("a folder has a name").display();
            compile_preload(&folder, &out.join(format!("libcordon-{name}.so")));
        }
    }
    compile_empty32(&out.join("empty32.so"));
    cc::Build::new()
        .files(c_files(Path::new("native")))
        .include(ABI)
        .extra_warnings(false)
        .warnings_into_errors(true)
        .compile("cordon_native");

    generate(
        bindings(),
        &Path::new(ABI).join("bpf_events.h"),
        &out.join("abi.rs"),
    );
    let native = bindings()
        .clang_arg(format!("-I{ABI}"))
        .derive_default(true)
        .allowlist_item("(cordon|gate|rdma_nl|CORDON|GATE|PACE|RDMA_NL).*")
        .allowlist_item("devlink_(attr|command|port_flavour)|ifla_vf_rate|IFLA_VF_.*");
    generate(
        native,
        Path::new("native/bindings.h"),
        &out.join("native.rs"),
    );
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    paths.sort();
    paths
}

fn c_files(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
        .collect()
}

/// A `flags` file in the folder adds compiler arguments.
fn compile_preload(folder: &Path, library: &Path) {
    let flags = folder.join("flags");
    let status = (cc::Build::new().get_compiler().to_command())
        .args([
            "-shared",
            "-fPIC",
            "-O2",
            "-Wall",
            "-Werror",
            "-D_GNU_SOURCE",
            "-fvisibility=hidden",
        ])
        .args([
            "-ftls-model=initial-exec",
            "-Wl,-z,now,-z,nodelete,--strip-debug",
            "-I../abi",
        ])
        .arg(format!("-I{PRELOAD_COMMON}"))
        .args(c_files(Path::new(PRELOAD_COMMON)))
        .args(c_files(folder))
        .args(flags.exists().then(|| format!("@{}", flags.display())))
        .arg("-o")
        .arg(library)
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{} did not compile; {INSTALL_HINT}",
        folder.display()
    );
}

/// It uses no library, so the compiler needs none of its 32-bit files.
fn compile_empty32(library: &Path) {
    let mut compiler = Command::new(cc::Build::new().get_compiler().path());
    compiler.args([
        "-m32",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-s",
        "-O2",
        "-Wall",
        "-Werror",
        "preload/empty32.c",
        "-o",
    ]);
    assert!(
        compiler
            .arg(library)
            .status()
            .is_ok_and(|status| status.success()),
        "empty32.c did not compile"
    );
}

fn find_clang() -> String {
    env::var("CLANG").unwrap_or_else(|_| {
        let found = ["clang-19", "clang"]
            .into_iter()
            .find(|name| Command::new(name).arg("--version").output().is_ok());
        found
            .unwrap_or_else(|| panic!("clang was not found; {INSTALL_HINT}"))
            .to_owned()
    })
}

fn compile_bpf(clang: &str, source: &Path, object: &Path) {
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets the architecture");
    let status = Command::new(clang)
        .args([
            "-target",
            "bpf",
            "-mcpu=v3",
            "-O2",
            "-g",
            "-Wall",
            "-Werror",
            "-I../abi",
            "-I../bpf/common",
        ])
        .arg(format!("-idirafter/usr/include/{architecture}-linux-gnu"))
        .arg("-c")
        .arg(source)
        .arg("-o")
        .arg(object)
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{} did not compile; {INSTALL_HINT}",
        source.display()
    );
}

/// Deriving `Pod` makes the compiler prove that a struct has no padding.
#[derive(Debug)]
struct DerivePod;

impl ParseCallbacks for DerivePod {
    fn add_derives(&self, _: &DeriveInfo<'_>) -> Vec<String> {
        vec!["bytemuck::Pod".into(), "bytemuck::Zeroable".into()]
    }
}

fn bindings() -> bindgen::Builder {
    let builder = bindgen::builder()
        .parse_callbacks(Box::new(DerivePod))
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false);
    builder
        .derive_hash(true)
        .derive_partialeq(true)
        .derive_eq(true)
}

fn generate(builder: bindgen::Builder, header: &Path, output: &Path) {
    let generated = builder.header(header.to_string_lossy()).generate();
    let generated =
        generated.unwrap_or_else(|error| panic!("{}: {error}; {INSTALL_HINT}", header.display()));
    generated
        .write_to_file(output)
        .expect("OUT_DIR is writable");
}
