//! Report pages: one file each, with no script and nothing to fetch.
//!
//! Every function here takes plain text and escapes it, except for the `style` and `body` of
//! [`page`]. A page's policy also forbids scripts and requests, in case a caller forgets to escape.

use std::fmt::Write;

const STYLE: &str = "\
:root{color-scheme:light dark;--ink:#1c2128;--faint:#5d6773;--rule:#d5dae0;--paper:#fff;--shade:#f4f6f8}\
@media(prefers-color-scheme:dark){:root{--ink:#e2e6ea;--faint:#9aa5b1;--rule:#39414b;--paper:#14181d;--shade:#1e242b}}\
body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:76rem;margin:2rem auto;padding:0 1rem}\
h2{margin-top:2.2rem;border-bottom:1px solid var(--rule)}h1,h2,h3,p{overflow-wrap:anywhere}.faint{color:var(--faint)}\
.wide{overflow-x:auto}table{border-collapse:collapse;margin:.8rem 0}\
th,td{padding:.25rem .7rem;text-align:left;vertical-align:top;border-bottom:1px solid var(--rule)}\
.number{text-align:right;font-variant-numeric:tabular-nums}td.number{white-space:nowrap}\
pre{font:13px/1.6 ui-monospace,monospace;background:var(--shade);padding:.6rem .8rem;margin:.4rem 0;white-space:pre-wrap;overflow-wrap:anywhere}\
svg{max-width:100%;height:auto;font-size:13px}svg text{fill:var(--ink)}svg .grid{stroke:var(--rule)}";

/// Told apart with any kind of colour vision, on a light page or a dark one.
const COLORS: [&str; 6] = ["#2b83c6", "#e0760b", "#11a074", "#c96ba3", "#8a7be0", "#8c939b"];

