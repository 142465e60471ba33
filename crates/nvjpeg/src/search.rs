//! Where nvJPEG is installed.

use std::env;
use std::path::{Path, PathBuf};

const NAMES: [&str; 2] = ["libnvjpeg.so.13", "libnvjpeg.so.12"];

/// Among Python's packages: NVIDIA's for CUDA 13 and 12, and the copy that torchvision brings.
const IN_PACKAGES: [&str; 3] = [
    "nvidia/cu13/lib/libnvjpeg.so.13",
    "nvidia/nvjpeg/lib/libnvjpeg.so.12",
    "torchvision.libs/libnvjpeg*.so.1[23]*",
];

/// The files to try, in order. `packages` are folders of Python packages besides those that `PATH` leads to.
pub fn candidates(packages: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let toolkits = toolkits.chain(["/usr/local/cuda".into()]);
    let programs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let environments =
        programs.into_iter().flat_map(|folder| matches(&folder, "../lib/python3*/*-packages"));
    let packages = packages.iter().cloned().chain(environments);
    (NAMES.map(PathBuf::from).into_iter())
        .chain(toolkits.flat_map(|toolkit| matches(&toolkit, "lib*/libnvjpeg.so.1[23]")))
        .chain(packages.flat_map(|folder| IN_PACKAGES.map(|name| matches(&folder, name)).concat()))
}

/// Code is never loaded from a place that depends on the current folder.
fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = folder.to_str().filter(|_| folder.is_absolute()).map(glob::Pattern::escape);
    let found = folder.and_then(|folder| glob::glob(&format!("{folder}/{pattern}")).ok());
    found.into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_libraries_of_python_packages_are_found() {
        let folder = tempfile::Builder::new().prefix("[site]").tempdir().unwrap();
        let names = ["nvidia/cu13/lib/libnvjpeg.so.13", "torchvision.libs/libnvjpeg.5a7b.so.12"];
        let paths = names.map(|name| folder.path().join(name));
        for path in &paths {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let packages = [folder.path().into()];
        let found = super::candidates(&packages).filter(|path| path.starts_with(&folder));
        assert_eq!(found.collect::<Vec<_>>(), paths);
    }
}
