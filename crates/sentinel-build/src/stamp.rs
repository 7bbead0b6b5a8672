//! The comment at the top of each PTX file that says what it was made from, with no path of the
//! machine that made it.

use std::{
    collections::BTreeSet,
    fs,
    hash::Hasher,
    path::{Path, PathBuf},
};

use crate::{
    error::{Result, at},
    script,
};

const PREFIX: &str = "// sentinel ";

/// A package in the GPU build.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Package {
    /// Name and version, and the commit for a git dependency.
    id: String,
    features: String,
    /// The folder of a path dependency. Other packages never change under one `id`.
    dir: Option<PathBuf>,
}

impl Package {
    /// Reads a line of `cargo tree --format "{p}\t{f}"`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let (package, features) = line.rsplit_once('\t')?;
        let package = package.replacen(" (proc-macro)", "", 1);
        let (id, source) = package.split_once(" (").unwrap_or((&package, ""));
        let source = source.strip_suffix(')').unwrap_or(source);
        let dir = Some(PathBuf::from(source)).filter(|dir| dir.is_absolute());
        let id = match source.rsplit_once('#') {
            Some((_, commit)) if dir.is_none() => format!("{id}#{commit}"),
            _ => id.to_owned(),
        };
        let features = features.to_owned();
        Some(Self { id, features, dir })
    }

    pub(crate) fn name(&self) -> &str {
        self.id.split(' ').next().unwrap_or_default()
    }

    /// How cargo's command line names it.
    pub(crate) fn spec(&self) -> String {
        self.id.split('#').next().unwrap_or_default().replacen(" v", "@", 1)
    }

    pub(crate) fn has_feature(&self, feature: &str) -> bool {
        self.features.split(',').any(|own| own == feature)
    }

    /// Runs the build script again when the manifest of a path dependency changes.
    pub(crate) fn watch(&self) {
        self.dir.iter().for_each(|dir| script::watch(dir.join("Cargo.toml")));
    }
}

/// Tells accidental differences apart, the same way on every machine.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}

/// The stamp of PTX made from these packages and source files, which cargo is told to watch.
pub(crate) fn describe(sm: u32, packages: &[Package], sources: &[PathBuf]) -> Result<String> {
    let mut facts = BTreeSet::from([format!("target sm_{sm}")]);
    facts.extend(script::cfg_flags().iter().map(|cfg| format!("flag {cfg}")));
    for package @ Package { id, features, .. } in packages {
        facts.insert(format!("package {id} [{features}]"));
        package.watch();
    }
    sources.iter().for_each(script::watch);
    // A build script may watch a whole folder.
    for source in sources.iter().filter(|source| source.is_file()) {
        if let Some((package, path)) = owner(packages, source) {
            let digest = digest(&fs::read(source).map_err(at(source))?);
            facts.insert(format!("file {}: {} {digest}", package.id, path.display()));
        }
    }
    Ok(facts.iter().map(|fact| format!("{PREFIX}{fact}\n")).collect())
}

/// Compares the stamp of `ptx` with the one that a build here would give.
pub(crate) fn first_difference(ptx: &str, sm: u32, packages: &[Package]) -> Result<Option<String>> {
    let theirs = facts(ptx);
    let sources: Vec<_> = theirs.iter().filter_map(|fact| locate(packages, fact)).collect();
    if sources.is_empty() {
        return Ok(Some("it names none of this crate's files".to_owned()));
    }
    let stamp = describe(sm, packages, &sources)?;
    let ours = facts(&stamp);
    let missing = ours.difference(&theirs).map(|fact| format!("this build has `{fact}`"));
    let extra = theirs.difference(&ours).map(|fact| format!("this build lacks `{fact}`"));
    Ok(missing.chain(extra).next())
}

fn facts(ptx: &str) -> BTreeSet<&str> {
    ptx.lines().map_while(|line| line.strip_prefix(PREFIX)).collect()
}

/// The innermost package that holds `source`, and the path inside it.
fn owner<'a>(packages: &'a [Package], source: &'a Path) -> Option<(&'a Package, &'a Path)> {
    packages
        .iter()
        .filter_map(|package| Some((package, source.strip_prefix(package.dir.as_ref()?).ok()?)))
        .min_by_key(|(_, path)| path.components().count())
}

/// Where the file that a fact names is on this machine.
fn locate(packages: &[Package], fact: &str) -> Option<PathBuf> {
    let (id, file) = fact.strip_prefix("file ")?.split_once(": ")?;
    let (path, _digest) = file.rsplit_once(' ')?;
    let package = packages.iter().find(|package| package.id == id)?;
    Some(package.dir.as_ref()?.join(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_are_identified_without_local_paths() {
        for (line, id, dir) in [
            ("libm v0.2.1\tarch", "libm v0.2.1", None),
            ("m v1.0.0 (proc-macro) (/a (b)/m)\t", "m v1.0.0", Some("/a (b)/m")),
            ("k v1.0.0 (file:///repo#0a1b2c3d)\t", "k v1.0.0#0a1b2c3d", None),
        ] {
            let package = Package::parse(line).unwrap();
            assert_eq!((&*package.id, package.dir), (id, dir.map(PathBuf::from)));
        }
    }
}
