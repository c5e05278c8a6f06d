//! The reference page, made from the table of keys.

use std::fmt::Write;

use crate::Role;
use crate::keys::{ALL, Spec};

const SECTIONS: [(Role, &str); 8] = [
    (Role::Master, "Master"),
    (Role::Worker, "Worker"),
    (Role::Client, "Client"),
    (Role::Command, "Commands and jobs"),
    (Role::Driven, "Spark applications"),
    (Role::Driver, "Spark drivers in cluster mode"),
    (Role::Profile, "`allot profile`"),
    (Role::Yarn, "`allot yarn`"),
];

fn code(text: &str) -> String {
    format!("`{}`", text.replace('|', "\\|"))
}

fn other_names(spec: &Spec) -> String {
    let names = spec.flag.into_iter().chain(spec.variables.iter().copied()).chain(spec.older);
    names.map(code).collect::<Vec<_>>().join(", ")
}

/// The text of `docs/reference/settings.md`.
pub fn reference_page() -> String {
    let mut page = String::from(
        "# Settings\n\n<!-- Made from crates/allot-config/src/keys.rs by `allot settings`. -->\n\n\
         [configuration.md](configuration.md) explains the file format, the units and which source wins. On \
         [SIGHUP](../admin/services.md#changing-settings) a master takes the keys marked (R), and a worker nearly all.\n",
    );
    for (role, title) in SECTIONS {
        let _ = write!(page, "\n## {title}\n\n| Key | Also | Default | Meaning |\n|---|---|---|---|\n");
        let (is_brief, mut above) = (matches!(role, Role::Profile | Role::Yarn), Vec::new());
        // `allot plan` reads the master's keys too, and an application does not.
        for spec in
            ALL.iter().filter(|spec| spec.is_for(&[role]) && (role != Role::Driven || spec.roles[0] != Role::Master))
        {
            if is_brief && spec.roles[0] != role {
                above.push(code(spec.name));
                continue;
            }
            let default = spec.default.map_or(spec.otherwise.into(), code);
            let key = code(spec.name) + if spec.reloads && role == Role::Master { " (R)" } else { "" };
            let _ = writeln!(page, "| {key} | {} | {default} | {} |", other_names(spec), spec.meaning);
        }
        if !above.is_empty() {
            let _ = writeln!(page, "\nIt also reads these, from files too: {}.", above.join(", "));
        }
    }
    page.push_str("\n## Accepted with a warning\n\n| Key | Also | It has no effect because |\n|---|---|---|\n");
    for (spec, (_, why)) in ALL.iter().filter_map(|spec| Some((spec, spec.idle?))) {
        let _ = writeln!(page, "| {} | {} | {why} |", code(spec.name), other_names(spec));
    }
    page
}
