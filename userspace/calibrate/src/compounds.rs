//! The ready-made compounds on each back end that this user can open, beside the calls that they
//! replace.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use cordon_compound::{Backend, Runner};
use cordon_model::syscalls::calibration::{Calibration, CompoundCost};
use cordon_policies::syscalls::rules;

use crate::files::BLOCKS;
use crate::stopwatch::{medians, time_with_workers};

const SMALL_FILES: usize = 100;
const SMALL_FILE_DATA: [u8; 1000] = [1; 1000];
const BLOCK_BYTES: usize = BLOCKS.small;
const COPIED_BLOCKS: usize = 256;

/// The same work, done with plain calls and with a compound.
struct Comparison {
    rule: &'static str,
    function: &'static str,
    /// How often the rule would count its sequence, in one pass of either function.
    occurrences: usize,
    plain: fn(&ScratchFiles) -> io::Result<()>,
    compound: fn(&ScratchFiles, &mut Runner) -> io::Result<()>,
}

const COMPARISONS: &[Comparison] = &[
    Comparison {
        rule: rules::open_read_close::RULE.name,
        function: "cordon_read_file",
        occurrences: SMALL_FILES,
        plain: |files| files.each_small(read_plainly),
        compound: |files, runner| files.each_small(|path, buffer| runner.read_file(path, buffer)),
    },
    Comparison {
        rule: rules::open_write_close::RULE.name,
        function: "cordon_write_file",
        occurrences: SMALL_FILES,
        plain: |files| files.each_small(|path, _| fs::write(path, SMALL_FILE_DATA)),
        compound: |files, runner| {
            files.each_small(|path, _| runner.write_file(path, &SMALL_FILE_DATA))
        },
    },
    Comparison {
        rule: rules::open_fstat::RULE.name,
        function: "cordon_open_stat",
        occurrences: SMALL_FILES,
        plain: |files| files.each_small(|path, _| Ok(nix::sys::stat::fstat(File::open(path)?)?)),
        compound: |files, runner| files.each_small(|path, _| runner.open_stat(path)),
    },
    Comparison {
        rule: rules::readdir_stat::RULE.name,
        function: "cordon_readdirplus",
        occurrences: SMALL_FILES,
        plain: list_plainly,
        compound: |files, runner| runner.read_dir_plus(&files.folder, |_, _, stat| stat.map(drop)),
    },
    Comparison {
        rule: rules::copy_loop::RULE.name,
        function: "cordon_copy",
        occurrences: COPIED_BLOCKS,
        plain: copy_plainly,
        compound: |files, runner| {
            runner.copy(File::open(&files.large)?, files.empty_file()?)?;
            Ok(())
        },
    },
];

pub fn measure(costs: &mut Calibration, scratch: &Path) -> Result<()> {
    let files = ScratchFiles::create(scratch)?;
    for backend in Backend::ALL {
        let Ok(mut runner) = Runner::with_backend(backend) else {
            continue;
        };
        for comparison in COMPARISONS {
            let occurrences = comparison.occurrences as f64;
            let mut ratios = Vec::new();
            let [plain_ns] = medians(|| {
                let plain_ns = time_with_workers(|| (comparison.plain)(&files))?;
                let compound_ns = time_with_workers(|| (comparison.compound)(&files, &mut runner))?;
                ratios.push(compound_ns / plain_ns);
                Ok([plain_ns / occurrences])
            })?;
            costs.compounds.push(CompoundCost {
                rule: comparison.rule.into(),
                function: comparison.function.into(),
                backend: backend.to_string(),
                plain_ns,
                compound_ns: (plain_ns * usual_ratio(ratios)).round(),
            });
        }
    }
    costs.compounds.sort_by(|a, b| a.rule.cmp(&b.rule));
    Ok(())
}

/// The compound's time as a multiple of the plain calls', in the second worst of the rounds. So it
/// is credited only with a gain that it had nearly every time, and noise cannot make it win.
fn usual_ratio(mut ratios: Vec<f64>) -> f64 {
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() - 2]
}

fn read_plainly(path: &Path, buffer: &mut [u8]) -> io::Result<()> {
    let mut file = File::open(path)?;
    while file.read(buffer)? > 0 {}
    Ok(())
}

fn list_plainly(files: &ScratchFiles) -> io::Result<()> {
    for entry in fs::read_dir(&files.folder)? {
        entry?.metadata()?;
    }
    Ok(())
}

fn copy_plainly(files: &ScratchFiles) -> io::Result<()> {
    let mut source = File::open(&files.large)?;
    let mut destination = files.empty_file()?;
    let mut block = [0; BLOCK_BYTES];
    loop {
        let length = source.read(&mut block)?;
        if length == 0 {
            return Ok(());
        }
        destination.write_all(&block[..length])?;
    }
}

/// A folder of small files, and a large file beside it.
struct ScratchFiles {
    folder: PathBuf,
    small: Vec<PathBuf>,
    large: PathBuf,
}

impl ScratchFiles {
    fn create(scratch: &Path) -> io::Result<Self> {
        let folder = scratch.join("small-files");
        fs::create_dir(&folder)?;
        let mut small = Vec::new();
        for number in 0..SMALL_FILES {
            let path = folder.join(number.to_string());
            fs::write(&path, SMALL_FILE_DATA)?;
            small.push(path);
        }

        let large = scratch.join("large-file");
        fs::write(&large, vec![1; COPIED_BLOCKS * BLOCK_BYTES])?;
        Ok(Self {
            folder,
            small,
            large,
        })
    }

    /// Calls `visit` with each small file's path, and a buffer that holds one.
    fn each_small<T>(
        &self,
        mut visit: impl FnMut(&Path, &mut [u8]) -> io::Result<T>,
    ) -> io::Result<()> {
        let mut buffer = [0; BLOCK_BYTES];
        for path in &self.small {
            black_box(visit(path, &mut buffer))?;
        }
        Ok(())
    }

    fn empty_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }
}
