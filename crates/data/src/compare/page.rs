//! A comparison as an HTML page, with coloured tokens and plots of size against length.

use tokenloom_base::html::{self, element, escape};

use super::tables::{OVERVIEW, SAMPLE, sample_rows};
use super::{ComparedTokenizer, ComparisonReport, EncodedSample};

const STYLE: &str = "\
td{white-space:pre-wrap}th,td:first-child{white-space:nowrap}h4{margin:.9rem 0 0;overflow-wrap:anywhere}.tokens{line-height:2}\
.tokens span{padding:.2rem .1rem;margin-right:1px;border-radius:3px;unicode-bidi:isolate}\
.tokens span:nth-of-type(4n+1){background:#2b83c655}.tokens span:nth-of-type(4n+2){background:#e0a00b55}\
.tokens span:nth-of-type(4n+3){background:#11a07455}.tokens span:nth-of-type(4n){background:#c96ba355}\
.tokens span.unknown{background:#c62828;color:#fff}.tokens i{font-style:normal;opacity:.55}";

type Line = (String, Vec<(u64, u64)>);

impl ComparisonReport {
    /// The report as one page, with no script and nothing to fetch.
    pub fn to_html(&self) -> String {
        let mut body = html::table(&OVERVIEW, &self.overview()) + &element("p", &self.caption());
        body += &html::table(&["tokenizer", "settings"], &self.settings());
        body += &element("h2", "Size against length");
        body += &html::line_chart("vocabulary size", "tokens in the corpus", &self.corpus_lines());
        body += &html::line_chart("vocabulary size", "tokens in each sample", &self.sample_lines());
        for column in self.by_sample() {
            body += &element("h2", &format!("Sample: {}", column[0].1.name));
            body += &element("pre", &column[0].1.text);
            body += &html::table(&SAMPLE, &sample_rows(&column));
            for (name, sample) in column {
                body += &(element("h4", name) + &tokens(sample));
                if !sample.round_trips {
                    body += &(element("small", "decodes to") + &element("pre", &sample.decoded));
                }
            }
        }
        html::page("Tokenizers compared", STYLE, &body)
    }

    /// Sizes that were trained with the same settings share a line. Any other tokenizer is a point.
    fn corpus_lines(&self) -> Vec<Line> {
        let alike = |a: &ComparedTokenizer, b: &ComparedTokenizer| {
            a.requested_size.and(b.requested_size).is_some() && a.settings == b.settings
        };
        let line = |group: &[ComparedTokenizer]| {
            let name = match group {
                [first, .., last] => format!("{} to {}", first.name, last.name),
                _ => group[0].name.clone(),
            };
            (legend(&name), group.iter().map(|it| (it.actual_size, it.corpus_tokens)).collect())
        };
        self.tokenizers.chunk_by(alike).map(line).collect()
    }

    fn sample_lines(&self) -> Vec<Line> {
        let line = |column: Vec<(&str, &EncodedSample)>| {
            let points =
                self.tokenizers.iter().zip(&column).map(|(it, (_, sample))| (it.actual_size, sample.tokens));
            (legend(&column[0].1.name), points.collect())
        };
        self.by_sample().map(line).collect()
    }
}

/// A long name is a path, whose end says most.
fn legend(name: &str) -> String {
    name.char_indices().nth_back(36).map_or_else(|| name.into(), |(start, _)| format!("…{}", &name[start..]))
}

fn tokens(sample: &EncodedSample) -> String {
    let spans = sample.ids.iter().zip(&sample.pieces).map(|(&id, piece)| {
        let class = if Some(id) == sample.unknown_id { " class=\"unknown\"" } else { "" };
        let shown =
            escape(piece).replace(' ', "<i>·</i>").replace('\t', "<i>→</i>").replace('\n', "<i>↵</i>\n");
        format!("<span title=\"{id}\"{class}>{shown}</span><wbr>")
    });
    format!("<pre class=\"tokens\">{}</pre>\n", spans.collect::<String>())
}
