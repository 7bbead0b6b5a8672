//! Builds small projects with real cargo, as users would.

mod project;

use std::fs::{self, Permissions};
use std::{env, os::unix::fs::PermissionsExt};

use project::Project;
use sentinel_ptx::{Fit, Prepared};

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text}");
}

#[test]
fn follows_edits_to_the_crate_and_its_dependencies() {
    let project =
        Project::new("edits", "words[0] = 111111;", "[dependencies]\nvalue.path = 'value'");
    project.library("value", "value", "1.0.0", 222222);
    let ptx = project.build().unwrap();
    for wanted in [".version 8.4", ".target sm_70", ".entry entry", "111111"] {
        assert_has(&ptx, wanted);
    }
    project.set_handler("words[0] = value::VALUE;");
    assert_has(&project.build().unwrap(), "222222");
    project.library("value", "value", "1.0.0", 333333);
    assert_has(&project.build().unwrap(), "333333");
}

#[test]
fn forwards_features() {
    let body = r#"words[0] = if cfg!(feature = "big") { 999999 } else { 111111 };"#;
    let project = Project::new("features", body, "[features]\ndefault = ['big']\nbig = []");
    assert_has(&project.build().unwrap(), "999999");
    let small = project.build_with(|cargo| cargo.arg("--no-default-features"));
    assert_has(&small.unwrap(), "111111");
}

#[test]
fn forwards_patches() {
    let manifest = "[dependencies]\nvalue = '1'\n[patch.crates-io]\nvalue.path = 'fork'";
    let project = Project::new("patches", "words[0] = value::VALUE;", manifest);
    project.library("fork", "value", "1.0.0", 444444);
    assert_has(&project.build().unwrap(), "444444");
}

