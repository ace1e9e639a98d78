//! The names that a listing gives to descriptors.

use std::cell::Cell;

use cordon_analysis::{OpenPaths, PathBuffer};
use cordon_dashboards::syscalls::notation::{CallContext, DescriptorName, DescriptorNames};
use cordon_model::linux::AT_FDCWD;
use cordon_model::{Arg, Call, DescriptorInfo, DescriptorLink, ProcessId, ThreadId, ThreadInfo};

use super::links::{LinkTable, LinkTables};

/// All that one run has shown of its descriptors.
pub(super) struct KnownNames {
    links: LinkTables,
    /// Only for a replay, which may lack a link. In a live listing, the kernel names every one.
    open_paths: Option<OpenPaths>,
}

impl KnownNames {
    pub fn new(is_replay: bool) -> Self {
        Self {
            links: LinkTables::new(is_replay),
            open_paths: is_replay.then(OpenPaths::default),
        }
    }

    pub fn start_run(&mut self) {
        *self = Self::new(self.open_paths.is_some());
    }

    pub fn add_thread(&mut self, thread: &ThreadInfo) {
        self.links.add_thread(thread);
        if let Some(open_paths) = &mut self.open_paths {
            open_paths.add_thread(thread);
        }
    }

    pub fn remove_thread(&mut self, thread: ThreadId, process: ProcessId) {
        self.links.remove_thread(thread, process);
        if let Some(open_paths) = &mut self.open_paths {
            open_paths.remove_thread(process);
        }
    }

    pub fn describe(&mut self, descriptor: &DescriptorInfo) {
        if let Some(open_paths) = &mut self.open_paths {
            open_paths.describe(descriptor);
        }
    }

    /// After lost calls, any descriptor may have been reused.
    pub fn forget(&mut self, thread: ThreadId, process: ProcessId) {
        self.links.of(thread, process).clear();
        if let Some(open_paths) = &mut self.open_paths {
            open_paths.forget(process);
        }
    }

    /// Learns the names that the call's arguments have.
    pub fn enter(&mut self, call: &Call, process: ProcessId) {
        self.links.of(call.thread, process).learn(call, false);
    }

    /// Applies what the call did. One that has yet to end, or began before tracing, only adds names.
    pub fn leave(&mut self, call: &Call, process: ProcessId, has_ended: bool) {
        let links = self.links.of(call.thread, process);
        if has_ended && let Some(open_paths) = &mut self.open_paths {
            open_paths.follow(process, call);
            links.drop_closed(call);
        }
        links.learn(call, true);
    }

    pub fn of_call<'a>(
        &'a mut self,
        call: &'a Call,
        process: ProcessId,
        wanted_paths: &'a [Vec<u8>],
    ) -> CallNames<'a> {
        CallNames {
            call,
            links: self.links.of(call.thread, process),
            process,
            open_paths: self.open_paths.as_ref(),
            wanted_paths,
            has_named_wanted: Cell::new(false),
        }
    }
}

/// Names the descriptors of one call, and notices if one of them is among the paths of `-P`.
pub(super) struct CallNames<'a> {
    call: &'a Call,
    links: &'a LinkTable,
    process: ProcessId,
    open_paths: Option<&'a OpenPaths>,
    wanted_paths: &'a [Vec<u8>],
    pub has_named_wanted: Cell<bool>,
}

impl CallNames<'_> {
    pub fn in_context(&self, has_waits: bool) -> CallContext<'_> {
        CallContext {
            names: self,
            has_waits,
        }
    }

    /// Whether the call was given one of the wanted paths, in any spelling.
    pub fn takes_wanted_path(&self) -> bool {
        let call = self.call;
        let signature = call.syscall.signature();
        let mut resolved = PathBuffer::default();
        let mut is_wanted = |path: &[u8], directory: Arg, fd: i32| {
            let fd = if signature.takes(directory) {
                fd
            } else {
                AT_FDCWD
            };
            let base = self.find(fd).map_or(&[][..], |name| name.target);
            resolved.resolve(base, path);
            self.is_wanted(path) || resolved.get().is_some_and(|path| self.is_wanted(path))
        };
        let second = call
            .path2
            .as_deref()
            .filter(|_| signature.takes(Arg::Path2));
        let first = call.path.as_deref();
        first.is_some_and(|path| is_wanted(path, Arg::Fd, call.args.fd))
            || second.is_some_and(|path| is_wanted(path, Arg::Fd2, call.args.fd2))
    }

    fn is_wanted(&self, path: &[u8]) -> bool {
        self.wanted_paths.iter().any(|wanted| wanted == path)
    }

    fn find(&self, fd: i32) -> Option<DescriptorName<'_>> {
        if let Some(link) = self.links.get(fd) {
            return name_in(link);
        }
        Some(DescriptorName {
            target: self.open_paths?.path(self.process, fd)?,
            is_deleted: false,
        })
    }

    fn notice<'a>(&self, fd: i32, name: Option<DescriptorName<'a>>) -> Option<DescriptorName<'a>> {
        // A call that starts from the working directory is not a call on it.
        if fd != AT_FDCWD && name.is_some_and(|name| self.is_wanted(name.target)) {
            self.has_named_wanted.set(true);
        }
        name
    }
}

impl DescriptorNames for CallNames<'_> {
    fn before(&self, fd: i32) -> Option<DescriptorName<'_>> {
        self.notice(fd, self.find(fd))
    }

    fn after(&self, fd: i32) -> Option<DescriptorName<'_>> {
        let mut links = self.call.links().iter();
        match links.find(|link| link.is_new && link.fd == fd) {
            Some(link) => self.notice(fd, name_in(link)),
            None => self.before(fd),
        }
    }
}

fn name_in(link: &DescriptorLink) -> Option<DescriptorName<'_>> {
    Some(DescriptorName {
        target: link.target.as_deref()?,
        is_deleted: link.is_deleted,
    })
}
