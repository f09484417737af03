//! `attach`.

use clap::Args;

use super::output::Output;
use super::render;
use crate::model::Result;
use crate::ops::{Context, attach, read};

#[derive(Args)]
pub struct Attach {
    /// A claude or codex run
    name: String,
    /// Stop the run first if it is working, or close its pane if it has one
    #[arg(long)]
    interrupt: bool,
}

impl Attach {
    pub fn run(self, context: &Context, out: &Output) -> Result<u8> {
        let mut record = attach::attach(context, &self.name, self.interrupt)?;
        record.cut_answer(read::MAX_CHARS);
        out.tell(render::headline(&record));
        out.show(&record, String::new);
        Ok(0)
    }
}
