//! The versions of CPython that the tests run.

use std::env;

use super::{PROJECT, Sandbox};

/// Stripped, with the interpreter in an executable that is not position-independent.
pub const DEBIANS: &str = "/usr/bin/python3";

/// `make test-all` sets this.
pub fn tries_every_python() -> bool {
    env::var_os("CORDON_EVERY_PYTHON").is_some()
}

pub fn fetch_python(package: &str) -> String {
    let prefix = Sandbox::new().run(&format!("{PROJECT}/tests/vm/fetch-conda {package}"));
    format!("{}/bin/python", prefix.trim())
}

pub fn pythons() -> Vec<String> {
    let mut packages = vec!["python=3.13"];
    if tries_every_python() {
        packages.extend(["python=3.9", "python=3.10", "python=3.12"]);
    }
    let fetched = packages.into_iter().map(fetch_python);
    fetched.chain([DEBIANS.into()]).collect()
}
