"""The two halves of opening a model. The first needs little memory, so it can run while another model is loaded."""

from engine.convert.target import Target
from engine.events import Progress, Report
from engine.folders.description import ModelFolder
from engine.folders.locate import find_model, prepare
from engine.generator import TextGenerator
from engine.request import Interrupt, LoadOptions


def prepare_model(options: LoadOptions, report: Report) -> ModelFolder:
    return prepare(find_model(options.model, "cpu"), Target(options.precision), report)


def load_generator(folder: ModelFolder, options: LoadOptions, interrupt: Interrupt, report: Report) -> TextGenerator:
    report(Progress(phase="loading"))
    return TextGenerator(folder, options, interrupt)
