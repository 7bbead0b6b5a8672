//! Stops the build if the host can get a feature of a dependency that the GPU does not.
//!
//! Cargo gives a dependency every feature that any crate in the build asks for, but the GPU build
//! has only the handler crate in it. A build script is not told what else is being built, and is not
//! run again when that changes. So this looks at every crate that the workspace could build.

use std::collections::BTreeSet;

use crate::{
    application::Application,
    error::{Error, Result, run},
    script,
    stamp::Package,
};

/// Their features add items or speed, and change no result.
const HARMLESS: [&str; 4] = ["bytemuck", "half", "libm", "zerocopy"];

/// A package, or one of its features, in the output of `cargo tree --edges=features`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node<'a> {
    package: &'a str,
    feature: Option<&'a str>,
}

/// Who asks for what. A request by nobody comes with building the package's own workspace.
type Requests<'a> = BTreeSet<(Node<'a>, Option<Node<'a>>)>;

pub(crate) fn check(application: &Application, on_gpu: &[Package]) -> Result<()> {
    let (handlers, allowed) = (script::package(), application.host_only_features()?);
    // The handler crate's own features do reach the GPU, and Sentinel's are for the host.
    let shared = on_gpu.iter().filter(|package| {
        let name = package.name();
        name != handlers && !HARMLESS.contains(&name) && !name.starts_with("sentinel-")
    });
    for package in shared {
        let tree = dependents(application, package)?;
        for (feature, by) in host_features(package, on_gpu, &requests(&tree)) {
            let name = format!("{}/{feature}", package.name());
            if package.has_feature(&feature) || feature == "default" || allowed.contains(&name) {
                continue;
            }
            let error = Error::HostOnlyFeature { feature: name, by };
            // The GPU can never have these, and few programs are without them.
            if !feature.split(['_', '-']).any(|word| ["std", "alloc"].contains(&word)) {
                return Err(error);
            }
            error.to_string().lines().for_each(script::warn);
        }
    }
    Ok(())
}

/// Everything in the workspace that leads to `package`, with every feature on.
fn dependents(application: &Application, package: &Package) -> Result<String> {
    let tree = |offline: Option<&str>| {
        run(script::cargo()
            .current_dir(&application.dir)
            .args(["tree", "--quiet", "--color=never", "--locked", "--workspace", "--all-features"])
            .args(["--edges=features,normal,dev", "--prefix=depth", "--invert", &package.spec()])
            .args(["--target", &script::target()])
            .args(offline))
    };
    // Optional dependencies, and those of tests, may not have been fetched.
    let tree = tree(Some("--offline")).or_else(|_| tree(None)).or_else(|error| match error {
        // The host does not use this package.
        Error::Tool(report) if report.contains("did not match any packages") => Ok(String::new()),
        Error::Tool(report) => {
            let cause = report.lines().next().unwrap_or_default();
            script::warn(&format!(
                "the host's features of `{}` were not checked: {cause}",
                package.name()
            ));
            Ok(String::new())
        }
        error => Err(error),
    })?;
    for line in tree.lines() {
        let line = line.trim_end_matches(" (*)");
        Package::parse(&format!("{line}\t")).iter().for_each(Package::watch);
    }
    Ok(tree)
}

fn requests(tree: &str) -> Requests<'_> {
    let (mut requests, mut path) = (Requests::new(), Vec::new());
    for line in tree.lines() {
        let text = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let Ok(depth) = line[..line.len() - text.len()].parse() else { continue };
        let (package, rest) = text.split_once(' ').unwrap_or_default();
        let feature = rest.strip_prefix("feature \"").and_then(|rest| rest.split('"').next());
        let node = Node { package, feature };
        path.truncate(depth);
        requests.extend(path.last().map(|&wanted| (wanted, Some(node))));
        if feature == Some("default") && rest.contains("(command-line)") {
            requests.insert((node, None));
        }
        path.push(node);
    }
    requests
}

/// The features of `package` that the host can get by ways that the GPU build has not, and from whom.
fn host_features(
    package: &Package,
    on_gpu: &[Package],
    requests: &Requests,
) -> Vec<(String, String)> {
    let is_on_gpu = |name| on_gpu.iter().any(|package| package.name() == name);
    let requests = || requests.iter().filter(|(wanted, _)| wanted.package == package.name());
    let mut found = Vec::new();
    for &(wanted, by) in requests() {
        let by = match by {
            None => "building the whole workspace".to_owned(),
            Some(Node { package, feature: None }) => format!("`{package}`"),
            // Both builds follow these alike.
            Some(Node { package, .. }) if is_on_gpu(package) => continue,
            Some(Node { package, feature: Some(feature) }) => format!("`{package}/{feature}`"),
        };
        found.extend(wanted.feature.map(|feature| (feature.to_owned(), by.clone())));
        // `default` is harmless itself, unlike what it stands for.
        let implied = requests()
            .filter(|(_, from)| wanted.feature == Some("default") && *from == Some(wanted));
        found.extend(implied.filter_map(|(node, _)| Some((node.feature?.to_owned(), by.clone()))));
    }
    let (arguments, prefix) = (script::cargo_arguments(), format!("{}/", package.name()));
    let named =
        arguments.split(['\0', ' ', ',', '=']).filter_map(|word| word.strip_prefix(&prefix));
    let named = named.filter(|feature| !feature.contains(['/', '.']));
    found.extend(named.map(|feature| (feature.to_owned(), "the command line".to_owned())));
    found.sort();
    found.dedup_by(|a, b| a.0 == b.0);
    found
}
