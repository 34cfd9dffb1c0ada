"""Renders explanations as HTML that inherits the colors and font of the notebook's theme."""

from html import escape

from nearkin.formatting import escape_control_characters, format_value
from nearkin.inspection import layout
from nearkin.inspection.layout import DisplayColumn, ExplanationDict, LabeledText

# These classes keep MathJax 2 and 3 from parsing text between dollar signs as a formula.
_OPENING_TAG = (
    '<div class="nearkin-explanation tex2jax_ignore mathjax_ignore" style="margin:0 0 1em">'
)
_PARAGRAPH_STYLE = "margin:.25em 0;overflow-wrap:anywhere"
_ALERT_STYLE = ";border-left:4px solid #e69f00;padding-left:.5em"
_CELL_STYLE = "padding:.15em .6em;white-space:nowrap;text-align:"
_MISMATCH_STYLE = ";background:#e69f0033"
_BLOCK_STYLE = ";white-space:normal;min-width:14em;max-width:44em;overflow-wrap:anywhere"
_MARK_STYLE = "background:#56b4e955;color:inherit;padding:0"
_IMAGE_STYLE = "display:inline-block;vertical-align:middle;margin:0 .6em 0 0;max-width:100%"
_PREVIEW_NAMES = {
    "image": "Thumbnail",
    "audio": "Spectrogram",
    "video": "Key frames",
    "series": "Curve",
}


def render_html(data: ExplanationDict, title: str | None) -> str:
    table = layout.build_neighbor_table(data)
    footnote = _render_paragraph("<small>* unlike this row's value</small>")
    elements = [
        _render_paragraph(f"<b>{_escape_text(layout.format_headline(data, title))}</b>"),
        _render_sentences(layout.format_notes(data), _ALERT_STYLE * data["unusual"]),
        _render_sentences(layout.format_vote_steps(data) + layout.format_reasons(data)),
        _render_table(table, has_query_row=True),
        _render_sentences(layout.format_remainder(data)),
        footnote if layout.has_mismatches(table) else "",
        _render_sentences(layout.format_comparisons(data)),
    ]
    return f"{_OPENING_TAG}{''.join(elements)}</div>"


def render_html_overview(preview: list[ExplanationDict], total_count: int) -> str:
    """Render one row for each of `preview`, the first few of `total_count` explanations."""
    table = _render_table(layout.build_overview_table(preview)) if preview else ""
    caption = layout.format_overview_caption(len(preview), total_count)
    return f"{_OPENING_TAG}{table}{_render_paragraph(caption)}</div>"


def render_block_cell(column: DisplayColumn, row: int) -> str:
    """Render a text with its shared words marked, or a preview with its path."""
    html = "".join(
        f'<mark style="{_MARK_STYLE}">{text}</mark>' if run.is_shared else text
        for run in column.split_cell(row)
        for text in [_escape_text(run.text)]
    )
    if not (uri := column.previews[row] if column.previews else None):
        return f"<bdi>{html}</bdi>"
    image = f'<img src="{escape(uri)}" alt="{_PREVIEW_NAMES[column.role]}" style="{_IMAGE_STYLE}">'
    return f"{image}<small><bdi>{html}</bdi></small>"


def _escape_text(text: str) -> str:
    return escape(escape_control_characters(text))


def _render_paragraph(html: str, style: str = "") -> str:
    return f'<p style="{_PARAGRAPH_STYLE}{style}">{html}</p>'


def _render_sentences(sentences: list[LabeledText], style: str = "") -> str:
    paragraphs = (f"<b>{label}:</b> {_escape_text(text)}" for label, text in sentences)
    return "".join(_render_paragraph(html, style) for html in paragraphs)


def _render_table(table: list[DisplayColumn], has_query_row: bool = False) -> str:
    def render_cell(tag: str, column: DisplayColumn, text: str, is_mismatch: bool = False) -> str:
        style = ("right" if column.is_numeric else "left") + _MISMATCH_STYLE * is_mismatch
        content = _escape_text(text) + "*" * is_mismatch
        return f'<{tag} style="{_CELL_STYLE}{style}">{content}</{tag}>'

    head = "".join(render_cell("th", column, format_value(column.heading)) for column in table)
    body = ""
    for row in range(len(table[0].cells)):
        body += '<tr style="font-weight:bold">' if has_query_row and not row else "<tr>"
        for column in table:
            if column.role:
                cell = render_block_cell(column, row)
                body += f'<td style="{_CELL_STYLE}left{_BLOCK_STYLE}">{cell}</td>'
                continue
            is_mismatch = bool(column.mismatches) and column.mismatches[row]
            body += render_cell("td", column, column.cells[row], is_mismatch)
        body += "</tr>"
    return (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:.5em 0">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )
