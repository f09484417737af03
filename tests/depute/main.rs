//! depute as its users meet it: the built binary, real git and the real agent CLIs, with a scripted model.

pub mod support;

mod acp;
mod campaign;
mod checkout;
mod claude;
mod cluster;
mod codex;
mod confinement;
mod doctor;
mod engines;
mod evidence;
mod garbled;
mod gates;
mod groups;
mod install;
mod judge;
mod landing;
mod layers;
mod mcp;
mod native;
mod out_dir;
mod package;
mod panes;
mod reap;
mod reference;
mod report;
mod review;
mod rig;
mod running;
mod scheduling;
mod spending;
mod state;
mod steering;
mod top;
