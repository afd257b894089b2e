"""Puts an experiment's cases and replies into a bundle, and scores what the bundle replies in onnxruntime-genai."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from engine.core.chat.messages import Message, ToolCall
from engine.core.chat.pictures import Picture
from engine.core.chat.reply_format import ReplyParts
from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.framing import columns_in, placeholders_in
from engine.core.options.params import GeneratorParams
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.typed_values import listed
from engine.evaluation.cases.case import OVERRULED, Case, as_label, json_or_none
from engine.evaluation.cases.table import find_column
from engine.evaluation.checks.check import Check
from engine.evaluation.checks.verdict import Attempt
from engine.evaluation.scoring import ScoredCases, Scoring
from engine.evaluation.tasks.choice import MultipleChoice
from engine.experiments.design import Variant
from engine.experiments.repeats import has_loop
from engine.experiments.results import Result
from engine.experiments.run import Run
from engine.shipping.bundle import BundleCases
from engine.shipping.bundle_format import EarlierTurn, RecordedCase, ScoringRecord
from engine.shipping.programs import Programs
from engine.shipping.verify import Rerun, Verification


def params_for_all(params: GeneratorParams, cases: Sequence[Case], *, is_for_test: bool = True) -> GeneratorParams:
    """Returns the settings with the tools and the system message that the cases bring, if they bring any.

    Raises InputError if those differ, or if the cases are for a bundle's test, and that could not ask one of them.
    """
    rows = {case.text_in(case.tools_column) if case.tools_column else params.tools for case in cases}
    tools = {params.replace(tools=one).tools for one in rows}
    systems = {case.messages[0].text if case.messages[0].role == "system" else params.system_prompt for case in cases}
    for name, values in (("tools", tools), ("system messages", systems)):
        if len(values) > 1:
            raise InputError(f"The cases have different {name}, but a program has the same for all. Split the cases.")
    for number, case in enumerate(cases if is_for_test else (), 1):
        chat = _without_system(case.messages)
        is_in_turns = [one.role for one in chat] == ["user", "assistant"] * (len(chat) // 2) + ["user"]
        is_misplaced = any(one.pictures and one.role != "user" for one in case.messages)
        if not is_in_turns or any(one.calls or one.documents for one in chat) or is_misplaced:
            raise InputError(
                f"Case {number} is not a chat of questions and plain replies in turn, so a bundle's test cannot ask "
                "it. Leave it out of the cases."
            )
    own = {"tools": next(iter(tools), params.tools), "system_prompt": next(iter(systems), params.system_prompt)}
    return params.replace(**{name: value for name, value in own.items() if value != params.values[name]})


def most_pictures(cases: Sequence[Case]) -> int:
    """Returns the most pictures that one case has in all its messages, which `plan_export` needs to know."""
    return max((sum(len(message.pictures) for message in case.messages) for case in cases), default=0)


def _without_system(messages: Sequence[Message]) -> Sequence[Message]:
    return messages[1:] if messages[0].role == "system" else messages


class CaseRecorder:
    """Turns the replies that a variant got into the cases of its bundle, in the form that the programs give."""

    def __init__(self, run: Run, variant: Variant, programs: Programs, ran_at: float) -> None:
        self._run, self._variant, self._programs, self._params = run, variant, programs, programs.plan.params
        self._date = datetime.fromtimestamp(ran_at).isoformat(timespec="seconds")
        self._reply_format = programs.plan.probe.prompt.reply_format
        self._pictures: dict[str, Picture] = {}

    def recorded(self, finding: str) -> BundleCases:
        """A search's trial has no reply to the cases that it only learned from, so those are left out.

        `finding` says what the score is worth.
        """
        run, experiment = self._run, self._run.experiment
        # Sampled replies differ with the seed, and the score is of them all.
        seeds = experiment.seeds if self._programs.plan.is_sampled else experiment.seeds[:1]
        results = [one for one in run.results_of(self._variant) if one.place.seed in seeds]
        if not results:
            raise InputError(" ".join(["No case has a reply to put into the bundle.", *map(str, run.notices[-1:])]))
        self._refuse_cut_replies(results)
        held_out = set(run.split.held_out) if run.split else set()
        is_held_out = any(one.place.case in held_out for one in results)
        counted = held_out if is_held_out else {*(run.scored_cases or range(len(experiment.cases)))}
        cases = [
            self._case(one, one.place.case in counted and not experiment.is_copy[one.place.case]) for one in results
        ]
        checks = experiment.scoring.checks
        scoring = ScoringRecord(
            task=experiment.task.name,
            answer_columns=list(experiment.cases[0].answer_columns),
            checks=[{"kind": one.kind, "value": one.value, "is_literal": one.is_literal} for one in checks],
            rule=experiment.scoring.rule,
            is_held_out=is_held_out,
            finding=finding,
        )
        missing = sorted(number + 1 for number in counted - {one.place.case for one in results})
        return BundleCases(cases, scoring, self._pictures, self._notices_on(missing) if missing else [])

    def _refuse_cut_replies(self, results: Sequence[Result]) -> None:
        """Raises InputError if the programs would end one of these replies early, at a LongRoPE model's switch."""
        if not (crossing := self._programs.plan.crossing):
            return
        settings = self._programs.settings
        start = len(settings.get("reply_start", {"ids": []})["ids"])

        def room_needed(result: Result) -> int:
            if self._params.labels:
                return max(map(len, settings["labels"]["paths"].values())) + 1
            if self._params.num_beams > 1:  # A beam that lost may have gone on for longer.
                return self._params.max_new_tokens
            return len(result.token_ids) - start + (result.finish_reason == "eos")

        cut = {one.place.case + 1 for one in results if crossing.cuts(one.prompt_tokens + start, room_needed(one))}
        if cut:
            raise InputError(
                f"{crossing.cause}, and these cases need that: {listed(sorted(cut))}. Shorten them or leave them out."
            )

    def _notices_on(self, missing: Sequence[int]) -> list[Notice]:
        text = f"The bundle and its score leave out the cases that have no reply: {listed(missing)}."
        return [Notice(Code.NOT_RUN, text), *(one for one in self._run.notices if one.code == Code.NOT_RUN)]

    def _case(self, result: Result, counts: bool) -> RecordedCase:
        case, settings = self._run.experiment.cases[result.place.case], self._programs.settings
        *earlier, last = _without_system(case.chat(result.earlier))
        start = settings.get("reply_start", {"ids": [], "is_part_of_answer": True})
        answer, calls = self._answer_and_calls(result)
        answer = answer.rstrip("\ufffd")  # onnxruntime-genai gives nothing for a character that is cut off.
        # The model has been shown the answer to a case that is one of its examples.
        counts = counts and as_label(last.text) not in {as_label(one["user"]) for one in self._params.examples}
        overruled = self._run.overruled.get(result.place.case)
        return RecordedCase(
            question=last.text,
            columns={name: case.text_in(name) for name in columns_in(self._params.prompt_template)},
            pictures=self._kept(last.pictures),
            history=[
                EarlierTurn(question=asked.text, reply=reply.text, pictures=self._kept(asked.pictures))
                for asked, reply in zip(earlier[::2], earlier[1::2], strict=True)
            ],
            date=self._date if "date_format" in settings else "",
            reply=answer if start["is_part_of_answer"] else answer[result.start_length :].lstrip(),
            calls=calls,
            probability=result.probability,
            cells=json.loads(json.dumps(self._cells(case) | ({OVERRULED: overruled} if overruled else {}))),
            passed=result.is_right,
            counts=bool(counts and result.is_right is not None),
            token_ids=list(result.token_ids[len(start["ids"]) :]),
        )

    def _cells(self, case: Case) -> dict[str, Any]:
        """Returns the cells that a reply is judged by. The sheet's other columns may be private, and are left out."""
        experiment = self._run.experiment
        # An answer may be an assertion of promptfoo's, which names columns too.
        names = [*case.answer_names, *experiment.scoring.columns, *placeholders_in(case.expected)]
        found = filter(None, (find_column(name, {**case.sent, **case.columns}) for name in names))
        cells = {name: {**case.sent, **case.columns}[name] for name in found}
        if isinstance(experiment.task, MultipleChoice) and len(case.answer_names) == 1:
            # What an index means depends on all the cases, and on columns that are left out.
            with suppress(InputError):
                cells[case.answer_names[0]] = experiment.task.ideal_reply(case)
        return cells

    def _answer_and_calls(self, result: Result) -> tuple[str, list[dict[str, Any]]]:
        """A result's text is its answer followed by its calls, so its tokens are read again to find those."""
        if not self._reply_format.calls:
            return result.text, []
        tokenizer = self._programs.plan.destination.prompts.tokenizer
        parts = self._reply_format.read(tokenizer.decode_with_markers(result.token_ids, self._reply_format.markers))
        answer = result.text.removesuffix(replace(parts, answer="").outcome).removesuffix("\n" * bool(parts.calls))
        return answer, [{"name": one.name, "arguments": json_or_none(one.arguments)} for one in parts.complete_calls]

    def _kept(self, pictures: Sequence[Picture]) -> list[str]:
        if pictures and not self._programs.plan.pictures:
            raise InputError(f"The cases' pictures cannot be exported: {self._programs.plan.why_text_only}.")
        names = [f"pictures/{one.digest[:16]}.png" for one in pictures]
        self._pictures |= dict(zip(names, pictures, strict=True))
        return names


