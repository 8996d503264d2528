use tokenloom_data::{ByteSize, Config};

use super::*;

#[test]
fn a_fault_in_a_config_names_its_line_and_key() {
    refused(
        Config::from_toml("seed = 1\nmax_lenght = 4"),
        &["line 2", "`max_lenght`", "did you mean `max_length`"],
    );
    refused(Config::from_toml("\n\nlayout = 'packd'"), &["line 3", "`layout`", "did you mean `packed`"]);
    refused(Config::from_toml("stride = -1"), &["`stride`", "whole number"]);
    refused(Config::from_toml("seed = "), &["line 1", "not valid TOML"]);
    refused(Config::from_toml("seed =\u{a0}1"), &["line 1", r"\u{a0}"]);
    refused(Config::from_toml("[loader]\nseed = 1"), &["no table `[loader]`"]);
    refused(Config::from_toml("validation_share = nan"), &["finite"]);
    refused(Config::from_toml("max-length = 1\nmax_length = 2"), &["twice"]);
    refused(
        Config::from_toml("[[sources]]\nname = 'a'\ninputs = []\nwieght = 1"),
        &["did you mean `weight`"],
    );
}

#[test]
fn paths_are_relative_to_the_file_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) =
        (folder.path().join("job.toml"), "\u{feff}inputs = 'a.txt'\r\nmax-length = 8\r\nout = 'store'");
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        let config = Config::load(&path).unwrap();
        assert_eq!(
            (config.inputs, config.out),
            (vec![folder.path().join("a.txt")], Some(folder.path().join("store")))
        );
        assert_eq!(config.max_length, Some(8));
    }
}

#[test]
fn later_settings_take_the_place_of_earlier_ones() {
    let base = Config::from_toml("inputs = ['a', 'b']\nweights = [1, 2]\nseed = 1\nshuffle = true").unwrap();
    let overlaid = base.overlaid(&Config::from_toml("inputs = ['c']\nshuffle = false").unwrap()).unwrap();
    assert_eq!(overlaid, Config::from_toml("inputs = ['c']\nseed = 1\nshuffle = false").unwrap());
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let sizes = ["1000", "64K", "1.5 GiB", "2mb"].map(|text| text.parse::<ByteSize>().unwrap().0);
    assert_eq!(sizes, [1000, 64 << 10, 3 << 29, 2_000_000]);
    ["", "0", "-1M", "1X", "many"]
        .into_iter()
        .for_each(|text| refused(text.parse::<ByteSize>(), &["no size"]));
}

#[test]
fn a_fault_in_a_source_names_its_own_line() {
    let second = |rest: &str| {
        let first = "[[sources]]\nname = 'a'\ninputs = 'a.txt'\nweight = 1\n";
        Config::from_toml(&format!("{first}\n[[sources]]\nname = 'b'\ninputs = 'b.txt'\n{rest}"))
    };
    refused(second("wieght = 1"), &["line 9", "did you mean `weight`"]);
    refused(second("weight = 'half'"), &["line 6", "half"]);
    refused(second(""), &["line 6", "`weight`"]);
    assert_eq!(second("weight = 1\nfilter = 'lang=en'").unwrap().sources[1].filter, ["lang=en"]);
}
