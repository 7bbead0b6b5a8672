//! The workspace that is being built. The GPU build follows its lockfile and patches, or else the
//! host and the GPU could run different versions of a dependency.

use std::{
    env,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::{
    error::{Error, Result, read},
    script,
};

pub(crate) struct Application {
    pub(crate) dir: PathBuf,
    pub(crate) lockfile: String,
}

impl Application {
    /// Cargo does not tell build scripts the workspace. It is the nearest one that locks this
    /// package, seen from the target folder, from where cargo was started, or from the package.
    pub(crate) fn find() -> Option<Self> {
        let entry = format!("name = \"{}\"", script::package());
        let started_in = env::var_os("PWD").map(PathBuf::from);
        let starts = [
            Some(script::out_dir()),
            started_in,
            Some(script::package_dir()),
        ];
        let mut dirs = starts.iter().flatten().flat_map(|start| start.ancestors());
        dirs.find_map(|dir| {
            let lockfile = read(&dir.join("Cargo.lock")).ok()?;
            let locks_package = lockfile.lines().any(|line| line == entry);
            locks_package.then(|| Self {
                dir: dir.to_owned(),
                lockfile,
            })
        })
    }

    /// The manifest's `[patch]` table, valid in any folder.
    pub(crate) fn patches(&self) -> Result<Table> {
        let path = self.dir.join("Cargo.toml");
        let mut manifest: Table = read(&path)?
            .parse()
            .map_err(|error| Error::Tool(format!("{}: {error}", path.display())))?;
        let Some(Value::Table(mut patches)) = manifest.remove("patch") else {
            return Ok(Table::new());
        };
        let sources = patches.iter_mut().filter_map(|(_, s)| s.as_table_mut());
        for (_, patch) in sources.flatten() {
            if let Some(Value::String(path)) = patch.get_mut("path") {
                *path = self.dir.join(Path::new(path)).display().to_string();
            }
        }
        Ok(patches)
    }
}