#[test]
fn keeps_locked_versions_from_vendored_sources() {
    let manifest = "[dependencies]\nvalue = { version = '1', registry = 'private' }";
    let project = Project::new("locked", "words[0] = value::VALUE;", manifest);
    project.write(
        ".cargo/config.toml",
        "registries.private.index = 'file:///unused'\n\
         source.private = { registry = 'file:///unused', replace-with = 'vendored' }\n\
         source.vendored.directory = 'vendor'",
    );
    let release = |version, value| {
        let folder = format!("vendor/{version}");
        project.library(&folder, "value", version, value);
        project.write(&format!("{folder}/.cargo-checksum.json"), r#"{"files":{}}"#);
    };
    release("1.0.0", 100100);
    assert_has(&project.build().unwrap(), "100100");
    release("1.1.0", 110110);
    project.set_handler("words[0] = value::VALUE + 1;");
    assert_has(&project.build().unwrap(), "100101");
}

#[test]
fn leaves_out_host_only_dependencies() {
    let manifest = "[target.'cfg(not(target_os = \"cuda\"))'.dependencies]\nhost.path = 'host'";
    let project = Project::new("host-only", "words[0] = 555555;", manifest);
    project.library("host", "host", "1.0.0", 0);
    project.write("host/src/lib.rs", "pub use std::fs;");
    assert_has(&project.build().unwrap(), "555555");
}

#[test]
fn compares_slices() {
    let body =
        "let n = words[0] as usize % 32; words[0] = (words[..n] == words[32..32 + n]).into();";
    assert_has(&Project::new("slices", body, "").build().unwrap(), ".entry entry");
}

#[test]
fn compiles_for_the_chosen_gpu() {
    let project = Project::new("chosen", "words[0] = 1;", "");
    let choose = |sm: u32| {
        let main = format!("fn main() {{ sentinel_build::Builder::new().sm({sm}).build() }}");
        project.write("build.rs", &main);
        project.build()
    };
    assert_has(&choose(90).unwrap(), ".target sm_90");
    assert_has(&choose(61).unwrap_err(), "sm_61 is not a supported target");
}

#[test]
fn a_mistake_is_one_ordinary_compiler_error() {
    let project = Project::new("mistake", "", "");
    for (body, error) in [
        ("words[0] = true;", "\nerror[E0308]: mismatched types"),
        ("words[0] = typo();", "\nerror[E0425]: cannot find function"),
    ] {
        project.set_handler(body);
        let report = project.build().unwrap_err();
        assert_has(&report, error);
        assert_has(&report, "due to 1 previous error");
        assert!(!report.contains("not for the GPU"), "{report}");
    }
    project.set_handler("words[0] = 666666;");
    assert_has(&project.build().unwrap(), "666666");
}

#[test]
fn a_mistake_on_the_gpu_alone_fails_the_build() {
    let body = "extern crate std; words[0] = std::process::id();";
    let report = Project::new("uses-std", body, "").build().unwrap_err();
    assert_has(&report, "compiles for the host but not for the GPU");
    assert_has(&report, "can't find crate for `std`");
}

#[test]
fn refuses_unresolved_symbols() {
    let body = r#"unsafe extern "C" { safe fn rand() -> u32; } words[0] = rand();"#;
    let report = Project::new("unresolved", body, "").build().unwrap_err();
    assert_has(&report, "uses `rand`, which does not exist on the GPU");
}

#[test]
fn refuses_atomics_that_lost_their_ordering() {
    let body = "use core::sync::atomic::*; static COUNT: AtomicU32 = AtomicU32::new(0); \
                words[0] = COUNT.fetch_add(1, Ordering::AcqRel);";
    let report = Project::new("atomics", body, "").build().unwrap_err();
    assert_has(&report, "without a memory ordering");
}

#[test]
fn refuses_the_float_operations_that_a_gpu_lacks() {
    let project = Project::new("floats", "", "");
    for (value, cure) in
        [("(x % 3.0).to_bits()", "math::rem"), ("(x as i128 >> 70) as u32", "go through `i64`")]
    {
        project.set_handler(&format!("let x = f32::from_bits(words[0]); words[0] = {value};"));
        assert_has(&project.build().unwrap_err(), cure);
    }
}

#[test]
fn refuses_writable_statics_that_handlers_use() {
    let project = Project::new("statics", "", "");
    let statics = "use core::sync::atomic::{Ordering::Relaxed, *}; static GAIN: AtomicU32 = AtomicU32::new(1); \
                   static FLAG: AtomicBool = AtomicBool::new(false); static mut COUNT: u32 = 0; \
                   static TABLE: [u32; 3] = [4, 5, 6];";
    for (value, name) in [
        ("GAIN.load(Relaxed)", "`statics::handler::GAIN`"),
        ("FLAG.load(Relaxed).into()", "FLAG"),
        ("unsafe { COUNT }", "COUNT"),
    ] {
        project.set_handler(&format!("{statics} words[0] = {value};"));
        assert_has(&project.build().unwrap_err(), name);
    }
    project.set_handler(&format!("{statics} words[0] = TABLE[words[1] as usize % 3];"));
    assert_has(&project.build().unwrap(), "TABLE");
}

#[test]
fn refuses_a_feature_that_only_the_host_gets() {
    let manifest = |features: &str, metadata: &str| {
        format!(
            "[dependencies]\nvalue = {{ path = 'value', default-features = false, features = [{features}] }}\n\
             [features]\nbig = ['value/big']\n[workspace]\nmembers = ['app']\n{metadata}"
        )
    };
    let project = Project::new("unified", "words[0] = value::VALUE;", &manifest("", ""));
    let value = |default: &str| {
        project.library("value", "value", "1.0.0", 1);
        project.append(
            "value/Cargo.toml",
            &format!("[features]\ndefault = [{default}]\nbig = []\nstd = []"),
        );
    };
    let app = |rest: &str| {
        project.library("app", "app", "1.0.0", 0);
        project
            .append("app/Cargo.toml", &format!("[dependencies.value]\npath = '../value'\n{rest}"));
    };
    value("'std'");
    app("");
    project.build().unwrap();
    let named =
        project.build_with(|cargo| cargo.arg("--features=value/big").env("SENTINEL_SKIP_PTX", "0"));
    assert_has(&named.unwrap_err(), "the command line turns on `value/big`");
    project.build().unwrap();

    app("[features]\nlarge = ['value/big']");
    assert_has(&project.build().unwrap_err(), "`app/large` turns on `value/big`");
    app("");
    value("'big'");
    assert_has(&project.build().unwrap_err(), "turns on `value/big`");
    value("");
    app("features = ['big']");
    assert_has(&project.build().unwrap_err(), "`app` turns on `value/big`");

    project.set_manifest(&manifest("'big'", ""));
    assert_has(&project.build().unwrap(), "value v1.0.0 [big]");
    project.set_manifest(&manifest("", "metadata.sentinel.host-only-features = ['value/big']"));
    assert_has(&project.build().unwrap(), "value v1.0.0 []");
}

#[test]
fn embeds_machine_code_on_request() {
    let body = r#"#[cfg(target_os = "cuda")] unsafe { core::arch::asm!("// entry: place = 1") }; words[0] = 1;"#;
    let project = Project::new("precompiled", body, "");
    // This stands in for `ptxas`, and gives its first two arguments as the code.
    project.write("bin/ptxas", "#!/bin/sh\necho $1 $2 > \"$5\"");
    fs::set_permissions(project.path("bin/ptxas"), Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.path("bin").display(), env::var("PATH").unwrap());
    let build = |gpus| {
        project.build_with(|cargo| cargo.env("PATH", &path).env("SENTINEL_PRECOMPILE", gpus))
    };
    let ptx = build("90,80:512").unwrap();
    let cubin = |sm, lanes| {
        let fit = Fit { lanes, ..Fit::usual(sm, cfg!(target_arch = "x86_64")) };
        Prepared::new(&ptx, "entry", fit).cubin(&ptx)
    };
    assert_eq!(cubin(90, 256).unwrap(), b"--gpu-name=sm_90 --maxrregcount=128\n");
    assert_eq!(cubin(80, 512).unwrap(), b"--gpu-name=sm_80 --maxrregcount=80\n");
    assert_eq!(cubin(80, 256), None);
    assert_has(&build("hopper").unwrap_err(), "write it as `90`");
}

#[test]
fn needs_rust_src_only_to_compile_ptx() {
    let project = Project::new("no-source", "words[0] = 1;", "");
    // No other test asks for this GPU, so its `core` is not cached.
    project.write("build.rs", "fn main() { sentinel_build::Builder::new().sm(72).build() }");
    let missing = project.path("missing");
    let report = project.build_with(|cargo| cargo.env("SENTINEL_RUST_SRC", &missing));
    assert_has(&report.unwrap_err(), "rustup component add rust-src");
    let skipped = project
        .build_with(|cargo| cargo.env("SENTINEL_RUST_SRC", &missing).env("SENTINEL_SKIP_PTX", "1"));
    assert_eq!(skipped.unwrap(), "");
}

#[test]
fn takes_prebuilt_ptx_only_if_it_matches() {
    let [maker, user] = [(); 2].map(|()| {
        let manifest = "[features]\nextra = []\n[dependencies]\nvalue.path = 'value'";
        let project = Project::new("prebuilt", "words[0] = value::VALUE;", manifest);
        project.library("value", "value", "1.0.0", 777777);
        project
    });
    let marked = maker.build().unwrap() + "// made elsewhere\n";
    user.write("given/prebuilt.ptx", &marked);
    let build = |arguments: &[&str]| {
        user.build_with(|cargo| cargo.args(arguments).env("SENTINEL_PTX_DIR", user.path("given")))
    };
    assert_eq!(build(&[]).unwrap(), marked);

    assert_has(&build(&["--features=extra"]).unwrap_err(), "prebuilt v0.1.0 [extra]");
    user.library("value", "value", "1.0.0", 888888);
    assert_has(&build(&[]).unwrap_err(), "file value v1.0.0: src/lib.rs");
    user.write("given/prebuilt.ptx", ".version 8.4");
    assert_has(&build(&[]).unwrap_err(), "does not match this source");
}
