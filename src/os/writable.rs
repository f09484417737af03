//! The places outside its own directory that a `workspace` child may write.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::files::find_program;
use crate::model::Env;

/// A tool, the variable that moves its home, that home's default place, and the cache's entries in it.
/// uv, pip, yarn 1 and go's build cache are in the XDG cache directory.
const CACHES: &[(&str, &str, &str, &[&str])] = &[
    (
        "cargo",
        "CARGO_HOME",
        ".cargo",
        &["registry/", "git/", ".package-cache", ".package-cache-mutate", ".global-cache"],
    ),
    ("npm", "npm_config_cache", ".npm", &[""]),
    ("pnpm", "XDG_DATA_HOME", ".local/share", &["pnpm/store/"]),
    ("pnpm", "XDG_STATE_HOME", ".local/state", &["pnpm/"]),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", &[""]),
    ("bun", "BUN_INSTALL", ".bun", &["install/cache/"]),
    ("uv", "XDG_DATA_HOME", ".local/share", &["uv/python/"]),
    ("go", "GOPATH", "go", &["pkg/"]),
    ("java", "GRADLE_USER_HOME", ".gradle", &[""]),
    ("java", "MAVEN_USER_HOME", ".m2", &["repository/", "wrapper/"]),
    #[cfg(target_os = "macos")]
    ("sh", "HOME", "", &["Library/Caches/", "Library/pnpm/store/"]),
];

/// Variables that name a cache directory outright.
const CACHE_VARIABLES: &[&str] = &[
    "CARGO_TARGET_DIR",
    "NPM_CONFIG_CACHE",
    "PNPM_HOME",
    "YARN_CACHE_FOLDER",
    "BUN_INSTALL_CACHE_DIR",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
];

/// The package caches. Those of installed tools are created if they are missing, because a confined
/// process cannot create them in a directory that it may not write.
pub fn package_caches(env: &Env) -> Vec<PathBuf> {
    let named = CACHE_VARIABLES.iter().filter_map(|variable| env.path(variable)).filter(|path| path.is_absolute());
    let mut caches: Vec<PathBuf> = named.chain(env.dir_or_home("XDG_CACHE_HOME", ".cache")).collect();
    caches.retain(|dir| fs::create_dir_all(dir).is_ok());
    for (tool, variable, default, entries) in CACHES {
        let Some(home) = env.dir_or_home(variable, default) else { continue };
        for entry in *entries {
            let path = home.join(entry);
            if path.exists() || (find_program(tool, env, &home).is_some() && create(&path, entry).is_ok()) {
                caches.push(path);
            }
        }
    }
    caches
}

/// The temporary directories that programs use whatever TMPDIR says.
#[cfg(target_os = "linux")]
pub fn shared_temp_dirs() -> Vec<PathBuf> {
    vec!["/tmp".into()]
}

/// The temporary directories that programs use whatever TMPDIR says. The second is `mktemp`'s.
#[cfg(target_os = "macos")]
pub fn shared_temp_dirs() -> Vec<PathBuf> {
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    // SAFETY: confstr writes no more than the length that it is given.
    unsafe { libc::confstr(libc::_CS_DARWIN_USER_TEMP_DIR, buffer.as_mut_ptr().cast(), buffer.len()) };
    let users = std::ffi::CStr::from_bytes_until_nul(&buffer).ok().and_then(|path| path.to_str().ok());
    ["/tmp"].into_iter().chain(users.filter(|path| !path.is_empty())).map(PathBuf::from).collect()
}

fn create(path: &Path, entry: &str) -> std::io::Result<()> {
    if entry.is_empty() || entry.ends_with('/') {
        return fs::create_dir_all(path);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().append(true).create(true).open(path).map(drop)
}
