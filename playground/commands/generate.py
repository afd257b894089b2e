"""Generate a reply to a prompt, and stream it to stdout."""

import argparse
import json
import sys
from dataclasses import fields, replace
from itertools import starmap
from pathlib import Path
from typing import Any

from engine import Delta, Finished, InputError, Notice, Progress, Started
from engine.core.chat.documents import MAX_DOCUMENT_BYTES, open_document
from engine.core.chat.messages import Document
from engine.core.chat.openai_fields import to_openai_call
from engine.core.chat.reply_format import ReplyParts
from engine.core.notices import notices_as_json
from engine.core.parsing.decoding import decode_text, is_utf8, offering_encoding, require_encoding
from engine.core.parsing.text_files import MAX_CONFIG_BYTES, normalise_line_ends, parse_json, read_data, read_text
from engine.core.requests.arguments import make_request
from engine.core.requests.request import TOP_LOGPROBS, Recording
from engine.core.storage import require_writable, user_path, write_atomically
from engine.experiments.batching import for_one_reply
from engine.shipping.replay import Replay, replay_text
from engine.sources.catalogue import DEFAULT_MODEL, DEFAULT_VISION_MODEL
from playground.commands import shared
from playground.wording.basics import count, describe_ending, describe_probability


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    shared.add_params_flags(parser)
    parser.add_argument("--image", metavar="FILE", action="append", default=[], help="attach a picture")
    about = "attach text, code or a PDF"
    parser.add_argument("--file", metavar="DOCUMENT", type=user_path, action="append", default=[], help=about)
    about = "the encoding of each --file and of stdin, such as cp1251, unless it is UTF-8"
    parser.add_argument("--encoding", metavar="NAME", default="", help=about)
    parser.add_argument("--raw", action="store_true", help="skip the chat template")
    parser.add_argument("--input-ids", metavar="FILE", help="a JSON list of token ids, in place of PROMPT")
    parser.add_argument("--log-tensors", metavar="FILE", type=user_path, help="log each step's tensors to FILE")
    parser.add_argument("--save-replay", metavar="FILE", type=user_path, help="write a file for the replay command")
    parser.add_argument("--json", action="store_true", help="print one JSON object at the end instead of streaming")
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the message to send; default: read from stdin")


def run(arguments: argparse.Namespace) -> None:
    params = shared.read_params(arguments)
    if arguments.encoding:
        require_encoding(arguments.encoding)
    if arguments.save_replay:
        require_writable(arguments.save_replay)
    notices: list[Notice] = []
    request = make_request(_read_prompt(arguments), params, arguments.image, arguments.raw)
    request = replace(request, may_read_files=True)
    if arguments.file:
        if arguments.input_ids is not None:
            raise InputError("A document cannot be added to token ids. Give the prompt as text.")
        documents = [_read_document(path, notices, arguments.encoding) for path in arguments.file]
        [message] = request.messages
        request = replace(request, messages=(replace(message, parts=(*documents, *message.parts)),))
    shared.print_notes(notices)
    options = shared.read_load_options(arguments, DEFAULT_VISION_MODEL if arguments.image else DEFAULT_MODEL)
    recording = Recording(TOP_LOGPROBS) if arguments.save_replay else None
    request = replace(request, check_memory=options.check_memory, tensor_log=arguments.log_tensors, recording=recording)
    with shared.open_model(options) as model, shared.ProgressLine() as progress:
        job, streamed, is_streaming = model.submit(request), ReplyParts(), not arguments.json
        for event in job:
            if isinstance(event, Progress) and not job.replies[0].text:
                progress(event)
                continue
            progress.clear()
            if isinstance(event, Started):
                shared.print_notes(event.notices)
                # A beam search is not streamed: its leading beam changes, and printed text cannot be taken back.
                is_streaming = is_streaming and event.params.num_beams == 1
            elif isinstance(event, Notice):
                shared.print_notes([event])
            elif isinstance(event, Delta) and is_streaming and event.row == 0:
                streamed = _print_new_text(streamed, job.replies[0].parts())
    results = [(reply.finished, reply.parts()) for reply in job.replies if reply.finished]
    if arguments.save_replay:
        reply, result = job.replies[0], results[0][0]
        single_request = replace(request, params=for_one_reply(result.params).replace(random_seed=result.seed))
        replay = Replay(reply.origin, single_request, result.text, result.token_ids, result.finish_reason, reply.scores)
        write_atomically(arguments.save_replay, replay_text(replay))
    if arguments.json:
        first, *others = starmap(_as_json, results)
        notices += [*model.file_notices, *job.replies[0].all_notices]
        print(json.dumps(first | notices_as_json(notices) | ({"alternatives": others} if others else {})))
        return
    for result, parts in results:
        if result.row > 0:
            print()
        _print_new_text(streamed if result.row == 0 else ReplyParts(), parts)
        print(parts.outcome.removeprefix(parts.answer), flush=True)
        print(_describe_reply(result), file=sys.stderr)


