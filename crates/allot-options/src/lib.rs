//! The options by which people describe, select and change work, and their conversion to what `allot-client` takes.
//!
//! `allot` reads them from its command line, and the Python package writes its keywords as these flags. So both have
//! the same options, checks and messages. Nothing here prints: warnings are added to a list that the caller passes.

mod code;
mod rerun;
mod resources;
mod run;
mod sbatch;
mod selection;
mod server;
mod submit;
mod times;
mod token;
mod update;
mod usage;
mod work;

pub use rerun::RerunOptions;
pub use resources::ResourceOptions;
pub use run::{RunOptions, needs_tasks};
pub use selection::{ListOptions, SelectionOptions};
pub use submit::SubmitOptions;
pub use times::Span;
pub use token::TokenOptions;
pub use update::UpdateOptions;
pub use usage::UsageOptions;
