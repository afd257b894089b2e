"""What a PEFT adapter's config says, and whether it can be merged here."""

import re

from pydantic import Field

from engine.core.parsing.validation import Flag, Name, Number, Section

MERGE_IT_YOURSELF = "Merge it with PEFT's merge_and_unload(), save the model, and open that folder."
# These change the base's weights before training, and the adapter alone does not say how.
_REWRITING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


class AdapterConfig(Section):
    base_model_name_or_path: Name
    peft_type: Name = "LORA"
    lora_alpha: Number = 8
    alpha_pattern: dict[re.Pattern[str], Number] = Field(default_factory=dict)
    use_rslora: Flag = False
    use_dora: Flag = False
    init_lora_weights: object = True

    def unsupported(self) -> str | None:
        start = str(self.init_lora_weights).lower()
        others = ("alora_invocation_tokens", "layer_replication", "use_qalora", "target_parameters", "arrow_config")
        obstacles = {
            f"the method {self.peft_type}": self.peft_type.upper() != "LORA",
            f"the {start} initialisation": start.startswith(_REWRITING_STARTS),
            **{name: self.others.get(name) for name in others},
        }
        return next((feature for feature, present in obstacles.items() if present), None)