@dataclass(frozen=True)
class VerifiedBundle:
    """A bundle's replies in onnxruntime-genai, judged as the experiment judged its own."""

    folder: Path
    found: Verification

    @property
    def differences(self) -> list[tuple[int, Rerun]]:
        """The replies that are not the recorded ones, each with its line in cases.jsonl."""
        return [(number, one) for number, one in enumerate(self.found.reruns, 1) if not one.is_same]

    @property
    def unexpected_differences(self) -> list[tuple[int, Rerun]]:
        """Sampled replies are expected to differ, but not to raise an error."""
        return [pair for pair in self.differences if pair[1].error or not self.found.manifest.is_sampled]

    @cached_property
    def verdicts(self) -> list[bool]:
        """Whether each case that counts is right in onnxruntime-genai. Its answer may have been corrected since."""
        pairs = zip(self.found.reruns, self._cases, strict=True)
        return [self._judge(one, case) for one, case in pairs if one.case.counts]

    @property
    def score(self) -> float | None:
        return sum(self.verdicts) / len(self.verdicts) if self.verdicts else None

    @property
    def recorded_passes(self) -> int:
        return sum(bool(one.case.passed) for one in self.found.reruns if one.case.counts)

    @cached_property
    def _cases(self) -> list[Case]:
        columns = tuple(self.found.manifest.scoring.answer_columns)
        cases = (one.case for one in self.found.reruns)
        return [Case((Message.of("user", one.question),), columns=one.cells, answer_columns=columns) for one in cases]

    @cached_property
    def _scoring(self) -> Scoring:
        record = self.found.manifest.scoring
        return ScoredCases(tuple(self._cases), record.task, tuple(Check(**one) for one in record.checks)).scoring()

    @cached_property
    def _reply_start(self) -> dict[str, Any]:
        settings = read_json_object(self.folder / "settings.json")
        return dict(settings.get("reply_start", {"text": "", "is_part_of_answer": True}))

    def _judge(self, rerun: Rerun, case: Case) -> bool:
        if rerun.error:
            return False
        start = self._reply_start
        text = rerun.text if start["is_part_of_answer"] else f"{start['text']} {rerun.text}"
        calls = tuple(ToolCall("", one["name"], json.dumps(one["arguments"])) for one in rerun.calls)
        outcome = ReplyParts(answer=text, calls=calls).outcome
        if (overruled := case.overruled.get(outcome.removeprefix(start["text"]).strip())) is not None:
            return overruled
        has_ended = rerun.is_complete and not has_loop(tuple(rerun.token_ids))
        attempt = Attempt(outcome, calls, is_cut=bool(calls) and not rerun.is_complete, has_ended=has_ended)
        try:
            return bool(self._scoring.checks) and self._scoring.judge(case, attempt, len(start["text"])).passed
        except InputError:
            return False
