"""An experiment's replies as the rows of a file."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from engine.experiments.results import Result
from engine.experiments.run import Run


def as_json_lines(run: Run, results: Sequence[Result], goes_on: bool = False) -> str:
    rows = zip(_records(run, results), results, strict=True)
    return "".join(json.dumps(record | {"token_ids": result.token_ids}) + "\n" for record, result in rows)


def as_csv(run: Run, results: Sequence[Result], goes_on: bool = False) -> str:
    """With a header and a byte order mark, by which Excel knows UTF-8, unless it `goes_on` from earlier results."""
    file, records = io.StringIO(), _records(run, results)
    rows = [*map(list, records[: not goes_on]), *(record.values() for record in records)]
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(list(map(_inert_in_spreadsheets, row)) for row in rows)
    return "\ufeff" * (not goes_on) + file.getvalue()


def _records(run: Run, results: Sequence[Result]) -> list[dict[str, Any]]:
    """Release 1's columns keep their places. A search's settings stand in one column, since it makes them up."""
    experiment, variants = run.experiment, {variant.key: variant for variant in run.variants}
    varied = dict.fromkeys(name for variant in experiment.variants for name in variant.written)
    records = []
    for result in results:
        variant, case = variants[result.place.variant], experiment.cases[result.place.case]
        values = {**experiment.params(variant).values, **variant.written}
        chat = [{"role": message.role, "content": message.text} for message in case.chat(result.earlier)]
        records.append(
            {
                **{name: values.get(name) for name in varied},
                "prompt": case.prompt,
                "seed": result.place.seed,
                "text": result.text,
                "tokens": len(result.token_ids),
                "finish_reason": result.finish_reason,
                "loops": result.is_looping,
                "mean_logprob": round(result.mean_logprob, 4),
                "check": result.passed,
                **({"messages": chat} if experiment.has_chats else {}),
                **{f"case.{name}": case.columns.get(name) for name in experiment.other_columns},
                "variant": variant.name,
                **({"settings": variant.written} if experiment.optimize else {}),
            }
        )
    return records


def _inert_in_spreadsheets(value: object) -> object:
    """An apostrophe goes before text that would be taken for a formula, a number or a date."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, tuple | list | dict) else value
    return (
        f"'{text}" if isinstance(text, str) and re.match(r"\s*[=+\-@＝＋－＠]|[\t\r]|[\d\s.,:/%eE+-]+$", text) else text
    )
