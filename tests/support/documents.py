"""Writes PDF files, with a different library from the one that the app reads them with."""

from fpdf import FPDF

from tests.support.scenes import disc


def pdf(path, *pages, password=None):
    """Writes a PDF with one page for each text. A page that is None holds only a picture, as a scanned page does."""
    document = FPDF()
    document.set_font("helvetica")
    if password is not None:
        document.set_encryption("owner", password)
    for text in pages:
        document.add_page()
        document.image(disc("red", (40, 40))) if text is None else document.multi_cell(0, text=text)
    document.output(str(path))
    return path
