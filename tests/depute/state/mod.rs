//! State that another version of depute wrote.

mod kept;
mod newer;
