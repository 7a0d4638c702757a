"""A table as a Word document."""

from typing import BinaryIO

from docx import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt

from leanfit.tables.layout import TableCell, TableRow


def write_docx(
    stream: BinaryIO,
    headings: list[str],
    coefficient_rows: list[TableRow],
    summary_rows: list[TableRow],
    notes: list[str],
    caption: str | None,
) -> None:
    """Horizontal rules only: around the header, above the summary rows, and at the end."""
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    if caption:
        document.add_paragraph(caption, "Caption")
    rows = [TableRow("", "", list(map(TableCell, headings))), *coefficient_rows, *summary_rows]
    table = document.add_table(0, len(headings) + 1)
    for row_index, row in enumerate(rows):
        sides = ["top"] if row_index in (0, 1, 1 + len(coefficient_rows)) else []
        if row is rows[-1]:
            sides.append("bottom")
        targets = table.add_row().cells
        for target, cell in zip(targets, [TableCell(row.label), *row.cells], strict=True):
            paragraph = target.paragraphs[0]
            paragraph.paragraph_format.space_after = Pt(1)
            paragraph.add_run(cell.text)
            if cell.marks:
                paragraph.add_run(cell.marks).font.superscript = True
            if target is not targets[0]:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            # python-docx has no interface for borders, so they are added as XML.
            borders = OxmlElement("w:tcBorders")
            for side in sides:
                borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
            target._tc.get_or_add_tcPr().append(borders)
    document.add_paragraph().add_run("\n".join(notes)).font.size = Pt(9)
    document.save(stream)
