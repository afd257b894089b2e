"""The flags that say how the file of --cases is read."""

import argparse
from collections.abc import Sequence

from engine import GeneratorParams, InputError
from engine.core.parsing.decoding import offering_encoding
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.reading import read_cases
from engine.evaluation.scoring import ScoredCases, UnclearAnswerError, choose_scoring
from engine.experiments.design import template_columns
from playground.commands.shared import print_notes
from playground.wording.findings import describe_cases


def add_column_flags(parser: argparse.ArgumentParser, file: str = "--cases") -> None:
    parser.add_argument("--column", metavar="NAME", default="", help=f"the column of {file} that contains the prompt")
    about = f"a column of {file} with the right answers; repeat it for several, or leave the name empty for none"
    parser.add_argument("--answer", metavar="NAME", action="append", help=about)
    parser.add_argument("--encoding", metavar="NAME", default="", help=f"the encoding of {file}, such as cp1251")


def read_flagged_cases(arguments: argparse.Namespace, *, has_results: bool = True) -> tuple[Case, ...]:
    with offering_encoding("--encoding"):
        cases = read_cases(arguments.cases, arguments.column, encoding=arguments.encoding)
    print_notes([describe_cases(cases, has_results=has_results), *cases.notices])
    return cases.cases


def scoring_by_flags(arguments: argparse.Namespace, cases: Sequence[Case], params: GeneratorParams) -> ScoredCases:
    answer = arguments.answer and list(filter(None, arguments.answer))
    try:
        return choose_scoring(cases, answer, taken=template_columns(params, (), ()))
    except UnclearAnswerError as error:
        raise InputError(f'{error.cause} Name them with --answer, or pass --answer "" if there are none.') from None
