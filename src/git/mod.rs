//! Every git call.
//!
//! A [`Workspace`] is where one run works: the caller's directory, or a private checkout that borrows the caller's
//! objects. Nothing here changes the caller's index, stash or files, except to land a finished merge.

mod branch;
mod checkout;
mod clone;
mod command;
mod copy;
mod diff;
mod in_place;
mod landing;
mod merge;
mod place;
mod release;
mod repo;
mod rescue;
mod settings;
mod snapshot;
mod snapshot_refs;
mod status;
mod strays;
mod target;
mod transfer;
mod trial;
mod unrecorded;
mod upstream;
mod workspace;

pub use diff::{Diff, DiffStyle};
pub use landing::{Landing, Method, Tip};
pub use merge::{Integration, integrate};
pub use place::{Place, check_place};
pub use release::{BranchFate, Fate, Release};
pub use repo::{Repo, branch_of};
pub use snapshot_refs::SnapshotRef;
pub use target::{LandingLock, Target};
pub use trial::Trial;
pub use workspace::{Evidence, Site, Workspace, checkout_workdir};

/// Variables that point git at one repository, as set inside a hook or an alias. They reach neither a child nor
/// depute's own git calls. This is `git rev-parse --local-env-vars` without the caller's `-c` settings.
pub const REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
