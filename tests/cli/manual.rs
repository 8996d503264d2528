use crate::support::ROOT;

#[test]
fn every_config_key_is_in_the_manual() {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/cli.md")).unwrap();
    let keys = serde_json::to_value(tokenloom_data::Config::default()).unwrap();
    for key in keys.as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{key}`")), "docs/cli.md does not have `{key}`");
    }
}
