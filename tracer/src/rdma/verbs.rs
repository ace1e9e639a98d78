//! cordon's own use of libibverbs, always in a helper process, so that a provider's fault cannot
//! take the daemon with it. The calls themselves are in `native/loopback.c`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::io;
use std::path::PathBuf;

use procfs::process::{MMapPath, Process};

use crate::core::error::{Error, Result};
use crate::core::{abi, helper, native};

/// The helper that runs [`print_locations`].
pub const LOCATE_HELPER: &str = "locate-verbs";
/// The helper that runs [`send_loopback`].
pub const LOOPBACK_HELPER: &str = "loopback";
/// The helper that runs [`print_loopback_rate`].
pub const LOOPBACK_RATE_HELPER: &str = "loopback-rate";

pub(super) const LOOPBACK_MESSAGES: u32 = 500;
pub(super) const LOOPBACK_SIZE: u32 = 3000;
/// Long beside any burst that a NIC allows, in messages that are large enough to fill a link one at
/// a time.
const TIMED_MILLISECONDS: u32 = 1000;
const TIMED_SIZE: u32 = 256 << 10;
/// The ways in which programs find `ibv_open_device`: as perftest and UCX, as NVSHMEM, and as NCCL.
pub(super) const OPENINGS: [(&str, native::cordon_opening); 3] = [
    ("linking", native::CORDON_OPEN_LINKED),
    ("dlsym", native::CORDON_OPEN_DLSYM),
    ("dlvsym", native::CORDON_OPEN_DLVSYM),
];

/// A provider's function that takes part in posting.
pub(super) struct VerbFunction {
    pub location: CodeLocation,
    /// As `enum verb_hook` describes it.
    pub cookie: u64,
}

/// Where a uprobe goes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CodeLocation {
    pub library: PathBuf,
    pub offset: u64,
}

/// A [`VerbFunction`], as the helper finds it in its own memory.
struct MappedFunction {
    address: u64,
    cookie: u64,
}

impl VerbFunction {
    /// Reads a line of [`print_locations`].
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(3, ' ');
        let cookie = fields.next()?.parse().ok()?;
        let offset = fields.next()?.parse().ok()?;
        let library = fields.next()?.into();
        Some(Self {
            location: CodeLocation { library, offset },
            cookie,
        })
    }

    /// Whether it returns whether the provider accepted the requests.
    pub fn has_result(&self) -> bool {
        matches!(self.cookie as u32, abi::HOOK_POST_SEND | abi::HOOK_COMPLETE)
    }
}

/// Providers are stripped, so the only way to their functions is to open the device and read its
/// pointers.
pub(super) fn locate(device: &str) -> Result<Vec<VerbFunction>> {
    let lines = output_of(LOCATE_HELPER, device)?;
    Ok(lines.lines().filter_map(VerbFunction::parse).collect())
}

/// The bytes a second that the device can write to itself.
pub fn loopback_rate(device: &str) -> Result<u64> {
    let rate = output_of(LOOPBACK_RATE_HELPER, device)?.trim().parse();
    rate.map_err(|_| Error::Unavailable(format!("{device}: the test traffic gave no rate")))
}

fn output_of(helper: &str, device: &str) -> Result<String> {
    let output = helper::command(helper)
        .arg(device)
        .output()
        .map_err(Error::io("start a helper"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Unavailable(
            complaint.trim().trim_start_matches("cordon: ").to_owned(),
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Prints a line for each function: its cookie, its offset and its library.
pub fn print_locations(device: &str) -> Result<()> {
    unsafe extern "C" fn found(list: *mut c_void, address: u64, hook: u32, opcode: u32) {
        // SAFETY: `list` is the vector below, which nothing else uses during the call.
        let functions = unsafe { &mut *list.cast::<Vec<MappedFunction>>() };
        let cookie = u64::from(opcode) << u32::BITS | u64::from(hook);
        functions.push(MappedFunction { address, cookie });
    }
    let mut functions: Vec<MappedFunction> = Vec::new();
    // SAFETY: the name and the vector outlive the call.
    call(device, |name| unsafe {
        native::cordon_locate_verbs(name, Some(found), (&raw mut functions).cast())
    })?;

    let maps = Process::myself()
        .and_then(|process| process.maps())
        .map_err(io::Error::other)
        .map_err(Error::io("read the memory map"))?;
    for map in maps {
        let MMapPath::Path(library) = &map.pathname else {
            continue;
        };
        let (start, end) = map.address;
        for MappedFunction { address, cookie } in &functions {
            if (start..end).contains(address) {
                let offset = address - start + map.offset;
                println!("{cookie} {offset} {}", library.display());
            }
        }
    }
    Ok(())
}

pub fn send_loopback(device: &str, way: &str) -> Result<()> {
    let Some(&(_, opening)) = OPENINGS.iter().find(|(name, _)| *name == way) else {
        return Err(Error::Unavailable(format!(
            "{way} is not a way to open a device"
        )));
    };
    // SAFETY: the name outlives the call.
    call(device, |name| unsafe {
        native::cordon_send_loopback(name, opening, LOOPBACK_MESSAGES, LOOPBACK_SIZE)
    })
}

pub fn print_loopback_rate(device: &str) -> Result<()> {
    let mut rate = 0;
    // SAFETY: the name and the rate outlive the call.
    call(device, |name| unsafe {
        native::cordon_time_loopback(name, TIMED_MILLISECONDS, TIMED_SIZE, &raw mut rate)
    })?;
    println!("{rate}");
    Ok(())
}

fn call(device: &str, function: impl FnOnce(*const c_char) -> *const c_char) -> Result<()> {
    let name = CString::new(device).map_err(Error::io("name the device"))?;
    let failed_step = function(name.as_ptr());
    if failed_step.is_null() {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    // SAFETY: each step is a string literal.
    let step = unsafe { CStr::from_ptr(failed_step) }.to_string_lossy();
    Err(Error::Unavailable(format!(
        "{device}: cannot {step}: {cause}"
    )))
}
