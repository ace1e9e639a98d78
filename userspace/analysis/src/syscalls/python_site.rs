//! Finds the script's own frame among Python's.
//!
//! Whose code a frame runs is told from its path. The script's own comes first. A program that was
//! installed as a package has none, and then a package's frame says more than the standard
//! library's. Last come the modules that say little more than the system call does.

use cordon_model::{Frame, Language};

const PACKAGE_FOLDERS: &[&str] = &["/site-packages/", "/dist-packages/"];
/// Followed by the minor version, as in `/usr/lib/python3.11/`.
const LIBRARY_FOLDERS: &[&str] = &["/lib/python3.", "/lib64/python3."];
/// The modules that are built into the interpreter have names such as `<frozen os>`.
const FROZEN_MODULE: &str = "<frozen ";
const WRAPPER_MODULES: &[&str] = &[
    "/queue.py",
    "/selectors.py",
    "/socket.py",
    "/ssl.py",
    "/threading.py",
];

/// Whose code a frame runs, the best site first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CodeOwner {
    Script,
    Package,
    StandardLibrary,
    Wrapper,
}

/// The index of the call site, in a stack that has Python frames.
pub fn python_site(frames: &[Frame]) -> Option<usize> {
    let mut sites = Vec::new();
    let mut is_above_package = false;
    for (index, frame) in frames.iter().enumerate() {
        if frame.language != Some(Language::Python) {
            continue;
        }
        let mut owner = owner_of(frame);
        if is_above_package && is_launcher(frame) {
            owner = CodeOwner::Package;
        }
        sites.push((owner, index));
        is_above_package |= owner == CodeOwner::Package;
    }
    sites.into_iter().min().map(|(_, index)| index)
}

fn owner_of(frame: &Frame) -> CodeOwner {
    let Some(file) = &frame.file else {
        return CodeOwner::Wrapper;
    };
    let is_under = |folders: &[&str]| folders.iter().any(|folder| file.contains(folder));
    if is_under(PACKAGE_FOLDERS) {
        CodeOwner::Package
    } else if file.starts_with(FROZEN_MODULE) {
        CodeOwner::Wrapper
    } else if !is_under(LIBRARY_FOLDERS) {
        CodeOwner::Script
    } else if WRAPPER_MODULES.iter().any(|module| file.ends_with(module)) {
        CodeOwner::Wrapper
    } else {
        CodeOwner::StandardLibrary
    }
}

/// An installer writes a few lines to `bin/NAME` that only call the package's `main`.
fn is_launcher(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    let (folder, name) = file.rsplit_once('/').unwrap_or_default();
    frame.function == "<module>" && folder.ends_with("bin") && !name.ends_with(".py")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site_among(files: &[&str]) -> Option<usize> {
        let frame = |file: &&str| Frame {
            function: "<module>".into(),
            file: Some(file.to_string()),
            language: Some(Language::Python),
            ..Frame::default()
        };
        python_site(&files.iter().map(frame).collect::<Vec<_>>())
    }

    #[test]
    fn the_script_comes_before_packages_and_those_before_the_library() {
        let library = "/usr/lib/python3.11/socket.py";
        let package = "/srv/venv/lib/python3.11/site-packages/redis/client.py";
        let frozen = "<frozen runpy>";
        assert_eq!(site_among(&[library, package, "/srv/app.py"]), Some(2));
        assert_eq!(site_among(&[library, package, package, frozen]), Some(1));
        assert_eq!(site_among(&[package, frozen, "/srv/venv/bin/rq"]), Some(0));
        assert_eq!(site_among(&[library, "/usr/local/bin/backup"]), Some(1));
        assert_eq!(site_among(&[library, frozen]), Some(0));
        let server = "/usr/lib/python3.11/http/server.py";
        assert_eq!(site_among(&[library, server, frozen]), Some(1));
        assert_eq!(python_site(&[Frame::default()]), None);
    }
}
