//! The workspace that is being built. The GPU build follows its lockfile and patches, or else the
//! host and the GPU could run different versions of a dependency.

use std::path::{Path, PathBuf};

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
        let starts = [Some(script::out_dir()), script::cargo_dir(), Some(script::package_dir())];
        let mut dirs = starts.iter().flatten().flat_map(|start| start.ancestors());
        dirs.find_map(|dir| {
            let lockfile = read(&dir.join("Cargo.lock")).ok()?;
            locks_package(&lockfile).then(|| Self { dir: dir.to_owned(), lockfile })
        })
    }

    /// The manifest's `[patch]` table, valid in any folder.
    pub(crate) fn patches(&self) -> Result<Table> {
        let manifest = self.manifest()?;
        let mut patches = table(&manifest, "patch");
        if self.is_packaging() {
            // Cargo checks each package against its unpublished siblings through a temporary
            // registry that a nested cargo cannot see, so take them from the workspace.
            let mut siblings = table(&table(&manifest, "workspace"), "dependencies");
            siblings.retain(|_, dependency| dependency.get("path").is_some());
            siblings.extend(table(&patches, "crates-io"));
            patches.insert("crates-io".into(), siblings.into());
        }
        let sources = patches.iter_mut().filter_map(|(_, s)| s.as_table_mut());
        for (_, patch) in sources.flatten() {
            if let Some(Value::String(path)) = patch.get_mut("path") {
                *path = self.dir.join(Path::new(path)).display().to_string();
            }
        }
        Ok(patches)
    }

    /// The features, as `package/feature`, that the manifest says make no difference to handlers.
    pub(crate) fn host_only_features(&self) -> Result<Vec<String>> {
        let manifest = self.manifest()?;
        let lists = ["workspace", "package"].into_iter().filter_map(|section| {
            let settings = manifest.get(section)?.get("metadata")?.get("sentinel")?;
            settings.get("host-only-features")?.as_array()
        });
        Ok(lists.flatten().filter_map(Value::as_str).map(str::to_owned).collect())
    }

    fn manifest(&self) -> Result<Table> {
        let path = self.dir.join("Cargo.toml");
        read(&path)?.parse().map_err(|error| Error::Tool(format!("{}: {error}", path.display())))
    }

    /// Whether this is a packaged copy of one of the workspace's own crates.
    fn is_packaging(&self) -> bool {
        let entry = self.lockfile.split("[[package]]").find(|entry| locks_package(entry));
        let is_local = entry.is_some_and(|entry| !entry.contains("source = "));
        is_local && script::package_dir().join("Cargo.toml.orig").exists()
    }
}

fn locks_package(lockfile: &str) -> bool {
    let name = format!("name = \"{}\"", script::package());
    lockfile.lines().any(|line| line == name)
}

/// The table under `key`, or an empty one.
fn table(parent: &Table, key: &str) -> Table {
    let table = parent.get(key).and_then(Value::as_table);
    table.cloned().unwrap_or_default()
}
