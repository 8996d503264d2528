//! A file as people, Windows and spreadsheets save it gives the same documents as a clean one.

use tokenloom_data::{Documents, ErrorKind};

use crate::support::*;

const TEXTS: [&str; 3] = ["Warp, weft; \"shuttle\".", "Größe 织布机 🙂", "It's done"];

#[test]
fn marks_encodings_and_line_endings_change_nothing() {
    let array = format!("[\n{}]\n", jsonl(&TEXTS).replacen('\n', ",\n", 2));
    let files = [
        ("a.jsonl", jsonl(&TEXTS)),
        ("a.json", array),
        ("a.csv", csv(&TEXTS, ',')),
        ("a.tsv", csv(&TEXTS, '\t')),
        ("a.txt", TEXTS.join("\n") + "\n"),
    ];
    let options = options().documents(Documents::Line);
    for (name, clean) in files {
        let (marked, windows) =
            (format!("\u{feff}{clean}"), format!("\u{feff}{}", clean.replace('\n', "\r\n")));
        let variants: [(&str, Vec<u8>); 10] = [
            ("a mark", marked.clone().into()),
            ("CRLF", windows.clone().into()),
            ("CR", clean.replace('\n', "\r").into()),
            ("blank lines", format!("\n{}", clean.replace('\n', "\n\n \n")).into()),
            ("no last newline", clean.trim_end().into()),
            ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
            ("unmarked UTF-16LE", utf16(&clean, u16::to_le_bytes)),
            ("unmarked UTF-16BE", utf16(&clean, u16::to_be_bytes)),
            ("compressed UTF-16", compress("gz", utf16(&windows, u16::to_le_bytes))),
        ];
        for (variant, bytes) in variants {
            assert_eq!(texts(name, bytes, &options), TEXTS, "{name} with {variant}");
        }
        assert_eq!(texts(&format!("{}.GZ", name.to_uppercase()), compress("gz", clean), &options), TEXTS);
    }
}

#[test]
fn joined_files_may_each_have_had_a_mark() {
    let marked = format!("\u{feff}{}", jsonl(&["one"]));
    assert_eq!(texts("a.jsonl", marked.repeat(2), &options()), ["one", "one"]);
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
    let variants = [
        "id;text\n1;one, two\n2;three\n",
        "id\ttext\n1\tone, two\n2\tthree\n",
        "id|text\n1|one, two\n2|three\n",
        "sep=;\nid;text\n1;one, two\n2;three\n",
        "ID, Text\n1, \"one, two\"\n2, three\n",
        "\"id\",\" TEXT \"\n\"1\",\"one, two\"\n\"2\",\"three\"\n",
        "Export of March\n\nid,text\n1,\"one, two\"\n2,three\n",
        "Export of March,,\n,,\nid,text,\n1,\"one, two\",\n,,\n2,three,\n,,\n",
        "id,text\n1,\"one, two\"\n\u{feff}id,text\n2,three\n",
        "id,text\n1,\"one, two\"\nText,ID\nthree,2\n",
        "text\n\"one, two\"\ntext\nthree",
        ",text\n0,\"one, two\"\n1,three\n",
        "text\n\"one, two\"\nthree",
    ];
    for table in variants {
        assert_eq!(texts("a.csv", table, &options()), ["one, two", "three"], "{table:?}");
    }
    assert_eq!(texts("a.jsonl", r#"{"Text": "one"}"#, &options()), ["one"]);
}

#[test]
fn filters_follow_a_header_that_is_repeated_in_another_order() {
    let table = "id,lang,text\n1,en,a\ntext,id,lang\nb,2,de\nc,3,en\nid,lang,text\n4,en,d\n";
    assert_eq!(texts("a.csv", table, &options().filter("lang=en")), ["a", "c", "d"]);
}

#[test]
fn unmarked_utf16_that_is_valid_as_utf8_is_refused_by_name() {
    for text in ["Привет, это обычный текст", "مرحبا بالعالم", "नमस्ते दुनिया, यह करघा है", "สวัสดีชาวโลก", "Да"]
    {
        for (label, to_bytes) in
            [("utf-16le", u16::to_le_bytes as fn(_) -> _), ("utf-16be", u16::to_be_bytes)]
        {
            let (text, name) = (text.repeat(20), "a.txt");
            let bytes = utf16(&text, to_bytes);
            fails(read(name, &bytes, &options()), ErrorKind::Input, &["UTF-16", label]);
            assert_eq!(texts(name, &bytes, &options().encoding(label)), [text]);
        }
    }
    let record = utf16(&jsonl(&["Привет".repeat(20)]), u16::to_le_bytes);
    fails(read("a.jsonl", record, &options()), ErrorKind::Input, &["UTF-16"]);
    let (log, controls) = ("\x1b[1mb\x08b\x1b[0m\x0c".repeat(20), "\x01\x02".repeat(20));
    assert_eq!(texts("a.txt", &log, &options()), [log]);
    assert_eq!(texts("a.txt", &controls, &options().encoding("utf-8")), [controls]);
}

#[test]
fn a_cell_that_spells_the_column_s_name_is_no_header() {
    fails(
        read("a.csv", "kind,body\ntext,one\nimage,two\n", &options()),
        ErrorKind::Input,
        &["`kind`, `body`"],
    );
}

#[test]
fn quotes_can_be_taken_literally() {
    let table = "id\ttext\n1\t\"Hello\" she said\n2\t\"unclosed\n3\tlast\n";
    fails(read("a.tsv", table, &options()), ErrorKind::Input, &["line 2", "--literal-quotes"]);
    let expected = ["\"Hello\" she said", "\"unclosed", "last"];
    assert_eq!(texts("a.tsv", table, &options().literal_quotes(true)), expected);
}

#[test]
fn a_legacy_encoding_is_named_in_the_error_and_read_on_request() {
    let samples = [
        ("gb18030", "cp936", "织布机把经线和纬线交织在一起，工人们每天早上都来检查机器是否正常。"),
        ("windows-1252", "latin-1", "Le métier à tisser était déjà prêt, et l’élève a commencé après l’été."),
        ("shift_jis", "cp932", "織機はたて糸とよこ糸を組み合わせて、きれいな布を作ります。"),
        ("windows-1251", "cp1251", "Ткацкий станок переплетает нити основы и утка каждый день."),
    ];
    for (label, alias, text) in samples {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        for (name, clean) in
            [("a.txt", text.into()), ("a.jsonl", jsonl(&[text])), ("a.csv", csv(&[text], ','))]
        {
            let bytes = encoding.encode(&clean).0;
            fails(read(name, &bytes, &options()), ErrorKind::Input, &[name, &format!("--encoding {label}")]);
            assert_eq!(texts(name, &bytes, &options().encoding(label)), [text]);
            assert_eq!(texts(name, &bytes, &options().encoding(alias)), [text]);
        }
    }
    fails(read("a.txt", "x", &options().encoding("klingon")), ErrorKind::Settings, &["`klingon`"]);
    let wrong = read("a.txt", b"fine\nthen \x81 \n", &options().encoding("shift_jis"));
    fails(wrong, ErrorKind::Input, &["line 2", "not valid Shift_JIS"]);
}

#[test]
fn a_byte_order_mark_outranks_the_encoding_option() {
    assert_eq!(texts("a.txt", "\u{feff}é", &options().encoding("windows-1252")), ["é"]);
}
