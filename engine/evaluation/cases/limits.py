"""The limits on a file of cases. The readers count as they go, and stop at the first limit that is passed."""

from engine.core.errors import InputError

MAX_FILE_BYTES = 25_000_000
# A workbook gets a higher limit, since its XML is many times as long as the text in its cells.
MAX_WORKBOOK_BYTES = 8 * MAX_FILE_BYTES
# More cases could never run, since each needs a reply, and this is also an experiment's limit of replies.
MAX_CASES = 20_000
MAX_COLUMNS = 1_000
MAX_CELLS = 1_000_000
# This also counts the unused columns that spreadsheets export at the right of a table.
MAX_CELLS_WITH_PADDING = 3_000_000
# A small workbook can pass this limit by showing one long text in many cells.
MAX_CHARACTERS = 25_000_000
# This counts blank lines too, of which a spreadsheet can export a million.
MAX_CSV_LINES = 1_500_000
MAX_JSON_VALUES = 2_000_000
# This applies to every sheet of a workbook, since the texts of all sheets are loaded together.
MAX_SHEET_ROWS = 50_000
MAX_XML_ELEMENTS = 4_000_000
MAX_MESSAGES = 200_000
MAX_PICTURES = 20_000
MAX_PICTURES_BYTES = 500_000_000
MAX_PICTURES_MEGAPIXELS = 2_000
_USUAL_REMEDY = "Copy fewer cases into a new file."


def over_limit(source: str, limit: int, things: str, remedy: str = _USUAL_REMEDY) -> InputError:
    return InputError(f"{source} has more than the limit of {limit:,} {things}. {remedy}")


def require_at_most(count: int, limit: int, source: str, things: str, remedy: str = _USUAL_REMEDY) -> None:
    if count > limit:
        raise over_limit(source, limit, things, remedy)


def require_few_cases(count: int, source: str) -> None:
    require_at_most(count, MAX_CASES, source, "cases", "No experiment can run more, so split the file.")


def too_many_columns(source: str) -> InputError:
    return over_limit(source, MAX_COLUMNS, "columns", "Delete the columns that the experiment does not need.")
