//! The manual's pages, as the fenced blocks in them.

use std::fs;
use std::path::Path;

use crate::support::{Finish, ROOT, tokenloom};

pub struct Page {
    pub name: String,
    pub blocks: Vec<Block>,
    /// What its Rust prints, and its Python too, where the page shows all of that.
    pub output: Option<String>,
}

pub struct Block {
    /// The page and the line, in a form that can name a Rust module.
    pub name: String,
    pub language: String,
    pub text: String,
}

/// The README and each page in `docs`.
pub fn written() -> Vec<Page> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let files = docs.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    let read = |file: std::path::PathBuf| {
        parse(
            &file.file_stem().unwrap().to_str().unwrap().to_lowercase(),
            &fs::read_to_string(&file).unwrap(),
        )
    };
    files.chain([Path::new(ROOT).join("README.md")]).map(read).collect()
}

fn parse(name: &str, markdown: &str) -> Page {
    let (mut lines, mut blocks) = ((1..).zip(markdown.lines()), Vec::new());
    while let Some((number, line)) = lines.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            let text = inside.map(|line| format!("{line}\n")).collect();
            blocks.push(Block { name: format!("{name}_{number}"), language: language.into(), text });
        }
    }
    Page { name: name.into(), blocks, output: None }
}

/// The tutorial's blocks of each language are one program, which prints its `text` blocks. Those that import the
/// wheel are left to `python/tests`.
pub fn join_steps(page: &mut Page) {
    let joined = |language: &str| -> String {
        let own = page.blocks.iter().filter(|block| block.language == language);
        own.map(|block| block.text.as_str()).collect()
    };
    let text = format!("fn main() -> tokenloom::Result<()> {{\n{}Ok(()) }}", joined("rust"));
    page.output = Some(joined("text"));
    page.blocks.retain(|block| block.language != "rust" && !block.text.contains("from tokenloom import"));
    page.blocks.push(Block { name: page.name.clone(), language: "rust".into(), text });
}

/// For `command` and each command below it, a page with the examples in its `--help`.
pub fn help(command: &[&str]) -> Vec<Page> {
    let text = tokenloom(command).arg("--help").finish().exits(0).stdout;
    let section =
        |title| text.split("\n\n").find(|part| part.starts_with(title)).map(|part| part.lines().skip(1));
    if let Some(listed) = section("Commands:") {
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        return names.flat_map(|name| help(&[command, &[name]].concat())).collect();
    }
    let name = format!("help_{}", command.join("_"));
    let examples = section("Example").unwrap_or_else(|| panic!("{command:?} has no example in its help"));
    vec![parse(&name, &format!("```sh\n{}\n```", examples.collect::<Vec<_>>().join("\n")))]
}
