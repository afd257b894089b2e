"""The bench's components on the Config tab."""

from collections.abc import Callable

import gradio as gr

from engine import InputError, Progress
from playground.bench import Bench
from playground.conversation import Turn
from playground.views.bench import invitation, reply_panel, verdict, version_list
from playground.views.chart import beam_table, candidate_chart, outline
from playground.views.parts import button, notice, progress_bar
from playground.visits import Visit
from playground.wiring import Action, Draft, Updates, Wiring, picture_box, view

_FRAME_SECONDS = 0.15
_ACTIONS = ("bench-example", "bench-show", "regenerate", "force", "use-in-chat", "open-origin", "tune")


class BenchPanel:
    """`chart` and `verdict` are the parts that follow the sliders."""

    def __init__(self, wiring: Wiring, tab: gr.Tab) -> None:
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
        events = [
            wiring.on([box.submit], self._run, [box], changed, trigger_mode="once"),
            wiring.on([wiring.actions(*_ACTIONS)], self._act, outputs=changed, trigger_mode="once"),
            wiring.on([wiring.actions("pick")], self._pick, outputs=[self.chart]),
            wiring.on_shown(tab, lambda tab: "", [self._message]),
        ]
        wiring.stream_after(events, self._frame, shown, tab, _FRAME_SECONDS)
        wiring.on([self._stop.click], lambda tab: self._visits[tab].bench.stop(wait=False))

    def draw_chart(self, visit: Visit) -> str:
        bench, turn = visit.bench, visit.bench.turn
        if not turn or not (tokenizer := bench.tokenizer(turn.reply)):
            return ""
        reply, position = turn.reply, bench.position(turn.reply)
        html = outline(position, "picked")
        if reply.beams and reply.started:
            is_last = position >= len(reply.tokens) - 1
            step = len(reply.beams) if is_last else min(max(1, position + 1 - reply.start_length), len(reply.beams))
            html += beam_table(
                reply.beams[step - 1], step, reply.started.prompt_tokens, visit.settings.params, tokenizer
            )
        try:
            choice = None if reply.running else bench.choice(reply)
        except InputError as error:
            return html + notice(str(error), "warning")
        return html + (candidate_chart(choice, position, reply.tokens[position], tokenizer) if choice else "")

    def draw_verdict(self, visit: Visit) -> str:
        bench, turn = visit.bench, visit.bench.turn
        if not turn or turn.reply.running or not turn.reply.tokens:
            return ""
        if bench.is_rebuilding and bench.rebuilt:
            done = Progress(phase="rescoring", done=len(bench.rebuilt.scores), total=len(bench.rebuilt.token_ids))
            return f'<div class="pg-notice pg-verdict">{progress_bar(bench.rebuilt.progress or done)}</div>'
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
        versions = bench.versions(turn) if turn else []
        is_worth_listing = turn is not None and (len(versions) > 1 or turn not in path)
        return {
            self._reply: reply_panel(turn, path, bench.tokenizer(turn.reply)) if turn else invitation(),
            self.verdict: self.draw_verdict(visit),
            self.chart: self.draw_chart(visit),
            self._versions: version_list(versions, turn, path) if turn and is_worth_listing else "",
            self._stop: gr.update(interactive=bench.is_busy),
        }

    def _attempt(self, tab: str, action: Callable[[Bench], object]) -> Updates:
        visit, message = self._visits[tab], ""
        with visit.chat.lock:
            try:
                action(visit.bench)
            except InputError as error:
                message = notice(str(error), "error")
        return self._view(visit) | {self._message: message}

    def _run(self, tab: str, draft: Draft) -> Updates:
        return self._attempt(tab, lambda bench: bench.run(draft["text"], draft["files"]) if draft else None)

    def _pick(self, tab: str, event: gr.EventData) -> str:
        visit = self._visits[tab]
        visit.bench.pick(Action.of(event).numbers()[0])
        return self.draw_chart(visit)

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

    def _frame(self, visit: Visit) -> tuple[Updates, bool]:
        visit.bench.rebuild_logits()
        is_busy = visit.bench.is_busy
        return self._view(visit), is_busy
