//! depute as its users meet it: the built binary, real git and the real agent CLIs, with a scripted model.

pub mod support;

mod acp;
mod checkout;
mod claude;
mod codex;
mod doctor;
mod engines;
mod evidence;
mod gates;
mod landing;
mod native;
mod reap;
mod rig;
