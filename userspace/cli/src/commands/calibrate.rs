//! `cordon calibrate`.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use cordon_calibrate::Measurement;
use cordon_dashboards::syscalls::calibration::calibration_text;

use super::TextOrJson;
use crate::failure::SUCCESS;
use crate::output::{Output, OutputFile, notify, print};

#[derive(Args)]
pub struct CalibrateArgs {
    /// Save it here, instead of where `report` finds it by itself
    #[arg(short, long, value_name = "FILE", env = "CORDON_CALIBRATION")]
    output: Option<PathBuf>,
    /// Measure the file system that this folder is on [default: the temporary folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    /// Save the costs even if the host was too busy to measure them well
    #[arg(long)]
    force: bool,
    /// Act as the program whose tracing is measured
    #[arg(long = "subject", hide = true)]
    is_traced: bool,
}

impl CalibrateArgs {
    pub fn run(self) -> Result<u8> {
        if self.is_traced {
            cordon_calibrate::make_traced_calls();
            return Ok(SUCCESS);
        }
        let (file, path) = match self.output {
            Some(path) => (OutputFile::prepare(&path)?, path),
            None => {
                let path = cordon_calibrate::default_destination();
                (OutputFile::prepare_shared(&path)?, path)
            }
        };

        let folder = self.dir.unwrap_or_else(env::temp_dir);
        let Measurement { costs, noise } = cordon_calibrate::measure(&folder, notify)?;
        if !noise.is_empty() {
            let why = format!("this host is too noisy to calibrate: {}", noise.join("; "));
            ensure!(
                self.force,
                "{why}. Nothing was saved; try again when it is quiet, or use --force"
            );
            notify(&format!("{why}. Saving the costs all the same"));
        }
        let json = cordon_calibrate::to_json(&costs)?;
        Output::File(file).deliver(&json)?;

        print(&match self.format {
            TextOrJson::Text => format!(
                "{}\nSaved in {}\n",
                calibration_text(&costs),
                path.display()
            ),
            TextOrJson::Json => json,
        })?;
        Ok(SUCCESS)
    }
}