def _read_prompt(arguments: argparse.Namespace) -> str | list[int]:
    if arguments.input_ids is not None:
        if arguments.prompt is not None:
            raise InputError("Both PROMPT and --input-ids were given. Leave one out.")
        path = user_path(arguments.input_ids)
        ids = parse_json(read_text(path, MAX_CONFIG_BYTES), path)
        if not isinstance(ids, list) or not ids or isinstance(ids[0], dict):
            raise InputError(f"{path} must contain a JSON list of token ids, such as [1, 450, 4996].")
        return ids
    prompt: str | None = arguments.prompt
    if prompt in (None, "-") and sys.stdin and not sys.stdin.isatty():
        data = sys.stdin.buffer.read()
        with offering_encoding("--encoding"):
            text = decode_text(data, "The prompt on stdin", "" if is_utf8(data) else arguments.encoding)
        prompt = normalise_line_ends(text)
        prompt = prompt if arguments.raw else prompt.removesuffix("\n")
    if not (prompt or arguments.image or arguments.file):
        raise InputError('There is no prompt. Give it in quotes, as in generate "Why is the sky blue?", or on stdin.')
    return prompt or ""


def _read_document(path: Path, notices: list[Notice], encoding: str) -> Document:
    # One flag serves all inputs, so it must not garble those of them that are UTF-8.
    if encoding and path.is_file() and is_utf8(read_data(path, MAX_DOCUMENT_BYTES)):
        encoding = ""
    with offering_encoding("--encoding"):
        return open_document(path, notices, encoding)


def _as_json(result: Finished, parts: ReplyParts) -> dict[str, Any]:
    record = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "row"}
    record |= {"text": parts.answer, "reasoning": parts.thought}
    if result.probability is None:
        del record["probability"]
    if parts.calls:
        record["tool_calls"] = list(map(to_openai_call, parts.calls))
    # The params include the seed that was used, so that they reproduce this reply.
    return record | {"params": {**result.params.values, "random_seed": result.seed}}


def _print_new_text(printed: ReplyParts, parts: ReplyParts) -> ReplyParts:
    """Prints the reply text that is not yet in `printed`. Reasoning goes to stderr, so a pipe gets only the answer."""
    thought_ended = parts.thought and printed.answer_start is None and parts.answer_start is not None
    print(parts.thought[len(printed.thought) :], end="\n\n" if thought_ended else "", file=sys.stderr, flush=True)
    print(parts.answer[len(printed.answer) :], end="", flush=True)
    return parts


def _describe_reply(result: Finished) -> str:
    if result.probability is not None:
        return f"[{describe_probability(result)}, after {result.first_token_seconds:.2f} s]"
    return (
        f"[{count(len(result.token_ids), 'token')}, {result.tokens_per_second:.1f} tokens/s, first after "
        f"{result.first_token_seconds:.2f} s, seed {result.seed}, {describe_ending(result.finish_reason)}]"
    )
