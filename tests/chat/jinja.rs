//! Small templates that minijinja alone would render otherwise than Jinja2 does in transformers.

use serde_json::json;
use tokenloom_data::Conversation;

use super::with_template;
use crate::support::{Finish, python};

const REFERENCE: &str = "import json, sys
from transformers.utils.chat_template_utils import render_jinja_template as render
for source in json.loads(sys.argv[1]):
    messages = [{'role': 'user', 'content': sys.argv[2]}]
    print(json.dumps(render([messages], chat_template=source)[0][0]))";
const TEXT: &str = " it's <é> \"a-b\"\x1f c\r\nd\u{2028}e\n\n";

/// One on a line, after `s` is set to the message's text.
const TEMPLATES: &str = r##"a{% raw %}⏎ {{ b }} {% generation %} {% endraw %}⏎c{% raw -%}⏎ d{%- endraw %}
{{ '{% generation %}' }}{# {% raw %} #}{%- generation -%} a {%+ endgeneration %}
{{ s | indent }}|{{ s | indent(2, true) }}|{{ s | indent('> ', blank=true) }}|{{ '' | indent(first=true) }}|{{ 'a\n' | indent }}
{{ s | e }}|{{ s | escape | e }}|{{ s | safe | forceescape }}|{{ '/' | e }}|{{ [s[:6]] | e }}
{{ '<' + s | safe + '>' }}|{{ '<' ~ s | safe + '"' }}|{{ ('<' | safe) + ('>' | safe) }}|{{ '<' + '>' }}|{{ (s | safe | trim) + '<' }}
{% set a = '&' + s | safe if 1 + 1 == 2 and not 0 + 0 else '' %}{{ a }}{{ 5 - 1 + 2 * 3 - -1 + +1 }}{{ ([1] + [2])[0 + 1:] }}{{ {'a': 1 + 1}['a'] + 1e+1 }}
{% for x in [1] + [2] if x + 1 is not none %}{{ dict(a=x + 1, b='<' | safe + '<').b }}{{ x in [0] + [1] }}{% endfor %}
{{ '%s-%03d' % ('a', 7) }} {{ '%s' % s ~ '!' }} {{ 'x' + '%.2f' % 1.5 + 'y' }} {{ 7 % 4 }} {{ '%s %s' | format(1, none) }} {{ '{} {a}'.format(1, a=2) }}
{{ 1e-7 }} {{ 1e22 | string }} {{ 1e16 }} {{ 0.0001 }} {{ 3.0 }} {{ [1e-7, '1e7', {'e': -1.5e300}, true, none, (1, 2)] }} {{ 10 / 4 }} {{ 7 // 2 }}
{{ [s] }} {{ {'a': s} | string }} {{ none }} {{ none | string }} {{ true ~ '' }} {{ nothing | string }} {{ [none, true, 1.0] | join(',') }}
{{ s.split() }} {{ s.split(none, 1) }} {{ s.rsplit(none, 2) }} {{ s.split(' ', maxsplit=2) }} {{ s.rsplit(' ', 1) }} {{ s.split(sep='é') }} {{ ''.split() }} {{ s.split(' ', -1) | length }}
{{ s.splitlines() }} {{ s.splitlines(true) }} {{ s.partition('é') }} {{ s.rpartition('?') }} {{ s.removeprefix(' it') }} {{ s.removesuffix('\n') }}
{{ s.find('a') }} {{ s.find(' ', 7) }} {{ s.rfind(' ', 0, -9) }} {{ s.index('>') }} {{ s.rindex('e') }} {{ s.find('?') }} {{ s.count(' ') }} {{ [3, 4].index(4) }}
{{ s.title() }} {{ s.capitalize() }} {{ s.casefold() }} {{ 'ab cd-ef' | title }} {{ 'aB' | capitalize }} {{ s.strip(' \n') }} {{ s.startswith((' ', 'x')) }}
{{ 'a'.center(4, '*') }}{{ 'ab'.center(5) }}{{ 'a'.ljust(3) }}{{ 'é'.rjust(3, '.') }}{{ '-7'.zfill(4) }}{{ 'a' | center(6) }}{{ '12'.isdecimal() }}
{{ s | wordcount }} {{ 'one two three four' | truncate(9) }} {{ 'one two three four' | truncate(9, true, '~', 0) }} {{ 'short' | truncate(3) }}
{{ 'yes' if messages | selectattr('role', 'eq', 'tool') }} {{ 'no' if not ([] | map('upper') | list) }} {{ messages | map(attribute='role') | first }} {{ [0, 1] | select | list }} {{ 'a' in ['a'] | reject('none') }}
{{ true is number }} {{ s is sequence }} {{ {} is sequence }} {{ none is iterable }} {{ nothing is iterable }} {{ 1 is iterable }} {{ s is mapping }}
{% set comma = joiner('+') %}{% set row = cycler('a', 'b') %}{% for i in range(3) %}{{ comma() }}{{ row.current }}{{ row.next() }}{{ loop.cycle(1, 2) }}{% endfor %}
{{ 2.5 | round }} {{ 3.14159 | round(2) }} {{ '7x' | int }} {{ '1.5' | float }} {{ s | length }} {{ s[::-1] }} {{ s | reverse }} {{ nothing | length }} {{ '' | default('d', true) }}
{{ {'b': 1, 'A': 2} | dictsort }} {{ {'b': 1}.items() | list }} {{ {'b': 1}.copy() }} {{ {'b': 1}.get('c', 2) }} {{ ['b', 'A', 'a'] | sort }} {{ ['a', 'A'] | unique | list }} {{ {'b': 1} | items | list }}
{{ {1: 2, none: true, false: 1} | tojson }} {{ (1, 2) | tojson }} {{ [] | tojson(indent=2) }} {{ s | tojson | trim('"') }} {{ 'a' 'b' }} {{ '\x41\u00e9\d' }}
{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}{% set b, c = 1, 2 %}{% set d | upper %}x{% endset %}{{ c }}{{ d }}
{% set ns = namespace(items=[1]) %}{% set ns.items = ns.items + [2] %}{{ ns.items == [1, 2] }}{% set d = {'items': {'a': 1}} %}{{ d.items.a }}|{{ d['items'].a }}{{ {}.items is defined }}{{ d.values is mapping }}{{ s.keys is defined }}
{{ nothing | trim }}{{ none | trim }}{{ nothing | list }}{{ nothing | join }}{{ 'a' in nothing }}{{ messages[5] is defined }}{{ messages[0].nothing is none }}{{ none.a is defined }}{{ messages.0.role }}"##;

#[test]
fn each_renders_as_it_does_in_transformers() {
    let whole = |line: &str| format!("{{% set s = messages[0].content %}}{}", line.replace('⏎', "\n"));
    let sources: Vec<_> = TEMPLATES.lines().map(whole).collect();
    let expected = python(REFERENCE).args([&json!(sources).to_string(), TEXT]).finish().json_lines();
    assert_eq!(expected.len(), sources.len());
    let differing = sources.iter().zip(expected).filter_map(|(source, expected)| {
        let text =
            with_template(source).build().and_then(|chat| chat.render(&Conversation::new().user(TEXT)));
        (text.as_deref().ok() != expected.as_str())
            .then(|| format!("{source}\n  ours: {text:?}\ntheirs:    {expected}\n"))
    });
    let differing: String = differing.collect();
    assert!(differing.is_empty(), "{differing}");
}
