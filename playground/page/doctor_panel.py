"""The Models tab's section for finding out what went wrong."""

from functools import partial

import gradio as gr

from engine.core import home
from playground.page.wiring import Wiring


class DoctorPanel:
    def __init__(self, wiring: Wiring) -> None:
        self._host, self._visits = wiring.host, wiring.visits
        with gr.Accordion("Doctor", open=False, elem_classes="pg-group"):
            with gr.Row(elem_classes="pg-toolbar"):
                report = gr.Button("Make a report", scale=0, min_width=150)
                compare = gr.Button("Report, and compare the GPU with the CPU", scale=0, min_width=370)
            text = gr.Textbox(
                label="Report",
                elem_id="report",
                info="It holds no prompts or replies.",
                interactive=False,
                max_lines=30,
                buttons=["copy"],
            )
            log = gr.Checkbox(
                label="Log each step's tensors",
                info="To logs/tensors.jsonl in the data folder. The reply's token ids can be read from it.",
            )
        wiring.on([report.click], partial(self._report, False), outputs=[text], trigger_mode="once")
        wiring.on([compare.click], partial(self._report, True), outputs=[text], trigger_mode="once")
        wiring.on([log.change], self._switch_log, [log])
        wiring.on([wiring.epoch], lambda tab: bool(self._visits[tab].settings.tensor_log), outputs=[log])

    def _report(self, compare: bool, tab: str) -> str:
        return self._host.doctor_report(compare=compare)

    def _switch_log(self, tab: str, is_on: bool) -> None:
        self._visits[tab].settings.tensor_log = home() / "logs" / "tensors.jsonl" if is_on else None
