//! Links the binary so that it starts faster and shares more of its memory between supervisors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        // At a fixed address the loader has no tables to rewrite, in pages that each process would then own.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // The unwinder is linked in, which leaves one shared library fewer to load.
        println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");
    }
}
