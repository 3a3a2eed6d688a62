//! On macOS the linker must be told that the interpreter will supply Python's symbols.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "module")]
    pyo3_build_config::add_extension_module_link_args();
}
