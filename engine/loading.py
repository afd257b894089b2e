"""The two halves of opening a model. The first needs little memory, so it can run while another model is loaded."""

from engine.convert.target import Target
from engine.core.errors import DeviceError
from engine.core.events import Progress, Report
from engine.core.request import Interrupt, LoadOptions, Plan
from engine.generator import TextGenerator
from engine.runtime.providers import choose_provider, present_gpus, provider_named
from engine.runtime.signature import cache_slots
from engine.sampling.divergence import mean_kl
from engine.sources.graph import inspect_graph
from engine.sources.locate import find_model, full_name, prepare

# A sound float16 build stays under 0.01. One that loses its history is far above 1.
_MOST_ROUNDED_KL = 0.1
_MOST_FLOAT32_KL = 1e-4


def prepare_model(options: LoadOptions, report: Report) -> Plan:
    gpus, is_auto = present_gpus(), options.provider == "auto"
    wanted = (gpus[0].name if gpus else "cpu") if is_auto else provider_named(options.provider).name
    # What we convert is small, and quick enough on the CPU, so only an explicit choice sends it to a GPU.
    folder = prepare(find_model(options.model, wanted), Target(options.precision, "cpu" if is_auto else wanted), report)
    folder.fingerprint  # noqa: B018 - worked out here, while these are the files that get loaded
    graphs = {graph.path: inspect_graph(graph.path) for graph in folder.graphs}
    decoder = graphs[folder.decoder.path]
    cache_slots(folder, decoder)
    provider = choose_provider(options.provider, folder, decoder, gpus)
    return Plan(options, folder, graphs, provider.name, tuple(gpu.name for gpu in gpus), full_name(options.model))


def load_generator(plan: Plan, interrupt: Interrupt, report: Report) -> TextGenerator:
    report(Progress(phase="loading"))
    generator = TextGenerator(plan, interrupt)
    network = generator.network
    if network.provider.is_gpu:
        # Single steps come first: DirectML keeps the kernels of the first shapes that it sees, and no others.
        report(Progress(phase="compiling"))
        stepwise = generator.probe()[-1:]
        report(Progress(phase="checking"))
        divergence = mean_kl(generator.probe(at_once=True), stepwise)
        decoder = plan.graphs[plan.folder.decoder.path]
        if divergence > (_MOST_ROUNDED_KL if decoder.is_half or decoder.rounds_activations else _MOST_FLOAT32_KL):
            raise DeviceError(
                f"The GPU failed the self-check: token by token, it reads a text differently (KL {divergence:.2g})."
            )
        network.facts["Self-check"] = f"passed (KL {divergence:.1e})"
    return generator
