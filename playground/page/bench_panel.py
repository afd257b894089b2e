"""The bench's components on the Config tab."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from engine import EngineError, InputError, Progress
from engine.core import Reply
from playground.conversation import Turn
from playground.page.wiring import Action, Draft, Updates, Wiring, picture_box, view
from playground.state.bench import Bench
from playground.state.visits import Visit
from playground.views.bench import invitation, reply_panel, verdict, version_list
from playground.views.chart import beam_table, candidate_chart, outline
from playground.views.parts import button, notice, progress_bar, slot

_ACTIONS = ("bench-example", "bench-show", "regenerate", "force", "use-in-chat", "open-origin", "tune")


class BenchPanel:
    """`chart` and `verdict` are the parts that follow the sliders."""

    def __init__(self, wiring: Wiring, comes_into_view: Sequence[Any]) -> None:
        self._visits = wiring.visits
        with gr.Row(elem_classes="pg-composer"):
            box = picture_box("bench-prompt", "Prompt", "Try a prompt here; paste or drop pictures", max_lines=3)
            self._stop = gr.Button("Stop", variant="stop", interactive=False, scale=0, min_width=76)
        self._message = view("bench-message", optional=True)
        self._reply = view("bench-reply", invitation())
        self.verdict = view("bench-verdict")
        self.chart = view("bench-chart")
        self._versions = view("bench-versions")

        shown = [self._reply, self.verdict, self.chart, self._versions, self._stop]
        changed = [*shown, self._message]
        wiring.on([box.submit], self._run, [box], changed, trigger_mode="once")
        wiring.on([wiring.actions(*_ACTIONS)], self._act, outputs=changed, trigger_mode="once")
        wiring.on([wiring.actions("pick")], self._pick, outputs=[self.chart, self.verdict])
        settled = wiring.actions("settled:bench", "settled:rebuild")
        wiring.on([*comes_into_view, settled], lambda tab: self._view(self._visits[tab]), outputs=shown)
        for name, draw in (("bench", _growing_reply), ("beams", _growing_beams), ("rebuild", _rebuilding)):
            wiring.live.add(name, draw)
        wiring.on([self._stop.click], lambda tab: self._visits[tab].bench.stop(wait=False))

    def draw_chart(self, visit: Visit) -> str:
        bench, turn = visit.bench, visit.bench.turn
        if turn and turn.reply.running:
            return slot("beams", "")
        if not turn or not (tokenizer := bench.tokenizer(turn.reply)):
            return ""
        reply, position = turn.reply, bench.position(turn.reply)
        html = outline(position, "picked") + _beams(visit, reply)
        try:
            choice = bench.choice(reply)
        except InputError as error:
            return html + notice(str(error), "warning")
        return html + (candidate_chart(choice, position, reply.tokens[position], tokenizer) if choice else "")

    def draw_verdict(self, visit: Visit) -> str:
        bench, turn = visit.bench, visit.bench.turn
        if not turn or turn.reply.running or not turn.reply.tokens:
            return ""
        if progress := _rebuilding(visit):
            return slot("rebuild", progress)
        origin = turn.reply.origin
        if not bench.has_model_of(turn.reply):
            way_back = button("Open it", "open-origin", turn.number)
            return notice(f"This reply is from {origin.model}, which is not the loaded model.", "note", way_back)
        try:
            prediction, tokenizer = bench.prediction(turn), bench.tokenizer(turn.reply)
        except InputError as error:
            return notice(str(error), "warning")
        failure = bench.rebuilt.error if bench.rebuilt else ""
        return verdict(prediction, tokenizer) if prediction and tokenizer else notice(failure, "error")

    def _view(self, visit: Visit) -> Updates:
        bench, turn, path = visit.bench, visit.bench.turn, visit.chat.conversation.path()
        bench.rebuild_logits()
        growing, versions = _growing_reply(visit), bench.versions(turn) if turn else []
        finished = reply_panel(turn, path, bench.tokenizer(turn.reply)) if turn and not growing else invitation()
        is_worth_listing = len(versions) > 1 or turn not in path
        return {
            self._reply: slot("bench", growing) if growing else finished,
            self.verdict: self.draw_verdict(visit),
            self.chart: self.draw_chart(visit),
            self._versions: version_list(versions, turn, path) if turn and is_worth_listing else "",
            self._stop: gr.update(interactive=bool(growing) or bench.is_rebuilding),
        }

    def _attempt(self, tab: str, action: Callable[[Bench], object]) -> Updates:
        visit, message = self._visits[tab], ""
        with visit.chat.lock:
            try:
                action(visit.bench)
            except EngineError as error:
                message = notice(str(error), "error")
        return self._view(visit) | {self._message: message}

    def _run(self, tab: str, draft: Draft) -> Updates:
        return self._attempt(tab, lambda bench: bench.run(draft["text"], draft["files"]) if draft else None)

    def _pick(self, tab: str, event: gr.EventData) -> Updates:
        visit = self._visits[tab]
        visit.bench.pick(Action.of(event).numbers()[0])
        visit.bench.rebuild_logits()
        return {self.chart: self.draw_chart(visit)} | (
            {self.verdict: self.draw_verdict(visit)} if visit.bench.is_rebuilding else {}
        )

    def _act(self, tab: str, event: gr.EventData) -> Updates:
        action = Action.of(event)

        def act(bench: Bench) -> None:
            match action.name, bench.turn:
                case "bench-example", _:
                    bench.run(action.subject, [])
                case "bench-show" | "tune", _:
                    bench.show(*action.numbers())
                case "use-in-chat", _:
                    bench.use_in_chat(*action.numbers())
                case "regenerate", Turn() as turn:
                    bench.regenerate(turn)
                case "force", Turn() as turn:
                    bench.force(turn, *action.numbers())
                case "open-origin", Turn() as turn:
                    bench.open_model_of(turn.reply)

        return self._attempt(tab, act)


def _growing_reply(visit: Visit) -> str | None:
    if (turn := visit.bench.turn) and turn.reply.running:
        return reply_panel(turn, visit.chat.conversation.path(), visit.bench.tokenizer(turn.reply))
    return None


def _growing_beams(visit: Visit) -> str | None:
    return _beams(visit, turn.reply) if (turn := visit.bench.turn) and turn.reply.running else None


def _beams(visit: Visit, reply: Reply) -> str:
    """As they were at the picked token."""
    position, steps, tokenizer = visit.bench.position(reply), len(reply.beams), visit.bench.tokenizer(reply)
    if not (steps and reply.started and tokenizer):
        return ""
    step = steps if position >= len(reply.tokens) - 1 else min(max(1, position + 1 - reply.start_length), steps)
    return beam_table(reply.beams[step - 1], reply.started.prompt_tokens, visit.settings.params, tokenizer)


def _rebuilding(visit: Visit) -> str | None:
    if not (visit.bench.is_rebuilding and (rebuilt := visit.bench.rebuilt)):
        return None
    done = Progress(phase="rescoring", done=len(rebuilt.scores), total=len(rebuilt.token_ids))
    return f'<div class="pg-notice pg-verdict">{progress_bar(rebuilt.progress or done)}</div>'