/// `text` as it may stand between tags or in a quoted attribute. Control characters other than tab
/// and line feed, and those that reorder the text around them, are spelt out.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            '\t' | '\n' => escaped.push(character),
            '\0'..' ' | '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped.extend(character.escape_default());
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// A whole page under the heading `title`. `style` is more CSS, and `body` is HTML.
pub fn page(title: &str, style: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>{STYLE}{style}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

/// `text` inside the element `tag`, such as `h2` or `p`.
pub fn element(tag: &'static str, text: &str) -> String {
    // A parser drops one line feed after `<pre>`, which must not be the text's own.
    let spare = if tag == "pre" { "\n" } else { "" };
    format!("<{tag}>{spare}{}</{tag}>\n", escape(text))
}

/// A table of text. A column that holds only numbers and dashes is set to the right.
pub fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let is_number = |cell: &String| cell.chars().all(|c| c.is_ascii_digit() || ",.%-".contains(c));
    let numeric: Vec<bool> =
        (0..headings.len()).map(|at| rows.iter().filter_map(|row| row.get(at)).all(is_number)).collect();
    let line = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let cells = cells.zip(&numeric).map(|(cell, &numeric)| {
            format!("<{tag}{}>{}</{tag}>", if numeric { " class=\"number\"" } else { "" }, escape(cell))
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let body: String = rows.iter().map(|row| line("td", &mut row.iter().map(String::as_str))).collect();
    format!(
        "<div class=\"wide\"><table>\n{}{body}</table></div>\n",
        line("th", &mut headings.iter().copied())
    )
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// One horizontal bar for each label, with its count. `title` is what a screen reader says.
pub fn bar_chart(title: &str, bars: &[(String, u64)]) -> String {
    const ROW: f64 = 22.0;
    const LONGEST: f64 = 380.0;
    let left = 16.0 + bars.iter().map(|bar| text_width(&bar.0)).fold(0.0, f64::max);
    let most = bars.iter().map(|bar| bar.1).fold(1, u64::max) as f64;
    let mut shapes = String::new();
    for (index, (name, count)) in bars.iter().enumerate() {
        let (top, length) = (index as f64 * ROW + 3.0, *count as f64 / most * LONGEST);
        shapes += &label(left - 8.0, top + 12.5, "end", name);
        let _ = writeln!(
            shapes,
            "<rect x=\"{left:.1}\" y=\"{top}\" width=\"{length:.1}\" height=\"16\" fill=\"{}\"/>",
            COLORS[0]
        );
        shapes += &label(left + length + 6.0, top + 12.5, "start", &grouped(*count));
    }
    svg(title, left + LONGEST + 110.0, bars.len() as f64 * ROW + 2.0, &shapes)
}

/// One line through the points (x, y) of each named series. x is on a scale of doublings, as suits
/// sizes, and y starts at 0.
pub fn line_chart(x_title: &str, y_title: &str, series: &[(String, Vec<(u64, u64)>)]) -> String {
    const LEFT: f64 = 90.0;
    const RIGHT: f64 = 690.0;
    const TOP: f64 = 34.0;
    const BOTTOM: f64 = 310.0;
    let points = || series.iter().flat_map(|line| &line.1);
    let first = points().map(|point| point.0.max(1).ilog2()).min().unwrap_or(0);
    let last = points().map(|point| (point.0.max(2) - 1).ilog2() + 1).fold(first + 1, u32::max);
    let highest = points().map(|point| point.1).fold(1, u64::max);
    let gap = round_gap(highest);
    let gaps = highest.div_ceil(gap);
    let x = |doublings: f64| LEFT + (doublings - f64::from(first)) / f64::from(last - first) * (RIGHT - LEFT);
    let y = |value: u64| BOTTOM - value as f64 / gap as f64 / gaps as f64 * (BOTTOM - TOP);

    let mut shapes = label(LEFT, TOP - 16.0, "start", y_title);
    shapes += &label((LEFT + RIGHT) / 2.0, BOTTOM + 42.0, "middle", x_title);
    for value in (0..=gaps).map(|index| index.saturating_mul(gap)) {
        let _ = writeln!(shapes, "<path class=\"grid\" d=\"M{LEFT} {:.1}H{RIGHT}\"/>", y(value));
        shapes += &label(LEFT - 8.0, y(value) + 4.0, "end", &grouped(value));
    }
    for doublings in (first..=last).step_by((last - first).div_ceil(9) as usize) {
        shapes +=
            &label(x(doublings.into()), BOTTOM + 20.0, "middle", &grouped(2_u64.saturating_pow(doublings)));
    }
    for (index, ((name, line), color)) in series.iter().zip(COLORS.iter().cycle()).enumerate() {
        let (mut line, mut path, legend) = (line.clone(), String::new(), TOP + 20.0 * index as f64);
        line.sort_by_key(|point| point.0);
        for (across, up) in line {
            let (cx, cy) = (x((across.max(1) as f64).log2()), y(up));
            let _ = write!(path, "{cx:.1},{cy:.1} ");
            let hint = format!("{}: {}, {}", escape(name), grouped(across), grouped(up));
            let _ = writeln!(
                shapes,
                "<circle cx=\"{cx:.1}\" cy=\"{cy:.1}\" r=\"4\" fill=\"{color}\"><title>{hint}</title></circle>"
            );
        }
        let _ = writeln!(
            shapes,
            "<polyline points=\"{path}\" fill=\"none\" stroke=\"{color}\" stroke-width=\"2\" pointer-events=\"none\"/>\
             <circle cx=\"{}\" cy=\"{legend}\" r=\"5\" fill=\"{color}\"/>",
            RIGHT + 34.0
        );
        shapes += &label(RIGHT + 46.0, legend + 4.0, "start", name);
    }
    let width = RIGHT + 56.0 + series.iter().map(|line| text_width(&line.0)).fold(0.0, f64::max);
    let height = (BOTTOM + 52.0).max(TOP + 20.0 * series.len() as f64);
    svg(&format!("{y_title} against {x_title}"), width, height, &shapes)
}

/// 1, 2 or 5 times a power of ten, of which at most six reach `highest`.
fn round_gap(highest: u64) -> u64 {
    let gaps = (0..19).flat_map(|power| [1, 2, 5].map(|times| times * 10_u64.pow(power)));
    gaps.into_iter().find(|&gap| highest.div_ceil(gap) <= 6).unwrap_or(highest)
}

/// A generous guess, since only the browser knows the font.
fn text_width(text: &str) -> f64 {
    text.chars().map(|character| if character.is_ascii() { 7.8 } else { 14.0 }).sum()
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n", escape(text))
}

fn svg(title: &str, width: f64, height: f64, shapes: &str) -> String {
    format!(
        "<svg role=\"img\" aria-label=\"{}\" width=\"{width:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n{shapes}</svg>\n",
        escape(title)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_wherever_it_goes() {
        let text = "<b x='\"'>&\u{202e}\r".to_owned();
        assert_eq!(escape(&text), "&lt;b x=&#39;&quot;&#39;&gt;&amp;\\u{202e}\\r");
        let body = [
            element("p", &text),
            table(&[&text], &[vec![text.clone()]]),
            bar_chart(&text, &[(text.clone(), 1)]),
            line_chart(&text, &text, &[(text.clone(), vec![(1, 1)])]),
        ];
        let page = page(&text, "", &body.concat());
        assert!(!page.contains("<b x") && !page.contains('\u{202e}'), "{page}");
    }

    #[test]
    fn charts_of_nothing_and_of_extremes_have_finite_coordinates() {
        let lines = [vec![], vec![(0, 0)], vec![(256, 7)], vec![(1, u64::MAX), (u64::MAX, 0)]];
        let lines = lines.map(|points| line_chart("x", "y", &[("a".into(), points)]));
        for chart in lines.into_iter().chain([bar_chart("t", &[]), bar_chart("t", &[("a".into(), 0)])]) {
            assert!(!chart.contains("NaN") && !chart.contains("inf"), "{chart}");
        }
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
    }
}
