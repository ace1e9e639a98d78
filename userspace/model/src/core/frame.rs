//! Places in code.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One function on a stack. Every string in it comes from the traced program, and is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Demangled. Where there is no symbol, the module's file name and the address: `find+0x1a2b`.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library, as its process sees the path; or the kernel module.
    pub module: Option<String>,
    /// As the module's ELF file numbers it, which is what `addr2line` takes.
    pub address: u64,
    /// In hex. Given where there is no source line, so that the right debug file can be found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// Given for a frame that a language's own runtime named, and not the module's symbols.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
}

/// A language whose frames cordon can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    Go,
    Java,
    JavaScript,
}

impl Frame {
    /// The `function` of code that was compiled as the program ran, and that no perf map names.
    pub const UNNAMED_CODE: &str = "[unnamed code]";
    /// The `function` of whatever a virtual machine's interpreter was running.
    pub const INTERPRETED: &str = "[interpreted code]";

    pub fn is_unnamed_code(&self) -> bool {
        self.function == Self::UNNAMED_CODE
    }

    /// With its file's name in place of the whole path.
    pub fn shortened(&self) -> Self {
        let name = self
            .file
            .as_deref()
            .and_then(|file| file.rsplit('/').next());
        Self {
            file: name.map(Into::into),
            ..self.clone()
        }
    }

    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref()?.rsplit('/').next()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        match (&self.file, self.line, self.module_name()) {
            (Some(file), Some(line), _) => write!(f, " at {file}:{line}"),
            (_, _, Some(module)) if !self.function.starts_with(&format!("{module}+")) => {
                write!(f, " in {module}")
            }
            _ => Ok(()),
        }
    }
}
